"""The events that are still to come, and what becomes of those whose agents are not there."""

from heapq import heappush
from typing import Any

import numpy as np

from gossipnet.agent import Array
from gossipnet.network.events.orders import ALARM, ARRIVED, LOST, START, Event, Parcel


class Agenda:
    def __init__(self, n: int, hears_of_losses: bool) -> None:
        self._n, self._hears_of_losses = n, hears_of_losses
        self.queue: list[Event] = []
        """A heap."""
        self.under_way = 0
        """Those of its events that are no alarms and no notices of a loss."""
        self.parked: dict[Any, Event] = {}
        """What is due for agents that are `asleep`."""
        self.asleep: set[int] = set()
        """Those that are paused, absent, or `joining` and waiting for their first model."""
        self.joining: set[int] = set()
        self.discarded: list[Parcel] = []
        self._paused, self._present = np.zeros(n + 1, bool), np.ones(n, bool)

    def save(self) -> dict[str, Any]:
        waiting = {"queue": list(self.queue), "parked": list(self.parked.values())}
        return waiting | {"joining": sorted(self.joining), "under_way": self.under_way}

    def load(self, saved: dict[str, Any]) -> None:
        events: Any = {key: list(map(tuple, saved[key])) for key in ("queue", "parked")}
        self.queue, self.parked = events["queue"], {}
        for event in events["parked"]:
            self._park(event)
        self.joining, self.under_way = set(saved["joining"]), saved["under_way"]

    def push(self, event: Event) -> None:
        heappush(self.queue, event)
        self.under_way += event[3] not in (ALARM, LOST)

    def in_flight(self) -> list[Parcel]:
        waiting = (*self.queue, *self.parked.values())
        return [_parcel(event) for event in waiting if event[3] == ARRIVED]

    def open_round(self, paused: Array, present: Array) -> None:
        self._paused, self._present = paused, present

    def wake(self, now: float) -> None:
        self.asleep = set(np.flatnonzero(self._paused).tolist()) | self.joining
        self._unpark(now)

    def _unpark(self, now: float) -> None:
        for key, event in list(self.parked.items()):
            if event[4] not in self.asleep:
                del self.parked[key]
                self.push((now, *event[1:]))

    def _park(self, event: Event) -> None:
        """One notice stands for all messages of a kind that a sender could not get through."""
        _, origin, sequence, kind, agent, receiver, form, _ = event
        is_repeated = kind == LOST and agent == receiver
        self.parked[agent, origin, kind, receiver, form if is_repeated else sequence] = event

    def sleeps_through(self, event: Event, origins_delay: float) -> bool:
        """For an event of an agent that is `asleep`: whether it has been dealt with here."""
        now, _, _, kind, agent, *_ = event
        if kind == START:
            self.joining.discard(agent)
            if not self._paused[agent]:
                self.asleep.discard(agent)
                self._unpark(now)
            return False
        if kind == ARRIVED and self._paused[agent]:  # Its sender must not wait for the pause.
            self.lose(event, now, now + origins_delay)
        else:
            self._park(event)
        return True

    def lose(self, message: Event, receiver_told: float, sender_told: float) -> None:
        self.discarded.append(_parcel(message))
        self._notify(message[4], receiver_told, message)
        self._notify(message[1], sender_told, message)

    def _notify(self, agent: int, when: float, message: Event) -> None:
        if self._hears_of_losses and agent < self._n and self._present[agent]:
            _, sender, sequence, _, _, receiver, form, _ = message
            self.push((when, sender, sequence, LOST, agent, receiver, form, 0))

    def forget(self, is_reset: Array, now: float) -> None:
        """All that was to happen to these agents."""
        waiting = [*self.queue, *self.parked.values()]
        self.queue, self.parked, self.under_way = [], {}, 0
        for event in waiting:
            due, origin, _, kind, agent, *_ = event
            if not is_reset[agent]:
                self.push((max(due, now), *event[1:]))
            elif kind == ARRIVED:
                self.discarded.append(_parcel(event))
                if not is_reset[origin]:
                    self._notify(origin, max(due, now), event)
        self.joining -= set(np.flatnonzero(is_reset).tolist())


def _parcel(message: Event) -> Parcel:
    _, sender, sequence, _, receiver, _, form, _ = message
    return receiver, sender, sequence, form
