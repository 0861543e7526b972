"""Gossip in which neighbours' values are looked at one by one: some lie, or are doubted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gossipnet.agent import Array
from gossipnet.network.routes import Mixing
from gossipnet.runtime.messages import Layout
from gossipnet.runtime.mixing import combiner
from gossipnet.runtime.oracle import RunContext

Moment = tuple[int, ...]


class Heard(NamedTuple):
    """What reached a block in one phase."""

    mixing: Mixing
    tables: Sequence[Array]
    """One for each array of the message."""
    rows: Array
    """The tables' row for each of the block's entries in `mixing.graph`."""


class Hearing:
    def __init__(self, context: RunContext, agents: range) -> None:
        self._agents, self._forger, self._aggregator = agents, context.forger, context.aggregator
        self._context = context
        self.is_plain = self._forger is None and self._aggregator is None

    def mixed(self, heard: Heard, layout: Layout, moment: Moment) -> list[Array]:
        graph, agents = heard.mixing.graph, self._agents
        starts = graph.starts[agents.start : agents.stop + 1]
        bounds, mixed = starts - starts[0], []
        for position, (part, table) in enumerate(zip(layout.parts, heard.tables, strict=True)):
            out = np.empty((len(agents), part.width), table.dtype)
            if self._aggregator and part.rule == "W":
                self._context.has_aggregated = True
                for row in range(len(agents)):
                    out[row] = self._aggregated(*self.apart(heard, position, row, moment))
            else:
                combine = combiner(table.dtype.name)
                weights = heard.mixing.weights(part.rule)[starts[0] : starts[-1]]
                combine(bounds, heard.rows, weights, table, 0, out)
                for row in self._victims(heard, starts):
                    values, own = (
                        self._received(heard, position, row, moment),
                        bounds[row : row + 2],
                    )
                    places, result = np.arange(len(values)), out[row : row + 1]
                    combine(own - own[0], places, weights[slice(*own)], values, 0, result)
            mixed.append(out)
        return mixed

    def _victims(self, heard: Heard, starts: Array) -> list[int]:
        if self._forger is None:
            return []
        lying = self._forger.lies[heard.mixing.graph.senders[starts[0] : starts[-1]]]
        return np.flatnonzero(np.logical_or.reduceat(lying, starts[:-1] - starts[0])).tolist()

    def _aggregated(self, own: Array, values: Array, weights: Array, arrived: Array) -> Array:
        assert self._aggregator is not None
        result = np.asarray(self._aggregator.combine(own, values, weights, arrived))
        if result.shape not in (own.shape, (1, *own.shape)):
            name = type(self._aggregator).__name__
            raise ValueError(f"{name}.combine must give shape {own.shape}, not {result.shape}")
        return result

    def _received(self, heard: Heard, position: int, row: int, moment: Moment) -> Array:
        """A copy of what an agent has, its own value among them, in the order of the senders."""
        graph, agent = heard.mixing.graph, self._agents[row]
        first, stop = graph.starts[agent : agent + 2]
        offset = graph.starts[self._agents.start]
        values = heard.tables[position][heard.rows[first - offset : stop - offset]]
        if self._forger and self._forger.deceives(agent, senders := graph.senders[first:stop]):
            others, weights = senders != agent, graph.weights[first:stop]
            given = values[~others][0], senders[others], values[others], weights[others]
            values[others] = self._forger.forged(agent, *given, (*moment, position))
        return values

    def apart(
        self, heard: Heard, position: int, row: int, moment: Moment
    ) -> tuple[Array, Array, Array, Array]:
        """The arguments of `Aggregator.combine`."""
        full, agent = heard.mixing.full, self._agents[row]
        entries = slice(*full.starts[agent : agent + 2])
        arrived, links = heard.mixing.heard[entries], full.is_link[entries]
        values = received = self._received(heard, position, row, moment)
        if len(received) < len(arrived):
            values = np.zeros((len(arrived), received.shape[1]), received.dtype)
            values[arrived] = received
        return values[links.argmin()], values[links], full.weights[entries][links], arrived[links]
