"""A block of agents playing rounds. A runtime adds the ways in which arrays travel."""

import asyncio
import contextlib
import gc
from abc import abstractmethod
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np

from gossipnet import plugins
from gossipnet.agent import Array, State
from gossipnet.algorithms.allocation import allocate
from gossipnet.errors import InputError, RunError
from gossipnet.kernels import read_only
from gossipnet.network.frames import END, MARK, payload_of, welcome_signature
from gossipnet.network.routes import Route
from gossipnet.problems.base import Plain
from gossipnet.runtime import messages
from gossipnet.runtime import state as states
from gossipnet.runtime.collectives import Collectives
from gossipnet.runtime.keeper import Journal
from gossipnet.runtime.messages import Message
from gossipnet.runtime.oracle import RunContext
from gossipnet.runtime.server import HostedServer
from gossipnet.runtime.spec import Span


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


class Block(Collectives):
    """The implementation of `Agent`."""

    def __init__(self, context: RunContext, agents: range, saved: Plain | None) -> None:
        super().__init__(context, agents)
        self._span_start: Any = None
        if context.has_server and agents.start == 0:
            self._host = HostedServer(context)
        if saved is not None:
            self.restore(saved)

    @abstractmethod
    async def _welcome(self, message: Message, route: Route) -> dict[int, list[Array]]:
        """Send along the route. Gives each receiver of this block the means of what it got."""

    def snapshot(self) -> Plain:
        return super().snapshot() | {"carried": self._carried}

    def restore(self, saved: Plain) -> None:
        super().restore(saved)
        self._carried = saved.get("carried", {})

    async def play(self, span: Span, judged: bool) -> None:
        self._begin(span, judged)
        journal, evaluated = self.journal, set(span.evaluated)
        step, can_idle = self._context.algorithm.step, self._context.can_idle
        try:
            if span.first - 1 in evaluated:
                self.keep_models(span)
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
                    self.keep_models(span)
                journal.finished_at.append(perf_counter())
            states.check(self._state, self._shape)
            self.keep_last_records()
        except (InputError, RunError, asyncio.CancelledError):
            raise
        except (Exception, SystemExit) as error:
            where = f"{name_agents(self.agents)}, round {self.round}"
            raise RunError(f"{where}: {plugins.blame(error)}", self.round) from error

    def _begin(self, span: Span, judged: bool) -> None:
        if span.again:
            self._state, self._carried, learned = self._span_start
            if self._learner:
                self._learner.load(learned)
        if not span.lean:
            learned = self._learner and self._learner.save()
            self._span_start = State(**vars(self._state)), self._carried, learned
            if self._host:
                self._host.begin_span(span.again)
        self.journal, self._recorded = Journal(), {}
        self._judged, self._watched = judged, judged or self._measured
        self._busy = span.busy

    async def _start(self) -> State:
        if self._host:
            self._host.start(0, self._context.x0(1))
        self._set_batch_sizes(await allocate(self._context.algorithm, self))
        if self._routes.faults.absences:
            self._sit_out(~self._routes.faults.present(0)[self._rows])
        return await self._context.algorithm.start(self)

    def _sit_out(self, idle: Array) -> None:
        self._idle = idle if idle.any() else None

    async def _turn_over(self) -> None:
        """Joiners start from their neighbours' models. If the method says so, all start again."""
        faults, algorithm = self._routes.faults, self._context.algorithm
        starting = faults.present(self.round)
        if algorithm.on_turnover != "restart":
            starting &= ~faults.present(self.round - 1)
        elif self._host:
            self._host.start(self.round, self._host.state.x)
        if not starting.any():
            return
        before, x0 = dict(vars(self._state)), self.x0
        self.x0 = read_only(await self._with_joiners_welcomed(self._model(self._state.x)))
        self._sit_out(~starting[self._rows])
        try:
            started = await algorithm.start(self)
        finally:
            self.x0 = x0
        states.check(started, self._shape)
        self._state = states.undo(before, State(**before | vars(started)), ~starting[self._rows])
        states.freeze(self._state)

    async def _with_joiners_welcomed(self, x: Array) -> Array:
        """A server's clients download their model anyway."""
        routes = [] if self._context.has_server else self._routes.welcomes(self.round)
        codec, has_statistics = self._context.download_codec, self._problem.statistics0.size
        for level, route in enumerate(routes):
            values = [x, messages.uncoded(self._statistics())] if has_statistics else [x]
            sent = messages.compose(MARK, values, self._size, self._dtype, codec, self._codec_draws)
            signature = welcome_signature(payload_of(sent.layout.signature), level)
            sent = sent._replace(layout=sent.layout._replace(signature=signature))
            welcomed = await self._phase_of(signature, self._welcome, sent, route)
            x = x.copy() if welcomed else x
            for agent, means in welcomed.items():
                x[agent - self._first] = means[0]
                if has_statistics and self._learner:
                    self._learner.set_statistics(means[1][0], self.ids == agent)
        return x

    async def _step_or_idle(self) -> State:
        """Idle agents go through the phases too, on empty samples, and then undo the step."""
        if self.round in self._context.turnovers:
            await self._turn_over()
        idle = self._idle_agents()[self._rows]
        self._sit_out(idle)
        self._unheard = False
        before, carried = dict(vars(self._state)), self._carried
        state = await self._context.algorithm.step(self, self._state)
        undone = idle | self._unheard
        if not undone.any():
            return state
        states.check(state, self._shape)
        self._carried = {
            name: np.where(undone[:, None], carried.get(name, 0), rows)
            for name, rows in self._carried.items()
        }
        return states.undo(before, state, undone)

    def _idle_agents(self) -> Array:
        """Those that are paused, or still busy with an earlier round, or miss their download."""
        if self._context.has_server:
            idle = np.ones(self.n, bool)
            idle[self._routes.visits(self.round)[1].senders] = False
        else:
            idle = self._routes.paused(self.round)[:-1]
        return idle if self._busy is None else idle | self._busy
