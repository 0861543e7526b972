"""One agent as an asyncio task that exchanges frames through its own socket."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gossipnet import recycling
from gossipnet.agent import Array
from gossipnet.network.codecs import Codec
from gossipnet.network.faults import DELIVERED
from gossipnet.network.frames import (
    ALLREDUCE,
    END,
    GOSSIP,
    HEADER_BYTES,
    kind_of,
    phase_tag,
    sender_prefix,
)
from gossipnet.network.meter import PhaseTiming
from gossipnet.network.routes import Route, served
from gossipnet.runtime.actors.mailbox import (
    Mailbox,
    PostOffice,
    as_part,
    let_others_run,
    send_in_parts,
)
from gossipnet.runtime.block import Block
from gossipnet.runtime.hearing import Heard
from gossipnet.runtime.messages import Layout, Message, Part, decode, read_frames
from gossipnet.runtime.mixing import Blocks, combine_apart, mean_of_rows
from gossipnet.runtime.oracle import RunContext
from gossipnet.runtime.phases import Letters
from gossipnet.runtime.ring import Wire, mean_in_order
from gossipnet.runtime.spec import Span

WIDE_BYTES = 2**16
"""From this size on, a message's arrays are parts of their own, which its receivers share."""
_LENT_BYTES = 2**21
"""From this size on, copying an array costs more than lending it to ZeroMQ."""


def _is_wide(layout: Layout, codec: Codec | None) -> bool:
    return codec is None and layout.parts[-1].stop >= WIDE_BYTES


def _incoming(route: Route, agent: int) -> slice:
    return slice(*np.searchsorted(route.receivers, (agent, agent + 1)))


def _outgoing(route: Route, agent: int) -> Array:
    bounds = np.searchsorted(route.senders, (agent, agent + 1), sorter=route.by_sender)
    return route.by_sender[slice(*bounds)]


class Contacts:
    """An agent's part in one neighbour exchange."""

    def __init__(
        self, agent: int, office: PostOffice, route: Route, mixing: Any, busy: set[int]
    ) -> None:
        graph = mixing.graph
        self.route, self.mixing = route, mixing
        self.incoming, self.outgoing = _incoming(route, agent), _outgoing(route, agent)
        self.targets = [] if agent in busy else route.receivers[self.outgoing].tolist()
        self.sends = [office.sender_to(target) for target in self.targets]
        self.row = slice(graph.starts[agent], graph.starts[agent + 1])
        heard = graph.senders[self.row].tolist()
        self.heard = [sender_prefix(sender) if sender != agent else b"" for sender in heard]
        """Whose frames are combined, in order; the agent's own place is empty."""
        self.lost = sorted(set(route.senders[self.incoming].tolist()) - set(heard) - busy)
        """Their frames do come, and are thrown away."""
        self.bounds, self.places = np.array([0, len(heard)]), np.arange(len(heard))
        self.weights = {"W": graph.weights[self.row]}


