"""What a process's asynchronous agents share: their neighbours, codecs and inboxes."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gossipnet.agent import Array
from gossipnet.network.events.orders import Actions
from gossipnet.network.lines import lines_of
from gossipnet.network.names import link_key
from gossipnet.runtime.events.letters import Letter, Stationery, parsed
from gossipnet.runtime.oracle import RunContext


class Contacts(NamedTuple):
    neighbors: list[int]
    weights: dict[int, float]
    addressees: frozenset[int]
    """Absent ones too: an answer may be due to one that has left."""


class Office:
    """It puts messages straight into their receivers' inboxes."""

    actions: Actions

    def __init__(self, context: RunContext) -> None:
        self._context, self._n = context, context.setting.n
        self._graph = context.setting.topology.backbone
        self._for_agents = Stationery(context, context.codec)
        self.for_models = Stationery(context, context.download_codec)
        self._by_id: dict[int, Any] = {}
        self._round = self._epoch = -1
        self._contacts: dict[int, Contacts] = {}

    def enrol(self, id: int, correspondent: Any) -> None:
        self._by_id[id] = correspondent

    def _turn_to(self, round: int) -> None:
        epoch = sum(turnover <= round for turnover in self._context.turnovers)
        self._contacts = self._contacts if epoch == self._epoch else {}
        self._round, self._epoch = round, epoch

    def stationery(self, sender: int) -> Stationery:
        return self._for_agents if sender < self._n else self.for_models

    def stationery_of(self, sender: int, form: str) -> Stationery:
        return self.for_models if parsed(form)[0] == "$welcome" else self.stationery(sender)

    def deliver(self, to: list[int], sequence: int, letter: Letter, stationery: Stationery) -> None:
        for receiver in to:
            self._by_id[receiver].inbox[letter.message.sender, sequence] = letter.message

    def contacts(self, agent: int) -> Contacts:
        if agent not in self._contacts:
            graph, present = self._graph, self._context.routes.present(self._round)
            row = slice(*graph.starts[agent : agent + 2])
            heard = graph.is_link[row] & present[graph.senders[row]]
            weights = zip(
                graph.senders[row][heard].tolist(), graph.weights[row][heard].tolist(), strict=True
            )
            order, starts = self._by_sender
            targets = graph.receivers[order[starts[agent] : starts[agent + 1]]]
            targets = targets[targets != agent]
            addressees = frozenset(targets.tolist() + [self._n] * self._context.has_server)
            self._contacts[agent] = Contacts(
                targets[present[targets]].tolist(), dict(weights), addressees
            )
        return self._contacts[agent]

    @cached_property
    def _by_sender(self) -> tuple[Array, Array]:
        order = np.argsort(self._graph.senders, kind="stable")
        return order, np.searchsorted(self._graph.senders[order], np.arange(self._n + 1))

    @cached_property
    def latencies(self) -> Array:
        graph, n = self._graph, self._n
        senders, receivers = graph.senders[graph.is_link], graph.receivers[graph.is_link]
        if not len(senders):
            return np.zeros(n)
        lines = lines_of(self._context.setting.network, link_key(senders, receivers, n))
        return np.bincount(senders, lines.values["latency"], n) / np.bincount(senders, minlength=n)

    @cached_property
    def victims(self) -> set[int]:
        """Those that a Byzantine agent can send to."""
        lying = np.isin(self._graph.senders, self._context.setting.faults.byzantine)
        return {*self._graph.receivers[lying].tolist(), self._n}
