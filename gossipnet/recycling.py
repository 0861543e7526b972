"""Model-sized arrays whose memory is used again, since fresh pages cost as much as filling them."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

_RECYCLED_BYTES = range(2**22, 2**26)
"""The allocator keeps smaller ones by itself, and larger ones would be missed while they idle."""
_ALIGNMENT = 64
_idle: deque[NDArray[np.uint8]] = deque(maxlen=2)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    if math.prod(shape) * dtype.itemsize in _RECYCLED_BYTES:
        return aligned(shape, dtype)
    return np.empty(shape, dtype)


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An empty array that begins on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    is_recycled = size in _RECYCLED_BYTES
    memory = _idle_memory(size + _ALIGNMENT) if is_recycled else None
    if memory is None:
        memory = np.empty(size + _ALIGNMENT, np.uint8)
    first = -memory.ctypes.data % _ALIGNMENT
    # Made from a buffer, this array is the base of all its views, and so outlives them.
    flat = np.frombuffer(memory.data[first : first + size], dtype)
    if is_recycled:
        weakref.finalize(flat, _idle.append, memory)
    return flat.reshape(shape)


def _idle_memory(size: int) -> NDArray[np.uint8] | None:
    try:
        memory = _idle.pop()
    except IndexError:
        return None
    return memory if memory.size == size else None
