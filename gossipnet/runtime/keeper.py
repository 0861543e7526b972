"""What some agents keep between their steps, and what they show of it."""

from typing import Any

import numpy as np

from gossipnet.agent import Array, State
from gossipnet.problems.base import Plain
from gossipnet.runtime import state as states
from gossipnet.runtime.oracle import Oracle, RunContext
from gossipnet.runtime.spec import Span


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


class Keeper(Oracle):
    def __init__(self, context: RunContext, agents: range) -> None:
        super().__init__(context, agents)
        self.agents, self.journal = agents, Journal()
        self._state = State()
        self._recorded: dict[str, Array] = {}
        self._host: Any = None
        """The server, which lives with agent 0."""

    def snapshot(self) -> Plain:
        saved = {"size": self._size, "batch_sizes": self._usual_sizes}
        if self._learner:
            saved |= {"learner": self._learner.save(), "statistics": self._statistics()}
        server = {"server": self._host.snapshot()} if self._host else {}
        return saved | states.to_plain(self._state) | server

    def restore(self, saved: Plain) -> None:
        self._state = states.from_plain(saved)
        self._set_batch_sizes(saved["batch_sizes"])
        if self._learner and "learner" in saved:
            self._learner.load(saved["learner"])
        if self._host:
            self._host.restore(saved["server"])

    def _check_state(self) -> None:
        states.check(self._state, self._shape)

    def judged_models(self) -> Array:
        """The agents' models, or else the server's alone. Any statistics follow in each row."""
        self._check_state()
        if self._host:
            x, statistics = self._host.state.x, self._host.statistics
        elif self._context.has_server:
            return np.empty((0, 0), self._dtype)
        elif self._learner:
            x, statistics = self._state.x, self._statistics()
        else:
            return self._state.x
        return np.hstack([x, statistics]) if statistics.size else x

    def keep_models(self, span: Span) -> None:
        self.journal.models.append(self.x0[:0, :0] if span.lean else self.judged_models())
        self.keep_last_records()

    def keep_last_records(self) -> None:
        self.journal.recorded.append(dict(self._recorded))

    def record(self, **metrics: float | Array) -> None:
        for name, value in metrics.items():
            column = np.asarray(value, float).reshape(-1)
            if len(column) not in (1, self._size):
                raise ValueError(f"record({name}=...) takes one number per agent")
            self._recorded[name] = np.broadcast_to(column, self._size).copy()
            if self._idle is not None:
                self._recorded[name][self._idle] = np.nan
