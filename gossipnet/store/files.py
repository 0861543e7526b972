"""Where a folder's files lie, and how records stand in them.

A binary file is a sequence of frames: the format's number, a CRC-32, a length, and that many bytes.
"""

import json
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from gossipnet import packing
from gossipnet.errors import InputError
from gossipnet.store.records import FORMAT, Header, Record

_FRAME = struct.Struct("<2sHIQ")
_MAGIC = b"GN"
R = TypeVar("R", bound=Record)


def header_path(folder: Path) -> Path:
    return folder / "run.json"


def rows_path(folder: Path, run: str) -> Path:
    return folder / "runs" / f"{run}.rows"


def trace_path(folder: Path, run: str) -> Path:
    return folder / "checkpoints" / f"{run}.trace"


def checkpoint_path(folder: Path, run: str) -> Path:
    return folder / "checkpoints" / f"{run}.checkpoint"


def state_path(folder: Path, run: str, round: int | str) -> Path:
    return folder / "checkpoints" / f"{run}.{round}.state"


def surroundings_path(folder: Path, point: int, draw: int = 0) -> Path:
    trial = f"-trial{draw}" if draw else ""
    return folder / "checkpoints" / f"point-{point}{trial}.network"


def sync(path: Path) -> None:
    with path.open("ab") as file:
        os.fsync(file.fileno())


def model_path(folder: Path, run: str) -> Path:
    return folder / "models" / f"{run}.npz"


def make_subfolders(folder: Path) -> None:
    for name in ("runs", "checkpoints", "models"):
        (folder / name).mkdir(exist_ok=True)


class UnusableFile(InputError):
    def __init__(self, path: Path, fault: str = "is damaged") -> None:
        super().__init__(f"{path} {fault}")
        self.path = path


def _other_format(path: Path, version: object) -> UnusableFile:
    return UnusableFile(path, f"has format {version}, and this gossipnet reads up to {FORMAT}")


def frame(*pieces: Any) -> list[Any]:
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return [_FRAME.pack(_MAGIC, FORMAT, checksum, sum(map(len, pieces))), *pieces]


def framed(record: Record) -> list[Any]:
    return frame(*packing.pieces(record.model_dump()))


def read_frames(path: Path, sound_bytes: int, start: int = 0) -> Iterator[bytes]:
    """The first `sound_bytes` must be whole. After those, a writer may be busy or was killed."""
    if not sound_bytes and not path.exists():
        return
    try:
        file = path.open("rb")
    except OSError as error:
        raise UnusableFile(path, f"cannot be read: {error.strerror}") from None
    with file:
        size = os.fstat(file.fileno()).st_size
        position = file.seek(start)
        while len(head := file.read(_FRAME.size)) == _FRAME.size:
            magic, version, checksum, length = _FRAME.unpack(head)
            content = file.read(min(length, size))
            if magic != _MAGIC or len(content) != length or zlib.crc32(content) != checksum:
                break
            if version != FORMAT:
                raise _other_format(path, version)
            position = file.tell()
            yield content
            del content  # It may be large.
    if position < sound_bytes:
        raise UnusableFile(path)


def read_records(path: Path, kind: type[R], sound_bytes: int, start: int = 0) -> Iterator[R]:
    for content in read_frames(path, sound_bytes, start):
        try:
            yield kind.model_validate(packing.loads(content))
        except ValueError:
            raise UnusableFile(path, "was written by a later gossipnet") from None


def read_record(path: Path, kind: type[R]) -> R:
    return next(read_records(path, kind, sound_bytes=1))


def write_record(path: Path, record: Record, durable: bool) -> None:
    packing.write_atomically(path, framed(record), durable)


def append_whole(path: Path, content: bytes) -> int:
    """Append all of `content`, or none of it if the disk is full. Gives the new length."""
    with path.open("ab", buffering=0) as file:
        length, view = file.tell(), memoryview(content)
        try:
            while view:
                view = view[file.write(view) :]
        except BaseException:
            file.truncate(length)
            raise
    return length + len(content)


def _checksum(info: dict[str, Any]) -> str:
    """Of the content, so that it survives another indentation or other line ends."""
    return f"{zlib.crc32(json.dumps(info).encode()):08x}"


def write_header(folder: Path, header: Header, durable: bool) -> None:
    info = header.as_info()
    text = json.dumps(info | {"checksum": _checksum(info)}, indent=1, ensure_ascii=False)
    packing.write_atomically(header_path(folder), [text.encode(errors="backslashreplace")], durable)


def read_info(folder: Path) -> dict[str, Any]:
    """run.json as it stands, in any format that this release reads."""
    path = header_path(folder)
    try:
        info = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{folder} is not a results folder: run.json: {error.strerror}") from None
    except ValueError as error:
        raise UnusableFile(path, f"is damaged: {error}") from None
    version = info.get("format") if isinstance(info, dict) else None
    if version not in range(1, FORMAT + 1):
        raise _other_format(path, version)
    if version != 1 and info.pop("checksum", None) != _checksum(info):
        raise UnusableFile(path, "is damaged or was edited: its checksum does not match")
    return info


def as_header(info: dict[str, Any], folder: Path) -> Header:
    try:
        return Header(**{key: info[key] for key in info.keys() - {"format", "scenario"}})
    except ValueError:
        fault = "is damaged, or was written by a later gossipnet"
        raise UnusableFile(header_path(folder), fault) from None
