"""The weighted sums of every runtime: one kernel and one order, by agent number."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import carray, types
from numba.extending import intrinsic

from gossipnet.agent import Array
from gossipnet.errors import RunError
from gossipnet.kernels import cached_njit, read_only

Blocks = Sequence[Array]
"""The rows of one table, in arrays that lie apart."""


@intrinsic
def _pointer(context: Any, address: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(address, like), generate


@cached_njit(nogil=True)
def _sum_rows(
    starts: Array, rows: Array, weights: Array, first: int, stride: int, out: Array
) -> None:
    """out[i] = the sum of weights[e] * row rows[e] over e in starts[i]:starts[i+1].

    Row r lies at the address first + r * stride.
    """
    real, width = out.dtype.type, out.shape[1]
    for i in range(out.shape[0]):
        total, e, stop = out[i], starts[i], starts[i + 1]
        if stop - e >= 3:
            # Three rows to a pass, in the order of the loop below.
            a = carray(_pointer(first + rows[e] * stride, out), width)
            b = carray(_pointer(first + rows[e + 1] * stride, out), width)
            c = carray(_pointer(first + rows[e + 2] * stride, out), width)
            u, v, w = real(weights[e]), real(weights[e + 1]), real(weights[e + 2])
            for j in range(width):
                total[j] = u * a[j] + v * b[j] + w * c[j]
            e += 3
        else:
            total[:] = 0
        while e < stop:
            a, u = carray(_pointer(first + rows[e] * stride, out), width), real(weights[e])
            for j in range(width):
                total[j] += u * a[j]
            e += 1


def _combine(
    starts: Array, rows: Array, weights: Array, table: Array, offset: int, out: Array
) -> None:
    """`_sum_rows` of table[:, offset:]."""
    first = np.int64(table.ctypes.data) + offset * table.itemsize
    _sum_rows(starts, rows, weights, first, table.shape[1] * table.itemsize, out)


def addresses_of(blocks: Blocks) -> Array:
    """Of the rows of these arrays, which must be kept for as long as the addresses are used."""
    if len({block.shape[1] for block in blocks}) > 1:
        raise RunError("all agents must send arrays of the same shapes")
    return np.concatenate([b.ctypes.data + b.strides[0] * np.arange(len(b)) for b in blocks])


def combine_apart(starts: Array, addresses: Array, weights: Array, out: Array) -> None:
    """The same sums of rows that lie in no common table. Entry e is the row at addresses[e]."""
    _sum_rows(read_only(starts), read_only(addresses), read_only(weights), 0, 1, out)


@functools.cache
def combiner(dtype: str) -> Any:
    """The kernel's entry point, which skips dispatch: callers pass C arrays of these dtypes."""
    real = getattr(types, dtype)
    indices = types.Array(types.int64, 1, "C", readonly=True)
    weights = types.Array(types.float64, 1, "C", readonly=True)
    table = types.Array(real, 2, "C", readonly=True)
    signature = (indices, indices, weights, table, types.int64, real[:, ::1])
    return cached_njit(nogil=True)(_combine).compile(signature)


def mean_of_rows(blocks: Blocks, rows: Array, weights: Array | None = None) -> Array:
    """Of these rows of the blocks, counted through all. With no rows it is zero, and nobody is
    waiting for it. Shape (1, width)."""
    weights = np.ones(len(rows)) if weights is None else weights
    out = np.empty((1, blocks[0].shape[1]), blocks[0].dtype)
    bounds = np.array([0, len(rows)], np.int64)
    if len(blocks) == 1:
        combiner(out.dtype.name)(bounds, rows.astype(np.int64), weights, blocks[0], 0, out)
    else:
        combine_apart(bounds, addresses_of(blocks)[rows], weights, out)
    out /= float(weights.sum()) or 1.0
    return out
