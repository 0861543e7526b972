"""The part of `Agent` that involves all agents at once: all-reduces, and a server."""

import functools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from gossipnet import draws
from gossipnet.agent import Array, Compressed, Condition
from gossipnet.errors import InputError
from gossipnet.limits import MAX_RING_AGENTS
from gossipnet.network import frames
from gossipnet.network.codecs import Codec, Narrow, PowerSGD
from gossipnet.network.codecs.base import split_columns
from gossipnet.network.frames import ALLREDUCE, AVERAGE, DOWNLOAD, UPLOAD
from gossipnet.network.routes import in_time, served
from gossipnet.runtime import messages
from gossipnet.runtime.messages import Layout, Message
from gossipnet.runtime.mixing import Blocks
from gossipnet.runtime.oracle import RunContext
from gossipnet.runtime.phases import Phases
from gossipnet.runtime.ring import Wire
from gossipnet.runtime.server import means_of_uploads


class Collectives(Phases):
    def __init__(self, context: RunContext, agents: range) -> None:
        super().__init__(context, agents)
        self._unheard: Any = False
        self._carried: dict[str, Array] = {}
        """What codecs take from one round to the next, with a row per agent. Never written to."""

    @abstractmethod
    async def _allreduce(self, shares: Array, wire: Wire) -> None:
        """Overwrite each row with the sum of all agents' rows, as added up along the ring."""

    @abstractmethod
    async def _allgather(self, message: Message, codec: Codec) -> list[Array]:
        """Pass every agent's message around the ring. Gives `mean_in_order` of each part."""

    @abstractmethod
    async def _average(self, message: Message) -> Sequence[Array] | None:
        """The server's reply, or None if it did not reach this block."""

    @abstractmethod
    async def _download(self, layout: Layout, names: Sequence[str]) -> Sequence[Array] | None:
        """What the server sends, or None if this block is paused."""

    @abstractmethod
    async def _upload(self, message: Message) -> None: ...

    async def allreduce(self, *values: Array | Compressed, start: int = 0) -> Any:
        if self.n > MAX_RING_AGENTS:
            raise InputError(
                f"an all-reduce takes at most {MAX_RING_AGENTS:,} agents, not {self.n:,}"
            )
        if not values:
            raise ValueError("a message needs at least one array")
        given = [value.value if isinstance(value, Compressed) else value for value in values]
        parts = [messages.as_rows(value, self._size, self._dtype) for value in given]
        is_encoded = any(isinstance(value, Compressed) for value in values)
        codec = self._codec if is_encoded else self._context.codec_for(start, parts[0].shape[1])
        models = self._models_in([part.shape[1] for part in parts], codec)
        if codec is None or isinstance(codec, Narrow):
            means = await self._ring_means(parts, codec, models)
        elif isinstance(codec, PowerSGD) and not is_encoded:
            means = await self._low_rank_means(parts, codec, models)
        else:
            message = self._with_feedback(ALLREDUCE, values, codec)
            signature = frames.allreduce_signature(frames.payload_of(message.layout.signature), 0)
            signature = frames.with_models(signature, models)
            rows = await self._phase_of(signature, self._allgather, message, codec)
            means = [np.tile(row, (self._size, 1)) for row in rows]
        return means[0] if len(means) == 1 else tuple(means)

    async def _ring_means(
        self, parts: list[Array], codec: Narrow | None, models: float | None
    ) -> list[Array]:
        is_spare = len(parts) == 1 and self._context.lends_arrays and parts[0].flags.writeable
        shares = parts[0] if is_spare else np.hstack(parts)
        shares /= self.n  # Dividing first keeps a narrow float's sum in range.
        wire = Wire(codec, self._dtype)
        payload = shares.shape[1] * wire.number_bytes
        messages.require_frame_size(payload)
        signature = frames.allreduce_signature(payload, wire.number_bytes)
        await self._phase_of(frames.with_models(signature, models), self._allreduce, shares, wire)
        pieces = split_columns(shares, [part.shape[1] for part in parts])
        return [np.ascontiguousarray(piece) for piece in pieces]

    async def _low_rank_means(
        self, parts: list[Array], codec: PowerSGD, models: float | None
    ) -> list[Array]:
        """PowerSGD's Algorithms 1 and 2: one step of power iteration, with error feedback."""
        names = [self._name("lost", at, part) for at, part in enumerate(parts)]
        Ms = [part + self._carried.get(name, 0) for part, name in zip(parts, names, strict=True)]
        q_names = [self._name("q", at, part) for at, part in enumerate(parts)]
        qs = [self._last_q(name, M, codec) for name, M in zip(q_names, Ms, strict=True)]

        in_p, in_q = np.sum([list(map(sum, codec.factor_widths(M.shape[1]))) for M in Ms], axis=0)
        shares = [None if models is None else models * own / (in_p + in_q) for own in (in_p, in_q)]

        own_ps = [np.array([codec.left(row, q) for row in M]) for M, q in zip(Ms, qs, strict=True)]
        mean_ps = await self._ring_means(own_ps, None, shares[0])
        ps = [codec.orthonormal(p[0], M.shape[1]) for p, M in zip(mean_ps, Ms, strict=True)]
        own_qs = [np.array([codec.right(row, p) for row in M]) for M, p in zip(Ms, ps, strict=True)]
        mean_qs = await self._ring_means(own_qs, None, shares[1]) if in_q else own_qs

        means = []
        for M, p, q, name, q_name in zip(Ms, ps, mean_qs, names, q_names, strict=True):
            means.append(np.tile(codec.product(p, q[0], M.shape[1]), (self._size, 1)))
            if self.round:
                self._carried = self._carried | {name: M - means[-1], q_name: q}
        return means

    def _last_q(self, name: str, M: Array, codec: PowerSGD) -> Array:
        if name in self._carried:
            return self._carried[name][0]

        def common_draws(width: int) -> Array:
            return draws.uniform(self._context.streams["factors"], np.zeros(1), 0, width)

        return codec.first_q(M.shape[1], common_draws, self._dtype)[0]

    def _name(self, what: str, position: int, value: Array) -> str:
        return f"{what} {self._phase} {position} {value.shape[1]}"

    def _with_feedback(self, kind: int, values: Sequence[Any], codec: Codec | None) -> Message:
        """What compression took from a plain array is added to that of the next round."""
        names, sent = {}, list(values)
        if codec is not None and codec.condition is Condition.COMPRESSION and self.round:
            for position, value in enumerate(values):
                if not isinstance(value, tuple):
                    rows = messages.as_rows(value, self._size, self._dtype)
                    names[position] = self._name("lost", position, rows)
                    sent[position] = rows + self._carried.get(names[position], 0)
        message = messages.compose(kind, sent, self._size, self._dtype, codec, self._codec_draws)
        lost = {names[position]: rest for position, rest in message.residuals if position in names}
        self._carried = self._carried | lost
        return message

    async def average(self, *values: Array) -> Any:
        message = self._compose(AVERAGE, values, self._size)
        reply = await self._phase_of(self._signature(message.layout), self._average, message)
        means = [value.copy() for value in message.values]
        if reply is not None:
            answered = served(self._routes.star(self.round), self._late)[1]
            low, high = np.searchsorted(answered, (self._first, self._first + self._size))
            for own, mean in zip(means, reply, strict=True):
                own[answered[low:high] - self._first] = mean
        for position, residual in message.residuals:
            means[position] += residual
        return means[0] if len(means) == 1 else tuple(means)

    def _server_reply(self, parts: Sequence[Blocks], rows: Array, clients: Array) -> Message:
        """What the server sends back, given the clients' decoded values in these rows."""
        weights, moment = np.ones(len(rows)), (self.round, self._phase)
        means = means_of_uploads(self._context.forger, parts, rows, clients, weights, moment)
        return self._from_server(AVERAGE, self._codec, means)

    def _from_server(self, kind: int, codec: Codec | None, values: Sequence[Any]) -> Message:
        def server_draws(width: int) -> Array:
            return self._draw("server", np.zeros(1), width)

        return messages.compose(kind, values, 1, self._dtype, codec, server_draws)

    def _server_download(self, names: Sequence[str]) -> Message:
        assert self._host is not None
        codec = self._context.download_codec
        return self._host.send(names, functools.partial(self._from_server, DOWNLOAD, codec))

    async def download(self, *names: str) -> Any:
        self._require_server("download")
        width, codec = self._shape[1], self._context.download_codec
        size = codec.size(width, self._dtype) if codec else width * self._dtype.itemsize
        parts = [(width, "W", size)] * len(names)
        if (statistics := self._problem.statistics0).size:
            parts.append((statistics.size, messages.UNCODED, statistics.nbytes))
        layout = Layout.of(DOWNLOAD, parts)
        sent = await self._phase_of(layout.signature, self._download, layout, names)
        if sent and statistics.size and self._learner:
            self._learner.set_statistics(sent[-1][0], self._active())
        rows = sent[: len(names)] if sent else [self.x0] * len(names)
        is_shared = self._size == 1 and self._context.lends_arrays
        arrays = rows if is_shared else [np.broadcast_to(row, self._shape).copy() for row in rows]
        return arrays[0] if len(arrays) == 1 else tuple(arrays)

    async def upload(self, *values: Any) -> None:
        self._require_server("upload")
        if self._problem.statistics0.size:
            values += (messages.uncoded(self._statistics()),)
        message = self._with_feedback(UPLOAD, values, self._codec)
        await self._phase_of(self._signature(message.layout), self._upload, message)
        if self._late is not None:  # The server did not count these, so their clients do not.
            late_clients = self._routes.visits(self.round)[1].senders[self._late]
            self._unheard = self._unheard | np.isin(self.ids, late_clients)

    def _require_server(self, action: str) -> None:
        if not self._context.has_server:
            raise TypeError(f"{action}() needs a subclass of gossipnet.ServerAlgorithm")

    def _counted_clients(self) -> Array:
        up = self._routes.visits(self.round)[1]
        return up.senders[in_time(up, self._late)]
