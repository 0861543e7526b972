"""The half of `Agent` that needs no neighbour: samples, gradients and draws."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gossipnet import draws
from gossipnet.agent import Array, Sample, ServerAlgorithm, Sizes
from gossipnet.algorithms import METHODS
from gossipnet.algorithms.pieces.updates import moved
from gossipnet.kernels import read_only
from gossipnet.limits import MAX_BATCH
from gossipnet.network.codecs import Codec, for_downloads, tensors_within
from gossipnet.problems import build_learner
from gossipnet.problems.base import Problem
from gossipnet.runtime.fields import FieldGuard
from gossipnet.runtime.forgery import Forger, aggregator_of
from gossipnet.runtime.spec import Job, Setting

_PURPOSES = ("sample", "own", "common", "codec", "server", "factors", "attack")


@dataclass(eq=False)
class RunContext:
    """What the blocks of one run share within a process."""

    setting: Setting
    problem: Problem
    job: Job

    def __post_init__(self) -> None:
        self.algorithm = self.job.build_algorithm()
        self.fields = FieldGuard(self.algorithm)
        self.has_server = self.algorithm.has_server()
        if isinstance(self.algorithm, ServerAlgorithm):  # It weighs its clients itself.
            self.problem = self.problem.unweighted()
        faults = self.setting.faults_of(self.job)
        self.can_idle = faults.can_idle or (self.has_server and faults.can_lose)
        self.read_compute_time = False
        self.lends_arrays = self.job.method in METHODS
        """Whether messages need no copies, for which a large model has no room. The built-in
        methods write to nothing that they sent or downloaded, and all-reduce only temporaries."""
        self._unshaped_codec = self.job.build_codec()
        self._codecs: dict[tuple[int, int], Codec] = {}
        self.codec = self.codec_for(0, self.problem.x0.size)
        self.download_codec = for_downloads(self.codec)
        self.routes = self.setting.routes(self.job)
        self.streams = {p: draws.stream(self.setting.seed, self.job.trial, p) for p in _PURPOSES}
        self.aggregator = aggregator_of(self.algorithm)
        self.has_aggregated = False
        self.forger = Forger(faults, self.streams["attack"]) if faults.forges else None
        self.turnovers = frozenset(faults.turnovers)
        self.layouts: dict[Any, Any] = {}
        self._starts: dict[int, Array] = {}

    def codec_for(self, start: int, width: int) -> Codec | None:
        """The codec, told of the tensors that these columns of the model are."""
        if self._unshaped_codec is None:
            return None
        if (start, width) not in self._codecs:
            shapes = tensors_within(self.problem.shapes, start, width)
            self._codecs[start, width] = self._unshaped_codec.for_tensors(shapes)
        return self._codecs[start, width]

    def x0(self, size: int) -> Array:
        if size not in self._starts:
            row = self.problem.x0[None]
            self._starts[size] = read_only(np.tile(row, (size, 1)) if size > 1 else row)
        return self._starts[size]

    @cached_property
    def no_correction(self) -> Array:
        return np.zeros_like(self.x0(1))


class Oracle:
    def __init__(self, context: RunContext, agents: range) -> None:
        self._context, self._problem = context, context.problem
        self._first, self._size = agents.start, len(agents)
        self._rows = slice(agents.start, agents.stop)
        self.n, self.lam = context.setting.n, context.setting.topology.lam
        self.ids = np.arange(agents.start, agents.stop)
        starts, self.shapes = context.problem.starts, context.problem.shapes
        self.x0 = context.x0(self._size) if starts is None else starts[self._rows]
        self.is_composite = context.problem.regularizer is not None
        self._learner = build_learner(
            context.setting.problem, self._problem, agents, context.algorithm
        )
        self.noise = context.setting.problem["noise"][self._rows, None].copy()
        self.round = 0
        self._dtype, self._shape = self.x0.dtype, self.x0.shape
        self._sample_stream = context.streams["sample"]
        self._next_sample = 0
        self._drawn: dict[str, int] = {}
        self._spent: Any = 0
        """Samples since the last phase: a number while it is the same for the whole block."""
        self._idle: Array | None = None
        """The rows that sit this round out, if any do. Their samples are empty."""
        self._set_batch_sizes(np.ones((self._size, 1), np.int64))

    @property
    def compute_time(self) -> Array:
        self._context.read_compute_time = True
        return self._context.setting.network.agents["compute"][self._rows, None].copy()

    def _set_batch_sizes(self, sizes: Array) -> None:
        self._usual_sizes = self._checked_sizes(sizes)
        self._usual_cost = self._cost(self._usual_sizes)
        self.batch_sizes = self._usual_sizes[:, None]

    def _checked_sizes(self, sizes: Any) -> Array:
        given = np.asarray(-1 if isinstance(sizes, str) and sizes == "full" else sizes).reshape(-1)
        whole = given.dtype.kind in "iub" or (given.dtype.kind == "f" and not (given % 1).any())
        if not whole or len(given) not in (1, self._size):
            raise ValueError(f'a sample size is a whole number, one per agent or "full": {sizes!r}')
        checked = np.empty(self._size, np.int64)
        checked[:] = given
        if checked.min() < -1 or checked.max() > MAX_BATCH:
            raise ValueError(f"a sample size is between 0 and {MAX_BATCH:,}, not {sizes!r}")
        checked.setflags(write=False)
        return checked

    def _cost(self, sizes: Array) -> Any:
        cost = np.where(sizes < 0, self._problem.shard_sizes[self._rows], sizes)
        return int(cost[0]) if self._size == 1 or (cost == cost[0]).all() else cost

    def _model(self, x: Any) -> Array:
        """`x` as the kernels need it; they do not check."""
        if type(x) is not np.ndarray or x.dtype is not self._dtype or not x.flags.c_contiguous:
            x = np.ascontiguousarray(x, self._dtype)
        if x.shape != self._shape:
            raise ValueError(f"a model has shape {self._shape}, (agents, d), not {x.shape}")
        return x

    def sample(self, sizes: Sizes | None = None) -> Sample:
        usual = sizes is None or sizes is self.batch_sizes
        self._next_sample += 1
        checked = self._usual_sizes if usual else self._checked_sizes(sizes)
        if self._idle is not None:
            checked = checked * ~self._idle
        return Sample(self._sample_stream, self._next_sample - 1, checked)

    def gradient(self, x: Array, sample: Sample | None = None) -> Array:
        if sample is None:
            sample = self.sample()
        elif not isinstance(sample, Sample) or len(sample.sizes) != self._size:
            raise TypeError("the second argument of gradient() comes from agent.sample()")
        self._charge(sample, 1)
        if self._learner:
            return self._learner.gradient(self._model(x), sample)
        return self._problem.gradient(self._first, self._model(x), sample)

    def _charge(self, sample: Sample, times: Any) -> None:
        usual = sample.sizes is self._usual_sizes
        cost = self._usual_cost if usual else self._cost(sample.sizes)
        self._spent = self._spent + times * cost

    def descend(
        self, x: Array, step_size: float, steps: int, correction: Array | None = None
    ) -> Array:
        if steps < 1:
            return self._model(x).copy()
        sample = self.sample()
        self._next_sample += steps - 1
        self._charge(sample, steps)
        if self._learner:
            correction = None if correction is None else self._model(correction)
            x = self._learner.descend(self._model(x), sample, step_size, steps, correction)
            if self._learner.has_optimizer and (repeats := self._learner.repeats).any():
                self._charge(sample, repeats if self._size > 1 else int(repeats[0]))
            return x
        drift = self._context.no_correction if correction is None else self._model(correction)
        return self._problem.descend(self._first, self._model(x), sample, step_size, steps, drift)

    def apply(self, x: Array, gradient: Array, step_size: float) -> Array:
        x, gradient = self._model(x), self._model(gradient)
        if self._learner and self._learner.has_optimizer:
            return self._learner.apply(x, gradient, step_size, self._active())
        return moved(x, step_size, gradient)

    def prox(self, x: Array, step_size: float) -> Array:
        if (regularizer := self._problem.regularizer) is None:
            return x
        return regularizer.of_rows(self._model(x), step_size)

    def _active(self) -> Array:
        return np.ones(self._size, bool) if self._idle is None else ~self._idle

    def _statistics(self) -> Array:
        if self._learner:
            return self._learner.statistics()
        return np.tile(self._problem.statistics0, (self._size, 1))

    def _draw(self, purpose: str, owners: Array, width: int, kind: Any = draws.uniform) -> Array:
        index = self._drawn[purpose] = self._drawn.get(purpose, -1) + 1
        return kind(self._context.streams[purpose], owners, draws.counter(self.round, index), width)

    def uniform(self, width: int = 1) -> Array:
        return self._draw("own", self.ids, width)

    def normal(self, width: int = 1) -> Array:
        return self._draw("own", self.ids, width, draws.normal)

    def common_uniform(self) -> float:
        return float(self._draw("common", np.zeros(1), 1)[0, 0])
