"""A clock's orders for agents in other processes, whose actions are known only some time later."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from gossipnet.network.events.clock import END_OF_BATCH, EventClock
from gossipnet.network.events.orders import ALARM, ARRIVED, COMPUTED, Event, Order


class Batches:
    """No event of a batch can cause one that comes before its last. So the numbers are those of
    events handled one by one."""

    def __init__(self, clock: EventClock) -> None:
        self._clock, self._lookahead = clock, clock.lookahead()
        self._actions: Any = {COMPUTED: clock.compute, ALARM: clock.set_alarm, ARRIVED: clock.send}
        self._moments: list[tuple[float, int]] = []

    def of(self, order: Order) -> Iterator[Order]:
        """Each must be answered through `absorb` before the next is asked for."""
        clock = self._clock
        events: list[Event] = []
        self._moments, clock.horizon = [], math.inf
        for event in order.events:
            if event is not END_OF_BATCH:
                events.append(event)
                self._moments.append((clock.now, clock.updates))
                clock.horizon = min(clock.horizon, clock.now + self._lookahead[event[4]])
            elif events:
                yield Order(order.round, events)
                events, self._moments, clock.horizon = [], [], math.inf
        clock.horizon = None
        if events or order.discarded or order.look:
            yield order._replace(events=events)

    def absorb(self, entries: Sequence[Sequence[Any]]) -> None:
        """Those of the workers' `Minutes`, each as of its own event."""
        clock = self._clock
        latest = clock.now, clock.updates
        for place, kind, *arguments in sorted(entries, key=lambda entry: entry[0]):
            clock.now, clock.updates = self._moments[place]
            self._actions[kind](*arguments)
        clock.now, clock.updates = latest
