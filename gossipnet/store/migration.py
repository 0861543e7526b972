"""Folders of format 1, copied into the current format. The original is only read.

In format 1 the CSV files were the only copy of the rows, nothing had a checksum, and the meter was
saved as raw structs.
"""

import contextlib
import io
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from gossipnet import packing, units
from gossipnet.network.meter import Meter
from gossipnet.network.routes import Routes
from gossipnet.network.trace import Trace
from gossipnet.store import files
from gossipnet.store.records import (
    TABLES,
    Checkpoint,
    Header,
    PointRecord,
    RunRecord,
    StopMemory,
    Surroundings,
    TableRows,
)

BACKUP = "format-1"
_DAMAGE = (OSError, ValueError, LookupError, TypeError, OverflowError, zlib.error)
_TRAFFIC = ("messages", "payload_bytes", "network_bytes", "dropped", "late", "latency_sum")
_METER_FIELDS = {
    "links": (
        "latency",
        "jitter",
        "bandwidth",
        "packet_loss",
        "free_at",
        "last_arrival",
        *_TRAFFIC,
    ),
    "nodes": (
        *("uplink", "downlink", "compute", "now", "ready_at", "round_start", "uplink_free_at"),
        *("downlink_free_at", "was_late", "samples", "compute_s", "transfer_s", "wait_s"),
    ),
}
_OLD_NETWORK = {"transport": "ideal", "routed": False, "from_graph": ["latency", "bandwidth"]}
_OLD_TORCH = {"flat": True, "batch_size": 1, "batch_norm": "frozen", "evaluation_rows": "all"}
_SERVER_METHODS = ("centralized-sgd", "fedavg", "scaffold")
Tables = dict[str, Any]
"""A run's DataFrame in each table that has rows of it."""


def migrate(old: Path, new: Path) -> None:
    """What is missing or damaged is left out, and so is refused when it is needed."""
    if (old / BACKUP).exists():  # `install` was interrupted.
        old = old / BACKUP
    header = files.as_header(files.read_info(old), old)
    keep_old_defaults(header, 1)
    files.make_subfolders(new)
    for number in range(len(header.points)):
        with contextlib.suppress(*_DAMAGE):
            stored = packing.read(files.surroundings_path(old, number))
            record = Surroundings(**{key: stored[key] for key in Surroundings.model_fields})
            files.write_record(files.surroundings_path(new, number), record, durable=False)
    tables = _read_tables(old, header.points[0].values)
    for run in header.runs:
        _migrate_run(old, new, run, header.points[run.point], tables.get(run.run, {}))
    files.write_header(new, header, durable=False)


def keep_old_defaults(header: Header, format: int) -> None:
    """Set in the header what its release did without being asked, where this one would not."""
    if format == 1:
        known_optima = all(point.facts["optimal_loss"] is not None for point in header.points)
        metric = "distance_sq" if known_optima else "grad_norm_sq"
        header.defaults = {"rounds": 1000, "evaluate_every": 10, "metric": metric}
    if "transport" not in header.points[0].scenario["network"]:
        header.defaults |= {f"network.{key}": value for key, value in _OLD_NETWORK.items()}
        for point in header.points:
            point.scenario["network"] = _OLD_NETWORK | point.scenario["network"]
    if format == 1 and all(map(_is_of_torch, header.points)):
        header.defaults |= {f"problem.{key}": value for key, value in _OLD_TORCH.items()}
        header.defaults["network.compute"] = header.points[0].scenario["network"]["compute"]
        for point in header.points:
            point.scenario["problem"]["options"] |= _OLD_TORCH


def _is_of_torch(point: PointRecord) -> bool:
    return point.scenario["problem"]["loss"].partition(" ")[0] in ("torch", "TorchLoss")


def install(migrated: Path, folder: Path) -> None:
    """Bring a folder to the current format, with its original files kept in a subfolder."""
    if not (folder / BACKUP).exists():
        partial = folder / f"{BACKUP}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        for path in (files.header_path(folder), *folder.glob("*.csv")):
            shutil.copy2(path, partial)
        for inner in ("checkpoints", "models"):
            if (folder / inner).exists():
                shutil.copytree(folder / inner, partial / inner)
        partial.rename(folder / BACKUP)
    files.make_subfolders(folder)
    for path in migrated.glob("*/*"):
        packing.write_atomically(folder / path.relative_to(migrated), [path.read_bytes()])


