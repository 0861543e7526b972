"""A block of agents playing rounds. A runtime adds the ways in which arrays travel."""

import asyncio
import contextlib
import gc
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np

from gossipnet import plugins
from gossipnet.agent import Array, State
from gossipnet.algorithms.allocation import allocate
from gossipnet.errors import InputError, RunError
from gossipnet.network.frames import END
from gossipnet.problems.base import Plain
from gossipnet.runtime import state as states
from gossipnet.runtime.collectives import Collectives
from gossipnet.runtime.oracle import RunContext
from gossipnet.runtime.phases import Journal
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
        self.agents = agents
        self._state = State()
        self._span_start: Any = None
        self._recorded: dict[str, Array] = {}
        if context.has_server and agents.start == 0:
            self._host = HostedServer(context)
        if saved is not None:
            self.restore(saved)

    def snapshot(self) -> Plain:
        saved = {"size": self._size, "batch_sizes": self._usual_sizes, "carried": self._carried}
        if self._learner:
            saved |= {"learner": self._learner.save(), "statistics": self._statistics()}
        server = {"server": self._host.snapshot()} if self._host else {}
        return saved | states.to_plain(self._state) | server

    def restore(self, saved: Plain) -> None:
        self._state, self._carried = states.from_plain(saved), saved.get("carried", {})
        self._set_batch_sizes(saved["batch_sizes"])
        if self._learner and "learner" in saved:
            self._learner.load(saved["learner"])
        if self._host:
            self._host.restore(saved["server"])

    def judged_models(self) -> Array:
        """The agents' models, or else the server's alone. Any statistics follow in each row."""
        states.check(self._state, self._shape)
        if self._host:
            x, statistics = self._host.state.x, self._host.statistics
        elif self._context.has_server:
            return np.empty((0, 0), self._dtype)
        elif self._learner:
            x, statistics = self._state.x, self._statistics()
        else:
            return self._state.x
        return np.hstack([x, statistics]) if statistics.size else x

    async def play(self, span: Span, judged: bool) -> None:
        self._begin(span, judged)
        journal, evaluated = self.journal, set(span.evaluated)
        step, can_idle = self._context.algorithm.step, self._context.can_idle
        try:
            if span.first - 1 in evaluated:
                self._keep_models(span)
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
                    self._keep_models(span)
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

    def _keep_models(self, span: Span) -> None:
        self.journal.models.append(self.x0[:0, :0] if span.lean else self.judged_models())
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

    def record(self, **metrics: float | Array) -> None:
        for name, value in metrics.items():
            column = np.asarray(value, float).reshape(-1)
            if len(column) not in (1, self._size):
                raise ValueError(f"record({name}=...) takes one number per agent")
            self._recorded[name] = np.broadcast_to(column, self._size).copy()
            if self._idle is not None:
                self._recorded[name][self._idle] = np.nan
