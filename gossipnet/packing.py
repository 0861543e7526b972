"""Plain data with numpy arrays as msgpack, for control messages and stored files. No pickle."""

import contextlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgpack
import numpy as np

from gossipnet.errors import InputError, RunError

_ARRAY = 1
_ALIGNMENT = 64
_ANY_TEXT = "surrogatepass"
"""File names that are not UTF-8 reach Python as text that strict UTF-8 refuses."""


class Malformed(RunError, ValueError):
    """Bytes that are not a packed message."""


def pack(message: Any) -> list[Any]:
    """A msgpack header followed by the arrays' own buffers, which are not copied."""
    buffers: list[Any] = []

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
            raise TypeError(f"{value!r:.60} is not text, a number of up to 64 bits or an array")
        buffers.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
        return msgpack.ExtType(_ARRAY, msgpack.packb([value.dtype.str, value.shape]))

    try:
        header = msgpack.packb(message, default=set_aside, unicode_errors=_ANY_TEXT)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"cannot encode a message: {error}") from None
    return [header, *buffers]


def unpack(parts: list[Any]) -> Any:
    """The inverse of `pack`. Arrays are read-only views of `parts`. Raises Malformed."""
    buffers = iter(parts[1:])

    def take(code: int, description: bytes) -> Any:
        dtype, shape = msgpack.unpackb(description)
        array = np.frombuffer(next(buffers), np.dtype(dtype)).reshape(shape)
        array = array if array.flags.aligned else array.copy()
        array.flags.writeable = False
        return array

    try:
        return msgpack.unpackb(
            parts[0], ext_hook=take, strict_map_key=False, unicode_errors=_ANY_TEXT
        )
    except Exception as error:
        raise Malformed(f"malformed message ({error})") from None


def pieces(message: Any) -> list[Any]:
    """A file's content: the number and sizes of the parts, then each part, aligned."""
    parts = pack(message)
    sizes = np.array([len(parts), *map(len, parts)], "<u8").tobytes()
    padded = []
    for part in (sizes, *parts):
        padded += [part, bytes(_padding(len(part)))]
    return padded


def _padding(size: int) -> int:
    return -size % _ALIGNMENT


def dumps(message: Any) -> bytes:
    return b"".join(pieces(message))


def loads(block: Any) -> Any:
    view = memoryview(block)
    count = int.from_bytes(view[:8], "little")
    if len(view) < 8 * (count + 1):
        raise Malformed("malformed message (it is cut short)")
    parts = []
    position = 0
    for size in [8 * (count + 1), *np.frombuffer(view, "<u8", count, offset=8).tolist()]:
        parts.append(view[position : position + size])
        position += size + _padding(size)
    return unpack(parts[1:])


def write_atomically(path: Path, content: Any, durable: bool = True) -> None:
    with replacing(path, durable) as file:
        file.writelines(content)


@contextlib.contextmanager
def replacing(path: Path, durable: bool) -> Iterator[IO[bytes]]:
    """Readers see the old file or the whole new one, whenever the writer is killed."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path) -> Any:
    """A saved message. Its arrays are mapped, so that processes share them."""
    with path.open("rb") as file:
        return loads(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
