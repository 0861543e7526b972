"""A changed scenario as TOML that keeps the comments and the layout of its file."""

import os
from pathlib import Path
from typing import Any

import tomlkit

from gossipnet.errors import InputError
from gossipnet.study.paths import with_files_moved
from gossipnet.study.scenario import Scenario


def as_toml(scenario: Scenario, path: Path) -> str:
    def from_the_new_folder(file: Path) -> str:
        return os.path.relpath(file, path.resolve().parent)

    tables = with_files_moved("", scenario.tables, scenario.folder, from_the_new_folder)
    document = tomlkit.parse(scenario.text)
    try:
        _update(document, document.unwrap(), tables)
    except (TypeError, ValueError) as error:
        raise InputError(f"this scenario cannot be written as TOML: {error}") from None
    # A table that is spread over the file, or has dotted keys, may not take an edit in place.
    text = document.as_string()
    is_faithful = Scenario(**tomlkit.parse(text).unwrap()).tables == tables
    return text if is_faithful else tomlkit.dumps(tables)


def _update(table: Any, was: dict[str, Any], now: dict[str, Any]) -> None:
    for key in was.keys() - now.keys():
        del table[key]
    for key, new in now.items():
        old = was.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            _update(table[key], old, new)
        elif key == "algorithm" and isinstance(old, list) and len(old) == len(new):
            for own in zip(table[key], old, new, strict=True):
                _update(*own)
        elif key not in was or old != new:
            table[key] = _on_lines(new) if key == "at" else new


def _on_lines(tables: list[dict[str, Any]]) -> Any:
    def inline(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        table = tomlkit.inline_table()
        table.update({key: inline(item) for key, item in value.items()})
        return table

    array = tomlkit.array()
    array.extend(map(inline, tables))
    return array.multiline(True)
