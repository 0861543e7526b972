"""The meter: a run's emulated clock, and its totals per round, agent and link."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from gossipnet import draws
from gossipnet.agent import Array
from gossipnet.network import records, sharing, tcp, timing
from gossipnet.network.faults import DELIVERED
from gossipnet.network.frames import END, HEADER_BYTES
from gossipnet.network.lines import lines_of, pipe_rates
from gossipnet.network.paths import Lists
from gossipnet.network.routes import Routes
from gossipnet.network.schedule import FATE, Schedule, Scheduler
from gossipnet.network.sizing import Sizing
from gossipnet.network.table import AGENT_KEYS
from gossipnet.network.trace import Trace
from gossipnet.network.transfer import Pipes
from gossipnet.network.values import Network

Columns = dict[str, Array]


class PhaseTiming(NamedTuple):
    """What the clock says of one phase, for runs whose agents act on emulated time."""

    late: Array
    arrivals: Array
    """Per message of the phase's first route. One that is skipped has no finite arrival."""
    ready: Array
    ends: Array
    """Per agent: when it has finished computing or is given up on, and when its phase ends."""
    busy: Array
    """Per agent: whether it misses this round, or after a round's end the next one."""
    arrived: int
    """How many of the messages come in time."""


class Meter:
    def __init__(self, network: Network, scheduler: Scheduler, trial: int) -> None:
        self._network, self._scheduler = network, scheduler
        self._position = np.zeros(2, np.int64)
        self._nodes = np.zeros(network.n + 1, records.NODE)
        for key in AGENT_KEYS:
            self._nodes[key] = network.agents[key]
        self._links = np.zeros(0, records.LINK)
        self._connections = np.zeros(0, tcp.CONNECTION)
        self._flights = np.zeros(0, records.FLIGHT)
        self._hops = Lists(np.zeros(1, np.int64), np.zeros(0, np.int32))
        rates = pipe_rates(network)
        is_limited = bool(np.isfinite(rates).any())
        self._splits_evenly = is_limited and network.transport == "ideal" and not network.wiring
        has_pipes = is_limited and not self._splits_evenly
        self._pipes = np.zeros(len(rates) if has_pipes else 0, sharing.PIPE)
        self._pipes["rate"] = rates[: len(self._pipes)]
        self._rules = records.Rules(
            network.global_barrier,
            tcp.TRANSPORTS[network.transport],
            float(network.window),
            scheduler.routes.faults.deadline or math.inf,
            float(network.slowdown),
            float(network.slow_probability),
            draws.stream(network.seed, trial, "link"),
            draws.stream(network.seed, trial, "straggler"),
        )

    @classmethod
    def restore(
        cls, network: Network, routes: Routes, trial: int, saved: Any, sizing: Sizing | None = None
    ) -> "Meter":
        """The meter that was `saved`, or a new one if that is None."""
        meter = cls(network, Scheduler(routes, sizing, saved and saved["keys"]), trial)
        if saved:
            meter._add_new_links()
            meter.load(saved)
        return meter

    def load(self, saved: Any) -> None:
        """What was saved by a meter with the same links."""
        self._position = saved["position"].copy()
        for part, table in self._tables().items():
            for name, values in saved.get(part, {}).items():
                table[name] = values

    def _tables(self) -> dict[str, Any]:
        tables = {"nodes": self._nodes, "links": self._links, "connections": self._connections}
        return tables | {"pipes": self._pipes[list(sharing.USAGE)]}

    def save(self) -> dict[str, Any]:
        columns = {
            part: {name: table[name].copy() for name in table.dtype.names}
            for part, table in self._tables().items()
        }
        return {"keys": self._scheduler.links, "position": self._position.copy(), **columns}

    def copy(self) -> "Meter":
        other, scheduler = copy.copy(self), self._scheduler
        other._scheduler = Scheduler(scheduler.routes, scheduler.sizing, scheduler.links)
        for name in ("_position", "_nodes", "_links", "_connections", "_pipes"):
            setattr(other, name, getattr(self, name).copy())
        return other

    def _add_new_links(self) -> None:
        if not len(new := self._scheduler.links[len(self._links) :]):
            return
        lines, added = lines_of(self._network, new), np.zeros(len(new), records.LINK)
        for key, values in lines.values.items():
            added[key] = values
        self._links = np.concatenate([self._links, added])
        if self._rules.transport != tcp.IDEAL:
            self._connections = np.append(self._connections, np.zeros(len(new), tcp.CONNECTION))
        if len(self._pipes):
            self._hops = self._hops.followed_by(lines.pipes)

    @property
    def notes(self) -> list[str]:
        return list(self._scheduler.notes)

    @property
    def routes(self) -> Routes:
        return self._scheduler.routes

    @property
    def now(self) -> float:
        """The end of the last round."""
        return float(self._nodes["round_start"].max())

    @property
    def busy(self) -> Array:
        """The agents that miss a round because they are still computing an earlier one."""
        return self._nodes["busy"][:-1] > 0

    def play(self, trace: Trace, schedule: Schedule | None = None) -> Any:
        """Advance the clock. Gives a ROUND record per round that `trace` closes."""
        schedule = schedule or self._scheduler.schedule(trace)
        self._add_new_links()
        self._flights = np.zeros(len(schedule.messages), records.FLIGHT)
        totals = np.zeros(np.count_nonzero(trace.signatures == END) + 1, records.ROUND)
        samples = np.array(trace.samples, float)
        work = np.array(trace.seconds) if self._network.measured_compute else samples
        state = self._position, *self._kernel_state()
        timing.price(schedule, samples, work, *state, self._flights, totals)
        return totals[:-1]

    def _kernel_state(self) -> tuple[Any, ...]:
        connections = None if self._rules.transport == tcp.IDEAL else self._connections
        pipes = Pipes(*self._hops, self._pipes) if len(self._pipes) else None
        hosts = self._nodes if self._splits_evenly else None
        return self._nodes, self._links, connections, pipes, hosts, self._rules

    def judge(self, phase: Trace) -> PhaseTiming:
        """Play a single phase before its messages are sent."""
        schedule = self._scheduler.schedule(phase)
        self.play(phase, schedule)
        route = schedule.steps[0, 1]
        own = slice(schedule.route_starts[route], schedule.route_starts[route + 1])
        late = self._flights["late"][own] > 0
        arrived = np.count_nonzero((schedule.messages[own, FATE] == DELIVERED) & ~late)
        arrivals = self._flights["finish"][own].copy()
        ends = self._nodes["phase_start" if self._rules.deadline < math.inf else "now"].copy()
        ready = np.minimum(self._nodes["ready_at"], ends)
        return PhaseTiming(late, arrivals, ready, ends, self.busy, int(arrived))

    def cost_of_rounds(self, trace: Trace) -> Columns:
        """Play whole rounds, and give the columns of rounds.csv."""
        began = self.now
        return self.columns(self.play(trace), trace.first_round, began)

    def columns(self, totals: Any, first_round: int, began: float) -> Columns:
        """Those of rounds.csv, from ROUND records."""
        n = self._network.n
        return {
            "round": first_round + np.arange(len(totals)),
            "samples": totals["samples"].astype(np.int64),
            **self._traffic(totals),
            "max_latency_s": totals["latency_max"],
            "emulated_s": np.diff(totals["end"], prepend=began),
            **{key: totals[key] / n for key in records.SPLIT[1:]},
            "end_s": totals["end"],
            **({} if self._network.egress_price is None else {"cost": totals["cost"]}),
        }

    def time_split(self) -> Columns:
        """Each agent's seconds so far of compute, transfer and wait."""
        return {key: self._nodes[key][:-1].copy() for key in records.SPLIT[1:]}

    def link_totals(self) -> Columns:
        """The columns of links.csv. The server is number n."""
        order = np.argsort(self._scheduler.links)
        order = order[self._links["messages"][order] > 0]
        sources, targets = np.divmod(self._scheduler.links[order], self._network.n + 1)
        links = self._links[order]
        line = {"line_latency_s": links["latency"], "line_bandwidth_bps": links["bandwidth"]}
        return {"source": sources, "target": targets, **self._traffic(links), **line}

    def agent_totals(self) -> Columns:
        """The columns of agents.csv."""
        n, links = self._network.n, self.link_totals()
        columns = {"agent": np.arange(n), "samples": self._nodes["samples"][:n].astype(np.int64)}
        for key in ("messages", "payload_bytes", "wire_bytes"):
            columns[key] = np.bincount(links["source"], links[key], n + 1)[:n].astype(
                links[key].dtype
            )
        return columns | self.time_split()

    def _traffic(self, totals: Any) -> Columns:
        counts = {key: totals[key].astype(np.int64) for key in ("messages", "dropped", "late")}
        messages = counts["messages"]
        delivered = messages - counts["dropped"] - counts["late"]
        # A planned model's bytes can add up to more than an integer column holds.
        byte_type = np.int64 if self._scheduler.sizing is None else np.float64
        payload_bytes = totals["payload_bytes"].astype(byte_type)
        wire_bytes = payload_bytes + HEADER_BYTES * messages
        with np.errstate(all="ignore"):
            latency = totals["latency_sum"] / delivered
            achieved = 8 * wire_bytes / messages / latency
        return {
            "messages": messages,
            "payload_bytes": payload_bytes,
            "wire_bytes": wire_bytes,
            "network_bytes": totals["network_bytes"].astype(byte_type),
            "delivered": delivered,
            "dropped": counts["dropped"],
            "late": counts["late"],
            "mean_latency_s": latency,
            "achieved_bandwidth_bps": achieved,
        }
