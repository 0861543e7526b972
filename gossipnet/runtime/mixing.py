"""The weighted sums of every runtime: one kernel and one order, by agent number."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types

from gossipnet.agent import Array
from gossipnet.kernels import cached_njit, read_only


@cached_njit(nogil=True)
def _set_to_three(total: Array, a: Array, b: Array, c: Array, weights: Array) -> None:
    real = total.dtype.type
    u, v, w = real(weights[0]), real(weights[1]), real(weights[2])
    for j in range(total.size):
        total[j] = u * a[j] + v * b[j] + w * c[j]


@cached_njit(nogil=True)
def _add(total: Array, a: Array, weight: float) -> None:
    u = total.dtype.type(weight)
    for j in range(total.size):
        total[j] += u * a[j]


def _combine(
    starts: Array, rows: Array, weights: Array, table: Array, offset: int, out: Array
) -> None:
    """out[i] = the sum of weights[e] * table[rows[e], offset:] over e in starts[i]:starts[i+1]."""
    for i in range(out.shape[0]):
        total, e, stop = out[i], starts[i], starts[i + 1]
        if stop - e >= 3:
            a, b, c = rows[e], rows[e + 1], rows[e + 2]
            _set_to_three(
                total, table[a, offset:], table[b, offset:], table[c, offset:], weights[e:]
            )
            e += 3
        else:
            total[:] = 0
        while e < stop:
            _add(total, table[rows[e], offset:], weights[e])
            e += 1


def combine_apart(rows: Sequence[Array], weights: Array, total: Array) -> None:
    """One such sum, of rows that lie in no common table."""
    rows = [read_only(row) for row in rows]  # Each mix of flags would be compiled by itself.
    done = 3 if len(rows) >= 3 else 0
    if done:
        _set_to_three(total, rows[0], rows[1], rows[2], read_only(weights))
    else:
        total[:] = 0
    for row, weight in zip(rows[done:], weights[done:], strict=True):
        _add(total, row, weight)


@functools.cache
def combiner(dtype: str) -> Any:
    """The kernel's entry point, which skips dispatch: callers pass C arrays of these dtypes."""
    real = getattr(types, dtype)
    indices = types.Array(types.int64, 1, "C", readonly=True)
    weights = types.Array(types.float64, 1, "C", readonly=True)
    table = types.Array(real, 2, "C", readonly=True)
    signature = (indices, indices, weights, table, types.int64, real[:, ::1])
    return cached_njit(nogil=True)(_combine).compile(signature)


def mean_of_rows(table: Array, rows: Array, weights: Array | None = None) -> Array:
    """Shape (1, width). With no rows it is zero, and nobody is waiting for it."""
    weights = np.ones(len(rows)) if weights is None else weights
    out = np.empty((1, table.shape[1]), table.dtype)
    bounds = np.array([0, len(rows)], np.int64)
    combiner(table.dtype.name)(bounds, rows.astype(np.int64), weights, table, 0, out)
    return out / (float(weights.sum()) or 1.0)