class Actor(Block):
    def __init__(
        self,
        context: RunContext,
        agent: int,
        saved: Any,
        office: PostOffice,
        consult: Callable[["Actor"], Awaitable[PhaseTiming]],
    ) -> None:
        super().__init__(context, range(agent, agent + 1), saved)
        self._office, self._mailbox, self._ask = office, office.mailboxes[agent], consult
        self._prefix = sender_prefix(agent)
        self._shares_loop = len(office.mailboxes) > 1
        self._fixed: Contacts | None = None
        self._recent: Contacts | None = None
        self._origin: float | None = None
        self._verdict: Any = None
        self.latencies = np.zeros((0, 2))
        self.sleeping = False
        self._ring_turns = 0

    @property
    def progress(self) -> int:
        """Grows while the agent gets on, also within an all-reduce, which can last long."""
        return len(self.journal.signatures) + self._ring_turns

    async def play(self, span: Span, judged: bool) -> None:
        self._origin, self._first_round = span.origin, span.first
        if span.origin is not None:
            self.latencies = np.zeros((span.last - span.first + 1, 2))
        await super().play(span, judged)

    def _contacts(self) -> Contacts:
        mixing = self._mixing()
        if self._recent is None or self._recent.mixing is not mixing:
            route = self._routes.gossip(self.round).route
            self._recent = Contacts(self._first, self._office, route, mixing, self._busy_agents())
            if self._routes.same_weights:
                self._fixed = self._recent
        return self._recent

    def _busy_agents(self) -> set[int]:
        """They send nothing, but are still sent to."""
        return set() if self._busy is None else set(np.flatnonzero(self._busy).tolist())

    def _tag(self, layout: Layout) -> bytes:
        return phase_tag(self.round, self._phase, layout.signature)

    async def _gossip(
        self, layout: Layout, values: Sequence[Array], encoded: Sequence[Any], mixes: bool = True
    ) -> Any:
        """Unless it `mixes`, it gives the frames."""
        contacts, mailbox = self._fixed or self._contacts(), self._mailbox
        tag = phase_tag(self.round, self._phase, layout.signature)
        size = layout.parts[-1].stop
        is_wide = size >= WIDE_BYTES and self._codec is None and self._origin is None
        own: Any
        if is_wide:
            own = self._send_wide(contacts.sends, self._prefix + tag, values, size)
        else:
            own = b"".join((self._prefix, tag, *encoded))
            if self._origin is None:
                for send in contacts.sends:
                    send(own)
            else:
                await self._pace(contacts, layout, [own] * len(contacts.sends))
        if self._shares_loop and self._origin is None:
            await let_others_run()
        received: list[Any] = []
        for prefix in contacts.heard:
            frame = mailbox.take(prefix + tag, size, self._office.in_step) if prefix else own
            received.append(frame or await mailbox.wait_for(prefix + tag, size))
        if contacts.lost:
            await self._collect(mailbox, contacts.lost, layout)
        if not mixes:
            return received
        if is_wide:
            return self._mix_apart(contacts, layout, received)

        dtype, mixed, decoded = self._dtype, [], None
        if self._codec is None:
            table = np.ndarray((len(received), size // dtype.itemsize), dtype, b"".join(received))
        else:
            decoded = iter(read_frames(received, layout, dtype, self._codec))
        for width, rule, start, _ in layout.parts:
            if decoded:
                table, start = next(decoded), 0
            if rule not in contacts.weights:
                contacts.weights[rule] = contacts.mixing.weights(rule)[contacts.row]
            weights, out = contacts.weights[rule], np.empty((1, width), dtype)
            self._combine(
                contacts.bounds, contacts.places, weights, table, start // dtype.itemsize, out
            )
            mixed.append(out)
        return mixed

    async def _hear(self, layout: Layout, values: Sequence[Array], encoded: Sequence[Any]) -> Heard:
        contacts = self._fixed or self._contacts()
        received = await self._gossip(layout, values, encoded, mixes=False)
        if isinstance(received[0], list):
            tables = list(map(np.concatenate, self._rows_of(received)))
        else:
            tables = read_frames(received, layout, self._dtype, self._codec)
        return Heard(contacts.mixing, tables, contacts.places)

    async def _welcome(self, message: Message, route: Route) -> dict[int, list[Array]]:
        codec, agent = self._context.download_codec, self._first
        self._post(agent, route.receivers[_outgoing(route, agent)].tolist(), message, codec)
        await let_others_run()
        if not (senders := route.senders[_incoming(route, agent)].tolist()):
            return {}
        received = await self._collect(self._mailbox, senders, message.layout)
        parts = self._read(received, message.layout, codec)
        return {agent: [mean_of_rows(part, np.arange(len(senders))) for part in parts]}

    def _send_wide(
        self, sends: Sequence[Any], header: bytes, values: Sequence[Array], size: int
    ) -> list[Any]:
        """The same bytes as in a narrow message's one part."""
        is_lent = self._context.lends_arrays and size >= _LENT_BYTES
        parts = [as_part(value, is_lent) for value in values]
        for send in sends:
            send_in_parts(send, header, parts)
        return parts

    def _mix_apart(self, contacts: Contacts, layout: Layout, received: list[Any]) -> list[Array]:
        mixed = [recycling.empty((1, part.width), self._dtype) for part in layout.parts]
        for part, rows, out in zip(layout.parts, self._rows_of(received), mixed, strict=True):
            addresses = np.array([row.ctypes.data for row in rows])
            weights = contacts.mixing.weights(part.rule)[contacts.row]
            combine_apart(contacts.bounds, addresses, weights, out)
        return mixed

    def _rows_of(self, received: list[Any]) -> list[Blocks]:
        """For each array of these wide messages, its rows where they arrived."""
        return [
            [np.frombuffer(part, self._dtype)[None] for part in parts]
            for parts in zip(*received, strict=True)
        ]

    async def _collect(self, mailbox: Mailbox, senders: list[int], layout: Layout) -> list[bytes]:
        tag, size, received = self._tag(layout), layout.parts[-1].stop, []
        for sender in senders:
            header = sender_prefix(sender) + tag
            received.append(mailbox.take(header, size) or await mailbox.wait_for(header, size))
        return received

    def _frame(self, sender: int, layout: Layout, arrays: Sequence[Any]) -> bytes:
        return b"".join((sender_prefix(sender), self._tag(layout), *arrays))

    async def _exchange(self, message: Message, to: list[int], heard: list[int]) -> Letters:
        """A neighbour that is left out gets a bare header, so that it need not wait."""
        contacts, layout = self._fixed or self._contacts(), message.layout
        rows = dict(zip(to, message.encoded[0], strict=True))
        letters = [self._frame(self._first, layout, [rows.get(t, b"")]) for t in contacts.targets]
        if self._origin is None:
            for send, letter in zip(contacts.sends, letters, strict=True):
                send(letter)
            await let_others_run()
        else:
            await self._pace(contacts, layout, letters)
        await self._collect(self._mailbox, contacts.lost, layout)
        received = zip(heard, await self._collect(self._mailbox, heard, layout), strict=True)
        filled = {sender: frame for sender, frame in received if len(frame) > HEADER_BYTES}
        decoded = read_frames(list(filled.values()), layout, self._dtype, self._codec)[0]
        return dict(zip(filled, decoded, strict=True))

    async def _pass_on(self, turn: int, sent: Any, awaited_bytes: int) -> memoryview:
        """One turn of the ring: send to the next agent, and get what the one before has sent."""
        ring = self._routes.ring
        place = ring.places[self._first]
        before, after = int(ring.order[place - 1]), int(ring.order[(place + 1) % self.n])

        def layout(size: int) -> Layout:
            return Layout.of(ALLREDUCE, [(size, f"turn {turn}", size)])

        send, header = self._office.sender_to(after), self._prefix + self._tag(layout(sent.nbytes))
        if sent.nbytes >= WIDE_BYTES:
            send_in_parts(send, header, [as_part(sent, is_lent=False)])
        else:
            send(b"".join((header, sent)))
        await let_others_run()
        (frame,) = await self._collect(self._mailbox, [before], layout(awaited_bytes))
        self._ring_turns += 1
        return memoryview(frame[0]) if isinstance(frame, list) else memoryview(frame)[HEADER_BYTES:]

    async def _allreduce(self, shares: Array, wire: Wire) -> None:
        ring, n = self._routes.ring, self.n
        place = ring.places[self._first]
        chunks = np.split(shares[0], ring.bounds(shares.shape[1])[1:-1])
        # For n - 1 turns each chunk gathers the agents' shares, and for n - 1 more it is passed on.
        for turn in range(2 * n - 2):
            sent, own = chunks[(place - turn) % n], chunks[(place - turn - 1) % n]
            size = len(own) * wire.number_bytes
            arrived = wire.decode(await self._pass_on(turn, wire.encode(sent), size))
            if turn < n - 1:
                np.add(arrived, own, out=own)
            else:
                own[:] = arrived
            del arrived  # Large ones would pile up while the agents take turns.
        completed = chunks[(place + 1) % n]
        completed[:] = wire.rounded(completed)  # As the others have received it.

    async def _allgather(self, message: Message, codec: Codec) -> list[Array]:
        ring, layout = self._routes.ring, message.layout
        place = ring.places[self._first]
        latest = memoryview(b"".join(part.data for part in message.encoded))
        payloads = {self._first: latest}
        for turn in range(self.n - 1):
            latest = await self._pass_on(turn, latest, latest.nbytes)
            payloads[int(ring.order[place - turn - 1])] = latest

        def decoded(part: Part, agent: int) -> Array:
            encoded = payloads[agent][part.start - HEADER_BYTES : part.stop - HEADER_BYTES]
            return decode(np.array(encoded)[None], part.width, self._dtype, codec)[0]

        return [
            mean_in_order((decoded(part, agent) for agent in range(self.n)), self.n)
            for part in layout.parts
        ]

    async def _average(self, message: Message) -> Sequence[Array] | None:
        layout, star = message.layout, self._routes.star(self.round)
        await self._send_to_server(message)
        if self._first == 0:  # The server has its own socket, and takes its cue from agent 0.
            clients, parts = await self._collect_at_server(star[0], layout)
            counted = served(star, self._late)[0]
            reply = self._server_reply(parts, np.searchsorted(clients, counted), counted)
            self._post(self.n, star[1].receivers.tolist(), reply, self._codec)
        return await self._hear_from_server(layout, self._codec)

    async def _download(self, layout: Layout, names: Sequence[str]) -> Sequence[Array] | None:
        codec = self._context.download_codec
        if self._host:
            clients = self._routes.visits(self.round)[0].receivers.tolist()
            self._post(self.n, clients, self._server_download(names), codec)
        return await self._hear_from_server(layout, codec)

    async def _upload(self, message: Message) -> None:
        await self._send_to_server(message)
        if self._host:
            up = self._routes.visits(self.round)[1]
            clients, parts = await self._collect_at_server(up, message.layout)
            counted = self._counted_clients()
            rows = np.searchsorted(clients, counted)
            self._host.receive((self.round, self._phase), parts, rows, counted)

    def _post(self, sender: int, to: list[int], message: Message, codec: Codec | None) -> None:
        layout, sends = message.layout, list(map(self._office.sender_to, to))
        if _is_wide(layout, codec):
            header = sender_prefix(sender) + self._tag(layout)
            self._send_wide(sends, header, message.values, layout.parts[-1].stop)
            return
        frame = self._frame(sender, layout, message.encoded)
        for send in sends:
            send(frame)

    def _read(self, received: list[Any], layout: Layout, codec: Codec | None) -> list[Blocks]:
        if received and _is_wide(layout, codec):
            return self._rows_of(received)
        return [[table] for table in read_frames(received, layout, self._dtype, codec)]

    async def _send_to_server(self, message: Message) -> None:
        if self._idle is None:
            self._post(self._first, [self.n], message, self._codec)
        await let_others_run()

    async def _collect_at_server(self, up: Route, layout: Layout) -> tuple[list[int], list[Blocks]]:
        """The clients that sent something, and their rows of each array."""
        clients = sorted(set(up.senders.tolist()) - self._busy_agents())
        received = await self._collect(self._office.mailboxes[self.n], clients, layout)
        return clients, self._read(received, layout, self._codec)

    async def _hear_from_server(
        self, layout: Layout, codec: Codec | None
    ) -> Sequence[Array] | None:
        if self._routes.paused(self.round)[self._first]:
            return None
        await let_others_run()
        received = await self._collect(self._mailbox, [self.n], layout)
        return [row for (row,) in self._read(received, layout, codec)]

    @cached_property
    def _relatives(self) -> list[tuple[list[int], list[int]]]:
        """Whom this agent hears and then tells, on the way to the root and on the way back."""
        return [
            (
                route.senders[_incoming(route, self._first)].tolist(),
                route.receivers[_outgoing(route, self._first)].tolist(),
            )
            for route in self._routes.tree.sweeps
        ]

    async def _total(self, layout: Layout, values: Array) -> Array:
        sums = values[0]
        for outward, (sources, targets) in enumerate(self._relatives):
            received = await self._collect(self._mailbox, sources, layout)
            for row in read_frames(received, layout, np.float64, None)[0]:
                sums = row if outward else sums + row
            for target in targets:
                self._office.sender_to(target)(self._frame(self._first, layout, [sums]))
        return sums

    async def _consult(self) -> PhaseTiming:
        verdict = self._verdict = await self._ask(self)
        kind = kind_of(self.journal.signatures[-1])
        if self._origin is not None and kind != GOSSIP:
            await self._sleep_until((verdict.ends if kind == END else verdict.ready)[self._first])
        return verdict

    async def _sleep_until(self, emulated: float) -> None:
        assert self._origin is not None
        self.sleeping = True
        await asyncio.sleep(self._origin + emulated - time.time())
        self.sleeping = False

    async def _pace(self, contacts: Contacts, layout: Layout, letters: list[bytes]) -> None:
        """Send when the emulated computation ends, and hold each frame until it is due."""
        assert self._origin is not None
        verdict, route, tag = self._verdict, contacts.route, self._tag(layout)
        counts = (route.fates == DELIVERED) & ~verdict.late & np.isfinite(verdict.arrivals)
        due = zip(
            verdict.arrivals[contacts.incoming], route.senders[contacts.incoming], strict=True
        )
        events = [
            event for event, on_time in zip(due, counts[contacts.incoming], strict=True) if on_time
        ]
        tally = self.latencies[self.round - self._first_round]
        for when, sender in sorted([(verdict.ready[self._first], -1), *events]):
            await self._sleep_until(when)
            if sender < 0:
                for send, letter in zip(contacts.sends, letters, strict=True):
                    send(letter)
            else:
                (frame,) = await self._collect(self._mailbox, [sender], layout)
                self._mailbox.frames[sender_prefix(sender) + tag] = frame
                # From when it was due to be sent: a late sender must not make its link look fast.
                tally += (time.time() - self._origin - verdict.ready[sender], 1)
