"""A learner whose gradients come from each agent's own copy of the module."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gossipnet import recycling
from gossipnet.agent import Array, Sample
from gossipnet.algorithms.pieces.updates import moved
from gossipnet.draws import key_of, uniform_at
from gossipnet.kernels import cached_njit
from gossipnet.optimizer import Optimizer
from gossipnet.problems.base import Plain, penalty
from gossipnet.problems.neural.fitted import FittedModule
from gossipnet.problems.neural.learner import TorchLearner
from gossipnet.problems.neural.replica import Mode, Replica, set_tensor, tensor_named
from gossipnet.problems.neural.settings import one_thread
from gossipnet.problems.neural.traced import Traced

MOST_ROWS_AT_ONCE = 4096
_NO_SIZE = -2


class ModuleLearner(TorchLearner):
    def __init__(
        self, problem: FittedModule, agents: range, optimizer: Optimizer | None, batch_size: Any
    ) -> None:
        """Only steps on `batch_size` rows are traced, so that the bits follow the job alone."""
        super().__init__(agents, optimizer)
        self._problem = problem
        may_trace = optimizer is None and isinstance(batch_size, int)
        self._traced_size = batch_size if may_trace else _NO_SIZE
        self._last_sizes: Array | None = None
        self._last_split: Any = None
        self._names = problem.fit["statistics"]

    def _new_replica(self) -> Replica:
        return self._problem.replica()

    def _traced(self, sample: Sample) -> tuple[Traced | None, Array, Sample | None]:
        """The graph, the rows that it serves, and the other rows' sample if there are any."""
        if sample.sizes is not self._last_sizes:
            served = sample.sizes == self._traced_size
            traced = self._problem.traced(self._traced_size) if served.any() else None
            served &= traced is not None
            others = None if served.all() else np.where(served, 0, sample.sizes)
            self._last_sizes = sample.sizes
            self._last_split = traced, np.flatnonzero(served), others
        traced, rows, others = self._last_split
        return traced, rows, None if others is None else sample._replace(sizes=others)

    def gradient(self, x: Array, sample: Sample) -> Array:
        traced, rows, others = self._traced(sample)
        out = np.empty_like(x) if others is None else np.zeros(x.shape, x.dtype)
        with one_thread():
            if traced:
                traced.gradients(x, rows, self._drawn(rows, sample, traced.size), out)
            for row in np.flatnonzero(others.sizes).tolist() if others else ():
                replica = self._replica(row)
                replica.load(x[row])
                replica.join(self._of_the_data(row, sample)[0], out[row])
                replica.unload()
        if self._problem.has_extras:
            for row in np.flatnonzero(sample.sizes).tolist():
                self._problem.add_extras(self._agents[row], x[row], sample, row, out[row])
        return out

    def descend(
        self, x: Array, sample: Sample, step_size: float, steps: int, correction: Array | None
    ) -> Array:
        traced, rows, others = self._traced(sample)
        if others:
            out = super().descend(x, others, step_size, steps, correction)
        else:
            out = recycling.empty(x.shape, x.dtype)
        if traced is None:
            return out
        sizes = sample.sizes - others.sizes if others else sample.sizes
        with one_thread():
            for step in range(steps):
                batch = Sample(sample.stream, sample.counter + step, sizes)
                start = out if step else x
                if correction is None and not self._problem.has_extras:
                    traced.steps(start, rows, self._drawn(rows, batch, traced.size), step_size, out)
                else:
                    direction = self.gradient(start, batch)
                    direction += 0 if correction is None else correction
                    chosen = rows if others else slice(None)
                    out[chosen] = moved(start[chosen], step_size, direction[chosen])
        return out

    def _picks(self, rows: Array, sample: Sample, size: int) -> tuple[Array, Array]:
        """For these rows of the block in turn, their rows of the data and shifts in a text."""
        offsets = self._problem.rows.offsets
        return _draw(sample.stream, sample.counter, self._agents.start, rows, offsets, size)

    def _drawn(self, rows: Array, sample: Sample, size: int) -> tuple[Array, Array]:
        picks, shifts = self._picks(rows, sample, size)
        return self._problem.batches.arrays(self._problem.rows, picks, shifts)

    def _of_the_data(self, row: int, sample: Sample) -> tuple[Sequence[Any], Any]:
        problem, replica, agent = self._problem, self._replica(row), self._agents[row]
        mode: Mode
        if (size := int(sample.sizes[row])) > 0:
            picks, shifts = self._picks(np.array([row]), sample, size)
            seed, most = int(key_of(sample.stream, agent, sample.counter)), MOST_ROWS_AT_ONCE
            mode = "sample"
        else:
            picks = np.arange(*problem.rows.offsets[agent : agent + 2])
            shifts, seed, most, mode = np.zeros(len(picks)), 0, problem.rows_at_once, "exact"
        replica.set_mode("single row" if len(picks) == 1 and problem.fit["needs_pairs"] else mode)

        count = math.ceil(len(picks) / most)
        total: Any = None
        mean = 0.0
        for part in range(count):
            own = slice(part, None, count)  # Batch norm must not see sorted rows in runs.
            # The Dataset's draws must not be the module's.
            batch = problem.batches(problem.rows, picks[own], seed ^ 2 * part + 1, shifts[own])
            with problem.drawing(seed ^ 2 * part), torch.enable_grad():
                value, _ = problem.criterion(replica.module, batch)
                if count > 1 and not problem.fit["is_sum"]:
                    value = value * len(picks[own]) / len(picks)
                tensors = replica.gradients(value)
            total = list(map(_sum, total, tensors)) if part else tensors
            mean = mean + value.detach()
        return total, mean

    def _gradients(self, row: int, sample: Sample) -> tuple[Sequence[Any], Any]:
        tensors, value = self._of_the_data(row, sample)
        if not self._problem.has_extras:
            return tensors, value
        replica = self._replica(row)
        x = replica.current()
        replica.join(tensors, flat := np.empty_like(x))
        self._problem.add_extras(self._agents[row], x, sample, row, flat)
        is_known = self.has_optimizer and not self._problem.is_noisy
        penalized = value + float(penalty(x, *self._problem.penalties)) if is_known else None
        return replica.split(flat), penalized

    def statistics(self) -> Array:
        table = np.tile(self._problem.statistics0, (len(self._agents), 1))
        for row, replica in self._replicas.items() if self._names else ():
            table[row] = replica.statistics(self._names)
        return table

    def set_statistics(self, values: Array, active: Array) -> None:
        for row in np.flatnonzero(active).tolist():
            self._replica(row).set_statistics(self._names, values)

    def save(self) -> list[Plain]:
        saved = super().save()
        for row, own in enumerate(saved):
            buffers = self._changing(self._replicas[row].module) if row in self._replicas else {}
            own["buffers"] = {
                name: buffer.detach().to("cpu", copy=True).numpy()
                for name, buffer in buffers.items()
                if not self._problem.is_initial(name, buffer)
            }
        return saved

    def _changing(self, module: Any) -> dict[str, Any]:
        """Any buffer may change later than the probe has looked."""
        statistics = {name: tensor_named(module, name) for name in self._names}
        return dict(module.named_buffers()) | statistics

    def load(self, saved: list[Plain]) -> None:
        self._replicas = {}
        super().load(saved)
        for row, own in enumerate(saved):
            for name, values in own["buffers"].items():
                replica = self._replica(row)
                set_tensor(replica.module, name, torch.tensor(values, device=replica.device))


@cached_njit()
def _draw(
    stream: int, counter: int, first: int, rows: Array, offsets: Array, size: int
) -> tuple[Array, Array]:
    picks, shifts = np.empty(len(rows) * size, np.int64), np.empty(len(rows) * size)
    for place, agent in enumerate(first + rows):
        key = key_of(stream, agent, counter)
        for at in range(size):
            position = uniform_at(key, at) * (offsets[agent + 1] - offsets[agent])
            picks[place * size + at] = offsets[agent] + int(position)
            shifts[place * size + at] = position % 1
    return picks, shifts


def _sum(one: Any, other: Any) -> Any:
    if one is None or other is None:
        return other if one is None else one
    return one + other
