"""Messages priced as if the model had another number of parameters."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gossipnet.errors import InputError
from gossipnet.network.codecs import Codec

_MOST_SCALARS = 4


class Sizing(NamedTuple):
    """Bytes, as the run's codec encodes them."""

    scalar: int
    vector: int
    planned_vector: int

    @classmethod
    def of(cls, codec: Codec | None, dtype: DTypeLike, dimension: int, parameters: int) -> "Sizing":
        if getattr(codec, "count", None):
            raise InputError(
                "network.parameters needs a codec's ratio in place of its count, "
                "which would send a far smaller share of the planned model"
            )
        widths = (1, dimension, parameters)
        if codec is None:
            return cls(*(width * np.dtype(dtype).itemsize for width in widths))
        return cls(*(int(codec.size(width, dtype)) for width in widths))

    def planned(self, payload: int) -> int:
        """Whole vectors grow, but not a few scalars beside them. All else is in proportion."""
        vectors, rest = divmod(payload, self.vector)
        if rest <= _MOST_SCALARS * self.scalar and rest % self.scalar == 0:
            return vectors * self.planned_vector + rest
        return payload * self.planned_vector // self.vector


def planning_notes(parameters: int | None, dimension: int, dtype: DTypeLike) -> list[str]:
    if parameters is None:
        return []
    return [
        f"messages are priced for {parameters:,} parameters of {np.dtype(dtype).itemsize} bytes, "
        f"before any codec. Convergence is still that of the model of {dimension:,} parameters "
        "that ran, which the planned one need not share, and a sample still takes network.compute"
    ]
