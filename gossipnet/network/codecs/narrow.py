"""Floats of fewer bits. Unlike other codecs' bytes, they can be added up on their way."""

from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from gossipnet.agent import Array, Condition
from gossipnet.network.codecs.base import Codec, Uniform, as_bytes, as_numbers

_QUIET_NAN = 0x7FC00000


class Narrow(Codec):
    """Overflow gives infinity, so the run is marked as diverged. Clipping would hide it."""

    condition = Condition.NARROW
    wire: ClassVar[type[np.number]]

    def size(self, width: int, dtype: DTypeLike) -> int:
        return width * np.dtype(self.wire).itemsize

    @np.errstate(all="ignore")
    def encode(self, values: Array, uniform: Uniform) -> Array:
        return as_bytes(values, self.wire)

    def decode(self, encoded: Array, width: int, dtype: DTypeLike) -> Array:
        return as_numbers(encoded, self.wire).astype(dtype, copy=False)


class Float32(Narrow):
    """Round to single precision."""

    wire = np.float32


class Float16(Narrow):
    """Round to half precision, whose largest number is 65,504."""

    wire = np.float16


class BFloat16(Narrow):
    """Round to the upper half of a single: its whole range, with 8 significant bits."""

    wire = np.uint16

    @np.errstate(all="ignore")
    def encode(self, values: Array, uniform: Uniform) -> Array:
        bits = values.astype(np.float32).view(np.uint32)
        bits[np.isnan(values)] = _QUIET_NAN
        bits += 0x7FFF + (bits >> 16 & 1)  # Ties go to the even neighbour.
        return as_bytes(bits >> 16, self.wire)

    def decode(self, encoded: Array, width: int, dtype: DTypeLike) -> Array:
        bits = as_numbers(encoded, self.wire).astype(np.uint32) << 16
        return bits.view(np.float32).astype(dtype, copy=False)
