"""Whether a scenario may continue the results in a folder, and from where."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from gossipnet.errors import InputError
from gossipnet.store import files
from gossipnet.store.folder import Folder
from gossipnet.store.records import Header, PointRecord, RunRecord

_MAY_GROW = ("rounds", "trials")
_FREE = ("target", "tune")
_READING = {"data.label", "data.ignore", "data.header", "data.decimal", "topology.format"}
"""These say how a file is read, and the checksums show whether that made a difference."""
_CHECKSUMS = {
    "data_checksum": "the data's content",
    "network_checksum": "the graph or the network's values",
}


def take_over(folder: Folder, wanted: Header, chosen: Sequence[set[str]]) -> None:
    """Set the runs of `wanted` to where the folder's checkpoints left them, or refuse.

    `chosen` has each point's dotted keys that differ from their defaults. No file is changed.
    """
    stored = folder.header
    if difference := next(_differences(stored, wanted, chosen), None):
        raise InputError(
            f"cannot resume {folder.path}: {difference}. Only rounds and trials may grow"
        )
    notes = {run.run: run.notes for run in stored.runs}
    for run in wanted.runs:
        if not folder.has_checkpoint(run.run):
            continue
        try:
            _continue_from_checkpoint(folder, run, wanted.points[run.point].scenario["rounds"])
        except files.UnusableFile as error:
            checkpoint = files.checkpoint_path(folder.path, run.run)
            culprit = "it" if error.path == checkpoint else checkpoint
            raise InputError(
                f"cannot resume: {error}; remove {culprit} to compute that run again"
            ) from None
        run.notes = notes.get(run.run, [])
        if not run.finished and wanted.points[run.point].code and not stored.points[run.point].code:
            run.notes.append(
                f"rounds up to {run.round} are from a release that did not record what your code "
                "imports and reads, so that could not be compared"
            )
    if all(run.finished for run in wanted.runs):  # The record stays that of whoever ran it.
        wanted.libraries, wanted.options = stored.libraries, stored.options


def _continue_from_checkpoint(folder: Folder, run: RunRecord, rounds: int | None) -> None:
    saved = folder.checkpoint(run.run)
    extended = saved.ended_by_rounds and (rounds is None or saved.round < rounds)
    goes_on = saved.status == "running" or extended
    if goes_on and saved.obsolete:
        raise files.UnusableFile(files.checkpoint_path(folder.path, run.run), saved.obsolete)
    run.status = "pending" if goes_on else saved.status
    run.round = saved.round
    run.read_compute_time = saved.read_compute_time
    run.rows_bytes = saved.rows_bytes + (0 if goes_on else saved.closing_bytes)
    run.trace_bytes = saved.trace_bytes
    states = saved.snapshot if goes_on and saved.state_file else ()
    for _ in itertools.chain(folder.rows(run), folder.traces(run), states):
        pass  # Reading them checks them.


def _differences(stored: Header, wanted: Header, chosen: Sequence[set[str]]) -> Iterator[str]:
    # As they would be read back: tuples become lists, and keys text.
    points = [PointRecord(**json.loads(json.dumps(dict(point)))) for point in wanted.points]
    if [point.values for point in stored.points] != [point.values for point in points]:
        yield "the sweep's points differ"
        return
    release = ", or this release reads it differently" if stored.defaults else ""
    for old, new, keys in zip(stored.points, points, chosen, strict=True):
        for key, now in new.scenario.items():
            was = old.scenario.get(key)
            if key in old.scenario and key in _MAY_GROW and _has_grown(was, now):
                continue
            if key not in _FREE and (key in old.scenario or key in keys):
                yield from _changes(key, was, now, keys)
        for name, digest in old.code.items():
            if new.code.get(name) != digest:
                yield f"{name} changed"
        for key, what in _CHECKSUMS.items():
            if old.facts[key] != new.facts[key]:
                yield f"{what} changed{release}"


def _has_grown(was: int | None, now: int | None) -> bool:
    """None is as many as a budget allows."""
    return now is None or (was is not None and now >= was)


def _changes(key: str, was: Any, now: Any, chosen: set[str]) -> Iterator[str]:
    if key == "algorithm":
        was, now = ({entry["label"]: entry for entry in entries} for entries in (was, now))
        if list(was) != list(now):
            yield f"the algorithms were {', '.join(was)} and are now {', '.join(now)}"
            return
    if isinstance(was, dict) and isinstance(now, dict):
        for inner in was | now:
            path = f"{key}.{inner}"
            # A key that did not exist then changes nothing while it has its default.
            if (inner in was or path in chosen) and path not in _READING:
                yield from _changes(path, was.get(inner), now.get(inner), chosen)
    elif was != now and not _same_but_for_rounding(was, now):
        yield f"{key} was {json.dumps(was):.80} and is now {json.dumps(now):.80}"


def _same_but_for_rounding(was: Any, now: Any) -> bool:
    """Values derived from an eigenvalue differ in their last bits between processors."""
    return type(was) is type(now) is float and math.isclose(was, now, rel_tol=1e-11)
