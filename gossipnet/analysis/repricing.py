"""Finished runs timed again under other networks, from their traces alone."""

import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gossipnet import units
from gossipnet.agent import Array
from gossipnet.analysis.comparison import Comparison, Origin
from gossipnet.analysis.standings import Curves, by_point, contest, time_budget
from gossipnet.errors import InputError
from gossipnet.network.codecs import CODECS
from gossipnet.network.frames import END, HEADER_BYTES
from gossipnet.network.lines import wiring_of
from gossipnet.network.meter import Columns, Meter
from gossipnet.network.routes import Routes
from gossipnet.network.schedule import Scheduler
from gossipnet.network.sizing import ModelSize, Sizing, planning_notes
from gossipnet.network.table import PROFILES, NetworkTable
from gossipnet.network.trace import Trace
from gossipnet.network.values import Network, build_network, values_from_files
from gossipnet.store.folder import Folder
from gossipnet.store.records import MONEY, RunRecord
from gossipnet.verdict import Outcome

LATENCIES = [f"{seconds:.3g}s" for seconds in np.geomspace(1e-5, 10**-0.5, 10)]
BANDWIDTHS = [f"{rate:.3g}bit/s" for rate in np.geomspace(10**5.5, 1e10, 10)]
_KEPT = 16
_SUMMED = ("payload_bytes", "network_bytes", MONEY)
_STOPS = {"emulated_s": "stop.time", "wire_bytes": "stop.bytes"}
_NO_LINKS = [np.empty(0, np.int64), np.empty(0)]


