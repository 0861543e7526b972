"""What was run, as rows of a table with a column per folder."""

from collections.abc import Mapping
from typing import Any

from gossipnet.analysis.wording import shortened
from gossipnet.store.folder import Folder
from gossipnet.store.records import Header

_MOST_METHODS = 100


def settings_of(folders: list[Folder]) -> dict[str, list[str]]:
    columns = [_rows(folder.header) for folder in folders]
    keys = dict.fromkeys(key for column in columns for key in column)
    ordered = sorted(keys, key=lambda key: key.startswith("method "))
    return {key: [column.get(key, "") for column in columns] for key in ordered}


def _rows(header: Header) -> dict[str, str]:
    points = header.points
    scenario = dict(points[0].scenario)
    methods = scenario.pop("algorithm")
    tables = {key: value for key, value in scenario.items() if isinstance(value, dict)}
    rows = {"scenario": {key: value for key, value in scenario.items() if key not in tables}}
    rows["sweep"] = {
        key: list(dict.fromkeys(str(point.values[key]) for point in points))
        for key in points[0].values
    }
    rows |= {key: table for key, table in tables.items() if key != "tune"}
    rows |= {"derived": points[0].facts, "run with": header.options | header.libraries}
    for method in methods[:_MOST_METHODS]:
        rows[f"method {method['label']}"] = method | {"label": None}
    if len(methods) > _MOST_METHODS:
        rows["method ..."] = {"more in run.json": len(methods) - _MOST_METHODS}
    return {key: shortened(text, 1000) for key, row in rows.items() if (text := _pairs(row))}


def _pairs(table: Mapping[str, Any]) -> str:
    given = {key: value for key, value in table.items() if value not in (None, [], {})}
    return ", ".join(f"{key} = {_value(value)}" for key, value in given.items())


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + _pairs(value) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value[:20])) + (", ...]" if value[20:] else "]")
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.6g}" if isinstance(value, float) else str(value)
