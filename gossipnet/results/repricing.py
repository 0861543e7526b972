"""Finished runs timed again under other networks, from their traces alone."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gossipnet import units
from gossipnet.agent import Array
from gossipnet.errors import InputError
from gossipnet.network.faults import Faults
from gossipnet.network.frames import END
from gossipnet.network.meter import Meter
from gossipnet.network.routes import Routes
from gossipnet.network.schedule import Scheduler
from gossipnet.network.table import PROFILES, NetworkTable
from gossipnet.network.trace import Trace, read_traces
from gossipnet.network.values import Network, build_network
from gossipnet.results import folder as layout
from gossipnet.results.summary import choose_goal, first_hits
from gossipnet.topology import Topology

if TYPE_CHECKING:
    from gossipnet.results.reader import Results

LATENCIES = [f"{seconds:.3g}s" for seconds in np.geomspace(1e-5, 10**-0.5, 10)]
BANDWIDTHS = [f"{rate:.3g}bit/s" for rate in np.geomspace(10**5.5, 1e10, 10)]
_NO_LINKS = [np.empty(0, np.int64), np.empty(0)]


def _with_changes(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    given = dict(stored)
    if "profile" in changes:  # The stored table has the old profile's numbers filled in.
        old, new = (PROFILES.get(str(table["profile"]), {}) for table in (given, changes))
        given = {k: v for k, v in given.items() if k not in new and (k, v) not in old.items()}
    for key, value in changes.items():
        if key.startswith("stragglers."):
            key, value = "stragglers", given["stragglers"] | {key.partition(".")[2]: value}
        given[key] = value
    return given


class Replay:
    """The graph, faults and network of one sweep point, as stored with its results."""

    def __init__(self, results: "Results", point: int) -> None:
        stored = layout.read_packed(layout.surroundings_path(results.folder, point))
        self._folder, self._scenario = results.folder, results.info["points"][point]["scenario"]
        self.topology = Topology.from_plain(stored["topology"])
        self.faults, self.network = Faults(**stored["faults"]), Network(**stored["network"])

    def traces(self, run: Mapping[str, Any], last_round: int) -> Iterator[Trace]:
        for trace in read_traces(layout.trace_path(self._folder, run["run"])):
            if trace.first_round > last_round:
                return
            yield trace.part(0, int(np.searchsorted(trace.rounds, last_round, "right")))

    def scheduler(self, run: Mapping[str, Any]) -> Scheduler:
        return Scheduler(Routes(self.topology, self.faults, self.network.seed, run["trial"]))

    def require_clock_free(self) -> None:
        if self.faults.deadline:
            raise InputError(
                "a run with a deadline cannot be re-priced: its values follow the clock"
            )

    def changed(self, changes: Mapping[str, Any]) -> Network:
        """The network of the same scenario with these keys of [network] changed."""
        self.require_clock_free()
        table = NetworkTable.parse(_with_changes(self._scenario["network"], changes), "network")
        for key in table.from_graph:
            column = getattr(self.topology, f"link_{key}")
            if key not in changes or "from_graph" in changes or column is None:
                continue
            if not np.isnan(column[self.topology.backbone.is_link]).any():
                others = [other for other in table.from_graph if other != key]
                raise InputError(
                    f"network.{key} would change nothing: the graph gives every link its own. "
                    f"To replace those, also set network.from_graph = {others}"
                )
        renamed = [changes.get(key) for key in ("link_file", "agent_file")]
        texts = {name: text for name, text in self.network.texts.items() if name not in renamed}
        network = build_network(table, self.topology, self.network.seed, Path(), texts)
        if network.measured_compute and not self.network.measured_compute:
            raise InputError("this run did not measure its compute time")
        allocations = {entry["allocation"] for entry in self._scenario["algorithm"]}
        same_speeds = np.array_equal(network.agents["compute"], self.network.agents["compute"])
        if "time-aware" in allocations and not same_speeds:
            raise InputError("time-aware batches follow the compute times, so those cannot change")
        return network

    def uniform(self, latency: float, bandwidth: float) -> Network:
        """The run's network, with one latency and one bandwidth on every link."""
        values = {"latency": latency, "bandwidth": bandwidth}
        drawn = self.network.drawn | {key: ("choice", [value]) for key, value in values.items()}
        fixed = self.network.fixed | dict.fromkeys(values, _NO_LINKS)
        return dataclasses.replace(self.network, drawn=drawn, fixed=fixed)

    def price(
        self, run: Mapping[str, Any], networks: Sequence[Network], rounds: Array
    ) -> tuple[Array, Array]:
        """Emulated time and network bytes at `rounds`, with a row per network."""
        scheduler = self.scheduler(run)
        meters = [Meter(network, scheduler, run["trial"]) for network in networks]
        times, sent = np.full((2, len(networks), len(rounds)), np.nan)
        so_far = np.zeros(len(networks))
        for trace in self.traces(run, int(rounds.max())):
            schedule, count = scheduler.schedule(trace), np.count_nonzero(trace.signatures == END)
            inside = (rounds >= trace.first_round) & (rounds < trace.first_round + count)
            places = rounds[inside] - trace.first_round
            for row, meter in enumerate(meters):
                totals = meter.play(trace, schedule)
                running = so_far[row] + np.cumsum(totals["network_bytes"])
                times[row, inside], sent[row, inside] = totals["end"][places], running[places]
                so_far[row] = running[-1]
        return times, sent


