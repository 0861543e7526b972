"""The server of a `ServerAlgorithm`. It runs in the block of agent 0."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from gossipnet.agent import Array, Server, ServerAlgorithm, State
from gossipnet.problems.base import Plain
from gossipnet.runtime import state as states
from gossipnet.runtime.messages import Message, uncoded
from gossipnet.runtime.mixing import Blocks, mean_of_rows
from gossipnet.runtime.oracle import RunContext


class HostedServer:
    def __init__(self, context: RunContext) -> None:
        self._algorithm = cast(ServerAlgorithm, context.algorithm)
        self._n, self._x0 = context.setting.n, context.x0(1)
        self._weights = context.setting.problem["weights"]
        self.state = State()
        self.statistics = context.problem.statistics0[None]
        """Those of batch norm and the like, which travel with every download and upload."""
        self._residuals: dict[str, Array] = {}
        self._span_start: Plain = {}

    def snapshot(self) -> Plain:
        own = {"residuals": self._residuals, "statistics": self.statistics}
        return states.to_plain(self.state) | own

    def restore(self, saved: Plain) -> None:
        self.state, self._residuals = states.from_plain(saved), saved["residuals"]
        self.statistics = saved.get("statistics", self.statistics)

    def begin_span(self, again: bool) -> None:
        if again:
            self.restore(self._span_start)
        self._span_start = self.snapshot()

    def start(self) -> None:
        self._keep(self._algorithm.start_server(Server(self._n, 0, self._x0, 0, 0.0)))

    def send(self, names: Sequence[str], compose: Callable[[list[Any]], Message]) -> Message:
        """What a codec takes from an array joins its next download, so that no error lasts."""
        for name in names:
            if np.shape(getattr(self.state, name, 0)) != self._x0.shape:
                raise ValueError(f"the server's state has no {name!r} of shape {self._x0.shape}")
        values = [vars(self.state)[name] for name in names]
        for position, name in enumerate(names):
            if name in self._residuals:
                values[position] = values[position] + self._residuals[name]
        message = compose([*values, uncoded(self.statistics)] if self.statistics.size else values)
        self._residuals = self._residuals | {names[at]: lost for at, lost in message.residuals}
        return message

    def receive(self, round: int, parts: Sequence[Blocks], rows: Array, clients: Array) -> None:
        """These `rows` of each part's blocks are the uploads of `clients`."""
        if not len(clients):
            return
        weights = self._weights[clients]
        means = [mean_of_rows(blocks, rows, weights) for blocks in parts]
        if self.statistics.size:
            self.statistics = means.pop()
        server = Server(self._n, round, self._x0, len(clients), float(weights.sum()) / self._n)
        self._keep(self._algorithm.serve(server, State(**vars(self.state)), *means))

    def _keep(self, state: State) -> None:
        states.check(state, self._x0.shape)
        states.freeze(state)
        self.state = state
