"""An asynchronous run's events in their order, cut into rounds. It implements `Actions`."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from heapq import heappop
from typing import Any, NamedTuple

import numpy as np

from gossipnet import draws
from gossipnet.agent import Array
from gossipnet.errors import RunError
from gossipnet.network.events.agenda import Agenda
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
END_OF_BATCH: Any = object()
"""Stands among the events where they pass the `horizon`."""


class Habits(NamedTuple):
    """What the clock must know of the method."""

    has_server: bool
    restarts: bool
    hears_of_losses: bool
    counts_updates: bool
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
        links = len(self.routes.topology.backbone.senders) + 2 * self._n
        self._most_events = _MOST_EVENTS + _MOST_EVENTS_A_LINK * links
        in_flight = min(_MOST_BYTES_IN_FLIGHT // habits.model_bytes, 2 * _MOST_EVENTS)
        self._most_queued = max(in_flight, 8 * links)

        self.now = 0.0
        self.updates = self._timeline_rows = 0
        self._agenda = Agenda(self._n, habits.hears_of_losses)
        self._ledger = Ledger.empty(self._n)
        self._departed = [0.0] * (self._n + 1)
        """When the last of each agent's messages has begun to leave."""
        self._begun = [0] * self._n
        """The samples of each agent's computation."""
        self._paused = np.zeros(self._n + 1, bool)
        self._welcomes: list[Event] | None = None
        self.horizon: float | None = None
        """While a batch is gathered, the soonest that its events can cause another."""

    def save(self) -> dict[str, Any]:
        """At the end of a span."""
        return {
            "post": self._post.save(),
            "now": self.now,
            "agenda": self._agenda.save(),
            "counts": [self.updates, self._timeline_rows],
            "ledger": self._ledger.save(),
            "departed": list(self._departed),
            "begun": list(self._begun),
        }

    def load(self, saved: dict[str, Any]) -> None:
        self._post.load(saved["post"])
        self._agenda.load(saved["agenda"])
        self.now = saved["now"]
        self.updates, self._timeline_rows = saved["counts"]
        self._ledger = Ledger(**Ledger(**saved["ledger"]).save())
        self._departed, self._begun = list(saved["departed"]), list(saved["begun"])

    def lookahead(self) -> list[float]:
        """For each agent, how soon an event of its own can cause another anywhere."""
        return np.minimum(self._sample_seconds, self._post.least_latency).tolist()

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
            discarded, self._agenda.discarded = self._agenda.discarded, []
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
            self._agenda.open_round(self._paused, self.routes.present(round))
        self._post.open_round(round, self._paused)
        if round == 0:
            starting = np.flatnonzero(np.append(faults.present(0), self._habits.has_server))
            yield Order(0, [(0.0, agent, 0, START, agent, 0, "", 0) for agent in starting.tolist()])
        elif round in self._turnovers:
            yield from self._turn_over()
        if faults.can_pause:
            self._agenda.wake(self.now)

    def _turn_over(self) -> Iterator[Order]:
        """Leavers forget what they were doing, and so does everybody if the method restarts."""
        habits, now = self._habits, self.now
        present, before = (self._faults.present(round) for round in (self._round, self._round - 1))
        if habits.restarts:
            starting = np.append(present, habits.has_server)
        else:
            starting = np.append(present & ~before, False)
        is_reset = starting | np.append(before & ~present, False)
        self._agenda.forget(is_reset, now)
        for agent in np.flatnonzero(is_reset).tolist():
            self._ledger.abort(agent, now)

        self._ready = dict.fromkeys(np.flatnonzero(starting).tolist(), now)
        for route in [] if habits.has_server else self.routes.welcomes(self._round):
            pairs = list(zip(route.senders.tolist(), route.receivers.tolist(), strict=True))
            self._welcomes = []
            yield Order(self._round, [(now, by, 0, GREET, by, to, "", 0) for by, to in pairs])
            expected = Counter(route.receivers.tolist())
            welcomes, self._welcomes = self._welcomes, None
            yield Order(self._round, [(*own[:7], expected[own[4]]) for own in welcomes])
        for agent, ready in self._ready.items():
            self._agenda.joining.add(agent)
            self._agenda.push((ready, agent, 0, START, agent, 0, "", 0))

    def _events_of_round(self) -> Iterator[Event]:
        """Until n updates are made, or none can be."""
        agenda, ledger, most_futile = self._agenda, self._ledger, _FUTILE_EVENTS * self._n
        queue = agenda.queue
        goal, futile = self.updates + self._n, 0
        for _ in range(self._most_events):
            if self.horizon is not None and not (
                queue and queue[0][0] < self.horizon and agenda.under_way
            ):
                yield END_OF_BATCH
            if not queue or len(queue) > self._most_queued:
                break
            event = heappop(queue)
            self.now, origin, _, kind, agent, _, _, stamp = event
            if kind != ALARM and kind != LOST:
                agenda.under_way -= 1
            elif not agenda.under_way:
                futile += 1
            if agent in agenda.asleep and agenda.sleeps_through(
                event, self._sample_seconds[origin]
            ):
                continue
            if kind == COMPUTED:
                staleness, futile = self.updates - stamp, 0
                self.updates += 1
                ledger.updates[agent] += 1
                ledger.samples[agent] += self._begun[agent]
                ledger.staleness[agent] += staleness
                if staleness > ledger.stalest:
                    ledger.stalest = staleness
            elif kind == ARRIVED:
                ledger.arrivals[agent] += 1
                ledger.message_staleness[agent] += self.updates - stamp
            yield event
            if self.updates == goal or futile > most_futile:
                return
        if not queue:
            self._require_hope()
            return
        raise RunError(
            f"round {self._round} has had only {self.updates + self._n - goal:,} updates, and "
            f"{len(queue):,} events are waiting: the agents send, or set alarms, far more than "
            "they compute",
            self._round,
        )

    def _require_hope(self) -> None:
        if not (self._agenda.parked or max(self._turnovers, default=0) > self._round):
            hint = "; if it waits for an answer, handle `lost`" * (
                not self._habits.hears_of_losses
                and (self._faults.can_lose or self._faults.can_pause)
            )
            raise RunError(
                f"round {self._round}: no agent computes or has an alarm, and no message is on "
                f"its way, so the method can never go on{hint}",
                self._round,
            )

    def compute(self, agent: int, sequence: int, samples: int) -> None:
        seconds = self._sample_seconds[agent] * (samples or 1)
        if self._network.slow_probability:
            seconds *= self._slowdown(agent)
        ledger, self._begun[agent] = self._ledger, samples
        end = ledger.computes_until[agent] = self.now + seconds
        ledger.compute_s[agent] += seconds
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
        self._agenda.push((due, agent, sequence, kind, agent, 0, "", self.updates))

    def send(self, agent: int, sequence: int, receiver: int, payload: float, form: str) -> None:
        if self._welcomes is not None:
            self._greet(self._welcomes, agent, sequence, receiver, payload, form)
            return
        fate, departure, arrival, way_back = self._post.send(
            self.now, agent, receiver, payload, False
        )
        if departure > self._departed[agent]:
            self._departed[agent] = departure
        event = (arrival, agent, sequence, ARRIVED, receiver, receiver, form, self.updates)
        if fate != DELIVERED:
            soonest = self.now + self._sample_seconds[agent]  # Or retries could take no time.
            self._agenda.lose(event, max(arrival, soonest), max(arrival + way_back, soonest))
            return
        self._agenda.push(event)
        if self._round <= TIMELINE_ROUNDS:
            self._draw(agent, receiver, arrival)

    def _slowdown(self, agent: int) -> float:
        chance = draws.single(self._straggler_stream, agent, self._ledger.updates[agent] + 1)
        return self._network.slowdown if chance < self._network.slow_probability else 1.0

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
        return self._agenda.in_flight()

    def link_totals(self) -> Columns:
        return self._post.link_totals()

    def agent_totals(self) -> Columns:
        return self._post.agent_totals() | self._ledger.of_agents(self.now)

    def closing_notes(self) -> list[str]:
        notes = []
        arrived, waiting = sum(self._ledger.arrivals), len(self.in_flight())
        if waiting > arrived:
            notes.append(
                f"ended with {waiting:,} of its messages on their way and {arrived:,} arrived, so "
                "its agents had hardly heard of each other; give it more rounds or a time budget"
            )
        stayed = np.all([self._faults.judged(round) for round in (0, *self._turnovers)], axis=0)
        updates = np.array(self._ledger.updates[:-1])[stayed]
        if self._habits.counts_updates and len(updates) and updates.max() > 2 * updates.min() + 10:
            notes.append(
                f"its agents made from {updates.min():,} to {updates.max():,} updates and weigh "
                "accordingly, so on unlike data it heads for another point than the optimum"
            )
        return notes
