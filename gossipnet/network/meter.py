"""The meter: a run's emulated clock, and its totals per round, agent and link."""

import math
from typing import Any, NamedTuple

import numpy as np

from gossipnet import draws
from gossipnet.agent import Array
from gossipnet.network import timing
from gossipnet.network.faults import DELIVERED
from gossipnet.network.frames import END, HEADER_BYTES
from gossipnet.network.routes import Routes
from gossipnet.network.schedule import Schedule, Scheduler
from gossipnet.network.table import AGENT_KEYS, LINK_KEYS
from gossipnet.network.trace import Trace
from gossipnet.network.values import Network

Columns = dict[str, Array]


class PhaseTiming(NamedTuple):
    """What the clock says of one phase, for runs whose agents act on emulated time."""

    late: Array
    arrivals: Array
    """Per message of the phase's first route."""
    ready: Array
    ends: Array
    """Per agent: when it has finished computing or is given up on, and when its phase ends."""
    busy: Array
    """Per agent: whether it misses this round, or after a round's end the next one."""
    arrived: int
    """How many of the messages come in time."""


class Meter:
    def __init__(self, network: Network, scheduler: Scheduler, trial: int) -> None:
        self._network, self._scheduler, self._trial = network, scheduler, trial
        self._position = np.zeros(2, np.int64)
        self._nodes = np.zeros(network.n + 1, timing.NODE)
        self._links = np.zeros(0, timing.LINK)
        self._flights = np.zeros(0, timing.FLIGHT)
        for key in AGENT_KEYS:
            self._nodes[key] = network.agents[key]
        self._rules = timing.Rules(
            network.global_barrier,
            bool(np.isfinite(network.agents["uplink"]).any()),
            bool(np.isfinite(network.agents["downlink"]).any()),
            scheduler.routes.faults.deadline or math.inf,
            float(network.slowdown),
            float(network.slow_probability),
            draws.stream(network.seed, trial, "link"),
            draws.stream(network.seed, trial, "straggler"),
        )

    @classmethod
    def restore(cls, network: Network, routes: Routes, trial: int, saved: Any) -> "Meter":
        """The meter that was `saved`, or a new one if that is None."""
        meter = cls(network, Scheduler(routes, saved and saved["keys"]), trial)
        if saved:
            meter._position = saved["position"].copy()
            meter._nodes = _as_records(saved["nodes"], timing.NODE)
            meter._links = _as_records(saved["links"], timing.LINK)
        return meter

    def save(self) -> dict[str, Any]:
        return {
            "keys": self._scheduler.links,
            "position": self._position.copy(),
            "nodes": _as_columns(self._nodes),
            "links": _as_columns(self._links),
        }

    def copy(self) -> "Meter":
        return self.restore(self._network, self._scheduler.routes, self._trial, self.save())

    @property
    def now(self) -> float:
        """The end of the last round."""
        return float(self._nodes["round_start"].max())

    @property
    def busy(self) -> Array:
        """The agents that miss a round because they are still computing an earlier one."""
        return self._nodes["busy"][:-1] > 0

    def play(self, trace: Trace, schedule: Schedule | None = None) -> Any:
        """Advance the clock. Gives a timing.ROUND record per round that `trace` closes."""
        schedule = schedule or self._scheduler.schedule(trace)
        if len(new := self._scheduler.links[len(self._links) :]):
            added = np.zeros(len(new), timing.LINK)
            for key in LINK_KEYS:
                added[key] = self._network.link_values(key, new)
            self._links = np.concatenate([self._links, added])
        self._flights = np.zeros(len(schedule.messages), timing.FLIGHT)
        totals = np.zeros(np.count_nonzero(trace.signatures == END) + 1, timing.ROUND)
        samples = np.array(trace.samples, float)
        work = np.array(trace.seconds) if self._network.measured_compute else samples
        state = self._position, self._nodes, self._links, self._rules
        timing.price(*schedule, samples, work, *state, self._flights, totals)
        return totals[:-1]

    def judge(self, phase: Trace) -> PhaseTiming:
        """Play a single phase before its messages are sent."""
        schedule = self._scheduler.schedule(phase)
        self.play(phase, schedule)
        route = schedule.steps[0, 1]
        own = slice(schedule.route_starts[route], schedule.route_starts[route + 1])
        late = self._flights["late"][own] > 0
        arrived = np.count_nonzero((schedule.messages[own, timing.FATE] == DELIVERED) & ~late)
        arrivals = self._flights["finish"][own].copy()
        ends = self._nodes["phase_start" if self._rules.deadline < math.inf else "now"].copy()
        ready = np.minimum(self._nodes["ready_at"], ends)
        return PhaseTiming(late, arrivals, ready, ends, self.busy, int(arrived))

    def cost_of_rounds(self, trace: Trace) -> Columns:
        """Play whole rounds, and give the columns of rounds.csv."""
        began, n = self.now, self._network.n
        totals = self.play(trace)
        return {
            "round": trace.first_round + np.arange(len(totals)),
            "samples": totals["samples"].astype(np.int64),
            **_traffic(totals),
            "max_latency_s": totals["latency_max"],
            "emulated_s": np.diff(totals["end"], prepend=began),
            **{key: totals[key] / n for key in timing.SPLIT[1:]},
            "end_s": totals["end"],
        }

    def time_split(self) -> Columns:
        """Each agent's seconds so far of compute, transfer and wait."""
        return {key: self._nodes[key][:-1].copy() for key in timing.SPLIT[1:]}

    def link_totals(self) -> Columns:
        """The columns of links.csv. The server is number n."""
        order = np.argsort(self._scheduler.links)
        order = order[self._links["messages"][order] > 0]
        sources, targets = np.divmod(self._scheduler.links[order], self._network.n + 1)
        links = self._links[order]
        line = {"line_latency_s": links["latency"], "line_bandwidth_bps": links["bandwidth"]}
        return {"source": sources, "target": targets, **_traffic(links), **line}

    def agent_totals(self) -> Columns:
        """The columns of agents.csv."""
        n, links = self._network.n, self.link_totals()
        columns = {"agent": np.arange(n), "samples": self._nodes["samples"][:n].astype(np.int64)}
        for key in ("messages", "payload_bytes", "wire_bytes"):
            columns[key] = np.bincount(links["source"], links[key], n + 1)[:n].astype(np.int64)
        return columns | self.time_split()


def _as_columns(records: Any) -> Columns:
    return {name: records[name].copy() for name in records.dtype.names}


def _as_records(columns: Columns, layout: np.dtype) -> Any:
    records = np.zeros(len(next(iter(columns.values()))), layout)
    for name, values in columns.items():
        records[name] = values
    return records


def _traffic(records: Any) -> Columns:
    counts = {key: records[key].astype(np.int64) for key in timing.TRAFFIC[:-1]}
    messages = counts["messages"]
    delivered = messages - counts["dropped"] - counts["late"]
    wire_bytes = counts["payload_bytes"] + HEADER_BYTES * messages
    with np.errstate(all="ignore"):
        latency = records["latency_sum"] / delivered
        achieved = 8 * wire_bytes / messages / latency
    return {
        "messages": messages,
        "payload_bytes": counts["payload_bytes"],
        "wire_bytes": wire_bytes,
        "network_bytes": counts["network_bytes"],
        "delivered": delivered,
        "dropped": counts["dropped"],
        "late": counts["late"],
        "mean_latency_s": latency,
        "achieved_bandwidth_bps": achieved,
    }
