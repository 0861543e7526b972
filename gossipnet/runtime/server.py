"""The server of a `ServerAlgorithm`. It runs in the block of agent 0."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from gossipnet.agent import Array, Server, ServerAlgorithm, State
from gossipnet.problems.base import Plain
from gossipnet.runtime import state as states
from gossipnet.runtime.messages import Message
from gossipnet.runtime.mixing import mean_of_rows
from gossipnet.runtime.oracle import RunContext


class HostedServer:
    def __init__(self, context: RunContext, saved: Plain | None) -> None:
        self._algorithm = cast(ServerAlgorithm, context.algorithm)
        self._n, self._x0 = context.setting.n, context.x0(1)
        self._weights = context.setting.problem["weights"]
        self.state = State() if saved is None else states.from_plain(saved)
        self._residuals: dict[str, Array] = {} if saved is None else saved["residuals"]
        self._span_start = self.state, self._residuals

    def snapshot(self) -> Plain:
        return states.to_plain(self.state) | {"residuals": self._residuals}

    def begin_span(self, again: bool) -> None:
        if again:
            self.state, self._residuals = self._span_start
        self._span_start = self.state, self._residuals

    def start(self) -> None:
        self._keep(self._algorithm.start_server(Server(self._n, 0, self._x0, 0, 0.0)))

    def send(self, names: Sequence[str], compose: Callable[[list[Array]], Message]) -> Message:
        """What a codec takes from an array joins its next download, so that no error lasts."""
        for name in names:
            if np.shape(getattr(self.state, name, 0)) != self._x0.shape:
                raise ValueError(f"the server's state has no {name!r} of shape {self._x0.shape}")
        message = compose([vars(self.state)[name] + self._residuals.get(name, 0) for name in names])
        self._residuals = self._residuals | {names[at]: lost for at, lost in message.residuals}
        return message

    def receive(self, round: int, tables: Sequence[Array], rows: Array, clients: Array) -> None:
        """These `rows` of the tables are the uploads of `clients`."""
        if not len(clients):
            return
        weights = self._weights[clients]
        means = [mean_of_rows(table, rows, weights) for table in tables]
        server = Server(self._n, round, self._x0, len(clients), float(weights.sum()) / self._n)
        self._keep(self._algorithm.serve(server, State(**vars(self.state)), *means))

    def _keep(self, state: State) -> None:
        states.check(state, self._x0.shape)
        states.freeze(state)
        self.state = state
