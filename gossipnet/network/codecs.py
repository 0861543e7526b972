"""Codecs: a row of numbers to the bytes that travel, and back.

Numbers are little-endian. Values and scales keep the model's precision, so that a codec's error
shrinks with the vector that it encodes.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike
from pydantic import Field, PositiveInt, model_validator

from gossipnet.agent import Array, Condition
from gossipnet.kernels import cached_njit
from gossipnet.tables import Table

Uniform = Callable[[int], Array]
DEFAULT_RATIO = 0.1


class Codec(Table):
    """A compression scheme. Its parameters are fields, and rows never influence each other."""

    condition: ClassVar[Condition] = Condition.COMPRESSION
    """What an algorithm must tolerate to use this codec."""

    @abstractmethod
    def size(self, width: int, dtype: DTypeLike) -> int:
        """The bytes of one encoded row of `width` numbers."""

    @abstractmethod
    def encode(self, values: Array, uniform: Uniform) -> Array:
        """(k, d) numbers to C-contiguous (k, size) uint8. `uniform(w)` gives (k, w) draws."""

    @abstractmethod
    def decode(self, encoded: Array, width: int, dtype: DTypeLike) -> Array:
        """(k, size) uint8, possibly read-only and unaligned, to (k, width) numbers."""

    def enlarged(self, width: int) -> Self:
        """The codec that keeps as much of a larger model as this one does of `width` numbers."""
        return self


def _write(numbers: Array, dtype: DTypeLike) -> Array:
    return numbers.astype(np.dtype(dtype).newbyteorder("<"), order="C").view(np.uint8)


def _read(encoded: Array, dtype: DTypeLike) -> Array:
    return encoded.copy().view(np.dtype(dtype).newbyteorder("<"))


class _Narrow(Codec):
    """Overflow gives infinity, so the run is marked as diverged. Clipping would hide it."""

    condition = Condition.NARROW
    wire: ClassVar[type[np.floating]]

    def size(self, width: int, dtype: DTypeLike) -> int:
        return width * np.dtype(self.wire).itemsize

    @np.errstate(all="ignore")
    def encode(self, values: Array, uniform: Uniform) -> Array:
        return _write(values, self.wire)

    def decode(self, encoded: Array, width: int, dtype: DTypeLike) -> Array:
        return _read(encoded, self.wire).astype(dtype, copy=False)


class Float32(_Narrow):
    """Round to single precision."""

    wire = np.float32


class Float16(_Narrow):
    """Round to half precision, whose largest number is 65,504."""

    wire = np.float16


class _Sparse(Codec):
    """The kept values, then their indices in 1, 2 or 4 bytes each."""

    ratio: Annotated[float, Field(gt=0, le=1)] | None = None
    count: PositiveInt | None = None

    @model_validator(mode="after")
    def _refuse_both(self) -> Self:
        if self.ratio and self.count:
            raise ValueError("give ratio or count, not both")
        return self

    def kept(self, width: int) -> int:
        """How many of `width` coordinates are sent: at least one."""
        return min(self.count or max(round((self.ratio or DEFAULT_RATIO) * width), 1), width)

    def enlarged(self, width: int) -> Self:
        share = self.kept(width) / width
        is_near = not self.count and share <= 2 * (self.ratio or DEFAULT_RATIO)
        return self if is_near else self.model_copy(update={"ratio": share, "count": None})

    def size(self, width: int, dtype: DTypeLike) -> int:
        return self.kept(width) * (np.dtype(dtype).itemsize + _index_type(width).itemsize)

    def decode(self, encoded: Array, width: int, dtype: DTypeLike) -> Array:
        split = self.kept(width) * np.dtype(dtype).itemsize
        indices = _read(encoded[:, split:], _index_type(width))
        values = np.zeros((len(encoded), width), dtype)
        values[np.arange(len(encoded))[:, None], indices] = _read(encoded[:, :split], dtype)
        return values

    def _encode_best(self, values: Array, scores: Array) -> Array:
        """Encode the values with the highest scores. Ties go to the lowest indices."""
        width = values.shape[1]
        kept = self.kept(width)
        lowest = np.partition(scores, width - kept, axis=1)[:, width - kept, None]
        chosen = scores >= lowest
        if np.count_nonzero(chosen) > kept * len(values):
            tied = scores == lowest
            surplus = chosen.sum(axis=1, keepdims=True) - kept
            rank = tied.cumsum(axis=1)
            chosen &= ~tied | (rank <= rank[:, -1:] - surplus)
        places = np.flatnonzero(chosen).reshape(-1, kept)
        parts = (
            _write(values.take(places), values.dtype),
            _write(places % width, _index_type(width)),
        )
        return np.concatenate(parts, axis=1)


def _index_type(width: int) -> np.dtype:
    return np.min_scalar_type(width - 1)


class TopK(_Sparse):
    """Keep the coordinates of largest magnitude: a `ratio` of them (0.1), or a `count`."""

    def encode(self, values: Array, uniform: Uniform) -> Array:
        # fmin ranks NaN with infinity, so that receivers see a divergence too.
        return self._encode_best(values, np.fmin(np.abs(values), np.inf))


class RandomK(_Sparse):
    """Keep coordinates drawn without replacement: a `ratio` of them (0.1), or a `count`."""

    unbiased: bool = False
    """Divide by the share that is kept. The error can then exceed the vector itself."""

    def encode(self, values: Array, uniform: Uniform) -> Array:
        return self._encode_best(values, uniform(values.shape[1]))

    @np.errstate(all="ignore")
    def decode(self, encoded: Array, width: int, dtype: DTypeLike) -> Array:
        values = super().decode(encoded, width, dtype)
        if self.unbiased:
            values *= width / self.kept(width)
        return values


class _Scaled(Codec):
    """One scale, then a few bits per coordinate, least significant first."""

    @abstractmethod
    def _bits(self) -> int: ...

    def size(self, width: int, dtype: DTypeLike) -> int:
        return np.dtype(dtype).itemsize + (width * self._bits() + 7) // 8

    @staticmethod
    def _split(encoded: Array, dtype: DTypeLike) -> tuple[Array, Array]:
        split = np.dtype(dtype).itemsize
        return _read(encoded[:, :split], dtype), encoded[:, split:].copy()


class Sign(_Scaled):
    """Each coordinate's sign, times the mean magnitude. Zero counts as positive."""

    def _bits(self) -> int:
        return 1

    @np.errstate(all="ignore")
    def encode(self, values: Array, uniform: Uniform) -> Array:
        values = np.ascontiguousarray(values)  # the order of summation follows the layout
        scales = np.abs(values).sum(axis=1, keepdims=True) / values.shape[1]
        signs = np.packbits(values < 0, axis=1, bitorder="little")
        return np.concatenate([_write(scales, values.dtype), signs], axis=1)

    def decode(self, encoded: Array, width: int, dtype: DTypeLike) -> Array:
        scales, signs = self._split(encoded, dtype)
        negative = np.unpackbits(signs, axis=1, count=width, bitorder="little")
        return scales * (1 - 2 * negative.view(np.int8))


