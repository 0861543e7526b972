"""Messages priced as if the model had another number of parameters."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gossipnet.network.codecs import Codec

_MOST_SCALARS = 4


class Sizing(NamedTuple):
    """Bytes, as the run's codec encodes them."""

    scalar: int
    vector: int
    planned_vector: int

    @classmethod
    def of(cls, codec: Codec | None, dtype: DTypeLike, dimension: int, parameters: int) -> "Sizing":
        if codec is None:
            return cls(*(width * np.dtype(dtype).itemsize for width in (1, dimension, parameters)))
        planned = codec.enlarged(dimension).size(parameters, dtype)
        return cls(int(codec.size(1, dtype)), int(codec.size(dimension, dtype)), int(planned))

    def planned(self, payload: int) -> int:
        """Whole vectors grow, but not a few scalars. All else grows in proportion."""
        vectors, rest = divmod(payload, self.vector)
        if self._is_scalars(rest):
            return vectors * self.planned_vector + rest
        return payload * self.planned_vector // self.vector

    def _is_scalars(self, size: int) -> bool:
        return size <= _MOST_SCALARS * self.scalar and size % self.scalar == 0

    def doubt(self, payload: int) -> str:
        """Its size alone does not tell a piece of the model from a few statistics."""
        rest = payload % self.vector
        if not rest or (rest == self.scalar and payload > rest):
            return ""
        if self._is_scalars(rest):
            return (
                f"{rest} bytes of a message were taken for scalars, and not enlarged. If they are "
                "a piece of the model, its times and bytes are far too low: run a larger model"
            )
        return (
            f"a message of {payload:,} bytes is no whole number of models, and was enlarged in "
            "proportion. Statistics that do not grow with the model belong in agent.total"
        )


def planning_notes(parameters: int | None, dimension: int, dtype: DTypeLike) -> list[str]:
    if parameters is None:
        return []
    return [
        f"messages are priced for {parameters:,} parameters of {np.dtype(dtype).itemsize} bytes, "
        f"before any codec. Convergence is still that of the model of {dimension:,} parameters "
        "that ran, which the planned one need not share, and a sample still takes network.compute"
    ]
