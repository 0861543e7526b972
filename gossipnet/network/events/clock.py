"""The queue of an asynchronous run's events, and the rounds that it is cut into.

The clock hands out orders and is told the agents' actions. It is the same in every runtime, and
an order never reaches past the end of a round, so the numbers do not depend on who handles them.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from typing import Any, NamedTuple

import numpy as np

from gossipnet import draws
from gossipnet.agent import Array
from gossipnet.errors import RunError
from gossipnet.network.events.ledger import Ledger, staleness_of
from gossipnet.network.events.orders import (
    ALARM,
    ARRIVED,
    COMPUTED,
    GREET,
    LOST,
    START,
    WELCOME,
    Action,
    Event,
    Order,
    Parcel,
)
from gossipnet.network.events.post import Post
from gossipnet.network.faults import DELIVERED
from gossipnet.network.meter import Columns
from gossipnet.network.records import SPLIT
from gossipnet.network.routes import Routes
from gossipnet.network.values import Network

TIMELINE_ROUNDS = 5
_TIMELINE_AGENTS, _TIMELINE_ROWS = 50, 5000
_FUTILE_EVENTS = 10
"""For each agent. After so many with no computation or message under way, a round is given up."""
_MOST_EVENTS, _MOST_EVENTS_A_LINK = 10**6, 100
_MOST_BYTES_IN_FLIGHT = 2**32


class Habits(NamedTuple):
    """What the clock must know of the method."""

    has_server: bool
    restarts: bool
    hears_of_losses: bool
    model_bytes: int


class Rounds(NamedTuple):
    """Those of a span."""

    costs: Columns
    timeline: Array
    """Rows of agent, receiver, start and end: a message, or with a receiver of -1 a computation."""
    finished_after: Array
    """See `Report`."""


class EventClock:
    def __init__(self, network: Network, post: Post, trial: int, habits: Habits) -> None:
        self._network, self._post, self._habits, self._n = network, post, habits, network.n
        self.routes: Routes = post.routes
        self._faults, self._turnovers = self.routes.faults, set(self.routes.faults.turnovers)
        self._straggler_stream = draws.stream(network.seed, trial, "straggler")
        seconds = network.agents["compute"][:-1]
        self._sample_seconds = [*seconds.tolist(), float(seconds.min())]
        self._lookahead = np.minimum(self._sample_seconds, post.least_latency).tolist()
        links = len(self.routes.topology.backbone.senders) + 2 * self._n
        self._most_events = _MOST_EVENTS + _MOST_EVENTS_A_LINK * links
        in_flight = min(_MOST_BYTES_IN_FLIGHT // habits.model_bytes, 2 * _MOST_EVENTS)
        self._most_queued = max(in_flight, 8 * links)

        self.now = 0.0
        self._queue: list[Event] = []
        self._parked: dict[Any, Event] = {}
        """What is due for agents that are paused, or that wait for their first model."""
        self._joining: set[int] = set()
        self._updates = self._under_way = self._timeline_rows = 0
        self._ledger = Ledger.empty(self._n)
        self._departed = [0.0] * (self._n + 1)
        """When the last of each agent's messages has begun to leave."""
        self._begun = [0] * self._n
        """The samples of each agent's computation."""
        self._paused = np.zeros(self._n + 1, bool)
        self._asleep: set[int] = set()
        self._discarded: list[Parcel] = []

    def save(self) -> dict[str, Any]:
        """At the end of a span."""
        return {
            "post": self._post.save(),
            "now": self.now,
            "queue": list(self._queue),
            "parked": list(self._parked.values()),
            "joining": sorted(self._joining),
            "counts": [self._updates, self._under_way, self._timeline_rows],
            "ledger": self._ledger.save(),
            "departed": list(self._departed),
            "begun": list(self._begun),
        }

    def load(self, saved: dict[str, Any]) -> None:
        self._post.load(saved["post"])
        self.now, self._joining = saved["now"], set(saved["joining"])
        self._queue, self._parked = list(map(tuple, saved["queue"])), {}  # type: ignore[arg-type]
        for event in saved["parked"]:
            self._park(tuple(event))  # type: ignore[arg-type]
        self._updates, self._under_way, self._timeline_rows = saved["counts"]
        self._ledger = Ledger(**Ledger(**saved["ledger"]).save())
        self._departed, self._begun = list(saved["departed"]), list(saved["begun"])

    def orders(self, first: int, last: int, evaluated: Sequence[int]) -> Iterator[Order]:
        """Those of some rounds. `absorb` must be told of each before the next is asked for."""
        wanted, began, opened_at = set(evaluated), time.perf_counter(), self.now
        totals, spent, finished = [], [], []
        self._timeline: list[tuple[int, int, float, float]] = []
        if first - 1 in wanted:
            yield Order(first - 1, [], look=True)
        for round in range(first, last + 1):
            self._round = round
            yield from self._open_round()
            if round:
                yield from self._play_round()
            yield Order(round, [], self._take_discarded(), round in wanted)
            totals.append(self._post.close_round())
            totals[-1]["end"] = self.now
            spent.append(self._ledger.close_round(self.now, self._paused))
            finished.append(time.perf_counter() - began)
        costs = self._columns(totals, spent, first, opened_at) if totals else {}
        self.rounds = Rounds(costs, np.reshape(self._timeline, (-1, 4)), np.array(finished))

    def _columns(
        self, totals: list[Any], spent: list[dict[str, float]], first: int, opened_at: float
    ) -> Columns:
        sums = {name: np.array([own[name] for own in spent]) for name in spent[0]}
        table = np.concatenate(totals)
        for name in SPLIT:
            table[name] = sums[name]
        costs = self._post.columns(table, first, opened_at)
        return costs | staleness_of(sums) | {"max_staleness": sums["max_staleness"]}

    def _take_discarded(self) -> list[Parcel]:
        discarded, self._discarded = self._discarded, []
        return discarded

    def _open_round(self) -> Iterator[Order]:
        round, faults = self._round, self._faults
        if faults.can_pause:
            self._paused = self.routes.paused(round)
        self._post.open_round(round, self._paused)
        if round == 0:
            starting = np.flatnonzero(np.append(faults.present(0), self._habits.has_server))
            self._wake()
            yield Order(0, [(0.0, agent, 0, START, agent, 0, "", 0) for agent in starting.tolist()])
        elif round in self._turnovers:
            yield from self._turn_over()
        if faults.can_pause:
            self._wake()

    def _wake(self) -> None:
        self._asleep = set(np.flatnonzero(self._paused).tolist()) | self._joining
        for key, event in list(self._parked.items()):
            if event[4] not in self._asleep:
                del self._parked[key]
                self._push((self.now, *event[1:]))

    def _push(self, event: Event) -> None:
        heappush(self._queue, event)
        self._under_way += event[3] not in (ALARM, LOST)

    def _park(self, event: Event) -> None:
        """One notice stands for all messages of a kind that a sender could not get through."""
        _, origin, sequence, kind, agent, receiver, form, _ = event
        is_repeated = kind == LOST and agent == receiver
        self._parked[agent, origin, kind, receiver, form if is_repeated else sequence] = event

    def _turn_over(self) -> Iterator[Order]:
        """Leavers forget what they were doing, and so does everybody if the method restarts."""
        habits, now = self._habits, self.now
        present, before = (self._faults.present(round) for round in (self._round, self._round - 1))
        if habits.restarts:
            starting = np.append(present, habits.has_server)
        else:
            starting = np.append(present & ~before, False)
        is_reset = starting | np.append(before & ~present, False)
        waiting, self._queue, self._under_way = self._queue + list(self._parked.values()), [], 0
        self._parked = {}
        for event in waiting:
            due, origin, sequence, kind, agent, _, form, _ = event
            if not is_reset[agent]:
                self._push((max(due, now), *event[1:]))
            elif kind == ARRIVED:
                self._discarded.append((agent, origin, sequence, form))
                if not is_reset[origin]:
                    self._notify(origin, max(due, now), event)
        for agent in np.flatnonzero(is_reset).tolist():
            self._ledger.abort(agent, now)
            self._joining.discard(agent)

        self._ready = dict.fromkeys(np.flatnonzero(starting).tolist(), now)
        for route in [] if habits.has_server else self.routes.welcomes(self._round):
            pairs = list(zip(route.senders.tolist(), route.receivers.tolist(), strict=True))
            self._welcomes: list[Event] = []
            yield Order(self._round, [(now, by, 0, GREET, by, to, "", 0) for by, to in pairs])
            expected = Counter(route.receivers.tolist())
            yield Order(self._round, [(*own[:7], expected[own[4]]) for own in self._welcomes])
        for agent, ready in self._ready.items():
            self._joining.add(agent)
            self._push((ready, agent, 0, START, agent, 0, "", 0))

    def _play_round(self) -> Iterator[Order]:
        """Until n updates are made, or none can be."""
        goal, futile, handled = self._updates + self._n, 0, 0
        while self._updates < goal and futile <= _FUTILE_EVENTS * self._n:
            updates, is_futile = self._updates, not self._under_way
            if not (events := self._next_events(goal)):
                self._require_hope()
                return
            yield Order(self._round, events, self._take_discarded() if self._discarded else ())
            futile = 0 if self._updates > updates else futile + is_futile * len(events)
            handled += len(events)
            if handled > self._most_events or len(self._queue) > self._most_queued:
                raise RunError(
                    f"round {self._round} has had {handled:,} events for "
                    f"{self._updates + self._n - goal:,} updates, and {len(self._queue):,} more "
                    "are on their way: the agents send, or set alarms, far more than they compute",
                    self._round,
                )

    def _require_hope(self) -> None:
        if not (self._parked or max(self._turnovers, default=0) > self._round):
            hint = "; if it waits for an answer, handle `lost`" * (
                not self._habits.hears_of_losses
                and (self._faults.can_lose or self._faults.can_pause)
            )
            raise RunError(
                f"round {self._round}: no agent computes or has an alarm, and no message is on "
                f"its way, so the method can never go on{hint}",
                self._round,
            )

    def _next_events(self, goal: int) -> list[Event]:
        queue, ledger, horizon = self._queue, self._ledger, math.inf
        events: list[Event] = []
        while queue and queue[0][0] < horizon and self._updates < goal:
            event = heappop(queue)
            now, _, _, kind, agent, _, _, stamp = event
            self.now = now
            self._under_way -= kind != ALARM and kind != LOST
            if agent in self._asleep and self._sleeps_through(event):
                continue
            if kind == COMPUTED:
                staleness = self._updates - stamp
                self._updates += 1
                ledger.updates[agent] += 1
                ledger.samples[agent] += self._begun[agent]
                ledger.staleness[agent] += staleness
                if staleness > ledger.stalest:
                    ledger.stalest = staleness
            elif kind == ARRIVED:
                ledger.arrivals[agent] += 1
                ledger.message_staleness[agent] += self._updates - stamp
            events.append((*event[:7], self._updates))  # The stamp of whatever it causes.
            if (safe := now + self._lookahead[agent]) < horizon:
                horizon = safe
        return events

    def _sleeps_through(self, event: Event) -> bool:
        _, origin, sequence, kind, agent, _, form, _ = event
        if kind == START:
            self._joining.discard(agent)
            self._wake()
            return False
        if kind == ARRIVED and self._paused[agent]:  # Its sender must not wait for the pause.
            self._discarded.append((agent, origin, sequence, form))
            self._notify(agent, self.now, event)
            self._notify(origin, self.now + self._sample_seconds[origin], event)
        else:
            self._park(event)
        return True

    def _notify(self, agent: int, when: float, message: Event) -> None:
        if self._habits.hears_of_losses and agent < self._n and self._is_present(agent):
            _, sender, sequence, _, _, receiver, form, _ = message
            self._push((when, sender, sequence, LOST, agent, receiver, form, 0))

    def _is_present(self, agent: int) -> bool:
        return not self._faults.absences or bool(self.routes.present(self._round)[agent])

    def absorb(self, order: Order, actions: Sequence[Action]) -> None:
        """Nothing that an agent begins ends before all that it has sent has begun to leave, so a
        link holds at most one message in wait."""
        events, ledger, departed = order.events, self._ledger, self._departed
        is_drawn = self._round <= TIMELINE_ROUNDS
        for place, kind, sequence, amount, receiver, form in actions:
            now, _, _, cause, agent, _, _, stamp = events[place]
            if kind == ARRIVED:
                if cause == GREET:
                    self._greet(agent, sequence, amount, receiver, form)
                    continue
                fate, departure, end, way_back = self._post.send(
                    now, agent, receiver, amount, False
                )
                if departure > departed[agent]:
                    departed[agent] = departure
                event = (end, agent, sequence, ARRIVED, receiver, receiver, form, stamp)
                if fate != DELIVERED:
                    self._lose(event, now, way_back)
                    continue
            else:
                seconds = self._sample_seconds[agent]
                if kind == ALARM:
                    end = now + max(amount, seconds)
                else:
                    self._begun[agent] = int(amount)
                    seconds *= max(amount, 1) * self._slowdown(agent)
                    end = ledger.computes_until[agent] = now + seconds
                    ledger.compute_s[agent] += seconds
                ledger.occupy(agent, now, end)
                event = (max(end, departed[agent]), agent, sequence, kind, agent, 0, "", stamp)
            heappush(self._queue, event)
            if kind != ALARM:
                self._under_way += 1
                if is_drawn:
                    self._draw(agent, receiver, now, end)

    def _slowdown(self, agent: int) -> float:
        if not self._network.slow_probability:
            return 1.0
        chance = draws.single(self._straggler_stream, agent, self._ledger.updates[agent] + 1)
        return self._network.slowdown if chance < self._network.slow_probability else 1.0

    def _lose(self, message: Event, now: float, way_back: float) -> None:
        arrival, sender, sequence, _, receiver, _, form, _ = message
        self._discarded.append((receiver, sender, sequence, form))
        soonest = now + self._sample_seconds[sender]  # Or retries could take no time at all.
        self._notify(receiver, max(arrival, soonest), message)
        self._notify(sender, max(arrival + way_back, soonest), message)

    def _greet(self, sender: int, sequence: int, payload: float, joiner: int, form: str) -> None:
        """The joiner has the model at once, so that it can be passed on, but starts only when it
        has arrived."""
        sent = self._ready.get(sender, self.now)
        _, _, arrival, _ = self._post.send(sent, sender, joiner, payload, True)
        self._ready[joiner] = max(self._ready[joiner], arrival)
        self._welcomes.append((self.now, sender, sequence, WELCOME, joiner, joiner, form, 0))

    def _draw(self, agent: int, receiver: int, start: float, end: float) -> None:
        is_shown = agent == self._n or agent % math.ceil(self._n / _TIMELINE_AGENTS) == 0
        if is_shown and self._timeline_rows < _TIMELINE_ROWS:
            self._timeline_rows += 1
            self._timeline.append((agent, receiver, start, end))

    def in_flight(self) -> list[Parcel]:
        waiting = (*self._queue, *self._parked.values())
        return [(e[4], e[1], e[2], e[6]) for e in waiting if e[3] == ARRIVED]

    def link_totals(self) -> Columns:
        return self._post.link_totals()

    def agent_totals(self) -> Columns:
        return self._post.agent_totals() | self._ledger.of_agents(self.now)

    def closing_note(self) -> str:
        arrived, waiting = sum(self._ledger.arrivals), len(self.in_flight())
        if waiting <= arrived:
            return ""
        return (
            f"ended with {waiting:,} of its messages on their way and {arrived:,} arrived, so its "
            "agents had hardly heard of each other; give it more rounds, or a budget of time"
        )
