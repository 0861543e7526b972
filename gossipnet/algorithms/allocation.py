"""How many rows each agent samples: the policies of `Algorithm.allocation`.

The agents' mean gradient has variance sum(sigma_i^2 / B_i) / n^2. Each policy needs only an
agent's own sigma_i and compute time and four sums over all agents.
"""

import numpy as np
from numpy.typing import ArrayLike

from gossipnet.agent import Agent, Algorithm, Array, Sampling
from gossipnet.errors import InputError
from gossipnet.limits import MAX_BATCH

PROBE_SAMPLES = 50


async def allocate(algorithm: Algorithm, agent: Agent) -> Array:
    """The block's batch sizes, shape (k, 1); -1 is "full". Its cost is charged to round 0."""
    sampling = algorithm.sampling()
    if not needs_probe(algorithm):
        size = -1 if sampling.batch_size == "full" else sampling.batch_size
        return np.full((len(agent.ids), 1), size, np.int64)
    sigmas = probe(agent) if sampling.sigmas == "probed" else agent.noise
    # A run that has read its compute times cannot be re-priced with others.
    times = agent.compute_time if sampling.allocation == "time-aware" else np.zeros_like(sigmas)
    sums = await agent.total(_summands(sigmas, times))
    return _rounded(sampling, _ideal(algorithm, agent.n, sigmas, times, sums[0]))


def needs_probe(algorithm: Algorithm) -> bool:
    """Whether the batches depend on the agents' sigmas."""
    batch_size, allocation, epsilon, _ = algorithm.sampling()
    return batch_size != "full" and (allocation != "uniform" or epsilon is not None)


def batch_sizes(algorithm: Algorithm, sigmas: ArrayLike, compute_times: ArrayLike = 0.0) -> Array:
    """What `allocate` gives all n agents, shape (n,), if their probes find these sigmas."""
    sigma = np.asarray(sigmas, np.float64).reshape(-1, 1)
    if algorithm.batch_size == "full":
        return np.full(len(sigma), -1, np.int64)
    times = np.broadcast_to(np.asarray(compute_times, np.float64).reshape(-1, 1), sigma.shape)
    sums = _summands(sigma, times).sum(axis=0)
    return _rounded(algorithm.sampling(), _ideal(algorithm, len(sigma), sigma, times, sums))[:, 0]


def estimator_variance(sigmas: ArrayLike, sizes: ArrayLike) -> float:
    """The variance of the agents' mean gradient. A "full" batch (-1) has none."""
    sigma, size = np.asarray(sigmas), np.asarray(sizes)
    return float(np.where(size < 0, 0, sigma**2 / size).sum() / sigma.size**2)


def probe(agent: Agent) -> Array:
    """Each agent's sigma at x0, shape (k, 1): the sample deviation of single-row gradients."""
    mean = np.zeros(agent.x0.shape)
    squares = np.zeros((len(mean), 1))
    for count in range(1, PROBE_SAMPLES + 1):  # Welford's update: exactly 0 for equal gradients
        surprise = agent.gradient(agent.x0, agent.sample(1)) - mean
        mean += surprise / count
        squares += (1 - 1 / count) * np.square(surprise).sum(axis=1, keepdims=True)
    return np.sqrt(squares / (PROBE_SAMPLES - 1))


def _summands(sigmas: Array, times: Array) -> Array:
    return np.hstack([sigmas, sigmas**2, sigmas**2 * times, sigmas * (times > 0)])


def _ideal(algorithm: Algorithm, n: int, sigmas: Array, times: Array, sums: Array) -> Array:
    """The batch sizes before rounding."""
    sigma_sum, variance_sum, work_sum, timed_sigma_sum = sums
    _, policy, epsilon, _ = algorithm.sampling()
    if sigma_sum == 0:  # Every allocation is then as good as any other.
        return np.full(sigmas.shape, 1.0 if epsilon else float(algorithm.batch_size))

    # `allowed` is the value of sum(sigma_i^2 / B_i) at which the policy spends what was asked.
    if epsilon is not None:
        allowed = (n * epsilon) ** 2 / algorithm.variance_factor
    elif policy in ("uniform", "variance-proportional"):
        allowed = variance_sum / float(algorithm.batch_size)
    else:
        allowed = sigma_sum**2 / (n * float(algorithm.batch_size))

    if policy == "uniform":
        return np.full(sigmas.shape, variance_sum / allowed)
    if policy == "variance-proportional":
        return n * sigmas**2 / allowed
    sizes = sigmas * sigma_sum / allowed
    if policy == "time-aware" and timed_sigma_sum > 0:
        # The round is shortest when all finish together. An agent that computes in no time would
        # take infinitely many rows, so it keeps its node-specific batch and share of the variance.
        duration = work_sum / (allowed * timed_sigma_sum / sigma_sum)
        np.divide(duration, times, out=sizes, where=(times > 0) & (sigmas > 0))
    return sizes


def _rounded(sampling: Sampling, ideal: Array) -> Array:
    """Up where an accuracy was promised, else to the nearest; at least 1."""
    if not np.all(ideal <= MAX_BATCH):
        key = "epsilon" if sampling.epsilon else "batch_size"
        raise InputError(
            f"{key} = {getattr(sampling, key)} asks for a batch of {ideal.max():.3g} rows, "
            f"and the limit is {MAX_BATCH:,}"
        )
    sizes = np.ceil(ideal * (1 - 1e-12)) if sampling.epsilon else np.rint(ideal)
    return np.maximum(sizes, 1).astype(np.int64)