def _read_tables(old: Path, swept: dict[str, Any]) -> dict[str, Tables]:
    import pandas as pd

    by_run: dict[str, Tables] = {}
    for name in TABLES:
        path = old / f"{name}.csv"
        content = path.read_bytes() if path.exists() else b""
        whole_lines = content[: content.rfind(b"\n") + 1]
        if not whole_lines:
            continue
        try:
            cells = pd.read_csv(
                io.BytesIO(whole_lines),
                dtype=str,
                keep_default_na=False,
                lineterminator=None if whole_lines.endswith(b"\r\n") else "\n",
            )
            cells = cells.rename(columns=lambda column: column.removeprefix("'"))
            numbers = cells.drop(columns=["algorithm", "trial", "run", *swept])
            for run, rows in numbers.groupby(cells["run"]):
                by_run.setdefault(run, {})[name] = rows.apply(_as_numbers)
        except (ValueError, KeyError):
            raise files.UnusableFile(path, "is damaged or was edited") from None
    return by_run


def _as_numbers(cells: Any) -> Any:
    whole = cells.str.isdecimal().all() and not cells.name.endswith(("_s", "_bps"))
    return cells.map(int if whole else float)


def _migrate_run(old: Path, new: Path, run: RunRecord, point: PointRecord, tables: Tables) -> None:
    entry = next(e for e in point.scenario["algorithm"] if e["label"] == run.algorithm)
    is_built_in = "(code " not in entry["name"]
    run.read_compute_time = entry["allocation"] == "time-aware" or (False if is_built_in else None)
    saved = None
    with contextlib.suppress(*_DAMAGE):
        saved = _read_checkpoint(files.checkpoint_path(old, run.run), point, entry, tables)
    covered = saved.round if saved else -1
    if run.finished and not _has_all_totals(tables, point.facts["agents"]):
        tables = tables | _totals_again(old, new, run, saved)

    rows_file = files.rows_path(new, run.run)
    lengths = [
        files.append_whole(rows_file, b"".join(piece for r in part for piece in files.framed(r)))
        for part in _split_rows(tables, covered, point.scenario["evaluate_every"])
    ]
    run.rows_bytes = lengths[-1]
    lacking = [name for name in ("metrics", "rounds") if _last_round(tables, name) < run.round]
    if run.finished and lacking:
        raise files.UnusableFile(old / f"{lacking[0]}.csv", f"lacks rows of {run.run}")

    traces = _read_traces(files.trace_path(old, run.run), max(covered, run.round))
    ends = {}
    for trace in traces:
        framed = b"".join(files.frame(trace.to_bytes()))
        run.trace_bytes = files.append_whole(files.trace_path(new, run.run), framed)
        ends[int(trace.rounds[-1])] = run.trace_bytes
    if saved is None:
        return
    saved.rows_bytes, saved.closing_bytes = lengths[0], lengths[1] - lengths[0]
    saved.trace_bytes = ends.get(covered, 1)
    saved.read_compute_time = run.read_compute_time
    if _last_round(tables, "rounds") < covered:
        saved.obsolete = "covers rows that rounds.csv lacks"
    if point.scenario["faults"]["deadline"] and not _keeps_its_clock(new, run, saved, traces):
        saved.obsolete = saved.obsolete or "was played under other rules for deadlines"
    files.write_record(files.checkpoint_path(new, run.run), saved, durable=False)


def _has_all_totals(tables: Tables, agents: int) -> bool:
    sent, carried = (
        tables[name]["messages"].sum() if name in tables else 0 for name in ("rounds", "links")
    )
    return len(tables.get("agents", ())) == agents and carried >= sent


def _totals_again(old: Path, new: Path, run: RunRecord, saved: Checkpoint | None) -> Tables:
    import pandas as pd

    if saved is None:
        raise files.UnusableFile(old / "links.csv", f"or agents.csv lacks rows of {run.run}")
    meter = _meter_of(new, run, saved.meter)
    return {
        "agents": pd.DataFrame(meter.agent_totals()),
        "links": pd.DataFrame(meter.link_totals()),
    }


def _meter_of(new: Path, run: RunRecord, saved: Any) -> Meter:
    stored = files.read_record(files.surroundings_path(new, run.point), Surroundings)
    topology, network, faults = stored.built()
    routes = Routes(topology, faults, network.seed, run.trial)
    return Meter.restore(network, routes, run.trial, saved)