def reprice(results: "Results", changes: Mapping[str, Any]) -> pd.DataFrame:
    """The new network's notes are in the table's `attrs`."""
    changes = {key.removeprefix("network."): value for key, value in changes.items()}
    if results.metrics.empty:
        raise InputError(f"{results.folder} holds no evaluated round yet")
    metrics = results.metrics.astype({"emulated_s": float, "network_bytes": float})
    rows_of, notes = metrics.groupby("run").indices, []
    for point, runs in results.runs.groupby("point"):
        replay = Replay(results, point)
        network = replay.changed(changes)
        notes += network.notes
        for run in runs[runs["run"].isin(list(rows_of))].to_dict("records"):
            rows = rows_of[run["run"]]
            times, sent = replay.price(run, [network], metrics["round"].to_numpy()[rows])
            metrics.loc[rows, "emulated_s"], metrics.loc[rows, "network_bytes"] = times[0], sent[0]
    metrics.attrs = {"notes": list(dict.fromkeys(notes))}
    return metrics


def winner_map(
    results: "Results",
    latencies: Sequence[str] | None,
    bandwidths: Sequence[str] | None,
    target: float | None,
    metric: str | None,
) -> pd.DataFrame:
    """A row per cell, sweep point and algorithm. `emulated_s` is the mean over trials, and is
    missing unless all of them reach the target; `winner` marks the least in a cell and point."""
    metric, target = choose_goal(results, target, metric)
    try:
        delays = [units.seconds(latency) for latency in latencies or LATENCIES]
        rates = [units.bits_per_second(bandwidth) for bandwidth in bandwidths or BANDWIDTHS]
    except ValueError as error:
        raise InputError(f"winner map: {error}") from None
    grid = pd.DataFrame(
        [(d, r) for d in delays for r in rates], columns=["latency_s", "bandwidth_bps"]
    )
    hits, parts = first_hits(results.metrics, metric, target)["round"], []
    for point, at_point in results.runs.groupby("point"):
        replay = Replay(results, point)
        replay.require_clock_free()
        networks = [replay.uniform(*cell) for cell in grid.itertuples(index=False)]
        for label, trials in at_point.groupby("algorithm", sort=False):
            times = np.full((1, len(grid)), np.nan)
            if trials["run"].isin(hits.index).all():
                runs = trials.to_dict("records")
                times = np.array(
                    [replay.price(r, networks, np.array([hits[r["run"]]]))[0][:, 0] for r in runs]
                )
            values = results.info["points"][point]["values"]
            parts.append(
                grid.assign(point=point, **values, algorithm=label, emulated_s=times.mean(0))
            )
    table = pd.concat(parts, ignore_index=True)
    ranks = table.groupby(["point", *grid.columns])["emulated_s"].rank(method="first")
    table["winner"] = ranks == 1
    table.attrs = {"metric": metric, "target": target}
    return table
