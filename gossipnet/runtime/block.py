"""A block of agents playing rounds. A runtime adds the ways in which arrays travel."""

import asyncio
import contextlib
import functools
import gc
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Coroutine, Iterator, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from gossipnet import plugins
from gossipnet.agent import Array, Compressed, State
from gossipnet.algorithms.allocation import allocate
from gossipnet.errors import InputError, RunError
from gossipnet.limits import MAX_RING_AGENTS
from gossipnet.network import frames
from gossipnet.network.frames import AVERAGE, DOWNLOAD, END, GOSSIP, TOTAL, UPLOAD
from gossipnet.network.meter import PhaseTiming
from gossipnet.network.routes import Mixing, in_time, served
from gossipnet.problems.base import Plain
from gossipnet.runtime import messages
from gossipnet.runtime import state as states
from gossipnet.runtime.messages import Layout, Message
from gossipnet.runtime.mixing import combiner, mean_of_rows
from gossipnet.runtime.oracle import Oracle, RunContext
from gossipnet.runtime.server import HostedServer
from gossipnet.runtime.spec import Span

Letters = dict[int, Array]
"""Decoded rows, by the agent at the other end."""


def name_agents(agents: range) -> str:
    return f"agent {agents[0]}" if len(agents) == 1 else f"agents {agents[0]}-{agents[-1]}"


@contextlib.contextmanager
def collector_paused(blocks: int) -> Iterator[None]:
    """Many suspended blocks look like garbage piling up, and would be scanned in every round."""
    pausing = blocks >= 50 and gc.isenabled()
    if pausing:
        gc.disable()
    try:
        yield
    finally:
        if pausing:
            gc.enable()


class Journal:
    """What a block did in one span."""

    def __init__(self) -> None:
        self.signatures: list[int] = []
        self.samples: list[Any] = []
        self.seconds: list[Any] = []
        self.skipped: dict[int, list[int]] = {}
        """By phase, the neighbours that an exchange left out."""
        self.models: list[Array] = []
        self.recorded: list[dict[str, Array]] = []
        self.finished_at: list[float] = []


