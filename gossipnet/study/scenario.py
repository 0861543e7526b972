"""A scenario as its author wrote it, changes to it by key, and the points of its sweep."""

import difflib
import itertools
import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gossipnet import plugins, problems
from gossipnet.agent import Algorithm
from gossipnet.algorithms import METHODS
from gossipnet.analysis.wording import point_name
from gossipnet.bundled import SCENARIOS
from gossipnet.choices import find_class
from gossipnet.errors import InputError, unknown
from gossipnet.limits import MAX_RUNS
from gossipnet.study.paths import with_files_moved
from gossipnet.study.tables import ScenarioTable

ENTRY_KEYS = ("name", "label", "preset")
"""The keys of an [[algorithm]] table that are not hyperparameters."""
AT = "at"
"""Its list of keys for single points of the sweep."""


def bundled_scenarios() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SCENARIOS.glob("*.toml"))}


class SweepPoint(NamedTuple):
    values: dict[str, Any]
    """What sets it apart from the others, by key."""
    changes: dict[str, Any]
    scenario: "Scenario"
    notes: tuple[str, ...] = ()


class Scenario:
    """A scenario's tables: `Scenario(rounds=100, algorithm=[...])`, or `Scenario.load(path)`."""

    def __init__(self, /, **tables: Any) -> None:
        self.tables, self.folder, self.name = _copied(tables), Path.cwd(), "scenario"
        self.text = ""
        """Its file as it was read, with the comments."""
        self.origin = ""
        """The prefix of error messages."""
        self._overrides: dict[str, Any] = {}
        """Dotted keys that were set from outside, and so are set again after a sweep's."""
        if "algorithm" in self.tables:
            listed = self.tables["algorithm"]
            listed = listed if isinstance(listed, list | tuple) else [listed]
            self.tables["algorithm"] = [_as_entry(entry) for entry in listed]

    @classmethod
    def load(cls, path: str | Path) -> "Scenario":
        """Read a TOML file, or a bundled scenario by its name."""
        file = Path(path).expanduser()
        if not file.is_file():
            file = bundled_scenarios().get(str(path), file)
        try:
            text = file.read_text("utf-8-sig")
            scenario = cls(**tomllib.loads(text))
            scenario.text = text
        except OSError as error:
            known = [*bundled_scenarios(), *map(str, file.parent.glob("*.toml"))]
            nearest = difflib.get_close_matches(str(path), known, n=1, cutoff=0.7)
            hint = f"; did you mean {nearest[0]!r}?" if nearest and not file.exists() else ""
            raise InputError(f"{path}: {error.strerror}{hint}") from None
        except UnicodeError:
            raise InputError(f"{path}: is not UTF-8 text") from None
        except (tomllib.TOMLDecodeError, InputError) as error:
            raise InputError(f"{path}: {error}") from None
        scenario.folder, scenario.name, scenario.origin = (
            file.resolve().parent,
            file.stem,
            f"{path}: ",
        )
        return scenario

    @classmethod
    def of(cls, given: "Scenario | Mapping[str, Any] | str | Path") -> "Scenario":
        if isinstance(given, Scenario):
            return given
        return cls(**given) if isinstance(given, Mapping) else cls.load(given)

    def replacing(self, /, **tables: Any) -> "Scenario":
        """A copy with these top-level keys replaced."""
        changed = Scenario(**(self.tables | tables))
        changed.folder, changed.name, changed.origin = self.folder, self.name, self.origin
        changed.text = self.text
        if "sweep" not in tables:
            kept = self._overrides.items()
            changed._overrides = {k: v for k, v in kept if k.partition(".")[0] not in tables}
        return changed

    def with_values(self, values: Mapping[str, Any]) -> "Scenario":
        """A copy with dotted keys set, such as "topology.agents" or "algorithm.lmt.step_size".

        They win over the sweep, which no longer varies them.
        """
        changed = self.replacing()
        for key, value in values.items():
            head, _, rest = key.partition(".")
            if head == "sweep" and rest:
                changed.tables["sweep"] = changed._sweep() | {rest: value}
                changed._overrides.pop(rest, None)
                continue
            if head != "sweep" and changed.tables.get("sweep"):
                changed._override(key, value)
            for path in changed._paths(key):
                _set(changed.tables, path, value, key)
            changed = changed.replacing()
        return changed

    def with_settings(self, values: Mapping[str, Any]) -> "Scenario":
        """`with_values` for --set, whose files are first looked for in the working directory."""
        if Path.cwd() == self.folder:
            return self.with_values(values)
        return self.with_values(with_files_moved("", dict(values), Path.cwd(), str))

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Scenario":
        """A copy that has these dotted keys wherever it had none of its own."""
        changed, given = self.replacing(), _flattened(self.tables)
        for key, value in defaults.items():
            if key not in given:
                _set(changed.tables, self._paths(key)[0], value, key)
        return changed

    def _sweep(self) -> dict[str, Any]:
        if not isinstance(self.tables.get("sweep", {}), dict):
            raise InputError("sweep: should be a table of keys with lists of values")
        return _flattened(self.tables.get("sweep", {}))

    def _override(self, key: str, value: Any) -> None:
        """Take from the sweep what `key` replaces whole. The rest is overridden in each point."""
        paths = self._paths(key)

        def is_replaced(other: str) -> bool:
            theirs = self._paths_or_none(other)
            return bool(theirs) and all(
                any(their[: len(path)] == path for path in paths) for their in theirs
            )

        sweep = self._sweep()
        for axis in [axis for axis in sweep if axis != "cases" and is_replaced(axis)]:
            if axis == key:
                sweep[axis] = [value]
            else:
                del sweep[axis]
        cases = _listed(sweep.get("cases"))
        if isinstance(cases, list) and all(isinstance(case, dict) for case in cases):
            sweep["cases"] = [
                {k: v for k, v in _flattened(case).items() if not is_replaced(k)} for case in cases
            ]
        self.tables["sweep"] = sweep
        self._overrides.pop(key, None)
        if not (key.startswith("algorithm.") and key.endswith((".name", ".label"))):
            self._overrides[key] = value

    def _paths(self, key: str) -> list[list[Any]]:
        """The places in the tables that a dotted key means."""
        head, _, rest = key.partition(".")
        if head != "algorithm" or not rest:
            return [key.split(".")]
        return [[head, place, *inner.split(".")] for place, inner in self._entries_for(rest)]

    def _entries_for(self, key: str) -> list[tuple[int, str]]:
        """The [[algorithm]] tables that a key means: by label, by position, or all that have it."""
        entries = self.tables.get("algorithm", [])
        for names in ([label_of(entry) for entry in entries], map(str, range(len(entries)))):
            named = [
                (place, name) for place, name in enumerate(names) if key.startswith(name + ".")
            ]
            if named:
                return [(place, key.removeprefix(name + ".")) for place, name in named]
        field = key.partition(".")[0]
        fields = [[*self.method_of(entry).model_fields, *ENTRY_KEYS] for entry in entries]
        if chosen := [(place, key) for place, known in enumerate(fields) if field in known]:
            return chosen
        valid = {*itertools.chain(*fields), *map(label_of, entries)}
        raise InputError(f"algorithm.{key}: {unknown('key or label', field, valid)}")

    def method_of(self, entry: Mapping[str, Any]) -> type[Algorithm]:
        return find_class(
            plugins.refer(entry["name"], self.folder), Algorithm, "algorithm", METHODS
        )

    def table(self) -> ScenarioTable:
        problem, network = (self.tables.get(key, {}) for key in ("problem", "network"))
        loss = problem.get("loss") if isinstance(problem, dict) else None
        if isinstance(network, dict) and problems.is_torch(loss, self.folder):
            network = {"compute": "counted"} | network
        return ScenarioTable.parse(self.tables | {"network": network})

    def points(self) -> list[SweepPoint]:
        """Every combination of the [sweep] table's lists with each of its `cases`."""
        axes = {key: _listed(values) for key, values in self._sweep().items()}
        for key, listed in axes.items():
            if not isinstance(listed, list) or not listed:
                raise InputError(f"sweep.{key}: should be a list of values, not {listed!r}")
        has_cases = "cases" in axes
        cases = axes.pop("cases", [{}])
        if not all(isinstance(case, dict) for case in cases):
            raise InputError("sweep.cases: should be a list of tables")
        if len(cases) * math.prod(map(len, axes.values())) > MAX_RUNS:
            raise InputError(f"sweep: more than {MAX_RUNS:,} runs")
        points, base = [], self.replacing(sweep={})
        for number, case in enumerate(cases):
            together = _flattened(case)
            named = {"case": str(together.pop("name", number + 1))} if has_cases else {}
            for combination in itertools.product(*axes.values()):
                crossed = dict(zip(axes, combination, strict=True))
                values = named | {key: shown(value) for key, value in crossed.items()}
                changes = self._with_overrides_last(together | crossed)
                points.append(base._at(values, changes, [*crossed, *self._overrides]))
        if len({repr(point.values) for point in points}) < len(points):
            raise InputError(
                "sweep: two points have the same values, or two cases the same name. "
                "Python objects, such as graphs or arrays, go in `cases` with a name each"
            )
        return points

    def _at(self, values: dict[str, Any], changes: dict[str, Any], firm: list[str]) -> SweepPoint:
        """One point. A method's `at` wins over its own keys and a case's, but not the `firm`."""
        point, notes = self.with_values(changes), []
        kept = [
            path
            for key in firm
            if key.startswith("algorithm.")
            for path in point._paths_or_none(key)
        ]
        for place, entry in enumerate(point.tables.get("algorithm", [])):
            if AT not in entry or AT in point.method_of(entry).model_fields:
                continue
            matching = [own for own in _at_tables(entry, values) if _is_at(own, values)]
            for own in matching:
                for key in own:
                    if key != "where" and ["algorithm", place, key] not in kept:
                        entry[key] = own[key]
            if entry.pop(AT) and not matching:
                notes.append(f"{label_of(entry)}: its `at` has no values for {point_name(values)}")
        return SweepPoint(values, changes, point, tuple(notes))

    def _paths_or_none(self, key: str) -> list[list[Any]]:
        try:
            return self._paths(key)
        except InputError:  # It may mean a method that only one of the cases has.
            return []

    def _with_overrides_last(self, changes: dict[str, Any]) -> dict[str, Any]:
        touched = {key.partition(".")[0] for key in changes}
        last = {k: v for k, v in self._overrides.items() if k.partition(".")[0] in touched}
        return {key: value for key, value in changes.items() if key not in last} | last


