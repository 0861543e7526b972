"""Linear models: logistic and softmax regression, least squares and plain averaging.

The kernels work one agent and one row at a time, so an agent's numbers never depend on its block.
"""

import functools
import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gossipnet.agent import Array, Sample
from gossipnet.draws import add_normal, key_of, uniform_at
from gossipnet.kernels import cached_njit
from gossipnet.problems.base import Plain, penalty, penalty_gradient
from gossipnet.problems.on_rows import ProblemOnRows
from gossipnet.problems.shards import Shards

LOGISTIC, SOFTMAX, LEAST_SQUARES, AVERAGE = range(4)
LOSSES = {
    "logistic": LOGISTIC,
    "softmax": SOFTMAX,
    "least-squares": LEAST_SQUARES,
    "average": AVERAGE,
}
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
}
_inline = cached_njit(inline="always")
# Without reference counts, which would cost more than a short row's arithmetic.
_per_row = cached_njit(_nrt=False, **_OPTIONS)
_NO_KEY = np.uint64(0)
_LOOK_AHEAD = 6
_REQUESTED_VALUES = 320


@intrinsic
def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start loading array[index] into the cache. An index out of range does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # read, keep close, data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(flag.type for flag in flags)])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(prefetch, [address, *flags])

    return types.void(array, types.int64), generate


@_inline
def _dot(values: Array, columns: Array, x: Array) -> float:
    total = values.dtype.type(0)
    if columns.size:
        for j in range(values.size):
            total += values[j] * x[columns[j]]
    else:
        for j in range(values.size):
            total += values[j] * x[j]
    return total


@_inline
def _add_scaled(scale: float, values: Array, columns: Array, out: Array) -> None:
    factor = values.dtype.type(scale)
    if columns.size:
        for j in range(values.size):
            out[columns[j]] += factor * values[j]
    else:
        for j in range(values.size):
            out[j] += factor * values[j]


@_inline
def _slopes(loss: int, label: float, margins: Array, scored: bool) -> tuple[float, bool]:
    """Replace a row's margins by the loss's derivatives; if `scored`, give the loss and a hit."""
    margin = margins[0]
    if loss == LOGISTIC:
        decay = math.exp(-abs(margin))
        wrong_side = label * margin < 0
        margins[0] = -label * (1 if wrong_side else decay) / (1 + decay)
        value = math.log1p(decay) + (abs(margin) if wrong_side else 0) if scored else 0.0
        return value, (margin > 0) == (label > 0)
    if loss == LEAST_SQUARES:
        margins[0] = margin - label
        return (margin - label) ** 2 / 2, False
    if loss == AVERAGE:
        # |x - a|^2 / 2 without its quadratic part, which the penalty carries.
        margins[0] = -1.0
        return -margin, False
    best, total = 0, 0.0
    for c in range(margins.size):
        best = c if margins[c] > margins[best] else best
    top, own = margins[best], margins[int(label)]
    for c in range(margins.size):
        margins[c] = math.exp(margins[c] - top)
        total += margins[c]
    for c in range(margins.size):
        margins[c] /= total
    margins[int(label)] -= 1
    return math.log(total) + top - own, best == int(label)


@_per_row
def _request_row(rows: Any, agent: int, key: Any, position: int) -> None:
    """Sampled rows come from main memory: asking for them early lets the waits overlap."""
    values, columns, starts, labels, offsets, width = rows
    row = offsets[agent] + int(uniform_at(key, position) * (offsets[agent + 1] - offsets[agent]))
    dense = columns.size < values.size
    start = row * width if dense else starts[row]
    _prefetch(labels, row)
    _prefetch(columns, 0 if dense else start)
    for at in range(start, start + (min(width, _REQUESTED_VALUES) if dense else 16), 8):
        _prefetch(values, at)


@_per_row
def _add_rows(
    rows: Any,
    loss: int,
    agent: int,
    key: Any,
    size: int,
    x: Array,
    scale: float,
    out: Array,
    margins: Array,
    scored: bool,
) -> tuple[float, float]:
    """Add `scale` times the batch's mean gradient to `out`; give its mean loss and accuracy."""
    all_values, all_columns, starts, labels, offsets, width = rows
    low, owned = offsets[agent], offsets[agent + 1] - offsets[agent]
    count = owned if size < 0 else size
    total, hits, dense = 0.0, 0, all_columns.size < all_values.size
    for position in range(count):
        if position + _LOOK_AHEAD < size:
            _request_row(rows, agent, key, position + _LOOK_AHEAD)
        row = low + (position if size < 0 else int(uniform_at(key, position) * owned))
        start, stop = (row * width, (row + 1) * width) if dense else (starts[row], starts[row + 1])
        values = all_values[start:stop]
        columns = all_columns[start:stop]
        for c in range(margins.size):
            margins[c] = _dot(values, columns, x[c * width :])
        value, hit = _slopes(loss, labels[row], margins, scored)
        total += value
        hits += hit
        for c in range(margins.size):
            _add_scaled(scale * margins[c] / count, values, columns, out[c * width :])
    return total / count, hits / count


