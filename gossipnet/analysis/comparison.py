"""The runs of one or several results folders, as tables."""

import copy
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gossipnet.analysis.wording import formal_label, run_name, shortened
from gossipnet.errors import InputError, unknown
from gossipnet.store.folder import Folder
from gossipnet.store.records import MONEY, TABLES, PointRecord, RunRecord

_RUN_COLUMNS = ("run", "algorithm", "trial", "point", "unsupported", "status", "round", "reason")
_NOT_CONDITIONS: tuple[str, ...] = (
    "algorithm",
    "tune",
    "target",
    "metric",
    "evaluate_every",
    "trials",
)
_NOT_CONDITIONS += ("agent_errors",)
_CHECKSUMS = {"data_checksum": "the data's content", "network_checksum": "the graph or its links"}


class Origin(NamedTuple):
    """Where a run is stored, and its record there."""

    folder: Folder
    run: RunRecord

    @property
    def point(self) -> PointRecord:
        return self.folder.header.points[self.run.point]


class Comparison:
    """Sweep points with equal values become one. A label used twice gains its folder's name."""

    def __init__(self, folders: Sequence[Folder]) -> None:
        self.folders = list({folder.path.resolve(): folder for folder in folders}.values())
        self.names = _distinct_names(self.folders)
        self.stored_points = [point for folder in self.folders for point in folder.header.points]
        self.swept = list(dict.fromkeys(k for point in self.stored_points for k in point.values))
        self.points: list[dict[str, Any]] = []
        """The swept keys' values at each point."""
        self.records: list[RunRecord] = []
        """The runs, with the ids, labels and point numbers that they have here."""
        self.origins: dict[str, Origin] = {}
        self.is_formal = False
        """Whether built-in methods go by their papers' names, and not by those of scenarios."""
        labels = _distinct_labels(self.folders, self.names)
        for number, folder in enumerate(self.folders):
            places = self._add_points(folder)
            for run in folder.header.runs:
                id = f"{number}/{run.run}" if len(self.folders) > 1 else run.run
                here = {"algorithm": labels[number][run.algorithm], "point": places[run.point]}
                self.records.append(run.model_copy(update=here | {"run": id}))
                self.origins[id] = Origin(folder, run)

    def _add_points(self, folder: Folder) -> list[int]:
        earlier, places = list(self.points), []
        for point in folder.header.points:
            values = {key: point.values.get(key) for key in self.swept}
            if values in earlier:
                places.append(earlier.index(values))
            else:
                places.append(len(self.points))
                self.points.append(values)
        return places

    @property
    def metric(self) -> str:
        """The column that counts as the error. Every run has a `loss`."""
        metrics = {point.scenario["metric"] for point in self.stored_points}
        return metrics.pop() if len(metrics) == 1 else "loss"

    def stated_targets(self, metric: str) -> list[float]:
        """Those of the scenarios that have this metric, in order."""
        own = (point.target for point in self.stored_points if point.scenario["metric"] == metric)
        return list(dict.fromkeys(target for target in own if target is not None))

    def name_of(self, point: int, label: str) -> str:
        return run_name(self.points[point], self.shown(label))

    def shown(self, label: str) -> str:
        return formal_label(label) if self.is_formal else label

    def only(self, labels: Sequence[str] | None) -> "Comparison":
        """For standings among these methods alone."""
        known = {run.algorithm for run in self.records}
        for label in set(labels or ()) - known:
            raise InputError(unknown("algorithm", label, known))
        other = copy.copy(self)
        other.records = [run for run in self.records if run.algorithm in (labels or known)]
        return other

    def formal(self) -> "Comparison":
        """For pages and figures."""
        _ = self.runs, self.metrics  # Read once, for both.
        other = copy.copy(self)
        other.is_formal = True
        return other

    @cached_property
    def runs(self) -> pd.DataFrame:
        rows = [
            {key: getattr(run, key) for key in (*_RUN_COLUMNS, "notes")} | self.points[run.point]
            for run in self.records
        ]
        redrawn = (run.redrawn for run in self.records)
        return pd.DataFrame([row | own for row, own in zip(rows, redrawn, strict=True)])

    @cached_property
    def metrics(self) -> pd.DataFrame:
        return self.table("metrics")

    @cached_property
    def has_prices(self) -> bool:
        """Whether any run has a cost in money. A method may also record a column of that name."""
        return MONEY in self.metrics and any(point.has_prices for point in self.stored_points)

    def table(self, name: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """What the CSV file of this name holds: all of it, or the runs' names and some columns."""
        if name not in TABLES:
            raise InputError(unknown("table", name, TABLES))
        parts, places, lengths = [], [], []
        for place, (folder, run) in enumerate(self.origins.values()):
            for rows in folder.rows(run):
                if rows.table == name:
                    own = rows.columns
                    parts.append(
                        {k: own[k].copy() for k in columns if k in own} if columns else own
                    )
                    places.append(place)
                    lengths.append(len(next(iter(own.values()))))
        numbers = {
            column: np.concatenate(
                [
                    part[column] if column in part else np.full(length, np.nan)
                    for part, length in zip(parts, lengths, strict=True)
                ]
            )
            for column in dict.fromkeys(column for part in parts for column in part)
        }
        rows_of_runs = np.repeat(np.array(places, int), lengths)
        lead, tail = (
            {key: self.runs[key].array.take(rows_of_runs) for key in keys}
            for keys in (("algorithm", "trial"), (*self.swept, "run"))
        )
        return pd.DataFrame(lead | (numbers or {"round": rows_of_runs}) | tail)

    def require_column(self, column: str) -> None:
        if self.metrics.empty:
            raise InputError(f"{self.folders[0].path} holds no evaluated round yet")
        if column not in (numbers := self.metrics.select_dtypes("number").columns):
            raise InputError(unknown("metric", column, numbers))

    @cached_property
    def notes(self) -> list[str]:
        """Assumptions made and trouble met, for whoever reads the numbers."""
        notes = []
        if self.differences:
            listed = "; ".join(f"{key} is {values}" for key, values in self.differences.items())
            notes.append(f"the folders' runs had different conditions: {listed}")
        if len({point.scenario["metric"] for point in self.stored_points}) > 1:
            notes.append("the scenarios' metrics differ, so the default is the mean model's loss")
        if len(self.stated_targets(self.metric)) > 1:
            notes.append("the scenarios' targets differ, but a table of costs uses one for all")
        for folder, name in zip(self.folders, self.names, strict=True):
            prefix = f"{name}: " if len(self.folders) > 1 else ""
            notes += [prefix + note for note in folder.header.notes]
            notes += [prefix + note for point in folder.header.points for note in point.notes]
        for run in self.records:
            own = [*run.notes, run.reason]
            if run.unsupported:
                own.append(f"studied outside its assumptions: it {run.unsupported}")
            notes += [f"{self.name_of(run.point, run.algorithm)}: {note}" for note in own if note]
        return list(dict.fromkeys(notes))

    @cached_property
    def differences(self) -> dict[str, str]:
        """The keys outside [[algorithm]] in which the folders differ, with each folder's values."""
        conditions = [_conditions(folder) for folder in self.folders]
        found = {}
        for key in dict.fromkeys(key for own in conditions for key in own):
            values = [own.get(key, ["unset"]) for own in conditions]
            if any(set(own) != set(values[0]) for own in values) and key not in self.swept:
                each = zip(values, self.names, strict=True)
                texts = (f"{shortened(' or '.join(own), 80)} in {name}" for own, name in each)
                found[key] = ", ".join(texts)
        # A checksum says nothing new where a key already accounts for it.
        tables = {key.partition(".")[0] for key in [*found, *self.swept]}
        if tables & {"data", "topology", "seed"}:
            found.pop(_CHECKSUMS["data_checksum"], None)
        if tables & {"network", "topology", "seed"}:
            found.pop(_CHECKSUMS["network_checksum"], None)
        return found


def _conditions(folder: Folder) -> dict[str, list[str]]:
    """The values that each dotted key takes at the folder's points."""
    values: dict[str, dict[str, None]] = {}
    for point in folder.header.points:
        scenario = {k: v for k, v in point.scenario.items() if k not in _NOT_CONDITIONS}
        # A key that an older folder lacks had its default then.
        scenario["problem"] = {"weighting": "agents", "l1": 0.0} | scenario["problem"]
        scenario["network"] = {"window": "4MiB", "site": []} | scenario["network"]
        scenario["faults"] = {"leave": [], "join": []} | scenario["faults"]
        scenario = {"vary": []} | scenario
        checksums = {what: point.facts[key] for key, what in _CHECKSUMS.items()}
        for key, value in _dotted(scenario | checksums):
            values.setdefault(key, {})[value if isinstance(value, str) else json.dumps(value)] = (
                None
            )
    return {key: list(own) for key, own in values.items()}


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value


def _distinct_names(folders: list[Folder]) -> list[str]:
    """The shortest ends of the folders' paths that tell them apart."""
    paths = [folder.path.resolve().parts for folder in folders]
    depth = 1
    while len({path[-depth:] for path in paths}) < len(paths):
        depth += 1
    return ["/".join(path[-depth:]) for path in paths]


def _distinct_labels(folders: list[Folder], names: list[str]) -> list[dict[str, str]]:
    own_labels = [dict.fromkeys(run.algorithm for run in folder.header.runs) for folder in folders]
    uses = Counter(label for labels in own_labels for label in labels)
    taken, renamed = set(uses), []
    for labels, name in zip(own_labels, names, strict=True):
        new = {label: label for label in labels}
        for label in labels:
            while uses[label] > 1 and new[label] in taken:
                new[label] += f" ({name})"
            taken.add(new[label])
        renamed.append(new)
    return renamed
