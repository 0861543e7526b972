"""The vector runtime: blocks of agents as coroutines in one process, without sockets."""

import bisect
import itertools
import math
import types
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from gossipnet import recycling
from gossipnet.agent import Array
from gossipnet.errors import RunError, noting_warnings
from gossipnet.network.codecs import Codec
from gossipnet.network.events.clock import EventClock, Rounds
from gossipnet.network.meter import PhaseTiming
from gossipnet.network.routes import Mixing, Route, served
from gossipnet.network.trace import Trace
from gossipnet.problems import build_problem
from gossipnet.runtime import reports, snapshots
from gossipnet.runtime.block import Block, collector_paused
from gossipnet.runtime.events.desk import Desk
from gossipnet.runtime.hearing import Heard
from gossipnet.runtime.keeper import Keeper
from gossipnet.runtime.messages import Layout, Message
from gossipnet.runtime.mixing import addresses_of, combine_apart, mean_of_rows
from gossipnet.runtime.oracle import RunContext
from gossipnet.runtime.phases import Letters
from gossipnet.runtime.ring import Wire, mean_in_order, sum_along
from gossipnet.runtime.spec import (
    Fetched,
    Job,
    Judge,
    Report,
    Setting,
    Snapshot,
    Span,
    gradient_seconds,
)

BLOCK_BYTES = 3 * 2**19
"""The size of one model array of a block: a round's arrays should fit the last cache."""
WIDE_BYTES = 2**17
"""Messages from this size on are read where they lie, and not copied into a table."""
_CHEAPEST_THREADED_STAGE = 300e-6
_SECOND_CHANCES = frozenset(6**power for power in range(1, 12))


class Meeting(NamedTuple):
    """A block waits here for all others. Then `combine` is called once, on everyone's `item`."""

    position: tuple[int, int]
    item: Any
    combine: Callable[[list[Any]], Any]


@types.coroutine
def _attend(meeting: Meeting) -> Generator[Meeting, Any, Any]:
    return (yield meeting)


