"""The part of `Agent` that talks to neighbours, and the journal of every phase."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Coroutine, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from gossipnet.agent import Array, Compressed
from gossipnet.errors import InputError
from gossipnet.network import frames
from gossipnet.network.codecs import Codec
from gossipnet.network.frames import GOSSIP, TOTAL
from gossipnet.network.meter import PhaseTiming
from gossipnet.network.routes import Mixing
from gossipnet.network.sizing import models_in
from gossipnet.runtime import messages
from gossipnet.runtime.hearing import Heard, Hearing
from gossipnet.runtime.keeper import Keeper
from gossipnet.runtime.messages import Layout, Message
from gossipnet.runtime.mixing import combiner
from gossipnet.runtime.oracle import RunContext

Letters = dict[int, Array]
"""Decoded rows, by the agent at the other end."""


class Phases(Keeper, ABC):
    def __init__(self, context: RunContext, agents: range) -> None:
        super().__init__(context, agents)
        self._routes, self._codec = context.routes, context.codec
        self._other_arrays = context.algorithm.other_arrays
        self._combine = combiner(self._dtype.name)
        self._plain_layouts = context.layouts.setdefault(self._size, {})
        self._hearing = Hearing(context, agents)
        self._measured = context.setting.network.measured_compute
        self._late: Array | None = None
        self._busy: Array | None = None
        self._judged = self._watched = self._overlapping = False
        self._phase, self._resumed_at = 0, 0.0

    @abstractmethod
    async def _gossip(
        self, layout: Layout, values: Sequence[Array], encoded: Sequence[Array]
    ) -> list[Array]: ...

    @abstractmethod
    async def _hear(self, layout: Layout, values: Sequence[Array], encoded: Sequence[Any]) -> Heard:
        """Like `_gossip`, but nothing is combined."""

    @abstractmethod
    async def _exchange(self, message: Message, to: list[int], heard: list[int]) -> Letters:
        """Send a row to each of `to`. Gives what the `heard` neighbours addressed to this agent."""

    @abstractmethod
    async def _total(self, layout: Layout, values: Array) -> Array: ...

    @abstractmethod
    async def _consult(self) -> PhaseTiming:
        """Put the journal's last phase to the clock."""

    def _log(self, signature: int) -> None:
        self.journal.signatures.append(signature)
        self.journal.samples.append(self._spent)
        self._spent = 0
        self._phase += 1

    async def _watch(self) -> None:
        if self._measured:
            active = self._active()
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

    def _models_in(self, widths: Sequence[int], codec: Codec | None) -> float | None:
        """None unless the algorithm sends `other_arrays`."""
        if self._other_arrays is None:
            return None
        return models_in(widths, codec, self._codec, self._problem.x0, self._other_arrays)

    def _signature(self, layout: Layout) -> int:
        """For the journal, from which a larger model is priced."""
        widths = [part.width for part in layout.parts if part.rule != messages.UNCODED]
        return frames.with_models(layout.signature, self._models_in(widths, self._codec))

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
            signature = self._signature(layout)
            if self._hearing.is_plain:
                if shapes and self._codec is None and self._other_arrays is None:
                    self._plain_layouts[shapes] = layout
                mixed = await self._phase_of(signature, self._gossip, layout, decoded, encoded)
            else:
                heard = await self._phase_of(signature, self._hear, layout, decoded, encoded)
                mixed = self._hearing.mixed(heard, layout, (self.round, self._phase))
            for position, residual in residuals:
                mixed[position] += residual
        return mixed[0] if len(mixed) == 1 else tuple(mixed)

    async def gather(self, value: Array | Compressed) -> tuple[Array, Array]:
        self._own_links("senders")
        layout, decoded, encoded, _ = self._compose(GOSSIP, [value], 1)
        heard = await self._phase_of(self._signature(layout), self._hear, layout, decoded, encoded)
        _, values, _, arrived = self._hearing.apart(heard, 0, 0, (self.round, self._phase))
        return values, arrived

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
                senders, rows = np.array(list(letters)), np.array(list(letters.values()))
                places = np.searchsorted(neighbors, senders)
                if forger := self._context.forger:
                    own = message.values[0].mean(0) if chosen else None
                    weights, moment = self.weights[places], (self.round, self._phase)
                    rows = forger.forged(self._first, own, senders, rows, weights, moment)
                incoming[places] = rows
            return incoming

        return await self._phase_of(self._signature(message.layout), travel)

    def _choose(self, to: Any, neighbors: list[int]) -> list[int]:
        """The receivers of the next phase. The journal keeps those that are left out."""
        given = np.asarray(to).reshape(-1)
        chosen = given.tolist()
        is_numbers = given.dtype.kind in "iu" or not chosen
        if not is_numbers or len(set(chosen) & set(neighbors)) < len(chosen):
            raise ValueError(f"to= takes distinct agents out of {neighbors!s:.80}, not {to!r:.80}")
        self.journal.skipped[len(self.journal.signatures)] = sorted(set(neighbors) - set(chosen))
        return chosen

    async def overlap(self, sending: Coroutine[Any, Any, Any]) -> Awaitable[Any]:
        """The arrays travel at once. It is the clock that lets them run beside the computing."""
        if self._context.setting.faults.deadline:
            sending.close()
            raise InputError(
                "cannot overlap under faults.deadline, which times a phase at a time; turn it off"
            )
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

    async def total(self, values: Array) -> Array:
        rows = messages.as_rows(values, self._size, np.float64)
        layout = Layout.of(TOTAL, [(rows.shape[1], "summed", 8 * rows.shape[1])])
        sums = await self._phase_of(layout.signature, self._total, layout, rows)
        return np.tile(sums, (self._size, 1))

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
            raise ValueError("neighbors, weights, gather() and exchange() need rowwise = False")
        graph = self._routes.gossip(self.round).graph
        row = slice(graph.starts[self._first], graph.starts[self._first + 1])
        return getattr(graph, column)[row][graph.is_link[row]]
