"""Codecs that send a scale, and a few bits for each coordinate."""

from abc import abstractmethod
from typing import Annotated

import numpy as np
from numpy.typing import DTypeLike
from pydantic import Field

from gossipnet.agent import Array
from gossipnet.kernels import cached_njit
from gossipnet.network.codecs.base import Separable, Uniform, as_bytes, as_numbers


class _Scaled(Separable):
    """One scale, then a few bits per coordinate, least significant first."""

    @abstractmethod
    def _bits(self) -> int: ...

    def size(self, width: int, dtype: DTypeLike) -> int:
        return np.dtype(dtype).itemsize + (width * self._bits() + 7) // 8

    @staticmethod
    def _split(encoded: Array, dtype: DTypeLike) -> tuple[Array, Array]:
        split = np.dtype(dtype).itemsize
        return as_numbers(encoded[:, :split], dtype), encoded[:, split:].copy()


class Sign(_Scaled):
    """Each coordinate's sign, times the mean magnitude. Zero counts as positive."""

    def _bits(self) -> int:
        return 1

    @np.errstate(all="ignore")
    def encode(self, values: Array, uniform: Uniform) -> Array:
        values = np.ascontiguousarray(values)  # the order of summation follows the layout
        scales = np.abs(values).sum(axis=1, keepdims=True) / values.shape[1]
        signs = np.packbits(values < 0, axis=1, bitorder="little")
        return np.concatenate([as_bytes(scales, values.dtype), signs], axis=1)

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
        encoded[:, : values.itemsize] = as_bytes(scales[:, None], values.dtype)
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
