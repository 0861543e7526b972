"""Which of a folder's runs an edited scenario can continue, and from where."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gossipnet.errors import InputError
from gossipnet.store import files
from gossipnet.store.folder import Folder
from gossipnet.store.records import Header, PointRecord, RunRecord

_FREE = ("target", "tune", "trials", "allow_unsupported", "algorithm")
_READING = {"data.label", "data.ignore", "data.header", "data.decimal", "topology.format"}
"""These say how a file is read, and the checksums show whether that made a difference."""
_CHECKSUMS = {
    "data_checksum": "the data's content",
    "network_checksum": "the graph or the network's values",
}


class Edit(NamedTuple):
    """What must happen to a folder's files before the scenario can go on in it."""

    dropped: list[RunRecord]
    """Stored runs that the scenario no longer has."""
    reasons: list[str]
    """Why, for those that had begun."""
    fetched: list[tuple[Folder, str, str]]
    """Runs that were set aside and are wanted again: where they are, and their old and new ids."""


def take_over(
    folder: Folder, set_aside: Sequence[Folder], wanted: Header, chosen: Sequence[set[str]]
) -> Edit:
    """Give the runs of `wanted` their ids, and the rounds at which checkpoints left them.

    A run is known by its conditions, its method's keys and code, and its trial, and not by names.
    `chosen` has each point's dotted keys that differ from their defaults. No file is changed.
    """
    # As they would be read back: tuples become lists, and keys text.
    points = [PointRecord(**json.loads(json.dumps(dict(point)))) for point in wanted.points]
    _require_the_same_study(folder, points, chosen)
    own, *others = (_Stored(source, points, chosen) for source in (folder, *set_aside))
    found = own.claim(wanted.runs)
    fetched, taken = [], {run.run for run in folder.header.runs}
    for place, run in enumerate(wanted.runs):
        if place not in found:
            while run.run in taken or folder.has_checkpoint(run.run):
                run.run += "-new"
            taken.add(run.run)
    for other in others:
        again = other.claim(wanted.runs, skipped=set(found))
        fetched += [(other.folder, old.run, wanted.runs[at].run) for at, (_, old) in again.items()]
        found |= again
    for place, (source, old) in found.items():
        run = wanted.runs[place]
        run.run = old.run if source is folder else run.run
        if source.has_checkpoint(old.run):
            _continue(source, old, run, wanted.points[run.point])
    wanted.notes = list(folder.header.notes)
    if all(run.finished for run in wanted.runs):  # The record stays that of whoever ran it.
        wanted.libraries, wanted.options = folder.header.libraries, folder.header.options
    dropped = list(own.unclaimed.values())
    named = {(run.point, run.algorithm, run.trial): run for run in wanted.runs}
    begun = {(run.point, run.algorithm): run for run in dropped if folder.has_checkpoint(run.run)}
    reasons = (own.why_dropped(run, named) for run in begun.values())
    return Edit(dropped, list(dict.fromkeys(reasons)), fetched)


def _require_the_same_study(
    folder: Folder, points: list[PointRecord], chosen: Sequence[set[str]]
) -> None:
    """Other conditions would leave nothing to keep, and are more likely a slip than an edit."""
    stored = folder.header
    by_values = {json.dumps(point.values): point for point in stored.points}
    pairs = [
        (by_values.get(json.dumps(new.values)), new, keys)
        for new, keys in zip(points, chosen, strict=True)
    ]
    if not any(old for old, _, _ in pairs):
        everything = itertools.product(stored.points, zip(points, chosen, strict=True))
        if any(not any(_differences(stored, old, *new)) for old, new in everything):
            return
        pairs = [(stored.points[0], points[0], chosen[0])]
    for old, new, keys in pairs:
        if old and (difference := next(_differences(stored, old, new, keys), None)):
            raise InputError(
                f"cannot resume {folder.path}: {difference}. Methods, a sweep's values and trials "
                "may change, and rounds may grow; for anything else choose another folder"
            )


