"""Linear combinations in one pass over memory, where numpy would make one per operator."""

import functools
from typing import Any

import numpy as np
from numba import types

from gossipnet.agent import Array
from gossipnet.kernels import cached_njit


def _add_up(out: Array, factors: Any, arrays: Any) -> None:
    real = out.dtype.type
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = real(factors[0]) * arrays[0][i, j]
            for term in range(1, len(arrays)):
                total += real(factors[term]) * arrays[term][i, j]
            out[i, j] = total


@functools.cache
def _kernel(dtype: np.dtype, terms: int) -> Any:
    real = getattr(types, dtype.name)
    given = types.UniTuple(types.Array(real, 2, "C", readonly=True), terms)
    signature = (real[:, ::1], types.UniTuple(types.float64, terms), given)
    return cached_njit(nogil=True)(_add_up).compile(signature)


def blend(factors: tuple[float, ...], *arrays: Array) -> Array:
    """The sum of factor times array. Nothing checks that these are alike and C-contiguous."""
    out = np.empty_like(arrays[0])
    _kernel(out.dtype, len(arrays))(out, factors, arrays)
    return out
