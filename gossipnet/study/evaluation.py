"""The error columns of metrics.csv. Evaluation is never charged to a run."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from gossipnet import problems, verdict
from gossipnet.agent import Algorithm, Array
from gossipnet.errors import RunError
from gossipnet.kernels import cached_njit
from gossipnet.network.meter import Columns
from gossipnet.problems.base import Plain, Problem
from gossipnet.problems.linear import LinearProblem
from gossipnet.problems.spread import distance_sq
from gossipnet.study.cohorts import Cohort
from gossipnet.study.lean import EachAgent

BASIC_ERRORS = ("loss", "grad_norm_sq", "consensus_error")
EACH = "each agent's "
_CACHED_MODEL_BYTES = 2**18
_LARGE_DATA = 2**22
_SHARE_OF_TRAINING = 0.2
_SECONDS_A_DOUBLING = 0.15


class Evaluation(NamedTuple):
    """When a run is evaluated, and against what."""

    every: int | None
    """None for the standard rounds."""
    optimum: Array | None
    least_loss: float | None
    own_models: bool
    """Whether the agents' models are scored on the data too, and not only their mean."""
    pace: Sequence[float] | None = None
    """If given, only so many standard rounds are evaluated: per round, and as the rounds double."""
    cohorts: Sequence[Any] = ()
    """The fields of each `Cohort`, if not all agents count in every round."""
    each_agent: bool = False

    def rounds(self, first: int, last: int) -> list[int]:
        """The regular evaluations among these rounds."""
        if self.every is not None:
            regular = list(range(first + -first % self.every, last + 1, self.every))
        else:
            standard = _affordable(*self.pace) if self.pace else verdict.standard_rounds()
            regular = standard[(standard >= first) & (standard <= last)].tolist()
        edges = (round - before for round, *_ in self.cohorts for before in (0, 1))
        turnovers = [round for round in edges if first <= round <= last]
        return sorted({*regular, *turnovers}) if turnovers else regular

    def split(self, metrics: Columns) -> tuple[Columns, Columns]:
        """The regular rows, and the last one if it is there only because the run ends."""
        if not metrics or self.rounds(int(metrics["round"][-1]), int(metrics["round"][-1])):
            return metrics, {}
        regular = {name: values[:-1] for name, values in metrics.items() if len(values) > 1}
        return regular, {name: values[-1:] for name, values in metrics.items()}


def pace_of(problem: Any, algorithm: Algorithm, own_models: bool) -> list[float] | None:
    """For a torch model. It follows counted operations, so that it is the same on any machine."""
    if not hasattr(problem, "scorer"):
        return None
    batch_size, gradients, _ = algorithm.workload()
    rows = problem.shard_sizes.mean() if batch_size == "full" else batch_size
    training = len(problem.shard_sizes) * gradients * problem.scorer.seconds_for(rows)
    each = problem.scorer.seconds(own_models)
    return [_SHARE_OF_TRAINING * training / each, max(_SECONDS_A_DOUBLING / each, 0.5)]


@functools.lru_cache(8)
def _affordable(per_round: float, per_doubling: float) -> Array:
    standard = verdict.standard_rounds()
    earned = np.floor(per_round * standard + per_doubling * np.log2(1 + standard))
    return standard[np.diff(earned, prepend=-1) > 0]


class Evaluator:
    """A run's errors, of the agents that count."""

    def __init__(
        self, spec: Plain, problem: Problem, evaluation: Evaluation, has_server: bool, threads: int
    ) -> None:
        self._spec, self._problem, self._evaluation = spec, problem, evaluation
        self._has_server, self._threads = has_server, threads
        self._n = len(spec["weights"])
        self._cohorts = [Cohort(*fields) for fields in evaluation.cohorts]
        self._problem_of = functools.lru_cache(1)(self._build)

    def _build(self, place: int) -> Problem:
        return problems.build_problem(problems.among(self._spec, self._cohorts[place].agents))

    def _errors(
        self, problem: Problem, models: Any, evaluation: Evaluation, agents: Array
    ) -> Columns:
        """The agents' own errors are a column with a second axis, NaN for those left out."""
        columns = evaluate(problem, models, evaluation, self._threads)
        if evaluation.each_agent:
            table = np.full((len(models), self._n), np.nan)
            table[:, agents] = [_own_errors(problem, own, evaluation.optimum) for own in models]
            columns[EACH + ("loss" if evaluation.optimum is None else "distance_sq")] = table
        return columns

    def errors(self, rounds: Array, models: Array | EachAgent) -> Columns:
        if not self._cohorts:
            listed = [models] if isinstance(models, EachAgent) else models
            return self._errors(self._problem, listed, self._evaluation, np.arange(self._n))
        firsts = [cohort.first_round for cohort in self._cohorts]
        places, parts = np.searchsorted(firsts, rounds, "right") - 1, []
        for place in np.unique(places).tolist():
            _, agents, optimum, least_loss = self._cohorts[place]
            holders = np.zeros(1, int) if self._has_server else agents
            if isinstance(models, EachAgent):
                own: Any = [models.only(holders.tolist())]
            else:
                own = np.ascontiguousarray(models[places == place][:, holders])
            evaluation = self._evaluation._replace(optimum=optimum, least_loss=least_loss)
            parts.append(self._errors(self._problem_of(place), own, evaluation, agents))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@np.errstate(all="ignore")