class _Stored:
    """One folder's runs, as candidates for those of a scenario."""

    def __init__(
        self, folder: Folder, points: list[PointRecord], chosen: Sequence[set[str]]
    ) -> None:
        self.folder, self._points, self._chosen = folder, points, chosen
        self._header = folder.header
        self.unclaimed = {(run.point, run.algorithm, run.trial): run for run in folder.header.runs}
        self._old_entries = [_entries(point) for point in folder.header.points]
        self._new_entries = list(map(_entries, points))
        by_values = {json.dumps(old.values): place for place, old in enumerate(self._header.points)}
        self._like: list[int | None] = []
        """For each wanted point, the stored one with its conditions."""
        for new, keys in zip(points, chosen, strict=True):
            namesake = by_values.get(json.dumps(new.values))
            places = [namesake] * (namesake is not None) + list(by_values.values())
            is_like = (
                at
                for at in places
                if at is not None
                and not any(_differences(self._header, self._header.points[at], new, keys))
            )
            self._like.append(next(is_like, None))

    def claim(
        self, runs: list[RunRecord], skipped: Any = ()
    ) -> dict[int, tuple[Folder, RunRecord]]:
        """By their places in `runs`. Namesakes come first, since two labels may be one method."""
        found: dict[int, tuple[Folder, RunRecord]] = {}
        for is_renamed in (False, True):
            for place, run in enumerate(runs):
                if place in found or place in skipped or (point := self._like[run.point]) is None:
                    continue
                for label in self._old_entries[point] if is_renamed else [run.algorithm]:
                    key = point, label, run.trial
                    if key in self.unclaimed and not any(self._changes(self.unclaimed[key], run)):
                        found[place] = self.folder, self.unclaimed.pop(key)
                        break
        return found

    def _changes(self, old: RunRecord, new: RunRecord) -> Iterator[str]:
        was = _as_run(self._old_entries[old.point], old) | {"label": new.algorithm}
        now = _as_run(self._new_entries[new.point], new)
        yield from _changes(f"algorithm.{new.algorithm}", was, now, self._chosen[new.point])
        recorded = self._header.points[old.point].method_code.get(old.algorithm, {})
        code = self._points[new.point].method_code.get(new.algorithm, {})
        for name, digest in recorded.items():
            if code.get(name) != digest:
                yield f"{name} changed"

    def why_dropped(self, run: RunRecord, wanted: Mapping[Any, RunRecord]) -> str:
        if run.point not in self._like:
            return f"the sweep no longer has {json.dumps(self._header.points[run.point].values)}"
        point = self._like.index(run.point)
        if run.algorithm not in self._new_entries[point]:
            return f"{run.algorithm} was removed"
        if new := wanted.get((point, run.algorithm, run.trial)):
            return next(self._changes(run, new), f"{run.algorithm} was there twice")
        return "there are fewer trials"


def _as_run(entries: dict[str, Any], run: RunRecord) -> dict[str, Any]:
    """Its method's keys, of which some may follow its trial's graph."""
    return {key: run.redrawn.get(key, value) for key, value in entries[run.algorithm].items()}


def _entries(point: PointRecord) -> dict[str, Any]:
    return {entry["label"]: entry for entry in point.scenario["algorithm"]}


def _continue(folder: Folder, old: RunRecord, run: RunRecord, point: PointRecord) -> None:
    id, run.run = run.run, old.run
    try:
        _continue_from_checkpoint(folder, run, point.scenario["rounds"])
    except files.UnusableFile as error:
        checkpoint = files.checkpoint_path(folder.path, old.run)
        culprit = "it" if error.path == checkpoint else checkpoint
        raise InputError(
            f"cannot resume: {error}; remove {culprit} to compute that run again"
        ) from None
    run.run, run.notes = id, list(old.notes)
    before = folder.header.points[old.point]
    has_code = point.code or point.method_code.get(run.algorithm)
    if not run.finished and has_code and not (before.code or before.method_code):
        run.notes.append(
            f"rounds up to {run.round} are from a release that did not record what your code "
            "imports and reads, so that could not be compared"
        )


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


def _differences(
    stored: Header, old: PointRecord, new: PointRecord, chosen: set[str]
) -> Iterator[str]:
    """In all that the methods of a point share."""
    for key, now in new.scenario.items():
        was = old.scenario.get(key)
        if key == "rounds" and _has_grown(was, now):
            continue
        if key not in _FREE and (key in old.scenario or key in chosen):
            yield from _changes(key, was, now, chosen)
    for name, digest in old.code.items():
        if new.code.get(name) != digest:
            yield f"{name} changed"
    release = ", or this release reads it differently" if stored.defaults else ""
    for key, what in _CHECKSUMS.items():
        if old.facts[key] != new.facts[key]:
            yield f"{what} changed{release}"


def _has_grown(was: int | None, now: int | None) -> bool:
    """None is as many as a budget allows."""
    return now is None or (was is not None and now >= was)


def _changes(key: str, was: Any, now: Any, chosen: set[str]) -> Iterator[str]:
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
