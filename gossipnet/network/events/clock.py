"""The queue of an asynchronous run's events, and the rounds that it is cut into.

It hands out events and is told the agents' actions: after each event, or where agents are in other
processes, after a batch in which none can cause anything before the last. The numbers are the same.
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
_END_OF_BATCH: Any = object()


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
        self._welcomes: list[Event] | None = None
        self._horizon: float | None = None
        """While a batch is gathered, the soonest that its events can cause another."""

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
        """Those of some rounds. An event's actions must be known before the next one is taken."""
        wanted, began, opened_at = set(evaluated), time.perf_counter(), self.now
        totals, spent, finished = [], [], []
        self._timeline: list[tuple[int, int, float, float]] = []
        if first - 1 in wanted:
            yield Order(first - 1, [], look=True)
        for round in range(first, last + 1):
            self._round = round
            yield from self._open_round()
            if round:
                yield Order(round, self._events_of_round())
            discarded, self._discarded = self._discarded, []
            yield Order(round, [], discarded, round in wanted)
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
            self._welcomes = []
            yield Order(self._round, [(now, by, 0, GREET, by, to, "", 0) for by, to in pairs])
            expected = Counter(route.receivers.tolist())
            welcomes, self._welcomes = self._welcomes, None
            yield Order(self._round, [(*own[:7], expected[own[4]]) for own in welcomes])
        for agent, ready in self._ready.items():
            self._joining.add(agent)
            self._push((ready, agent, 0, START, agent, 0, "", 0))

    def _events_of_round(self) -> Iterator[Event]:
        """Until n updates are made, or none can be."""
        queue, ledger, most_futile = self._queue, self._ledger, _FUTILE_EVENTS * self._n
        goal, futile = self._updates + self._n, 0
        for _ in range(self._most_events):
            if self._horizon is not None and not (
                queue and queue[0][0] < self._horizon and self._under_way
            ):
                yield _END_OF_BATCH
            if not queue or len(queue) > self._most_queued:
                break
            event = heappop(queue)
            self.now, _, _, kind, agent, _, _, stamp = event
            if kind != ALARM and kind != LOST:
                self._under_way -= 1
            elif not self._under_way:
                futile += 1
            if agent in self._asleep and self._sleeps_through(event):
                continue
            if kind == COMPUTED:
                staleness, futile = self._updates - stamp, 0
                self._updates += 1
                ledger.updates[agent] += 1
                ledger.samples[agent] += self._begun[agent]
                ledger.staleness[agent] += staleness
                if staleness > ledger.stalest:
                    ledger.stalest = staleness
            elif kind == ARRIVED:
                ledger.arrivals[agent] += 1
                ledger.message_staleness[agent] += self._updates - stamp
            yield event
            if self._updates == goal or futile > most_futile:
                return
        if not queue:
            self._require_hope()
            return
        raise RunError(
            f"round {self._round} has had only {self._updates + self._n - goal:,} updates, and "
            f"{len(queue):,} events are waiting: the agents send, or set alarms, far more than "
            "they compute",
            self._round,
        )

    def batches(self, order: Order) -> Iterator[Order]:
        """The order in parts that can each be handled at once. `absorb` takes their `Minutes`."""
        events: list[Event] = []
        self._moments: list[tuple[float, int]] = []
        self._horizon = math.inf
        for event in order.events:
            if event is not _END_OF_BATCH:
                events.append(event)
                self._moments.append((self.now, self._updates))
                self._horizon = min(self._horizon, self.now + self._lookahead[event[4]])
            elif events:
                yield Order(order.round, events)
                events, self._moments, self._horizon = [], [], math.inf
        self._horizon = None
        if events or order.discarded or order.look:
            yield order._replace(events=events)

    def absorb(self, entries: Sequence[Sequence[Any]]) -> None:
        actions: dict[int, Any] = {
            COMPUTED: self.compute,
            ALARM: self.set_alarm,
            ARRIVED: self.send,
        }
        latest = self.now, self._updates
        for place, kind, *arguments in sorted(entries, key=lambda entry: entry[0]):
            self.now, self._updates = self._moments[place]
            actions[kind](*arguments)
        self.now, self._updates = latest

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

    def compute(self, agent: int, sequence: int, samples: int) -> None:
        seconds = self._sample_seconds[agent] * (samples or 1)
        if self._network.slow_probability:
            seconds *= self._slowdown(agent)
        ledger, self._begun[agent] = self._ledger, samples
        end = ledger.computes_until[agent] = self.now + seconds
        ledger.compute_s[agent] += seconds
        self._under_way += 1
        self._occupy(agent, sequence, COMPUTED, end)
        if self._round <= TIMELINE_ROUNDS:
            self._draw(agent, -1, end)

    def set_alarm(self, agent: int, sequence: int, seconds: float) -> None:
        self._occupy(agent, sequence, ALARM, self.now + max(seconds, self._sample_seconds[agent]))

    def _occupy(self, agent: int, sequence: int, kind: int, end: float) -> None:
        """Nothing that an agent begins ends before all that it has sent has begun to leave. So a
        hasty sender is held up, and its links' queues stay short."""
        self._ledger.occupy(agent, self.now, end)
        due = max(end, self._departed[agent])
        heappush(self._queue, (due, agent, sequence, kind, agent, 0, "", self._updates))

    def send(self, agent: int, sequence: int, receiver: int, payload: float, form: str) -> None:
        if self._welcomes is not None:
            self._greet(self._welcomes, agent, sequence, receiver, payload, form)
            return
        fate, departure, arrival, way_back = self._post.send(
            self.now, agent, receiver, payload, False
        )
        if departure > self._departed[agent]:
            self._departed[agent] = departure
        event = (arrival, agent, sequence, ARRIVED, receiver, receiver, form, self._updates)
        if fate != DELIVERED:
            self._lose(event, way_back)
            return
        heappush(self._queue, event)
        self._under_way += 1
        if self._round <= TIMELINE_ROUNDS:
            self._draw(agent, receiver, arrival)

    def _slowdown(self, agent: int) -> float:
        chance = draws.single(self._straggler_stream, agent, self._ledger.updates[agent] + 1)
        return self._network.slowdown if chance < self._network.slow_probability else 1.0

    def _lose(self, message: Event, way_back: float) -> None:
        arrival, sender, sequence, _, receiver, _, form, _ = message
        self._discarded.append((receiver, sender, sequence, form))
        soonest = self.now + self._sample_seconds[sender]  # Or retries could take no time.
        self._notify(receiver, max(arrival, soonest), message)
        self._notify(sender, max(arrival + way_back, soonest), message)

    def _greet(
        self,
        welcomes: list[Event],
        sender: int,
        sequence: int,
        joiner: int,
        payload: float,
        form: str,
    ) -> None:
        """The joiner has the model at once, so that it can be passed on, but starts only when it
        has arrived."""
        sent = self._ready.get(sender, self.now)
        _, _, arrival, _ = self._post.send(sent, sender, joiner, payload, True)
        self._ready[joiner] = max(self._ready[joiner], arrival)
        welcomes.append((self.now, sender, sequence, WELCOME, joiner, joiner, form, 0))

    def _draw(self, agent: int, receiver: int, end: float) -> None:
        is_shown = agent == self._n or agent % math.ceil(self._n / _TIMELINE_AGENTS) == 0
        if is_shown and self._timeline_rows < _TIMELINE_ROWS:
            self._timeline_rows += 1
            self._timeline.append((agent, receiver, self.now, end))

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
