"""The gossip frame, and the signature that identifies what a phase sends.

A frame is the msgpack array [version, sender, round, phase, signature, payload], written with
fixed-width integers so that wire_bytes = HEADER_BYTES + payload_bytes in every runtime.
"""

import struct
import zlib
from typing import Any

HEADER_BYTES = 32
PACKET_PAYLOAD = 1448
PACKET_HEADERS = 66

END, GOSSIP, AVERAGE, TOTAL, DOWNLOAD, UPLOAD, ALLREDUCE, MARK = range(8)
_KIND_NAMES = (
    "the end of the round",
    "a neighbour exchange",
    "an average",
    "a total",
    "a download",
    "an upload",
    "an all-reduce",
    "an overlap's beginning or end",
)
# From the lowest bit: 30 of the layout's hash, 2 of the kind, 30 of the length, 1 more of the kind.
_FIELD_MASK = 2**30 - 1
_KIND_SHIFT, _PAYLOAD_SHIFT, _HIGH_KIND_SHIFT = 30, 32, 62

_MODEL_UNITS = 2**20
_NUMBER_BITS = 4
_NUMBER_MASK = 2**_NUMBER_BITS - 1
"""In an all-reduce, these bits of the hash hold the bytes of one number. They are 0 if the bytes
cannot be added up, so that each agent's whole message goes around the ring."""

FORK, RESUME, JOIN = (1 << _HIGH_KIND_SHIFT | 3 << _KIND_SHIFT | which for which in range(3))
"""Marks, which send nothing. The phases from FORK to RESUME go on in the background until JOIN."""

_SENDER = struct.Struct(">BBBBI")
_TAG = struct.Struct(">BIBIBQBI")
_FIXARRAY_6, _UINT8, _UINT32, _UINT64, _BIN32 = 0x96, 0xCC, 0xCE, 0xCF, 0xC6
_VERSION = 1


def sender_prefix(sender: int) -> bytes:
    return _SENDER.pack(_FIXARRAY_6, _UINT8, _VERSION, _UINT32, sender)


def phase_tag(round: int, phase: int, signature: int) -> bytes:
    """The rest of the header, which is the same for every sender of a phase."""
    length = payload_of(signature)
    return _TAG.pack(_UINT32, round, _UINT32, phase, _UINT64, signature, _BIN32, length)


def read_header(header: bytes) -> tuple[int, int, int, int]:
    """Round, phase, sender and signature."""
    _, round, _, phase, _, signature, _, _ = _TAG.unpack_from(header, _SENDER.size)
    return round, phase, _SENDER.unpack_from(header)[-1], signature


def is_whole(frame: bytes) -> bool:
    """A header alone says that its sender has nothing for this neighbour."""
    declared = int.from_bytes(frame[HEADER_BYTES - 4 : HEADER_BYTES])
    return len(frame) in (HEADER_BYTES, HEADER_BYTES + declared)


def signature_of(kind: int, payload_bytes: int, layout: object) -> int:
    """Payload length, kind and a hash of the arrays' layout, in one integer."""
    digest = zlib.crc32(repr(layout).encode()) & _FIELD_MASK
    high, low = divmod(kind, 4)
    return high << _HIGH_KIND_SHIFT | payload_bytes << _PAYLOAD_SHIFT | low << _KIND_SHIFT | digest


def allreduce_signature(payload_bytes: int, number_bytes: int) -> int:
    return signature_of(ALLREDUCE, payload_bytes, None) & ~_NUMBER_MASK | number_bytes


def welcome_signature(payload_bytes: int, level: int) -> int:
    """The one mark that has a payload: models for the agents that join."""
    return signature_of(MARK, payload_bytes, None) & ~_FIELD_MASK | level


def level_of(welcome: int) -> int:
    return welcome & _FIELD_MASK


def with_models(signature: int, models: float | None) -> int:
    """In place of the layout's hash, how many models' worth of the message grows with the model."""
    if models is None:
        return signature
    units = round(models * _MODEL_UNITS)
    if units << _NUMBER_BITS > _FIELD_MASK:
        raise ValueError("with other_arrays, a message holds less than 64 models")
    return signature & ~_FIELD_MASK | units << _NUMBER_BITS | signature & _NUMBER_MASK


def models_of(signature: int) -> float:
    return ((signature & _FIELD_MASK) >> _NUMBER_BITS) / _MODEL_UNITS


def number_bytes_of(signature: int) -> int:
    return signature & _NUMBER_MASK


def waves_of(signature: int, n: int) -> int:
    """How many times, one after the other, a phase's messages set out. A total counts as one."""
    if kind_of(signature) == ALLREDUCE:
        return (n - 1) * (2 if number_bytes_of(signature) else 1)
    return {END: 0, MARK: 0, AVERAGE: 2}.get(kind_of(signature), 1)


def kind_of(signature: Any) -> Any:
    return 4 * (signature >> _HIGH_KIND_SHIFT) + (signature >> _KIND_SHIFT & 3)


def payload_of(signature: Any) -> Any:
    return signature >> _PAYLOAD_SHIFT & _FIELD_MASK


def describe(signature: int) -> str:
    size = f" of {payload_of(signature)} bytes" if payload_of(signature) else ""
    return _KIND_NAMES[kind_of(signature)] + size