def _with_changes(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    given = dict(stored)
    if "profile" in changes:  # The stored table has the old profile's numbers filled in.
        old, new = (PROFILES.get(str(table["profile"]), {}) for table in (given, changes))
        given = {k: v for k, v in given.items() if k not in new and (k, v) not in old.items()}
        if stored["compute"] == "counted":
            given["compute"] = "counted"
    for key, value in changes.items():
        if key.startswith("stragglers."):
            key, value = "stragglers", given["stragglers"] | {key.partition(".")[2]: value}
        given[key] = value
    return given


class Replay:
    """The graph, faults and network of one sweep point, as stored with its results."""

    def __init__(self, folder: Folder, point: int, draw: int = 0) -> None:
        self._folder, self._point = folder, folder.header.points[point]
        self._number = point
        self.topology, self.network, self.faults = folder.surroundings(point, draw).built()
        dtype = self._point.scenario["problem"]["dtype"]
        self._model = ModelSize.from_facts(self._point.facts, dtype)

    def traces(self, run: RunRecord, last_round: int) -> Iterator[Trace]:
        for trace in self._folder.traces(run):
            if trace.first_round > last_round:
                return
            yield trace.part(0, int(np.searchsorted(trace.rounds, last_round, "right")))

    def scheduler(self, run: RunRecord, parameters: int | None) -> Scheduler:
        routes = Routes(self.topology, self.faults, self.network.seed, run.trial, run.in_pairs)
        return Scheduler(routes, self._sizing(run, parameters))

    def _sizing(self, run: RunRecord, parameters: int | None) -> Sizing | None:
        if parameters is None:
            return None
        if run.sizing and parameters == self.network.parameters:
            return Sizing(*run.sizing)
        entries = self._point.scenario["algorithm"]
        codec = next(entry["codec"] for entry in entries if entry["label"] == run.algorithm)
        if codec and codec["name"] not in CODECS:
            raise InputError(
                f"{run.algorithm} has a codec of your own, whose sizes only a new run can ask for"
            )
        if codec:
            fields = {key: value for key, value in codec.items() if key != "name"}
            codec = CODECS[codec["name"]].parse(fields)
        return Sizing.of(codec, self._model, parameters, run.other_arrays)

    def notes(self, network: Network) -> list[str]:
        planned = planning_notes(network.parameters, self._model, network.counted_compute)
        return network.notes + planned

    def require_clock_free(self) -> None:
        runs = [run for run in self._folder.header.runs if run.point == self._number]
        if labels := list(dict.fromkeys(run.algorithm for run in runs if run.asynchronous)):
            raise InputError(
                f"asynchronous runs ({', '.join(labels)}) cannot be re-priced: on another network "
                "their events would come in another order. Run them again with that network"
            )
        if self.faults.deadline:
            raise InputError(
                "a run with a deadline cannot be re-priced: its values follow the clock"
            )

    def changed(self, changes: Mapping[str, Any]) -> Network:
        """The network of the same scenario with these keys of [network] changed."""
        self.require_clock_free()
        table = NetworkTable.parse(
            _with_changes(self._point.scenario["network"], changes), "network"
        )
        for key, values in values_from_files(table, self.topology).items():
            if key in changes and "from_graph" not in changes and not np.isnan(values).any():
                kept = [other for other in table.from_graph if other != key]
                raise InputError(
                    f"network.{key} would change nothing: the graph gives every link its own. "
                    f"To replace those, also set network.from_graph = {kept}"
                )
        renamed = [changes.get(key) for key in ("link_file", "agent_file")]
        texts = {name: text for name, text in self.network.texts.items() if name not in renamed}
        seed, others = self.network.seed, (self.network.any_pairs, self.network.values_seed)
        network = build_network(table, self.topology, seed, Path(), texts, self._model, *others)
        if network.measured_compute and not self.network.measured_compute:
            raise InputError("this run did not measure its compute time")
        return network

    def doubts(self, run: RunRecord, network: Network) -> list[str]:
        """Notes on timing this run under `network`. Raises if its own choices would differ."""
        if np.array_equal(network.agents["compute"], self.network.agents["compute"]):
            return []
        if run.read_compute_time:
            raise InputError(
                f"{run.algorithm} read its agents' compute times, as time-aware batches do, "
                "so those cannot change without a new run"
            )
        if run.read_compute_time is None:
            return [f"{run.algorithm}: an older release did not record if it reads compute times"]
        return []

    def uniform(self, latency: float, bandwidth: float) -> Network:
        """The run's network, with one latency and one bandwidth on every link."""
        values = {"latency": latency, "bandwidth": bandwidth}
        drawn = self.network.drawn | {key: ("choice", [value]) for key, value in values.items()}
        fixed = self.network.fixed | dict.fromkeys(values, _NO_LINKS)
        if wiring := wiring_of(self.network):
            links = {
                key: np.where(wiring.is_link, value, wiring.links[key])
                for key, value in values.items()
            }
            wiring = wiring._replace(links=wiring.links | links)
        return dataclasses.replace(self.network, drawn=drawn, fixed=fixed, wiring=wiring)

    def price(
        self, run: RunRecord, networks: Sequence[Network], rounds: Array
    ) -> tuple[Columns, list[str]]:
        """The totals that a network decides, at `rounds` with a row per network, and notes."""
        scheduler = self.scheduler(run, networks[0].parameters)
        meters = [Meter(network, scheduler, run.trial) for network in networks]
        found = {key: np.full((len(networks), len(rounds)), np.nan) for key in ("end", *_SUMMED)}
        so_far = {key: np.zeros(len(networks)) for key in _SUMMED}
        for trace in self.traces(run, int(rounds.max())):
            schedule, count = scheduler.schedule(trace), np.count_nonzero(trace.signatures == END)
            inside = (rounds >= trace.first_round) & (rounds < trace.first_round + count)
            places = rounds[inside] - trace.first_round
            totals = np.array([meter.play(trace, schedule) for meter in meters])
            found["end"][:, inside] = totals["end"][:, places]
            for key in _SUMMED:
                running = np.cumsum(np.column_stack([so_far[key], totals[key]]), axis=1)
                found[key][:, inside], so_far[key] = running[:, places + 1], running[:, -1]
        return {"emulated_s": found.pop("end")} | found, list(scheduler.notes)


class Replays:
    """The `Replay` of any run. Runs of one point follow each other, so the last few are kept."""

    def __init__(self) -> None:
        self._replay = functools.lru_cache(_KEPT)(Replay)

    def of(self, origin: Origin) -> Replay:
        return self._replay(origin.folder, origin.run.point, origin.run.draw)


def repriced(comparison: Comparison, changes: Mapping[str, Any]) -> Comparison:
    """The same runs with these keys of [network] changed: its metrics and notes are new."""
    changes = {key.removeprefix("network."): value for key, value in changes.items()}
    comparison.require_column("round")
    priced = ("emulated_s", "payload_bytes", "wire_bytes", "network_bytes")
    metrics = comparison.metrics.astype(dict.fromkeys(priced, float))
    metrics = metrics.drop(columns=MONEY) if comparison.has_prices else metrics
    records, has_prices = {run.run: run for run in comparison.records}, False
    replays, notes, outdated = Replays(), [], set()
    changed = functools.lru_cache(_KEPT)(lambda replay: replay.changed(changes))
    rows_of = metrics.groupby("run").indices
    for id, origin in comparison.origins.items():
        if id not in rows_of:
            continue
        replay, rows = replays.of(origin), rows_of[id]
        network = changed(replay)
        notes += replay.notes(network) + replay.doubts(origin.run, network)
        outdated.update(replay.notes(replay.network) + replay.network.server_notes)
        if set(replay.network.server_notes) & set(comparison.notes):
            notes += network.server_notes
        totals, assumed = replay.price(origin.run, [network], metrics["round"].to_numpy()[rows])
        name = comparison.name_of(records[id].point, records[id].algorithm)
        notes += [f"{name}: {note}" for note in assumed]
        headers = HEADER_BYTES * metrics["messages"].to_numpy()[rows]
        totals["wire_bytes"] = totals["payload_bytes"] + headers
        has_prices |= network.egress_price is not None
        for key in (*priced, MONEY) if network.egress_price is not None else priced:
            metrics.loc[rows, key] = totals[key][0]
        for key, limit in origin.point.budgets.items():
            if totals[key].max() > limit * (1 + 1e-12):
                notes.append(
                    f"on this network runs outlast {_STOPS[key]}, which would end them sooner"
                )
    metrics.attrs = {"notes": list(dict.fromkeys(notes))}
    other = copy.copy(comparison)
    other.metrics, other.has_prices = metrics, has_prices
    kept = [note for note in comparison.notes if note not in outdated]
    other.notes = list(dict.fromkeys(kept + metrics.attrs["notes"]))
    return other


def winner_map(
    curves: Curves,
    target: float,
    latencies: Sequence[str] | None = None,
    bandwidths: Sequence[str] | None = None,
    points: Sequence[int] | None = None,
) -> pd.DataFrame:
    """A row per cell, sweep point and algorithm. `emulated_s` is the mean over trials, and is
    missing unless all of them reach the target. `winner` marks the first and any that tie with it,
    unless one that was cut short could still win: its `verdict` is then "unknown"."""
    try:
        delays = [units.seconds(latency) for latency in latencies or LATENCIES]
        rates = [units.bits_per_second(bandwidth) for bandwidth in bandwidths or BANDWIDTHS]
    except ValueError as error:
        raise InputError(f"winner map: {error}") from None
    cells = list(itertools.product(delays, rates))
    comparison, replays = curves.comparison, Replays()

    def times(run: RunRecord, outcome: Outcome) -> Array:
        origin = comparison.origins[run.run]
        replay = replays.of(origin)
        replay.require_clock_free()
        if not needs_pricing(run, outcome):
            return np.zeros((len(outcome.rounds), len(cells)))
        networks = [replay.uniform(*cell) for cell in cells]
        return replay.price(origin.run, networks, np.array(outcome.rounds))[0]["emulated_s"].T

    grid, parts = pd.DataFrame(cells, columns=["latency_s", "bandwidth_bps"]), []
    for point, methods in by_point(curves).items():
        if points is not None and point not in points:
            continue
        for standing in contest(curves, methods, target, times):
            columns = {"point": point} | comparison.points[point] | {"algorithm": standing.label}
            columns["emulated_s"] = standing.cost.mean if standing.finisher else np.nan
            columns["winner"] = standing.wins
            columns["verdict"] = standing.verdicts(time_budget(curves, standing))
            parts.append(grid.assign(**columns))
    table = pd.concat(parts, ignore_index=True)
    table.attrs = {"metric": curves.metric, "target": target}
    return table


def needs_pricing(run: RunRecord, outcome: Outcome) -> bool:
    """A run that would never get there does not on any network."""
    return run.round >= 0 and outcome.lengths_short < math.inf
