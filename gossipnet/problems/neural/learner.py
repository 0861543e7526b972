"""The steps of a block's agents, each with its own replica and solver."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gossipnet.agent import Array, Sample
from gossipnet.optimizer import Optimizer
from gossipnet.problems.base import Plain, Problem
from gossipnet.problems.neural.replica import Replica
from gossipnet.problems.neural.settings import one_thread
from gossipnet.problems.neural.solver import Gradients, Solver


class TorchLearner(ABC):
    def __init__(self, agents: range, optimizer: Optimizer | None) -> None:
        self._agents, self._table = agents, optimizer
        self.has_optimizer = optimizer is not None
        self.repeats = np.zeros(len(agents), np.int64)
        self._replicas: dict[int, Replica] = {}
        self._solvers: dict[int, Solver] = {}

    @abstractmethod
    def _new_replica(self) -> Replica: ...

    @abstractmethod
    def _gradients(self, row: int, sample: Sample) -> tuple[Sequence[Any], Any]:
        """At the x that the row's replica holds. See `Gradients`."""

    def _replica(self, row: int) -> Replica:
        if row not in self._replicas:
            self._replicas[row] = self._new_replica()
        return self._replicas[row]

    def descend(
        self, x: Array, sample: Sample, step_size: float, steps: int, correction: Array | None
    ) -> Array:
        moved, self.repeats = list(x), np.zeros(len(x), np.int64)
        with one_thread():
            for row in np.flatnonzero(sample.sizes).tolist():
                replica = self._replica(row)
                replica.load(x[row])
                drift = None if correction is None else replica.split(correction[row])
                for step in range(steps):
                    batch = sample._replace(counter=sample.counter + step)
                    self._step(row, step_size, self._corrected(row, batch, drift))
                self.repeats[row] -= steps
                moved[row] = replica.current()
                replica.unload()
        return _as_block(moved, sample.sizes.all())

    def _corrected(self, row: int, sample: Sample, drift: list[Any] | None) -> Gradients:
        def gradients() -> tuple[Sequence[Any], Any]:
            self.repeats[row] += 1
            tensors, value = self._gradients(row, sample)
            if drift is None:
                return tensors, value
            pairs = zip(drift, tensors, strict=True)
            return [c.clone() if g is None else c + g for c, g in pairs], None

        return gradients

    def apply(self, x: Array, gradient: Array, step_size: float, active: Array) -> Array:
        moved = list(x)
        with one_thread():
            for row in np.flatnonzero(active).tolist():
                replica = self._replica(row)
                replica.load(x[row])
                is_written_to = not (self._table and self._table.leaves_gradients)
                tensors = replica.split(gradient[row].copy() if is_written_to else gradient[row])
                self._step(row, step_size, lambda tensors=tensors: (tensors, None))  # type: ignore[misc]
                moved[row] = replica.current()
                replica.unload()
        return _as_block(moved, active.all())

    def _step(self, row: int, step_size: float, gradients: Gradients) -> None:
        replica = self._replica(row)
        if self._table is None:
            for parameter, gradient in zip(replica.parameters, gradients()[0], strict=True):
                if gradient is not None:
                    parameter.data.add_(gradient, alpha=-step_size)
            return
        if row not in self._solvers:
            self._solvers[row] = Solver(self._table, replica, step_size)
        self._solvers[row].step(step_size, gradients)

    def save(self) -> list[Plain]:
        solvers = map(self._solvers.get, range(len(self._agents)))
        return [{"solver": solver and solver.save()} for solver in solvers]

    def load(self, saved: list[Plain]) -> None:
        self._solvers = {}
        for row, own in enumerate(saved):
            if own["solver"] and self._table:
                self._solvers[row] = Solver.restored(self._table, self._replica(row), own["solver"])


def _as_block(rows: list[Array], are_new: Any) -> Array:
    return rows[0][None] if len(rows) == 1 and are_new else np.stack(rows)


class VectorLearner(TorchLearner):
    """An optimizer on a problem that is not torch's: x is its one parameter."""

    def __init__(self, problem: Problem, agents: range, optimizer: Optimizer) -> None:
        super().__init__(agents, optimizer)
        self._problem = problem

    def _new_replica(self) -> Replica:
        return Replica(torch.nn.ParameterList([torch.tensor(self._problem.x0)]))

    def _gradients(self, row: int, sample: Sample) -> tuple[Sequence[Any], Any]:
        replica, own = self._replica(row), sample._replace(sizes=sample.sizes[row : row + 1])
        gradient = self._problem.gradient(self._agents[row], replica.current()[None], own)
        return replica.split(gradient[0]), None

    def gradient(self, x: Array, sample: Sample) -> Array:
        return self._problem.gradient(self._agents.start, x, sample)

    def statistics(self) -> Array:
        return np.empty((len(self._agents), 0), np.float32)

    def set_statistics(self, values: Array, active: Array) -> None:
        """There are none."""
