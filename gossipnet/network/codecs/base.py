"""What a codec is, and one that is applied to each of a model's tensors."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from gossipnet.agent import Array, Condition, Shapes
from gossipnet.tables import Table

Uniform = Callable[[int], Array]


class Codec(Table):
    """A compression scheme. Its parameters are fields, and rows never influence each other."""

    condition: ClassVar[Condition] = Condition.COMPRESSION
    """What an algorithm must tolerate to use this codec."""
    _shapes: Shapes = ()

    @abstractmethod
    def size(self, width: int, dtype: DTypeLike) -> int:
        """The bytes of one encoded row of `width` numbers."""

    @abstractmethod
    def encode(self, values: Array, uniform: Uniform) -> Array:
        """(k, d) numbers to C-contiguous (k, size) uint8. `uniform(w)` gives (k, w) draws."""

    @abstractmethod
    def decode(self, encoded: Array, width: int, dtype: DTypeLike) -> Array:
        """(k, size) uint8, possibly read-only and unaligned, to (k, width) numbers."""

    def shapes_of(self, width: int) -> Shapes:
        """The tensors that a row of `width` numbers is made of. Any other row is one vector."""
        return self._shapes if sum(map(math.prod, self._shapes)) == width else [(width,)]

    def for_tensors(self, shapes: Shapes) -> "Codec":
        shaped = self.model_copy()
        shaped._shapes = shapes
        return shaped

    def planned_size(self, width: int, parameters: int, dtype: DTypeLike) -> int:
        """The bytes of a larger model, of which it keeps as much as of these `width` numbers."""
        return self.size(parameters, dtype)


class Separable(Codec):
    per_tensor: bool = False
    """Encode each of the model's tensors by itself."""

    def for_tensors(self, shapes: Shapes) -> Codec:
        return PerTensor(each=self).for_tensors(shapes) if self.per_tensor else self


class PerTensor(Codec):
    each: Codec

    def _widths(self, width: int) -> list[int]:
        return [math.prod(shape) for shape in self.shapes_of(width) if math.prod(shape)]

    def size(self, width: int, dtype: DTypeLike) -> int:
        return sum(self.each.size(own, dtype) for own in self._widths(width))

    def planned_size(self, width: int, parameters: int, dtype: DTypeLike) -> int:
        widths = [(own, max(own * parameters // width, 1)) for own in self._widths(width)]
        return sum(self.each.planned_size(own, planned, dtype) for own, planned in widths)

    def encode(self, values: Array, uniform: Uniform) -> Array:
        tensors = split_columns(values, self._widths(values.shape[1]))
        return np.hstack([self.each.encode(tensor, uniform) for tensor in tensors])

    def decode(self, encoded: Array, width: int, dtype: DTypeLike) -> Array:
        widths = self._widths(width)
        parts = split_columns(encoded, [self.each.size(own, dtype) for own in widths])
        return np.hstack(
            [self.each.decode(*pair, dtype) for pair in zip(parts, widths, strict=True)]
        )


def tensors_within(shapes: Shapes, start: int, width: int) -> Shapes:
    """Those that lie whole in these columns of a model."""
    sizes = [math.prod(shape) for shape in shapes]
    tensors = zip(shapes, sizes, itertools.accumulate(sizes), strict=True)
    return [shape for shape, size, end in tensors if start <= end - size and end <= start + width]


def split_columns(array: Array, widths: list[int]) -> list[Array]:
    return np.split(array, np.cumsum(widths[:-1], dtype=int), axis=-1)


def as_bytes(numbers: Array, dtype: DTypeLike) -> Array:
    return numbers.astype(np.dtype(dtype).newbyteorder("<"), order="C").view(np.uint8)


def as_numbers(encoded: Array, dtype: DTypeLike) -> Array:
    return encoded.copy().view(np.dtype(dtype).newbyteorder("<"))
