"""An asynchronous message: its form, its size, and its values as a frame."""

import functools
import json
from typing import Any, NamedTuple

import numpy as np

from gossipnet.agent import Array, Compressed
from gossipnet.asynchronous import Exact, Message
from gossipnet.errors import InputError
from gossipnet.network import frames
from gossipnet.network.codecs import Codec, Uniform
from gossipnet.network.frames import GOSSIP, HEADER_BYTES
from gossipnet.runtime import messages
from gossipnet.runtime.oracle import RunContext

CODED = "coded"
STATISTICS = "$statistics"
"""Batch norm's and the like, which go with a model to a server or a joiner."""
_NUMBERS = {bool: "?", int: "<i8", float: "<f8"}


class Letter(NamedTuple):
    form: str
    """JSON: the topic, and each value's name, type and width. A number's width is None. Both ends
    of a real protocol know their forms, so only a signature of it is sent."""
    payload: float
    """As it is priced."""
    message: Message
    encoded: list[Any]


class Stationery:
    """Writes and reads the messages that go through one codec."""

    def __init__(self, context: RunContext, codec: Codec | None) -> None:
        self._context, self.codec, self._dtype = context, codec, context.problem.x0.dtype
        self._forms: dict[tuple[Any, ...], tuple[str, float]] = {}
        self.size_of = functools.lru_cache(1024)(self._size_of)

    def write(self, sender: int, topic: str, values: dict[str, Any], uniform: Uniform) -> Letter:
        """Takes over `values`."""
        if not isinstance(topic, str):
            raise TypeError(f"send() takes its values by name, after a topic, not {topic!r:.60}")
        key: tuple[Any, ...] = (topic,)
        encoded = []
        for name, value in values.items():
            if type(value) is np.ndarray and self.codec is None:
                values[name] = raw = self._own(value, self._dtype)
                key += name, CODED, raw.shape[1]
            elif isinstance(value, np.ndarray | Compressed):
                if not isinstance(value, Compressed):
                    value = messages.compress(self._own(value, self._dtype), self.codec, uniform)
                values[name] = self._own(value.value, self._dtype)
                raw = value.encoded if self.codec else values[name]
                key += name, CODED, values[name].shape[1]
            elif isinstance(value, Exact):
                values[name] = raw = self._own(value.value, np.asarray(value.value).dtype)
                key += name, raw.dtype.str, raw.shape[1]
            else:
                values[name] = raw = value.item() if isinstance(value, np.generic) else value
                if type(raw) not in _NUMBERS:
                    raise TypeError(f"send({name}=...) takes an array or a number, not {raw!r:.60}")
                key += name, _NUMBERS[type(raw)], None
            encoded.append(raw)
        if key not in self._forms:
            self._forms[key] = self._new_form(key)
        return Letter(*self._forms[key], Message(sender=sender, topic=topic, **values), encoded)

    def _own(self, value: Array, dtype: Any) -> Array:
        """Its receivers share it, so nobody may write to it."""
        if not (self._context.lends_arrays and value.dtype is dtype):
            value = messages.as_rows(value, 1, dtype).copy()
        value.setflags(False)  # type: ignore[call-arg]  # A keyword is slower.
        return value

    def _new_form(self, key: tuple[Any, ...]) -> tuple[str, float]:
        topic, parts = key[0], [key[at : at + 3] for at in range(1, len(key), 3)]
        if {"sender", "topic"} & {name for name, _, _ in parts}:
            raise ValueError("a message has `sender` and `topic` already; the topic is positional")
        if len(self._forms) > 4096:
            self._forms.clear()
        form = json.dumps([topic, *parts])
        messages.require_frame_size(HEADER_BYTES + self.size_of(form))
        return form, float(sum(self._planned(*part) for part in parts))

    def _bytes(self, kind: str, width: int | None) -> int:
        if kind == CODED and self.codec and width is not None:
            return int(self.codec.size(width, self._dtype))
        itemsize = (self._dtype if kind == CODED else np.dtype(kind)).itemsize
        return itemsize * (1 if width is None else width)

    def _size_of(self, form: str) -> int:
        return sum(self._bytes(kind, width) for _, kind, width in parsed(form)[1:])

    def _planned(self, name: str, kind: str, width: int | None) -> int:
        parameters, d = self._context.setting.network.parameters, self._context.problem.x0.size
        declared = self._context.algorithm.other_arrays
        stays = width is None or name == STATISTICS or (width != d and declared == "statistics")
        if parameters is None or stays or width == 1 != d:
            return self._bytes(kind, width)
        assert width is not None
        if width != d and declared is None:
            raise InputError(
                f"network.parameters: {name} has {width:,} numbers, and the model {d:,}. Say in "
                'the algorithm\'s class what it sends: other_arrays = "pieces" if that grows with '
                'the model, or "statistics" if it does not'
            )
        planned = max(width * parameters // d, 1)
        if kind == CODED and self.codec:
            return int(self.codec.planned_size(width, planned, self._dtype))
        return self._bytes(kind, planned)

    def header(self, sender: int, sequence: int, form: str) -> bytes:
        signature = _signature(form, self.size_of(form))
        return frames.sender_prefix(sender) + frames.phase_tag(*divmod(sequence, 2**32), signature)

    def frame(self, sequence: int, letter: Letter) -> bytes:
        parts = zip(letter.encoded, parsed(letter.form)[1:], strict=True)
        payload: list[Any] = [
            np.ascontiguousarray(raw, None if width is not None else kind)
            for raw, (_, kind, width) in parts
        ]
        return b"".join([self.header(letter.message.sender, sequence, letter.form), *payload])

    def read(self, sender: int, form: str, frame: bytes) -> Message:
        (topic, *parts), position, values = parsed(form), HEADER_BYTES, {}
        for name, kind, width in parts:
            raw = frame[position : position + self._bytes(kind, width)]
            position += len(raw)
            value: Any
            if width is None:
                value = np.frombuffer(raw, kind).item()
            elif kind == CODED and self.codec:
                encoded = np.frombuffer(raw, np.uint8)[None]
                value = messages.decode(encoded, width, self._dtype, self.codec)
                value.setflags(write=False)
            else:
                value = np.ndarray((1, width), self._dtype if kind == CODED else kind, raw)
            values[name] = value
        return Message(sender=sender, topic=topic, **values)


@functools.lru_cache(1024)
def parsed(form: str) -> list[Any]:
    return json.loads(form)


@functools.lru_cache(1024)
def _signature(form: str, payload_bytes: int) -> int:
    return frames.signature_of(GOSSIP, payload_bytes, form)
