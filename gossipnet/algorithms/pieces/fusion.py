"""Formulas on arrays in one pass over memory, where numpy would make one per operator.

numba can fuse array expressions by itself, but takes three to five times as long to compile them,
makes a pass per statement, and widens float32 arrays that meet a Python number.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast, get_args, get_origin

import numpy as np
from numba import types
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import register_jitable

from gossipnet.agent import Array
from gossipnet.kernels import cached_njit

Formula = TypeVar("Formula", bound=Callable[..., Any])


def fused(formula: Formula) -> Formula:
    """Apply `formula` entry by entry, in float64, and store the results in the arrays' own type.

    Its annotations give its form: arrays first, then numbers, to an array or a tuple of them.
    Nothing checks that the arrays are alike and C-contiguous, as those from an `Agent` are.
    """
    *parameters, returned = formula.__annotations__.values()
    inputs = parameters.count(Array)
    returns_tuple = get_origin(returned) is tuple
    outputs = len(get_args(returned)) if returns_tuple else 1
    zeros = (0.0,) * inputs
    register_jitable(error_model="numpy")(formula)

    def loop(results: Any, arrays: Any, numbers: Any) -> None:
        rows, columns = arrays[0].shape
        for i in range(rows):
            for j in range(columns):
                entries = zeros
                for k in range(inputs):
                    entries = tuple_setitem(entries, k, np.float64(arrays[k][i, j]))
                value = formula(*(entries + numbers))
                values = value if returns_tuple else (value,)
                for k in range(outputs):
                    results[k][i, j] = values[k]

    # numba files a kernel under its name, and finds it again by a pickle of what it closes over.
    # Only a function that is pickled by name gives the same bytes in every process.
    loop.__qualname__ = f"{formula.__module__}.{formula.__name__}"
    formula.__qualname__ += ".__wrapped__"

    @functools.cache
    def kernel(dtype: np.dtype) -> Any:
        real = getattr(types, dtype.name)
        results = types.UniTuple(real[:, ::1], outputs)
        arrays = types.UniTuple(types.Array(real, 2, "C", readonly=True), inputs)
        numbers = types.UniTuple(types.float64, len(parameters) - inputs)
        return cached_njit(nogil=True)(loop).compile((results, arrays, numbers))

    @functools.wraps(formula)
    def apply(*arguments: Any) -> Any:
        shape, dtype = arguments[0].shape, arguments[0].dtype
        results: tuple[Array, ...] = ()
        for _ in range(outputs):
            results += (np.empty(shape, dtype),)
        kernel(dtype)(results, arguments[:inputs], arguments[inputs:])
        return results if returns_tuple else results[0]

    return cast(Formula, apply)