class Block(Oracle, ABC):
    """The implementation of `Agent`."""

    def __init__(self, context: RunContext, agents: range, saved: Plain | None) -> None:
        super().__init__(context, agents)
        self.agents, self.journal = agents, Journal()
        self._routes, self._codec = context.routes, context.codec
        self._combine = combiner(self._dtype.name)
        self._plain_layouts = context.layouts.setdefault(self._size, {})
        self._measured = context.setting.network.measured_compute
        self._state = self._span_start = State()
        self._recorded: dict[str, Array] = {}
        self._late: Array | None = None
        self._busy: Array | None = None
        self._unheard: Any = False
        self._judged = self._watched = self._overlapping = False
        self._phase, self._resumed_at = 0, 0.0
        self._host: HostedServer | None = None
        if context.has_server and agents.start == 0:
            self._host = HostedServer(context, saved["server"] if saved else None)
        if saved is not None:
            self._state = states.from_plain(saved)
            self._set_batch_sizes(saved["batch_sizes"])

    @abstractmethod
    async def _gossip(
        self, layout: Layout, values: Sequence[Array], encoded: Sequence[Array]
    ) -> list[Array]: ...

    @abstractmethod
    async def _exchange(self, message: Message, to: list[int], heard: list[int]) -> Letters:
        """Send a row to each of `to`. Gives what the `heard` neighbours addressed to this agent."""

    @abstractmethod
    async def _allreduce(self, shares: Array, wire: np.dtype) -> Array:
        """The sum of all agents' rows, added up along the ring and sent as `wire` at each hop."""

    @abstractmethod
    async def _average(self, message: Message) -> Sequence[Array] | None:
        """The server's reply, or None if it did not reach this block."""

    @abstractmethod
    async def _download(self, layout: Layout, names: Sequence[str]) -> Sequence[Array] | None:
        """What the server sends, or None if this block is paused."""

    @abstractmethod
    async def _upload(self, message: Message) -> None: ...

    @abstractmethod
    async def _total(self, layout: Layout, values: Array) -> Array: ...

    @abstractmethod
    async def _consult(self) -> PhaseTiming:
        """Put the journal's last phase to the clock."""

    async def play(self, span: Span, judged: bool) -> None:
        self._begin(span, judged)
        journal, evaluated = self.journal, set(span.evaluated)
        step, can_idle = self._context.algorithm.step, self._context.can_idle
        try:
            if span.first - 1 in evaluated:
                self._keep_models()
            for round in range(span.first, span.last + 1):
                self.round, self._phase, self._next_sample = round, 0, round << 32
                if self._drawn or self._recorded:
                    self._drawn, self._recorded = {}, {}
                if self._measured:
                    self._resumed_at = perf_counter()
                if not round:
                    state = await self._start()
                elif can_idle:
                    state = await self._step_or_idle()
                else:
                    state = await step(self, self._state)
                if type(state) is not State or round < 2:
                    states.check(state, self._shape)
                states.freeze(state)
                self._state = state
                self._log(END)
                if self._watched:
                    await self._watch()
                if round in evaluated:
                    self._keep_models()
                journal.finished_at.append(perf_counter())
            states.check(self._state, self._shape)
            journal.recorded.append(self._recorded)
        except (InputError, RunError, asyncio.CancelledError):
            raise
        except (Exception, SystemExit) as error:
            where = f"{name_agents(self.agents)}, round {self.round}"
            raise RunError(f"{where}: {plugins.blame(error)}", self.round) from error

    def _begin(self, span: Span, judged: bool) -> None:
        if span.again:
            self._state = self._span_start
        self._span_start = State(**vars(self._state))
        if self._host:
            self._host.begin_span(span.again)
        self.journal, self._recorded = Journal(), {}
        self._judged, self._watched = judged, judged or self._measured
        self._busy = span.busy

    def _keep_models(self) -> None:
        """Those by which the run is judged: the agents', or else the server's alone."""
        states.check(self._state, self._shape)
        if self._host:
            self.journal.models.append(self._host.state.x)
        else:
            self.journal.models.append(self.x0[:0] if self._context.has_server else self._state.x)
        self.journal.recorded.append(dict(self._recorded))

    async def _start(self) -> State:
        if self._host:
            self._host.start()
        self._set_batch_sizes(await allocate(self._context.algorithm, self))
        return await self._context.algorithm.start(self)

    async def _step_or_idle(self) -> State:
        """Idle agents go through the phases too, on empty samples, and then undo the step."""
        idle = self._idle_agents()[self._rows]
        self._idle = idle if idle.any() else None
        self._unheard = False
        before = dict(vars(self._state))
        state = await self._context.algorithm.step(self, self._state)
        undone = idle | self._unheard
        if not undone.any():
            return state
        states.check(state, self._shape)
        return states.undo(before, state, undone)

    def _idle_agents(self) -> Array:
        """Those that are paused, or still busy with an earlier round, or miss their download."""
        if self._context.has_server:
            idle = np.ones(self.n, bool)
            idle[self._routes.visits(self.round)[1].senders] = False
        else:
            idle = self._routes.paused(self.round)[:-1]
        return idle if self._busy is None else idle | self._busy

    def snapshot(self) -> Plain:
        saved = {"size": self._size, "batch_sizes": self._usual_sizes}
        server = {"server": self._host.snapshot()} if self._host else {}
        return saved | states.to_plain(self._state) | server

    def _log(self, signature: int) -> None:
        self.journal.signatures.append(signature)
        self.journal.samples.append(self._spent)
        self._spent = 0
        self._phase += 1

    async def _watch(self) -> None:
        if self._measured:
            active = np.ones(self._size, bool) if self._idle is None else ~self._idle
            each = (perf_counter() - self._resumed_at) / max(active.sum(), 1)
            self.journal.seconds.append(each * active if self._size > 1 else each * active[0])
        if self._judged:
            verdict = await self._consult()
            self._late = verdict.late if verdict.late.any() else None
            self._busy = verdict.busy if verdict.busy.any() else None

    async def _phase_of(self, signature: int, travel: Any, *arguments: Any) -> Any:
        self._log(signature)
        if self._watched:
            await self._watch()
        arrived = await travel(*arguments)
        self._resumed_at = perf_counter()
        return arrived

    def _mixing(self) -> Mixing:
        gossip = self._routes.gossip(self.round)
        return gossip.on_time if self._late is None else gossip.without(self._late)

    def _compose(self, kind: int, values: Sequence[Any], rows: int) -> Message:
        return messages.compose(kind, values, rows, self._dtype, self._codec, self._codec_draws)

    def _codec_draws(self, width: int) -> Array:
        return self._draw("codec", self.ids, width)

    def compress(self, value: Array) -> Compressed:
        rows = messages.as_rows(value, self._size, self._dtype)
        return messages.compress(rows, self._codec, self._codec_draws)

    async def mix(self, *values: Any) -> Any:
        shapes: Any = ()
        for value in values:
            if (
                type(value) is np.ndarray
                and value.dtype is self._dtype
                and value.flags.c_contiguous
            ):
                shapes += (value.shape,)
            else:
                shapes = None
                break
        layout = self._plain_layouts.get(shapes)
        if layout is not None and not self._watched:
            self._log(layout.signature)
            mixed = await self._gossip(layout, values, values)
        else:
            layout, decoded, encoded, residuals = self._compose(GOSSIP, values, self._size)
            if shapes and self._codec is None:
                self._plain_layouts[shapes] = layout
            mixed = await self._phase_of(layout.signature, self._gossip, layout, decoded, encoded)
            for position, residual in residuals:
                mixed[position] += residual
        return mixed[0] if len(mixed) == 1 else tuple(mixed)

    async def exchange(self, outgoing: Array, to: Any = None) -> Array:
        neighbors = self.neighbors
        if self._context.setting.topology.directed:
            raise ValueError("exchange() needs an undirected graph")
        chosen = neighbors.tolist() if to is None else self._choose(to, neighbors.tolist())

        def draws_per_link(width: int) -> Array:
            return self._draw("codec", self._first * self.n + np.array(chosen, np.int64), width)

        count, codec = len(chosen), self._codec
        message = messages.compose(GOSSIP, [outgoing], count, self._dtype, codec, draws_per_link)

        async def travel() -> Array:
            graph = self._mixing().graph
            heard = graph.senders[graph.starts[self._first] : graph.starts[self._first + 1]]
            letters = await self._exchange(message, chosen, heard[heard != self._first].tolist())
            incoming = np.zeros((len(neighbors), message.layout.parts[0].width), self._dtype)
            if letters:
                incoming[np.searchsorted(neighbors, list(letters))] = list(letters.values())
            return incoming

        return await self._phase_of(message.layout.signature, travel)

    def _choose(self, to: Any, neighbors: list[int]) -> list[int]:
        """The receivers of the next phase. The journal keeps those that are left out."""
        given = np.asarray(to).reshape(-1)
        chosen = given.tolist()
        is_numbers = given.dtype.kind in "iu" or not chosen
        if not is_numbers or len(set(chosen) & set(neighbors)) < len(chosen):
            raise ValueError(f"to= takes distinct agents out of {neighbors!s:.80}, not {to!r:.80}")
        self.journal.skipped[len(self.journal.signatures)] = sorted(set(neighbors) - set(chosen))
        return chosen

    async def allreduce(self, *values: Array) -> Any:
        if self.n > MAX_RING_AGENTS:
            raise InputError(
                f"an all-reduce takes at most {MAX_RING_AGENTS:,} agents, not {self.n:,}"
            )
        parts = [messages.as_rows(value, self._size, self._dtype) for value in values]
        wire = messages.plain_number_type(self._codec, self._dtype)
        # Dividing first keeps a narrow float's sum in range.
        shares = np.hstack(parts) / self.n
        messages.require_frame_size(shares.shape[1] * wire.itemsize)
        signature = frames.allreduce_signature(shares.shape[1], wire.itemsize)
        mean = await self._phase_of(signature, self._allreduce, shares, wire)
        pieces = np.split(mean.astype(self._dtype), np.cumsum([p.shape[1] for p in parts[:-1]]))
        means = [np.tile(piece, (self._size, 1)) for piece in pieces]
        return means[0] if len(means) == 1 else tuple(means)

    async def overlap(self, sending: Coroutine[Any, Any, Any]) -> Awaitable[Any]:
        """The arrays travel at once. It is the clock that lets them run beside the computing."""
        if self._context.setting.faults.deadline:
            sending.close()
            raise InputError("cannot overlap under faults.deadline, which times a phase at a time")
        if self._overlapping:
            raise ValueError("overlap() cannot be used within another overlap()")
        await self._mark(frames.FORK)
        self._overlapping = True
        try:
            result = await sending
        finally:
            self._overlapping = False
        await self._mark(frames.RESUME)
        return self._mark(frames.JOIN, result)

    async def _mark(self, signature: int, result: Any = None) -> Any:
        async def at_once() -> Any:
            return result

        return await self._phase_of(signature, at_once)

    async def average(self, *values: Array) -> Any:
        message = self._compose(AVERAGE, values, self._size)
        reply = await self._phase_of(message.layout.signature, self._average, message)
        means = [value.copy() for value in message.values]
        if reply is not None:
            answered = served(self._routes.star(self.round), self._late)[1]
            low, high = np.searchsorted(answered, (self._first, self._first + self._size))
            for own, mean in zip(means, reply, strict=True):
                own[answered[low:high] - self._first] = mean
        for position, residual in message.residuals:
            means[position] += residual
        return means[0] if len(means) == 1 else tuple(means)

    def _server_reply(self, tables: Sequence[Array], rows: Array) -> Message:
        """What the server sends back, given the clients' decoded values."""
        return self._from_server(AVERAGE, [mean_of_rows(table, rows) for table in tables])

    def _from_server(self, kind: int, values: Sequence[Array]) -> Message:
        def server_draws(width: int) -> Array:
            return self._draw("server", np.zeros(1), width)

        return messages.compose(kind, values, 1, self._dtype, self._codec, server_draws)

    def _server_download(self, names: Sequence[str]) -> Message:
        assert self._host is not None
        return self._host.send(names, functools.partial(self._from_server, DOWNLOAD))

    async def download(self, *names: str) -> Any:
        self._require_server("download")
        width, codec = self._shape[1], self._codec
        size = codec.size(width, self._dtype) if codec else width * self._dtype.itemsize
        layout = Layout.of(DOWNLOAD, [(width, "W", size)] * len(names))
        sent = await self._phase_of(layout.signature, self._download, layout, names)
        arrays = [
            np.broadcast_to(row, self._shape).copy() for row in sent or [self.x0] * len(names)
        ]
        return arrays[0] if len(arrays) == 1 else tuple(arrays)

    async def upload(self, *values: Array | Compressed) -> None:
        self._require_server("upload")
        message = self._compose(UPLOAD, values, self._size)
        await self._phase_of(message.layout.signature, self._upload, message)
        if self._late is not None:  # The server did not count these, so their clients do not.
            late_clients = self._routes.visits(self.round)[1].senders[self._late]
            self._unheard = self._unheard | np.isin(self.ids, late_clients)

    def _require_server(self, action: str) -> None:
        if not self._context.has_server:
            raise TypeError(f"{action}() needs a subclass of gossipnet.ServerAlgorithm")

    def _counted_clients(self) -> Array:
        up = self._routes.visits(self.round)[1]
        return up.senders[in_time(up, self._late)]

    async def total(self, values: Array) -> Array:
        rows = messages.as_rows(values, self._size, np.float64)
        layout = Layout.of(TOTAL, [(rows.shape[1], "summed", 8 * rows.shape[1])])
        sums = await self._phase_of(layout.signature, self._total, layout, rows)
        return np.tile(sums, (self._size, 1))

    def record(self, **metrics: float | Array) -> None:
        for name, value in metrics.items():
            column = np.asarray(value, float).reshape(-1)
            if len(column) not in (1, self._size):
                raise ValueError(f"record({name}=...) takes one number per agent")
            self._recorded[name] = np.broadcast_to(column, self._size).copy()
            if self._idle is not None:
                self._recorded[name][self._idle] = np.nan

    @property
    def degree(self) -> Array:
        starts = self._routes.gossip(self.round).graph.starts
        return np.diff(starts[self._first : self._first + self._size + 1])[:, None] - 1

    @property
    def neighbors(self) -> Array:
        return self._own_links("senders")

    @property
    def weights(self) -> Array:
        return self._own_links("weights")

    def _own_links(self, column: str) -> Array:
        if self._size > 1:
            raise ValueError("neighbors, weights and exchange() need rowwise = False")
        graph = self._routes.gossip(self.round).graph
        row = slice(graph.starts[self._first], graph.starts[self._first + 1])
        return getattr(graph, column)[row][graph.is_link[row]]
