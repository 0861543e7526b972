"""The asynchronous agents of one process, handling the clock's orders."""

from collections.abc import Iterable
from functools import cached_property
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from gossipnet import plugins
from gossipnet.agent import Array
from gossipnet.errors import InputError, RunError
from gossipnet.network.events.orders import Actions, Event, Order
from gossipnet.network.lines import lines_of
from gossipnet.network.names import link_key
from gossipnet.problems.base import Plain
from gossipnet.runtime import reports
from gossipnet.runtime.events.letters import Letter, Stationery, parsed
from gossipnet.runtime.events.node import Node
from gossipnet.runtime.events.server import ServerNode
from gossipnet.runtime.keeper import Journal
from gossipnet.runtime.oracle import RunContext
from gossipnet.runtime.spec import Report, Span


class Contacts(NamedTuple):
    neighbors: list[int]
    weights: dict[int, float]
    addressees: frozenset[int]
    """Absent ones too: an answer may be due to one that has left."""


class Desk:
    """It puts messages straight into their receivers' inboxes."""

    def __init__(self, context: RunContext, agents: range, saved: Iterable[Plain | None]) -> None:
        self._context, self._n = context, context.setting.n
        self._graph = context.setting.topology.backbone
        self._for_agents = Stationery(context, context.codec)
        self.for_models = Stationery(context, context.download_codec)
        self.server: ServerNode | None = None
        self.nodes = [Node(context, agent, self) for agent in agents]
        self._by_id: dict[int, Any] = {node.id: node for node in self.nodes}
        if self.server:
            self._by_id[self._n] = self.server
        for node, own in zip(self.nodes, saved, strict=True):
            if own is not None:
                node.restore(own)
        self._round = self._epoch = -1
        self._contacts: dict[int, Contacts] = {}
        self._span_start: list[Plain] = []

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

    def begin(self, span: Span, actions: Actions) -> None:
        self._span, self._began, self.actions = span, perf_counter(), actions
        if span.again:
            for node, saved in zip(self.nodes, self._span_start, strict=True):
                node.restore(saved)
        elif not span.lean:
            self._span_start = [node.snapshot() for node in self.nodes]
        for node in self.nodes:
            node.journal = Journal()

    def handle(self, round: int, events: Iterable[Event]) -> None:
        """Those that happen to its own agents. What these do goes to `actions`."""
        if round != self._round:
            epoch = sum(turnover <= round for turnover in self._context.turnovers)
            self._contacts = self._contacts if epoch == self._epoch else {}
            self._round, self._epoch = round, epoch
        by_id = self._by_id
        for event in events:
            try:
                by_id[event[4]].react(event, round)
            except (InputError, RunError):
                raise
            except (Exception, SystemExit) as error:
                who = "the server" if event[4] == self._n else f"agent {event[4]}"
                raise RunError(f"{who}, round {round}: {plugins.blame(error)}", round) from error

    def finish(self, order: Order) -> None:
        """What an order asks for beside its events."""
        for receiver, sender, sequence, _ in order.discarded:
            if receiver in self._by_id:
                del self._by_id[receiver].inbox[sender, sequence]
        for node in self.nodes if order.look else ():
            node.keep_models(self._span)

    def report(self, warnings: list[Any]) -> Report:
        for node in self.nodes:
            node.keep_last_records()
        return reports.report(self._context, self.nodes, self._span, self._began, warnings)