def _at_tables(entry: Mapping[str, Any], swept: Mapping[str, Any]) -> list[dict[str, Any]]:
    listed = entry[AT]
    if not isinstance(listed, list) or not all(
        isinstance(own, dict) and isinstance(own.get("where"), dict) for own in listed
    ):
        raise InputError(
            f"algorithm {label_of(entry)}: at is a list of tables, "
            'as in [{ where = { "topology.agents" = 9 }, step_size = 0.1 }]'
        )
    for key in {key for own in listed for key in _flattened(own["where"])} - swept.keys():
        raise InputError(
            f"algorithm {label_of(entry)}: at.where has {key}, but the sweep has "
            f"{', '.join(swept) or 'no keys'}"
        )
    return listed


def _is_at(table: dict[str, Any], values: Mapping[str, Any]) -> bool:
    return all(shown(value) == values[key] for key, value in _flattened(table["where"]).items())


def hyperparameters(method: type[Algorithm], entry: Mapping[str, Any]) -> dict[str, Any]:
    """An [[algorithm]] table's keys for the method, which may have a `label` or `preset` field."""
    own = method.model_fields.keys() - {"name"}
    return {key: value for key, value in entry.items() if key in own or key not in ENTRY_KEYS}


def label_of(entry: Mapping[str, Any]) -> str:
    return str(entry.get("label", plugins.name_of(entry["name"])))


