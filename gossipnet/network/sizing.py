"""Messages priced as if the model had another number of parameters."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gossipnet.agent import Array, OtherArrays, Shapes
from gossipnet.errors import InputError
from gossipnet.network import frames
from gossipnet.network.codecs import Codec, for_downloads
from gossipnet.network.frames import DOWNLOAD, MARK, TOTAL, UPLOAD

_LARGE = 2**30


class ModelSize(NamedTuple):
    """What prices need to know of the model that really runs."""

    dimension: int
    dtype: str
    shapes: Shapes
    statistics: int
    operations: float | None
    """Of one row's gradient, if they were counted."""

    @classmethod
    def from_facts(cls, facts: dict[str, Any], dtype: str) -> "ModelSize":
        own = facts.get("module", {})
        shapes = own.get("shapes", [[facts["dimension"]]])
        return cls(
            facts["dimension"], dtype, shapes, own.get("statistics", 0), own.get("operations")
        )


class Sizing(NamedTuple):
    """Bytes, as the run's codec encodes them."""

    scalar: int
    vector: int
    planned_vector: int
    download: int
    planned_download: int
    statistics: int
    """Batch norm's, in each download and upload. They do not grow."""
    other_arrays: OtherArrays

    @classmethod
    def of(
        cls, codec: Codec | None, model: ModelSize, parameters: int, other_arrays: OtherArrays
    ) -> "Sizing":
        dimension, dtype, statistics = model.dimension, model.dtype, model.statistics
        plain = [width * np.dtype(dtype).itemsize for width in (1, dimension, parameters)]
        coded = plain
        if codec is not None:
            codec = codec.for_tensors(model.shapes)
            coded = [int(codec.size(width, dtype)) for width in (1, dimension)]
            coded.append(int(codec.planned_size(dimension, parameters, dtype)))
        scalar, vector, planned_vector = coded
        _, download, planned_download = coded if for_downloads(codec) else plain
        uncoded = statistics * np.dtype(dtype).itemsize
        return cls(
            scalar, vector, planned_vector, download, planned_download, uncoded, other_arrays
        )

    def planned(self, signature: int) -> int:
        """Its size alone does not tell a piece of the model from statistics: the method must."""
        kind, payload = frames.kind_of(signature), frames.payload_of(signature)
        if kind == TOTAL or not payload:
            return payload
        if kind in (DOWNLOAD, MARK):
            models = (payload - self.statistics) // self.download
            return payload + models * (self.planned_download - self.download)
        if self.other_arrays:
            return payload + round(
                frames.models_of(signature) * (self.planned_vector - self.vector)
            )
        models, rest = divmod(payload - self.statistics * (kind == UPLOAD), self.vector)
        is_weight = models > 0 and rest == self.scalar
        if rest and not is_weight:
            raise InputError(
                f"network.parameters: a message of {payload:,} bytes is no whole number of models "
                f"of {self.vector:,}. Say in the algorithm's class what it sends: other_arrays = "
                '"pieces" if that grows with the model, or "statistics" if it does not'
            )
        return payload + models * (self.planned_vector - self.vector)


def models_in(
    widths: Sequence[int],
    codec: Codec | None,
    whole: Codec | None,
    x0: Array,
    declared: OtherArrays,
) -> float:
    """How many models' worth of some arrays grows with the model. `whole` encodes a model."""
    if declared != "pieces":
        return list(widths).count(x0.size)
    if codec is None or whole is None:
        return sum(widths) / x0.size
    # At a large size a codec's scales and roundings no longer count.
    sizes = [codec.planned_size(w, max(w * _LARGE // x0.size, w), x0.dtype) for w in widths if w]
    return sum(sizes) / whole.planned_size(x0.size, _LARGE, x0.dtype)


def planning_notes(parameters: int | None, model: ModelSize, counted: bool) -> list[str]:
    dimension, dtype = model.dimension, model.dtype
    if parameters is None:
        return []
    computing = "operations grow in proportion" if counted else "time is still network.compute"
    return [
        f"messages are priced for {parameters:,} parameters of {np.dtype(dtype).itemsize} bytes, "
        f"or what a codec makes of them, and a sample's {computing}. "
        f"Convergence is still that of the model of {dimension:,} parameters that ran, which the "
        "planned one need not share"
    ]
