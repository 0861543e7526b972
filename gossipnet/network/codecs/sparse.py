"""Codecs that send some of the coordinates."""

from typing import Annotated, Self

import numpy as np
from numpy.typing import DTypeLike
from pydantic import Field, PositiveInt, model_validator

from gossipnet.agent import Array
from gossipnet.network.codecs.base import Separable, Uniform, as_bytes, as_numbers

DEFAULT_RATIO = 0.1


class _Sparse(Separable):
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

    def planned_size(self, width: int, parameters: int, dtype: DTypeLike) -> int:
        share = self.kept(width) / width
        is_near = not self.count and share <= 2 * (self.ratio or DEFAULT_RATIO)
        planned = self if is_near else self.model_copy(update={"ratio": share, "count": None})
        return planned.size(parameters, dtype)

    def size(self, width: int, dtype: DTypeLike) -> int:
        return self.kept(width) * (np.dtype(dtype).itemsize + _index_type(width).itemsize)

    def decode(self, encoded: Array, width: int, dtype: DTypeLike) -> Array:
        split = self.kept(width) * np.dtype(dtype).itemsize
        indices = as_numbers(encoded[:, split:], _index_type(width))
        values = np.zeros((len(encoded), width), dtype)
        values[np.arange(len(encoded))[:, None], indices] = as_numbers(encoded[:, :split], dtype)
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
            as_bytes(values.take(places), values.dtype),
            as_bytes(places % width, _index_type(width)),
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
