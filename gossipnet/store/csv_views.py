"""The four CSV files. They are made from the runs' own files, and never read back."""

import csv
import io
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet.agent import Array
from gossipnet.store import files
from gossipnet.store.records import TABLES, Header, RunRecord, TableRows

_CHUNK_ROWS = 2000
_FORMULA_STARTS = ("=", "+", "-", "@", "'", "\t", "\r")


def as_cell(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return "'" + text if text.startswith(_FORMULA_STARTS) else text


class CsvViews:
    """Rows stand in the order of the runs, so a run's follow once those before it are over."""

    def __init__(self, folder: Path, header: Header) -> None:
        self._folder, self._header = folder, header
        self._names: dict[str, list[str]] = {table: [] for table in TABLES}
        self._start_again()

    def _start_again(self) -> None:
        self._place = self._position = 0
        for table, names in self._names.items():
            self._path(table).unlink(missing_ok=True)
            if names:
                self._append(table, _line(names) + "\n")

    def catch_up(self, to_the_end: bool = False) -> None:
        runs = self._header.runs
        while self._place < len(runs):
            run = runs[self._place]
            if not self._add_new_rows(run):
                self._start_again()
            elif to_the_end or run.status not in ("pending", "running"):
                self._place += 1
                self._position = 0
            else:
                return

    def _add_new_rows(self, run: RunRecord) -> bool:
        """False if they bring a new column to a file that is begun."""
        lead = {"algorithm": run.algorithm, "trial": run.trial}
        tail = self._header.points[run.point].values | {"run": run.run}
        path = files.rows_path(self._folder, run.run)
        for rows in files.read_records(path, TableRows, run.rows_bytes, self._position):
            names = self._names[rows.table]
            if new := [name for name in lead | rows.columns | tail if name not in names]:
                names += new
                if len(names) > len(new):
                    return False
                self._append(rows.table, _line(names) + "\n")
            real_format = "%.12g" if rows.table == "rounds" else "%r"
            for at in range(0, len(next(iter(rows.columns.values()))), _CHUNK_ROWS):
                some = {
                    name: values[at : at + _CHUNK_ROWS] for name, values in rows.columns.items()
                }
                self._append(rows.table, _text(names, lead | tail, some, real_format))
        self._position = run.rows_bytes
        return True

    def _path(self, table: str) -> Path:
        return self._folder / f"{table}.csv"

    def _append(self, table: str, text: str) -> None:
        files.append_whole(self._path(table), text.encode(errors="backslashreplace"))


def _line(cells: list[Any]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(as_cell(cell) if isinstance(cell, str) else cell for cell in cells)
    return text.getvalue().removesuffix("\r\n")


def _text(
    names: list[str], constants: dict[str, Any], columns: dict[str, Array], real_format: str
) -> str:
    """Columns that do not vary are formatted once, which is most of them in rounds.csv."""
    cells, varying = [], []
    for name in names:
        if name not in columns:
            cells.append(_line([constants.get(name, "nan")]).replace("%", "%%"))
            continue
        values = columns[name]
        pattern = real_format if values.dtype.kind == "f" else "%d"
        if np.count_nonzero(values != values[0]):
            cells.append(pattern)
            varying.append(values.tolist())
        else:
            cells.append(pattern % values[0].item())
    row = ",".join(cells) + "\n"
    if not varying:
        return (row % ()) * len(next(iter(columns.values())))
    return "".join([row % values for values in zip(*varying, strict=True)])