@_inline
def _penalty_slope(x: float, l2: float, nonconvex: float) -> float:
    if nonconvex == 0:
        return l2 * x
    return l2 * x + 2 * nonconvex * x / ((1 + x * x) * (1 + x * x))


def _advance(
    rows: Any,
    loss: int,
    l2: float,
    nonconvex: float,
    noise: Array,
    weights: Array,
    first: int,
    stream: int,
    counter: int,
    sizes: Array,
    x: Array,
    step_size: float,
    steps: int,
    correction: Array,
    out: Array,
) -> None:
    """Corrected SGD steps from each row of x; with steps = 0, the gradient there."""
    d = x.shape[1]
    margins = np.empty(d // rows.width)
    spare = np.empty(d if steps > 1 else 0, x.dtype)
    scale = -step_size if steps else 1.0
    for i in range(x.shape[0]):
        agent, size, here = first + i, sizes[i], x[i]
        for step in range(max(steps, 1)):
            # Steps alternate between two buffers, so that the last lands in `out`.
            target = spare if steps and (steps - step) % 2 == 0 else out[i]
            after, then = (i, step + 1) if step + 1 < steps else (i + 1, 0)
            if after < x.shape[0]:
                key = key_of(stream, first + after, counter + then)
                for position in range(min(sizes[after], _LOOK_AHEAD)):
                    _request_row(rows, first + after, key, position)
            weight = weights[agent] if size else 0.0
            shrink, bend = weight * l2, weight * nonconvex
            if steps:
                drift = correction[i % correction.shape[0]]
                for j in range(d):
                    target[j] = here[j] + scale * (_penalty_slope(here[j], shrink, bend) + drift[j])
            else:
                for j in range(d):
                    target[j] = _penalty_slope(here[j], shrink, bend)
            key = key_of(stream, agent, counter + step)
            if size:
                _add_rows(
                    rows, loss, agent, key, size, here, scale * weight, target, margins, False
                )
            if size > 0 and noise[agent]:
                add_normal(key, scale * noise[agent] / math.sqrt(d * size), target)
            here = target


def _score(
    rows: Any, loss: int, shares: Array, models: Array, gradients: Array, scores: Array
) -> None:
    """Sum the loss, accuracy and gradient of runs of rows, each run while it is in cache."""
    margins = np.empty(models.shape[1] // rows.width)
    for run in range(shares.size):
        for m in range(models.shape[0]):
            value, accuracy = _add_rows(
                rows, loss, run, _NO_KEY, -1, models[m], shares[run], gradients[m], margins, True
            )
            scores[0, m] += shares[run] * value
            scores[1, m] += shares[run] * accuracy


@_per_row
def _compare_row(
    rows: Any, loss: int, row: int, models: Array, agents: range, mean: Array, margins: Array
) -> tuple[float, int]:
    start, stop = rows.starts[row], rows.starts[row + 1]
    values, columns, label = rows.values[start:stop], rows.columns[start:stop], rows.labels[row]
    own, common, slopes = margins[0], margins[1], margins[2]
    for c in range(own.size):
        common[c] = slopes[c] = _dot(values, columns, mean[c * rows.width :])
    common_value, common_hit = _slopes(loss, label, slopes, True)
    excess, hits = 0.0, 0
    for i in agents:
        first_order = 0.0
        for c in range(own.size):
            own[c] = _dot(values, columns, models[i, c * rows.width :])
            first_order += slopes[c] * (own[c] - common[c])
        value, hit = _slopes(loss, label, own, True)
        excess += value - common_value - first_order
        hits += int(hit) - int(common_hit)
    return excess, hits


def _compare_picks(
    rows: Any, loss: int, picks: Array, models: Array, means: Array, sums: Array
) -> None:
    """Sum by how much the loss and hits of models[e, i] exceed those of means[e], on picks[i].

    The loss's first-order term is left out: over all agents and rows it sums to 0, so on a sample
    it is only noise.
    """
    margins = np.empty((3, means.shape[1] // rows.width))
    for first in range(len(picks)):
        agents = range(first, models.shape[1], len(picks))  # All, if they share their picks.
        for row in picks[first]:
            for e in range(len(means)):
                excess, hits = _compare_row(rows, loss, row, models[e], agents, means[e], margins)
                sums[0, e] += excess
                sums[1, e] += hits


@functools.cache
def _compiled(kernel: Any, dtype: str) -> Any:
    """The kernel's entry point, which skips dispatch: callers pass C arrays of these dtypes."""

    def given(kind: Any, dimensions: int = 1) -> Any:
        return types.Array(kind, dimensions, "C", readonly=True)

    real, whole, double = getattr(types, dtype), types.int64, types.float64
    fields = (given(real), given(types.uint32), given(whole), given(double), given(whole), whole)
    rows = types.NamedTuple(fields, Shards)
    block, out = given(real, 2), real[:, ::1]
    if kernel is _score:
        arguments: tuple[Any, ...] = (whole, given(double), block, out, double[:, ::1])
    elif kernel is _compare_picks:
        arguments = (whole, given(whole, 2), given(real, 3), block, double[:, ::1])
    else:
        problem = (whole, double, double, given(double), given(double))
        sample = (whole, whole, given(whole))
        arguments = (*problem, whole, *sample, block, double, whole, block, out)
    return cached_njit(**_OPTIONS)(kernel).compile((rows, *arguments))


def load_kernels(dtype: str) -> None:
    _compiled(_advance, dtype)


class LinearProblem(ProblemOnRows):
    scored_rows = 2**12  # Few will do, without the first-order term's noise.

    def __init__(self, spec: Plain) -> None:
        super().__init__(spec)
        settings = spec["settings"]
        self._loss = LOSSES[settings["loss"]]
        self._l2 += self._loss == AVERAGE
        outputs = spec["classes"] if self._loss == SOFTMAX else 1
        self.x0 = np.zeros(outputs * self._rows.width, settings["dtype"])
        attained = self._l2 > 0 or self._loss == LEAST_SQUARES
        self.is_convex = self._nonconvex == 0
        self.has_minimizer = attained and self.is_convex
        self._weigh(self._weights)

    def _weigh(self, weights: Array) -> None:
        super()._weigh(weights)
        problem = (self._loss, self._l2, self._nonconvex, self._noise, weights)
        kernel = _compiled(_advance, self.x0.dtype.name)
        self._kernel = functools.partial(kernel, self._rows, *problem)

    def gradient(self, first: int, x: Array, sample: Sample) -> Array:
        out = np.empty_like(x)
        self._kernel(first, *sample, x, 0.0, 0, x, out)
        return out

    def descend(
        self, first: int, x: Array, sample: Sample, step_size: float, steps: int, correction: Array
    ) -> Array:
        out = np.empty_like(x)
        self._kernel(first, *sample, x, step_size, steps, correction, out)
        return out

    def objective(self, models: Array) -> tuple[Array, Array, dict[str, Array]]:
        (losses, accuracy), gradients = self._data_term(self._rows, models)
        losses += penalty(models, self._l2, self._nonconvex) + self._constant
        gradients += penalty_gradient(models, self._l2, self._nonconvex)
        return losses, gradients, {"accuracy": accuracy} if self._loss <= SOFTMAX else {}

    def test_metrics(self, models: Array) -> dict[str, Array]:
        if self._test is None or self._loss == AVERAGE:
            return {}
        (losses, accuracy), _ = self._data_term(self._test, models)
        return {"test_loss": losses} | (
            {"test_accuracy": accuracy} if self._loss <= SOFTMAX else {}
        )

    @functools.cached_property
    def _constant(self) -> float:
        if self._loss != AVERAGE:
            return 0.0
        ends = self._rows.starts[self._rows.offsets]
        shards = np.split(self._rows.values, ends[1:-1])
        squares = np.array([np.square(shard, dtype=float).sum() for shard in shards])
        return float((self._weights * squares / self.shard_sizes).mean() / 2)

    def _data_term(self, rows: Shards, models: Array) -> tuple[Array, Array]:
        runs, shares = _cached_runs(rows, self._shard_shares(rows))
        models = np.ascontiguousarray(models, self.x0.dtype)
        gradients, scores = np.zeros_like(models), np.zeros((2, len(models)))
        kernel = _compiled(_score, self.x0.dtype.name)
        kernel(rows._replace(offsets=runs), self._loss, shares, models, gradients, scores)
        return scores, gradients

    def _differences(
        self, rows: Shards, models: Array, means: Array, picks: Array
    ) -> dict[str, Array]:
        sums = np.zeros((2, len(means)))
        kernel = _compiled(_compare_picks, self.x0.dtype.name)
        kernel(rows, self._loss, picks, np.ascontiguousarray(models, self.x0.dtype), means, sums)
        loss, accuracy = sums / (models.shape[1] * picks.shape[1])
        return {"loss": loss} | ({"accuracy": accuracy} if self._loss <= SOFTMAX else {})


def _cached_runs(rows: Shards, shard_shares: Array) -> tuple[Array, Array]:
    """Shards cut into runs of rows that fit in cache, and each run's share of f."""
    length = max(1, 2**15 * len(rows.labels) // max(1, len(rows.values)))
    runs = np.union1d(rows.offsets, np.arange(0, len(rows.labels), length))
    owners = np.searchsorted(rows.offsets, runs[:-1], "right") - 1
    shard_sizes = np.diff(rows.offsets)
    return runs, np.diff(runs) / shard_sizes[owners] * shard_shares[owners]
