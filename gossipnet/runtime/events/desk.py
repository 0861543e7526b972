"""The asynchronous agents of one process, handling the clock's orders."""

from collections.abc import Iterable
from time import perf_counter
from typing import Any

from gossipnet import plugins
from gossipnet.errors import InputError, RunError
from gossipnet.network.events.orders import Actions, Event, Order
from gossipnet.problems.base import Plain
from gossipnet.runtime import reports
from gossipnet.runtime.events.node import Node
from gossipnet.runtime.events.office import Office
from gossipnet.runtime.keeper import Journal
from gossipnet.runtime.oracle import RunContext
from gossipnet.runtime.spec import Report, Span


class Desk(Office):
    def __init__(self, context: RunContext, agents: range, saved: Iterable[Plain | None]) -> None:
        super().__init__(context)
        self.nodes = [Node(context, agent, self) for agent in agents]
        for node, own in zip(self.nodes, saved, strict=True):
            if own is not None:
                node.restore(own)
        self._span_start: list[Plain] = []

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
            self._turn_to(round)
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