class VectorBlock(Block):
    def __init__(
        self, engine: "VectorEngine", context: RunContext, agents: range, saved: Any
    ) -> None:
        super().__init__(context, agents, saved)
        self._engine, self._alone = engine, len(agents) == self.n
        self._turn = 0
        self._fixed: Mixing | None = None
        if self._routes.same_weights:
            self._fixed = self._mixing()

    async def _meet(self, item: Any, combine: Callable[[list[Any]], Any]) -> Any:
        if self._alone:
            return combine([item])
        position = (len(self.journal.signatures), self.journal.signatures[-1])
        return await _attend(Meeting(position, item, combine))

    async def _gossip(
        self, layout: Layout, values: Sequence[Array], encoded: Sequence[Array]
    ) -> list[Array]:
        if self._alone:
            mixing = self._fixed or self._mixing()
        elif layout.parts[-1].stop >= WIDE_BYTES:
            return await self._gossip_wide(layout, values)
        else:
            # Two sets of tables in turn: some blocks send again while others still read.
            self._turn ^= 1
            tables = self._engine.tables(self._turn, layout, self._dtype)
            for table, value in zip(tables, values, strict=True):
                table[self._rows] = value
            mixing, values = await self._meet(None, lambda _: self._fixed or self._mixing()), tables
        graph, mixed = mixing.graph, []
        starts = graph.starts if self._alone else graph.starts[self._first :]
        for position, part in enumerate(layout.parts):  # zip's keyword costs 4% of a small round.
            table, out = values[position], np.empty((self._size, part.width), self._dtype)
            self._combine(starts, graph.senders, mixing.weights(part.rule), table, 0, out)
            mixed.append(out)
        return mixed

    async def _gossip_wide(self, layout: Layout, values: Sequence[Array]) -> list[Array]:
        def locate(sent: list[list[Array]]) -> tuple[Mixing, list[Array], Any]:
            mixing = self._fixed or self._mixing()
            parts = zip(*sent, strict=True)
            return mixing, [addresses_of(part)[mixing.graph.senders] for part in parts], sent

        lent = values if self._context.lends_arrays else [value.copy() for value in values]
        mixing, addresses, _kept = await self._meet(lent, locate)
        starts = mixing.graph.starts[self._first :]
        mixed = [recycling.empty((self._size, part.width), self._dtype) for part in layout.parts]
        for part, own, out in zip(layout.parts, addresses, mixed, strict=True):
            combine_apart(starts, own, mixing.weights(part.rule), out)
        return mixed

    async def _hear(self, layout: Layout, values: Sequence[Array], encoded: Sequence[Any]) -> Heard:
        def join(sent: list[Sequence[Array]]) -> tuple[Mixing, list[Array]]:
            tables = [np.concatenate(part) for part in zip(*sent, strict=True)]
            return self._fixed or self._mixing(), tables

        mixing, tables = await self._meet(values, join)
        first, stop = mixing.graph.starts[[self._first, self._first + self._size]]
        return Heard(mixing, tables, mixing.graph.senders[first:stop])

    async def _welcome(self, message: Message, route: Route) -> dict[int, list[Array]]:
        def means(sent: list[Sequence[Array]]) -> dict[int, list[Array]]:
            parts = list(zip(*sent, strict=True))
            return {
                joiner: [
                    mean_of_rows(part, route.senders[route.receivers == joiner]) for part in parts
                ]
                for joiner in np.unique(route.receivers).tolist()
            }

        welcomed = await self._meet(message.values, means)
        return {agent: own for agent, own in welcomed.items() if agent in self.agents}

    async def _exchange(self, message: Message, to: list[int], heard: list[int]) -> Letters:
        sent = await self._meet(dict(zip(to, message.values[0].copy(), strict=True)), list)
        return {
            sender: sent[sender][self._first] for sender in heard if self._first in sent[sender]
        }

    async def _allreduce(self, shares: Array, wire: Wire) -> None:
        shares[:] = await self._meet(shares, lambda sent: sum_along(self._routes.ring, sent, wire))

    async def _allgather(self, message: Message, codec: Codec) -> list[Array]:
        def means(sent: list[Sequence[Array]]) -> list[Array]:
            parts = zip(*sent, strict=True)
            return [mean_in_order(itertools.chain(*part), self.n) for part in parts]

        return await self._meet(message.values, means)

    async def _average(self, message: Message) -> Sequence[Array]:
        def serve(sent: list[Sequence[Array]]) -> Sequence[Array]:
            counted, _ = served(self._routes.star(self.round), self._late)
            return self._server_reply(list(zip(*sent, strict=True)), counted, counted).values

        return await self._meet(message.values, serve)

    async def _download(self, layout: Layout, names: Sequence[str]) -> Sequence[Array]:
        return await self._meet_at_server(None, lambda _: self._server_download(names).values)

    async def _upload(self, message: Message) -> None:
        def receive(sent: list[Sequence[Array]]) -> None:
            assert self._host is not None
            clients = self._counted_clients()
            parts = list(zip(*sent, strict=True))
            self._host.receive((self.round, self._phase), parts, clients, clients)

        await self._meet_at_server(message.values, receive)

    async def _meet_at_server(self, item: Any, serve: Callable[[list[Any]], Any]) -> Any:
        """The server's part is played by the first block, so that an error in it is traced."""
        items = await self._meet(item, list)
        result = serve(items) if self._host else None
        return await self._meet(result, lambda results: results[0])

    async def _total(self, layout: Layout, values: Array) -> Array:
        def add_up(sent: list[Array]) -> Array:
            sums = np.concatenate(sent)
            for level in self._routes.tree.inward:
                np.add.at(sums, level.receivers, sums[level.senders])
            return sums[0]

        return await self._meet(values, add_up)

    async def _consult(self) -> PhaseTiming:
        def ask(blocks: list[Block]) -> PhaseTiming:
            assert self._engine.judge is not None
            signature = np.array(self.journal.signatures[-1:])
            work = reports.work_of(blocks, slice(-1, None))
            return self._engine.judge(Trace(self.round, signature, *work))

        return await self._meet(self, ask)


