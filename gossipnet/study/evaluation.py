"""The error columns of metrics.csv. Evaluation is never charged to a run."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gossipnet.agent import Array
from gossipnet.kernels import cached_njit
from gossipnet.network.meter import Columns
from gossipnet.problems.base import Problem
from gossipnet.problems.linear import LinearProblem

_CACHED_MODEL_BYTES = 2**18
_LARGE_DATA = 2**22


@cached_njit(nogil=True, fastmath={"reassoc"})
def _distance_sq(x: Array, y: Array) -> float:
    total = 0.0
    for j in range(x.size):
        total += (x[j] - y[j]) * (x[j] - y[j])
    return total


@cached_njit(nogil=True)
def _spread(models: Array, optimum: Array, means: Array, errors: Array) -> None:
    """Per evaluation: the agents' mean, and their consensus error, mean and worst distance."""
    n = models.shape[1]
    for e in range(len(models)):
        mean = means[e]
        for x in models[e]:
            for j in range(x.size):
                mean[j] += x[j]
        for j in range(mean.size):
            mean[j] /= n
        for x in models[e]:
            errors[0, e] += _distance_sq(x, mean) / n
            if optimum.size:
                distance = _distance_sq(x, optimum)
                errors[1, e] += distance / n
                errors[2, e] = max(errors[2, e], distance)


def evaluate(
    problem: Problem,
    models: Array,
    optimum: Array | None,
    least_loss: float | None,
    threads: int = 1,
) -> Columns:
    """A value per column for each (n, d) slice of `models`."""
    means, errors = np.zeros((len(models), models.shape[2])), np.zeros((3, len(models)))
    _spread(
        np.require(models, requirements=["C", "W"]),
        np.array([] if optimum is None else optimum),
        means,
        errors,
    )

    def at(batch: Array) -> Columns:
        with np.errstate(all="ignore"):
            losses, gradients, more = problem.objective(batch)
            slopes = np.square(gradients, dtype=float).sum(1)
            return {"loss": losses, "grad_norm_sq": slopes} | more | problem.test_metrics(batch)

    large = problem.shard_sizes.sum() * problem.x0.size * len(means) > _LARGE_DATA
    threads = min(threads, len(means)) if large and isinstance(problem, LinearProblem) else 1
    count = min(len(means), max(threads, means.nbytes // _CACHED_MODEL_BYTES))
    with np.errstate(all="ignore"):
        batches = np.array_split(means.astype(problem.x0.dtype), count)
    if threads > 1:
        with ThreadPoolExecutor(threads) as pool:
            parts = list(pool.map(at, batches))
    else:
        parts = [at(batch) for batch in batches]
    columns = {key: np.concatenate([part[key] for part in parts]).astype(float) for key in parts[0]}
    columns["consensus_error"] = errors[0]
    if least_loss is not None:
        columns["suboptimality"] = columns["loss"] - least_loss
        columns["distance_sq"], columns["worst_distance_sq"] = errors[1], errors[2]
    return columns
