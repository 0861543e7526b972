"""The server of an `AsyncServerAlgorithm`. It lives with agent 0."""

from typing import Any

from gossipnet.agent import Array, State
from gossipnet.network.events.orders import START, Event
from gossipnet.problems.base import Plain
from gossipnet.runtime import state as states
from gossipnet.runtime.events.correspondent import Correspondent
from gossipnet.runtime.events.letters import STATISTICS
from gossipnet.runtime.events.office import Office
from gossipnet.runtime.oracle import RunContext


class ServerNode(Correspondent):
    def __init__(self, context: RunContext, office: Office) -> None:
        super().__init__(context, context.setting.n, office)
        self.x0 = context.x0(1)
        self._state = State(x=self.x0)
        self.statistics: Array = context.problem.statistics0[None]
        """A running mean of about the last n that its clients sent."""
        self._reports = 0

    @property
    def state(self) -> State:
        return self._state

    def snapshot(self) -> Plain:
        own = {"statistics": self.statistics, "reports": self._reports, "node": self._saved_post()}
        return states.to_plain(self._state) | own

    def restore(self, saved: Plain) -> None:
        self._state = states.from_plain(saved)
        self.statistics, self._reports = saved["statistics"], saved["reports"]
        self._restore_post(saved["node"])

    def _addressees(self) -> Any:
        return range(self.n)

    def react(self, event: Event, round: int) -> None:
        self.time, origin, sequence, kind, *_ = event
        self.round = round
        if kind == START:
            x0, self.x0 = self.x0, self._state.x
            started = self._algorithm.start_server(self)
            self.x0 = x0
            states.check(started, x0.shape, may_nest=True)
            self._keep(started)
            return
        message = self._open(origin, sequence)
        if (statistics := getattr(message, STATISTICS, None)) is not None:
            self._reports = min(self._reports + 1, self.n)
            self.statistics = self.statistics + (statistics - self.statistics) / self._reports
        self._keep(self._algorithm.serve(self, self._state, message))
