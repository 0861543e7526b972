"""Values for links and agents from a table with a header row."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gossipnet import units
from gossipnet.delimited import NO_VALUE, Row, plain_numbers, read_table
from gossipnet.errors import InputError
from gossipnet.files import file_format, open_text, reading
from gossipnet.network.table import AgentOverride, LinkOverride
from gossipnet.topology.sketch import loosely, whole_number

_FREE_TEXT = re.compile(r"(comment|description|label|name|note|remark)s?\d*")


def read_text(path: Path) -> str:
    with reading(path), open_text(path) as stream:
        file_format(path, ["text"])
        return stream.read()


def _heading(cell: str) -> tuple[str, str]:
    """A column's key and unit, as in "Latency (ms)" or "bandwidth_Mbps"."""
    key, *unit = units.words(re.sub(r"(?i)packet[-_ ]?loss", "packetloss", cell)) or [""]
    return key.lower().replace("packetloss", "packet_loss"), " ".join(unit)


def _entries(
    text: str, file: str, keys: tuple[str, ...]
) -> list[tuple[str, list[str], dict[str, Any]]]:
    """Each row's place, its cells under `keys`, and its other filled cells."""

    def headers(rows: list[Row]) -> Iterator[Row]:
        return (row for row in rows if {*keys} <= {_heading(cell)[0] for cell in row.cells})

    with reading(file):
        rows, separator = read_table(text, lambda sample: any(headers(sample)))
        if (header := next(headers(rows), None)) is None:
            raise InputError(f"{file}: no header row with the columns {' and '.join(keys)}")
        columns, column_units = zip(*map(_heading, header.cells), strict=True)
        if repeated := [column for column in columns if column and columns.count(column) > 1]:
            raise InputError(f"{file}: two columns are called {repeated[0]}")
        if "min" in map(str.lower, column_units):
            raise InputError(f"{file}: min in a column's name may mean minimum; give another unit")
        if not (rows := rows[rows.index(header) + 1 :]):
            raise InputError(f"{file}: no rows below the header")
        texts = [at for at, key in enumerate(columns) if key in keys or _FREE_TEXT.fullmatch(key)]
        plain_numbers(rows, separator, texts)
    entries = []
    seen: dict[tuple[str, ...], Any] = {}
    for line, cells in rows:
        place = f"{file}, line {line}"
        values = {}
        for at, cell in enumerate(cells):
            if cell and not (at < len(columns) and columns[at]):
                raise InputError(f"{place}: {cell!r:.40} has no column name")
            if at not in texts and cell.lower() not in NO_VALUE:
                values[columns[at]] = units.with_unit(cell, column_units[at])
        by_column = dict(zip(columns, cells, strict=False))
        names = [_name(by_column.get(key, "")) for key in keys]
        if "" in names:
            raise InputError(f"{place}: {keys[names.index('')]} is empty")
        first, earlier = seen.setdefault(_identity(names), (line, values))
        if earlier != values:
            raise InputError(f"{place}: line {first} has other values for {' to '.join(names)}")
        entries.append((place, names, values))
    return entries


def _name(cell: str) -> str:
    """numpy and pandas write the agent 7 as 7.0."""
    number = whole_number(cell) if "." in cell else None
    return cell if number is None else str(number)


def _identity(names: list[str]) -> tuple[str, ...]:
    return tuple(map(loosely, names))


def read_links(text: str, file: str) -> list[tuple[str, LinkOverride]]:
    """A row sets both directions of its link, unless the other has a row of its own."""
    rows = _entries(text, file, ("source", "target"))
    reverses = {_identity(ends[::-1]) for _, ends, _ in rows}
    links = []
    for place, ends, values in rows:
        link = {"between": ends, "one_way": _identity(ends) in reverses}
        links.append((place, LinkOverride.parse(values | link, place)))
    return links


def read_agents(text: str, file: str) -> list[tuple[str, AgentOverride]]:
    return [
        (place, AgentOverride.parse(values | {"id": name}, place))
        for place, (name,), values in _entries(text, file, ("agent",))
    ]