class VectorEngine:
    def __init__(self, threads: int = 1, block_size: int | None = None) -> None:
        self._threads, self._block_size = threads, block_size
        self._pool = ThreadPoolExecutor(max(threads - 1, 1))
        self._setting: Setting | None = None
        self._blocks: list[VectorBlock] = []
        self._desk: Desk | None = None
        self._tables: dict[tuple[int, int], list[Array]] = {}
        self._round_times: dict[int, list[float]] = {}
        self.judge: Judge | None = None

    def open(self, setting: Setting, job: Job, snapshot: Snapshot | None) -> None:
        if setting is not self._setting:
            self._setting, self._problem = setting, build_problem(setting.problem)
        self._blocks, self._desk = [], None
        context, count = RunContext(setting, self._problem, job), setting.n
        self.context = context
        if job.asynchronous:
            alone = snapshots.regroup(snapshot, reports.split(count, count))
            self._desk = Desk(context, range(count), alone)
            return
        if context.algorithm.is_rowwise() and not _needs_single_agents(context, snapshot):
            size = self._block_size or max(1, BLOCK_BYTES // self._problem.x0.nbytes)
            if setting.problem["kind"] == "neural" and not self._problem.is_large:
                size = self._block_size or setting.n  # A call into torch is dear, so make few.
            count = math.ceil(setting.n / size)
            heavy = setting.n * gradient_seconds(setting, job) > _CHEAPEST_THREADED_STAGE
            if count > 1 or (heavy and not self._block_size):
                count = min(setting.n, count + -count % self._threads)
        groups = reports.split(setting.n, count)
        saved = snapshots.regroup(snapshot, groups)
        self._blocks = [
            VectorBlock(self, context, *pair) for pair in zip(groups, saved, strict=True)
        ]
        self._tables, self._round_times = {}, {1: [], self._threads: []}
        self._choices = 0
        self._may_thread = count > 1 and not setting.network.measured_compute

    def tables(self, turn: int, layout: Layout, dtype: Any) -> list[Array]:
        """Where the blocks put what they send."""
        key = (turn, layout.signature)
        if key not in self._tables:
            shapes = [(self._blocks[0].n, part.width) for part in layout.parts]
            self._tables.setdefault(key, [np.empty(shape, dtype) for shape in shapes])
        return self._tables[key]

    def advance(self, span: Span, judge: Judge | None) -> Report:
        self.judge, began = judge, perf_counter()
        if len(self._tables) > 16:
            self._tables = {}
        threads = self._choose_threads()
        players = [block.play(span, judge is not None) for block in self._blocks]
        shares = [
            players[share.start : share.stop] for share in reports.split(len(players), threads)
        ]
        answer, stages = None, 1
        try:
            with (
                self._problem.working(),
                collector_paused(len(players)),
                noting_warnings() as warnings,
            ):
                while meetings := self._run_stage(shares, answer, span.first):
                    answer = meetings[0].combine([meeting.item for meeting in meetings])
                    stages += 1
        finally:
            for player in players:
                if not player.cr_running:  # type: ignore[attr-defined]
                    player.close()
        if span.last >= span.first > 1:
            elapsed = perf_counter() - began
            self._round_times[threads].append(elapsed / (span.last - span.first + 1))
            del self._round_times[threads][:-4]
            self._may_thread &= threads > 1 or elapsed / stages > _CHEAPEST_THREADED_STAGE
        report = reports.report(self.context, self._blocks, span, began, warnings)
        if span.first == span.last == 0:
            self._regroup_if_needed()
        return report

    def react(self, span: Span, clock: EventClock) -> tuple[Report, Rounds]:
        assert self._desk is not None
        desk = self._desk
        with (
            self._problem.working(),
            collector_paused(len(desk.nodes)),
            np.errstate(all="ignore"),
            noting_warnings() as warnings,
        ):
            desk.begin(span, clock)
            for order in clock.orders(span.first, span.last, span.evaluated):
                desk.handle(order.round, order.events)
                desk.finish(order)
            return desk.report(warnings), clock.rounds

    def _regroup_if_needed(self) -> None:
        setting = self.context.setting
        if len(self._blocks) < setting.n and self.context.can_idle:
            snapshot = [block.snapshot() for block in self._blocks]
            if _needs_single_agents(self.context, snapshot):
                self.open(setting, self.context.job, snapshot)

    def fetch(self, agent: int, what: Fetched) -> Any:
        blocks: Sequence[Keeper] = self._desk.nodes if self._desk else self._blocks
        block = blocks[bisect.bisect(blocks, agent, key=lambda block: block.agents.start) - 1]
        row = agent - block.agents.start
        if what == "snapshot":
            return snapshots.cut(block.snapshot(), row, row + 1)
        return block.judged_models()[row : row + 1]

    def _choose_threads(self) -> int:
        """Threads help when kernels hold the time and hurt when Python does, so try both."""
        if not self._may_thread:
            return 1
        tried = min(self._round_times, key=lambda threads: len(self._round_times[threads]))
        if len(self._round_times[tried]) < 2:
            return tried
        ranking = sorted(self._round_times, key=lambda threads: min(self._round_times[threads]))
        # A run's first spans are its least typical, so the loser gets ever rarer chances.
        self._choices += 1
        return ranking[-1] if self._choices in _SECOND_CHANCES else ranking[0]

    def _run_stage(self, shares: list[list[Any]], answer: Any, first_round: int) -> list[Meeting]:
        """Resume every block until its next meeting. Gives none when the span is over."""
        others = [self._pool.submit(_resume, share, answer) for share in shares[1:]]
        try:
            stops = _resume(shares[0], answer)
        finally:
            for other in others:
                other.exception()
        for other in others:
            stops += other.result()
        if any(stop is not None and type(stop) is not Meeting for stop in stops):
            raise RunError("an algorithm may await only the methods of its agent")
        if len({stop and stop.position for stop in stops}) > 1:
            reports.phases_of(self._blocks, first_round)
        return [] if stops[0] is None else stops

    def close(self) -> None:
        self._pool.shutdown(wait=False)
        self._blocks, self._desk = [], None


def _needs_single_agents(context: RunContext, snapshot: Snapshot | None) -> bool:
    """A block shares the plain numbers of its state, but an idle agent must keep its own."""
    if snapshot is None or not context.can_idle:
        return False
    values = (value for block in snapshot for value in block["state"].values())
    return not all(isinstance(value, np.ndarray) for value in values)


def _resume(players: list[Any], answer: Any) -> list[Any]:
    stops = []
    with np.errstate(all="ignore"):  # A diverging run is a result.
        for player in players:
            try:
                stops.append(player.send(answer) or "a foreign await")
            except StopIteration:
                stops.append(None)
    return stops