class Quantize(_Scaled):
    """Round at random to an even grid between minus and plus the largest magnitude."""

    bits: Annotated[int, Field(ge=1, le=32)] = 4
    unbiased: bool = False
    """If false, shrink by |v|^2 / E|rounded v|^2, which makes any `bits` a contraction."""

    def _bits(self) -> int:
        return self.bits

    def encode(self, values: Array, uniform: Uniform) -> Array:
        count, width = values.shape
        scales = np.abs(values).max(axis=1)
        encoded = np.zeros((count, self.size(width, values.dtype)), np.uint8)
        shrink = _round_and_pack(values, scales, uniform(width), self.bits, encoded)
        scales = scales if self.unbiased else scales * shrink
        encoded[:, : values.itemsize] = _write(scales[:, None], values.dtype)
        return encoded

    def decode(self, encoded: Array, width: int, dtype: DTypeLike) -> Array:
        values = np.empty((len(encoded), width), dtype)
        _unpack(*self._split(encoded, dtype), self.bits, values)
        return values


@cached_njit()
def _middle(bits: int) -> float:
    """The code that stands for zero. One code goes unused for it, unless there are only two."""
    return max(2**bits - 2, 1) / 2


@cached_njit(nogil=True)
def _round_and_pack(values: Array, scales: Array, draws: Array, bits: int, out: Array) -> Array:
    """Write each row's codes after its scale's place, and return the factors that contract."""
    middle = _middle(bits)
    shrink = np.ones(len(values))
    for row in range(len(values)):
        scale = np.float64(scales[row])
        if not 0 < scale < np.inf:
            continue  # the scale alone decodes to zeros, or passes the divergence on
        energy = variance = 0.0
        pending, filled, byte = 0, 0, values.itemsize
        for column in range(values.shape[1]):
            level = values[row, column] / scale * middle
            below = int(level + middle)
            chance = level + middle - below
            energy += level * level
            variance += chance * (1 - chance)
            pending |= (below + (draws[row, column] < chance)) << filled
            filled += bits
            while filled >= 8:
                out[row, byte] = pending & 0xFF
                pending, filled, byte = pending >> 8, filled - 8, byte + 1
        if filled:
            out[row, byte] = pending
        shrink[row] = energy / (energy + variance)
    return shrink


@cached_njit(nogil=True)
def _unpack(scales: Array, codes: Array, bits: int, out: Array) -> None:
    middle, mask = _middle(bits), (1 << bits) - 1
    for row in range(len(out)):
        pending, filled, byte = 0, 0, 0
        for column in range(out.shape[1]):
            while filled < bits:
                pending |= int(np.int64(codes[row, byte])) << filled
                filled, byte = filled + 8, byte + 1
            out[row, column] = ((pending & mask) - middle) / middle * scales[row, 0]
            pending, filled = pending >> bits, filled - bits


CODECS: dict[str, type[Codec]] = {
    "float32": Float32,
    "float16": Float16,
    "top-k": TopK,
    "random-k": RandomK,
    "quantize": Quantize,
    "sign": Sign,
}