def _last_round(tables: Tables, name: str) -> int:
    return int(tables[name]["round"].max()) if name in tables else -1


def _split_rows(tables: Tables, covered: int, every: int) -> list[list[TableRows]]:
    """Those that the checkpoint covers, its closing rows, and any later ones."""
    parts: list[list[TableRows]] = [[], [], []]
    for name, rows in tables.items():
        places = np.ones(len(rows), int)
        if "round" in rows:
            regular = (rows["round"] % every == 0) | (name == "rounds")
            places = np.where(rows["round"] > covered, 2, np.where(regular, 0, 1))
        for place, own in rows.groupby(places):
            columns = {column: own[column].to_numpy() for column in own}
            parts[place].append(TableRows(table=name, columns=columns))
    return parts


def _read_traces(path: Path, last_round: int) -> list[Trace]:
    """None of them, unless they reach `last_round`."""
    traces = []
    with contextlib.suppress(*_DAMAGE), path.open("rb") as file:
        records: Iterator[bytes] = msgpack.Unpacker(file, max_buffer_size=0)
        for record in records:
            traces.append(Trace.from_bytes(record))
    return traces if traces and traces[-1].rounds[-1] >= last_round else []


def _read_checkpoint(path: Path, point: PointRecord, entry: Any, tables: Tables) -> Checkpoint:
    stored, scenario = packing.read(path), point.scenario
    meter = dict(stored["meter"])
    for part, names in _METER_FIELDS.items():
        meter[part] = dict(zip(names, meter[part].reshape(-1, len(names)).T, strict=True))
    nodes = meter["nodes"]
    nodes["phase_start"] = nodes["round_start"]
    deadline = scenario["faults"]["deadline"]
    nodes["limit"] = nodes["round_start"] + (units.seconds(deadline) if deadline else np.inf)

    round, status = stored["round"], stored["status"]
    evaluated_as_last = status != "spent budget" and round % scenario["evaluate_every"] > 0
    stop = StopMemory(ceiling=stored["ceiling"], last_spending=round)
    if scenario["stop"]["error"] is not None and scenario["metric"] in tables["metrics"]:
        rows = tables["metrics"].query(
            f"round <= {round} and round % {scenario['evaluate_every']} == 0"
        )
        stop.rounds, stop.values = rows["round"].tolist(), rows[scenario["metric"]].tolist()
    saved = Checkpoint(
        **{key: stored[key] for key in ("round", "status", "totals", "wall")},
        ended_by_rounds=status == "done" or evaluated_as_last,
        snapshot=[{"dtypes": {}} | block for block in stored["snapshot"]],
        meter=meter,
        stop=stop,
        outputs=["x_sampled"],
    )
    if entry["name"] in _SERVER_METHODS:
        faults = scenario["faults"]
        kinds = ("outage", "drop", "pause", "deadline", "partition", "paused")
        if entry["codec"] or faults["participation"] < 1 or any(faults[kind] for kind in kinds):
            saved.obsolete = "is of a server that held no model, which made it another method"
        else:
            _give_the_server_its_state(saved.snapshot)
    return saved


def _give_the_server_its_state(snapshot: list[Any]) -> None:
    """All clients held one model. Of SCAFFOLD's variates only c - c_i matters, and was kept."""
    x = snapshot[0]["state"]["x"][:1]
    server = {"x": x}
    for block in snapshot:
        if "c" in block["state"]:
            block["state"]["c_i"] = -block["state"].pop("c")
            server["c"] = np.zeros_like(x)
    snapshot[0]["server"] = {"state": server, "dtypes": {}, "residuals": {}}


def _keeps_its_clock(new: Path, run: RunRecord, saved: Checkpoint, traces: list[Trace]) -> bool:
    """Whether today's rules for deadlines give the rounds so far the same times and fates."""
    try:
        meter = _meter_of(new, run, None)
    except files.UnusableFile:
        return False
    for trace in traces:
        if trace.first_round <= saved.round:
            meter.play(trace)
    again = meter.save()
    same_clocks = np.array_equal(again["nodes"]["round_start"], saved.meter["nodes"]["now"])
    return same_clocks and again["links"]["late"].sum() == saved.meter["links"]["late"].sum()
