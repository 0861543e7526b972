"""The weighted sums of every runtime: one kernel and one order, by agent number."""

import functools
from typing import Any

import numpy as np
from numba import types

from gossipnet.agent import Array
from gossipnet.kernels import cached_njit


def _combine(
    starts: Array, rows: Array, weights: Array, table: Array, offset: int, out: Array
) -> None:
    """out[i] = the sum of weights[e] * table[rows[e], offset:] over e in starts[i]:starts[i+1]."""
    real = out.dtype.type
    for i in range(out.shape[0]):
        total, e, stop = out[i], starts[i], starts[i + 1]
        if stop - e >= 3:
            # Three rows to a pass, in the order of the loop below.
            a, b, c = (
                table[rows[e], offset:],
                table[rows[e + 1], offset:],
                table[rows[e + 2], offset:],
            )
            u, v, w = real(weights[e]), real(weights[e + 1]), real(weights[e + 2])
            for j in range(total.size):
                total[j] = u * a[j] + v * b[j] + w * c[j]
            e += 3
        else:
            total[:] = 0
        while e < stop:
            a, u = table[rows[e], offset:], real(weights[e])
            for j in range(total.size):
                total[j] += u * a[j]
            e += 1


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