def _own_errors(problem: Any, agents: Any, optimum: Array | None) -> Any:
    if optimum is not None:
        return np.square(agents - optimum).sum(1)
    if scorer := getattr(problem, "scorer", None):
        d = problem.x0.size
        return [scorer.on_training_rows(row[:d], row[d:])[0]["loss"] for row in agents]
    return problem.composite(agents)[0]


def as_tables(metrics: Columns) -> dict[str, Columns]:
    """Rows of metrics.csv, and of agent_errors.csv."""
    tables = {"metrics": {name: v for name, v in metrics.items() if not name.startswith(EACH)}}
    for name in metrics.keys() - tables["metrics"].keys():
        rows, agents = np.nonzero(~np.isnan(metrics[name]))
        own = {key: metrics[key][rows] for key in ("round", "emulated_s")} | {"agent": agents}
        tables["agent_errors"] = (
            own | {name.removeprefix(EACH): metrics[name][rows, agents]} if len(rows) else {}
        )
    return tables


def metric_rows(errors: Columns, spent: Columns, recorded: Columns) -> Columns:
    """Rows of metrics.csv, with its columns in their order. Wall time is still to be set."""
    rows = {"round": spent["round"]} | {key: errors.pop(key) for key in BASIC_ERRORS}
    rows |= spent | {"wall_s": np.zeros(len(spent["round"]))} | errors
    for name, values in recorded.items():
        if name in rows or name in ("algorithm", "trial", "run"):
            raise RunError(f"record({name}=...): metrics.csv already has a column {name}")
        if not np.isnan(values).all():
            rows[name] = values
    return rows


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
            errors[0, e] += distance_sq(x, mean) / n
            if optimum.size:
                distance = distance_sq(x, optimum)
                errors[1, e] += distance / n
                errors[2, e] = max(errors[2, e], distance)


def evaluate(problem: Problem, models: Any, evaluation: Evaluation, threads: int = 1) -> Columns:
    """A value per column for each (n, d) slice of `models`."""
    optimum, least_loss = evaluation.optimum, evaluation.least_loss
    own_models = evaluation.own_models
    if scorer := getattr(problem, "scorer", None):
        rows = [scorer.evaluate(agents, own_models, threads) for agents in models]
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}
    means, errors = np.zeros((len(models), models.shape[2])), np.zeros((3, len(models)))
    _spread(
        np.require(models, requirements=["C", "W"]),
        np.array([] if optimum is None else optimum),
        means,
        errors,
    )

    @np.errstate(all="ignore")
    def at(places: Array) -> Columns:
        batch = means[places].astype(problem.x0.dtype)
        losses, gradients, more = problem.composite(batch)
        slopes = np.square(gradients, dtype=float).sum(1)
        found = {"loss": losses, "grad_norm_sq": slopes} | more | problem.test_metrics(batch)
        if own_models:
            found |= _agents_own_scores(problem, models[places], batch, found)
        return found

    large = problem.shard_sizes.sum() * problem.x0.size * len(means) > _LARGE_DATA
    threads = min(threads, len(means)) if large and isinstance(problem, LinearProblem) else 1
    count = min(len(means), max(threads, means.nbytes // _CACHED_MODEL_BYTES))
    batches = np.array_split(np.arange(len(means)), count)
    if threads > 1:
        with ThreadPoolExecutor(threads) as pool:
            parts = list(pool.map(at, batches))
    else:
        parts = [at(batch) for batch in batches]
    columns = {key: np.concatenate([part[key] for part in parts]).astype(float) for key in parts[0]}
    columns["consensus_error"] = errors[0]
    if least_loss is not None:
        columns["suboptimality"] = columns["loss"] - least_loss
    if optimum is not None:
        columns["distance_sq"], columns["worst_distance_sq"] = errors[1], errors[2]
    return columns


def _agents_own_scores(problem: Problem, models: Array, means: Array, at_means: Columns) -> Columns:
    """The means over agents of what `at_means` has for their mean model."""
    names = ["loss", "accuracy", "test_accuracy"]
    own = {name: at_means[name].astype(float) for name in names if name in at_means}
    if models.shape[1] > 1:
        if regularizer := problem.regularizer:
            inside = regularizer.confined(models.reshape(-1, models.shape[2]))
            models, means = inside.reshape(models.shape), regularizer.confined(means)
        for name, differences in problem.agents_less_mean(models, means).items():
            own[name] += differences
        if regularizer:
            penalties = np.array([regularizer.values(agents).mean() for agents in models])
            own["loss"] += penalties - regularizer.values(means)
    return {
        f"agent_{name}": values if name == "loss" else values.clip(0, 1)
        for name, values in own.items()
    }
