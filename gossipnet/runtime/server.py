"""The server of a `ServerAlgorithm`. It runs in the block of agent 0."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from gossipnet.agent import Array, Server, ServerAlgorithm, State
from gossipnet.problems.base import Plain
from gossipnet.runtime import state as states
from gossipnet.runtime.forgery import Forger
from gossipnet.runtime.messages import Message, uncoded
from gossipnet.runtime.mixing import Blocks, mean_of_rows
from gossipnet.runtime.oracle import RunContext


def means_of_uploads(
    forger: Forger | None,
    parts: Sequence[Blocks],
    rows: Array,
    clients: Array,
    weights: Array,
    moment: tuple[int, ...],
) -> list[Array]:
    """These `rows` of each part's blocks are the uploads of `clients`."""
    if forger is None or not forger.deceives(server := len(forger.lies) - 1, clients):
        return [mean_of_rows(blocks, rows, weights) for blocks in parts]
    means, shares = [], weights / weights.sum()
    for position, blocks in enumerate(parts):
        sent = np.concatenate(blocks)[rows]
        received = forger.forged(server, None, clients, sent, shares, (*moment, position))
        means.append(mean_of_rows([received], np.arange(len(rows)), weights))
    return means


class HostedServer:
    def __init__(self, context: RunContext) -> None:
        self._algorithm = cast(ServerAlgorithm, context.algorithm)
        self._faults, self._x0, self._forger = context.setting.faults, context.x0(1), context.forger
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

    def start(self, round: int, x0: Array) -> None:
        n = int(self._faults.present(round).sum())
        self._keep(self._algorithm.start_server(Server(n, round, x0, 0, 0.0)))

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

    def receive(
        self, moment: tuple[int, int], parts: Sequence[Blocks], rows: Array, clients: Array
    ) -> None:
        """`moment` is the round and its phase."""
        if not len(clients):
            return
        weights = self._weights[clients]
        if self.statistics.size:
            *parts, statistics = parts
            self.statistics = mean_of_rows(statistics, rows, weights)
        means = means_of_uploads(self._forger, parts, rows, clients, weights, moment)
        n = whole = self._faults.n
        if self._faults.absences:
            present = self._faults.present(moment[0])
            n, whole = int(present.sum()), self._weights[present].sum()
        server = Server(n, moment[0], self._x0, len(clients), float(weights.sum() / whole))
        self._keep(self._algorithm.serve(server, State(**vars(self.state)), *means))

    def _keep(self, state: State) -> None:
        states.check(state, self._x0.shape)
        states.freeze(state)
        self.state = state
