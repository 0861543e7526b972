"""The constants that the theorems need, estimated at x0 where the scenario does not give them.

Logistic, softmax and least-squares losses and both penalties bend most at x0 = 0, so for them the
curvature found there is the global one.
"""

import itertools
from collections.abc import Callable
from functools import cached_property

import numpy as np

from gossipnet import draws
from gossipnet.agent import Array, Sample
from gossipnet.algorithms.theory import Constants
from gossipnet.errors import InputError
from gossipnet.problems.base import Problem
from gossipnet.runtime.spec import Setting
from gossipnet.study.tables import ConstantsTable

_SIGMA_SAMPLES = 200
_CURVATURE_SAMPLES = 32
_POWER_STEPS = 20


class Estimates:
    def __init__(
        self, setting: Setting, problem: Problem, given: ConstantsTable, least_loss: float | None
    ) -> None:
        self._setting, self._problem, self._given = setting, problem, given
        self._least_loss = least_loss
        self._stream = draws.stream(setting.seed, 0, "constants")
        self._x0 = np.tile(problem.x0, (setting.n, 1))
        self._nudge = float(np.finfo(problem.x0.dtype).eps ** (1 / 3))
        self._counter = itertools.count()

    def constants(self, of_each_agent: bool, rounds: int | None) -> Constants:
        """LMT's L bounds every f_i, and D-NSS's only f."""
        given, own = self._given, self._setting.problem["settings"]
        stated = given.smoothness or own["smoothness"]
        loss = float(self._problem.composite(self._x0[:1])[0][0])
        return Constants(
            self._setting.n,
            self._setting.topology.lam,
            self.sigmas,
            stated or (self.local_smoothness if of_each_agent else self.smoothness),
            given.mean_squared_smoothness or own["smoothness"] or self.mean_squared_smoothness,
            given.initial_gap or own["initial_gap"] or loss - (self._least_loss or 0.0),
            given.strong_convexity or (own["l2"] if own["l2"] and not own["nonconvex"] else None),
            float(np.square(self._exact).sum()),
            rounds,
        )

    def _sample(self, size: int) -> Sample:
        return Sample(self._stream, next(self._counter), np.full(self._setting.n, size, np.int64))

    @cached_property
    def _exact(self) -> Array:
        return self._problem.gradient(0, self._x0, self._sample(-1))

    @cached_property
    def sigmas(self) -> Array:
        n, stated = self._setting.n, self._given.sigma
        if isinstance(stated, list) and len(stated) != n:
            raise InputError(f"constants.sigma: {len(stated)} values for {n} agents")
        if stated is not None:
            return np.full(n, stated, float)
        if self._setting.problem["kind"] == "zero-chain":
            return self._setting.problem["noise"]
        count = int(np.clip(2e8 // self._x0.size, 10, _SIGMA_SAMPLES))
        squares = np.zeros(n)
        for _ in range(count):
            error = self._problem.gradient(0, self._x0, self._sample(1)) - self._exact
            squares += np.square(error).sum(1)
        return np.sqrt(squares / count)

    def _bend(self, directions: Array, sample: Sample) -> Array:
        """Each agent's Hessian on `sample` times its direction, by central differences."""
        lengths = np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
        step = (self._nudge * directions / lengths).astype(self._x0.dtype)
        ahead, behind = (self._problem.gradient(0, self._x0 + s, sample) for s in (step, -step))
        return (ahead - behind) * lengths / (2 * self._nudge)

    def _largest_eigenvalue(self, apply: Callable[[Array], Array], rows: int) -> float:
        vectors = draws.normal(self._stream, np.arange(rows), -1, self._x0.shape[1])
        for _ in range(_POWER_STEPS):
            vectors = apply(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-300))
        return float(np.linalg.norm(vectors, axis=1).max())

    @cached_property
    def smoothness(self) -> float:
        whole = self._sample(-1)
        return self._largest_eigenvalue(lambda v: self._bend(v, whole).mean(0, keepdims=True), 1)

    @cached_property
    def local_smoothness(self) -> float:
        whole = self._sample(-1)
        return self._largest_eigenvalue(lambda v: self._bend(v, whole), self._setting.n)

    @cached_property
    def mean_squared_smoothness(self) -> float:
        count = max(1, min(_CURVATURE_SAMPLES, 1000 // self._setting.n))
        samples = [self._sample(1) for _ in range(count)]

        def mean_square(v: Array) -> Array:
            bent = [self._bend(self._bend(v, sample), sample).mean(0) for sample in samples]
            return np.mean(bent, axis=0, keepdims=True)

        return max(self._largest_eigenvalue(mean_square, 1) ** 0.5, self.smoothness)
