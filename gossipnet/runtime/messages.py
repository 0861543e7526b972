"""How the arrays of a phase are laid out in a frame, and what a codec does to them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gossipnet.agent import Array, Compressed, Weighted
from gossipnet.limits import MAX_FRAME_BYTES
from gossipnet.network import frames
from gossipnet.network.codecs import Codec, Uniform

UNCODED = "uncoded"
"""The rule of a part that no codec touches."""


class Part(NamedTuple):
    width: int
    rule: str
    start: int
    stop: int
    """Its bytes within a frame."""


class Layout(NamedTuple):
    signature: int
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, kind: int, parts: Sequence[tuple[int, str, int]]) -> "Layout":
        """From the width, rule and bytes of each array."""
        placed, position = [], frames.HEADER_BYTES
        for width, rule, size in parts:
            placed.append(Part(width, rule, position, position + size))
            position += size
        require_frame_size(position)
        payload = position - frames.HEADER_BYTES
        return cls(frames.signature_of(kind, payload, list(parts)), tuple(placed))


def require_frame_size(size: int) -> None:
    if size >= MAX_FRAME_BYTES:
        raise ValueError(f"a message of {size:,} bytes is over the limit of 1 GiB")


def uncoded(value: Array) -> Any:
    """An argument of `compose` that travels as it is."""
    return Weighted(Compressed(value, value), UNCODED)  # type: ignore[arg-type]


class Message(NamedTuple):
    layout: Layout
    values: Sequence[Array]
    """As the receivers will decode them."""
    encoded: Sequence[Array]
    residuals: list[tuple[int, Array]]
    """What encoding took from the plain arrays, by position. The sender keeps it."""


def compress(value: Array, codec: Codec | None, uniform: Uniform) -> Compressed:
    if codec is None:
        return Compressed(value, value)
    rows, width = value.shape
    encoded = np.ascontiguousarray(codec.encode(value, uniform))
    expected = (rows, codec.size(width, value.dtype))
    if encoded.dtype != np.uint8 or encoded.shape != expected:
        raise ValueError(
            f"{type(codec).__name__}.encode must give uint8 of shape {expected}, "
            f"not {encoded.dtype} of shape {encoded.shape}"
        )
    return Compressed(decode(encoded, width, value.dtype, codec), encoded)


def decode(encoded: Array, width: int, dtype: Any, codec: Codec) -> Array:
    return as_rows(codec.decode(encoded, width, dtype), len(encoded), dtype, width)


def as_rows(value: Any, rows: int, dtype: Any, width: int | None = None) -> Array:
    array = np.ascontiguousarray(value, dtype)
    if array.ndim != 2 or len(array) != rows or width not in (None, array.shape[1]):
        shape = np.shape(value)
        raise ValueError(f"expected an array of shape ({rows}, {width or 'm'}), not {shape}")
    return array


def compose(
    kind: int, given: Sequence[Any], rows: int, dtype: Any, codec: Codec | None, uniform: Uniform
) -> Message:
    if not given:
        raise ValueError("a message needs at least one array")
    values, encoded, residuals, parts = [], [], [], []
    for position, value in enumerate(given):
        value, rule = value if isinstance(value, Weighted) else (value, "W")
        if not isinstance(value, Compressed):
            exact = as_rows(value, rows, dtype)
            value = compress(exact, codec, uniform)
            if codec is not None:
                residuals.append((position, exact - value.value))
        values.append(as_rows(value.value, rows, dtype))
        encoded.append(value.encoded)
        parts.append((value.value.shape[1], rule, value.encoded.shape[1] * value.encoded.itemsize))
    return Message(Layout.of(kind, parts), values, encoded, residuals)


def read_frames(
    received: list[bytes], layout: Layout, dtype: Any, codec: Codec | None
) -> list[Array]:
    """An array per part, with a row per frame."""
    shape = (len(received), layout.parts[-1].stop)
    table = np.frombuffer(b"".join(received), np.uint8).reshape(shape)
    arrays = []
    for width, rule, start, stop in layout.parts:
        encoded = table[:, start:stop].copy()
        if codec is None or rule == UNCODED:
            arrays.append(encoded.view(dtype))
        else:
            arrays.append(decode(encoded, width, dtype, codec))
    return arrays