def shown(value: Any) -> Any:
    """A swept value as a number or short text."""
    if isinstance(value, dict) and value:
        return " ".join(
            str(shown(v)) if k == "name" else f"{k}={shown(v)}" for k, v in value.items()
        )
    if isinstance(value, list):
        return f"[{', '.join(str(shown(item)) for item in value)}]"
    if value is None or isinstance(value, dict):
        return "none"
    if hasattr(value, "item") and not getattr(value, "ndim", 0):
        return value.item()
    return value if isinstance(value, int | float) else plugins.name_of(value)


def _as_entry(given: Any) -> dict[str, Any]:
    """An [[algorithm]] table from a table, or from an `Algorithm` with its fields set."""
    entry = dict(given) if isinstance(given, Mapping) else {"name": given}
    if "name" not in entry:
        raise InputError("algorithm: every [[algorithm]] table needs a name")
    if isinstance(entry["name"], int | float | list | dict):
        raise InputError(f"algorithm: name should be one method's name, not {entry['name']!r:.60}")
    if isinstance(instance := entry["name"], Algorithm):
        fields = {key: getattr(instance, key) for key in instance.model_fields_set}
        return fields | entry | {"name": type(instance)}
    return {key: _listed(value) for key, value in entry.items()}


def _listed(value: Any) -> Any:
    """Values to sweep may also come as a tuple or from numpy."""
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def _copied(value: Any) -> Any:
    """Tables and lists are copied; arrays, frames and graphs are shared."""
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, range):
        return list(value)
    return [_copied(item) for item in value] if isinstance(value, list) else value


def _flattened(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted keys. An empty table stays a value, which clears the one that it replaces."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict) and value:
            flat |= _flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _set(table: Any, path: list[Any], value: Any, key: str) -> None:
    if path[0] == "algorithm" and len(path) > 2:
        table, path = table["algorithm"][path[1]], path[2:]
    for part in path[:-1]:
        if part in ("codec", "optimizer", "aggregator", "attack") and isinstance(
            table.get(part), str
        ):
            table[part] = {"name": table[part]}
        table = table.setdefault(part, {})
        if not isinstance(table, dict):
            raise InputError(f"{key}: {part} is not a table")
    table[path[-1]] = _copied(value)
