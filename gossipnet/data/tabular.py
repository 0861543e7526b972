"""Data files with columns, which pandas reads: Parquet, and CSV as people save it."""

import warnings
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import pandas as pd

from gossipnet.data.frames import LABEL_NAMES, from_frame
from gossipnet.data.rows import Rows
from gossipnet.data.table import DataTable
from gossipnet.delimited import (
    MISSING,
    LineError,
    Row,
    find_separator,
    is_number,
    number_marks,
    split_rows,
)
from gossipnet.errors import InputError
from gossipnet.files import open_bytes, open_text


def read_parquet(path: Path, table: DataTable) -> tuple[Rows, list[str]]:
    try:
        with open_bytes(path) as stream:
            frame = pd.read_parquet(stream)
    except ImportError:
        raise InputError(f"{path}: Parquet needs pyarrow: pip install pyarrow") from None
    # A named index is a column, as it would be in a CSV file.
    return from_frame(str(path), frame.reset_index(drop=None in frame.index.names), table)


def read_csv(path: Path, table: DataTable) -> tuple[Rows, list[str]]:
    """The first lines show the layout."""
    with open_text(path) as stream:
        lines = [*islice(stream, 20), *stream.readlines(2**16)]
    separator = find_separator(lines)
    sample = list(split_rows(lines, separator))
    widths = Counter(len(cells) for _, cells in sample if len(cells) > 1)
    width = max(widths, key=widths.__getitem__, default=0)
    if not width or widths[width] < 0.3 * len(sample):
        raise InputError(
            f"{path}: found neither columns (separated by commas, semicolons, tabs or spaces) "
            "nor LIBSVM's index:value pairs"
        )
    # Spreadsheets can save empty columns around a table, which say nothing about a row's kind.
    full = [cells for _, cells in sample if len(cells) == width]
    used = sum(any(column) for column in zip(*full, strict=True))
    start = next((i for i, (_, cells) in enumerate(sample) if not _is_title(cells, width, used)), 0)
    titles, sample = sample[:start], sample[start:]
    header = _has_header(sample, table) if table.header is None else table.header
    if not header:
        # Without a header below it, a line of several cells is a damaged row, not a title.
        _require_width((row for row in titles if sum(map(bool, row.cells)) > 1), width)
    _require_width(sample[:2], width)
    body = sample[1:] if header else sample
    if not body:
        raise InputError(f"{path}: there are no rows below the header")
    remedy = 'set data.decimal to the decimal mark of this file, "." or ","'
    decimal, thousands = number_marks(body, separator, table.decimal, remedy)

    def require_full_rows() -> None:
        with open_text(path) as stream:
            below = (row for row in split_rows(stream, separator) if row.line >= body[0].line)
            _require_width(below, width)

    with open_text(path) as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        for _ in range(body[0].line - 1):
            stream.readline()
        try:
            frame = pd.read_csv(
                stream,
                sep=r"\s+" if separator == " " else separator,
                header=None,
                decimal=decimal,
                thousands=thousands,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[*MISSING, *map(str.upper, MISSING), "NaN"],
                low_memory=decimal == ".",
            )
        except pd.errors.ParserError:
            require_full_rows()
            raise
    frame.index += body[0].line
    frame = frame.dropna(how="all")
    if frame.iloc[:, -1].isna().any():  # pandas pads a short row, which would pass for gaps.
        require_full_rows()

    notes = [f"{path}: skipped the title above line {sample[0].line}"] if titles else []
    notes += [] if header else [f"{path}: read as having no header"]
    frame = _name_columns(frame, sample[0].cells if header else None, notes)
    rows, more = from_frame(str(path), frame, table, unit="line", decimal=decimal)
    return rows, notes + more


def _is_title(cells: list[str], width: int, used: int) -> bool:
    filled = [cell for cell in cells if cell]
    if cells[0].startswith("#") and len(cells) != width:
        return True
    short = len(filled) == 1 or 2 * len(filled) <= used or len(cells) < width - 1
    return short and not is_number(filled[0])


def _has_header(sample: list[Row], table: DataTable) -> bool:
    first = sample[0].cells
    below = [cells for _, cells in sample[1:51] if len(cells) == len(first)]
    # pandas numbers the columns of an array from 0.
    numbered = [cell for cell in first if cell][:-1]
    if len(numbered) >= 3 and numbered == [str(index) for index in range(len(numbered))]:
        return True
    unique = set(first).difference(*below)
    if table.label in first or LABEL_NAMES.intersection(map(str.lower, unique)):
        return True
    above_numbers = []
    for name, *cells in zip(first, *below, strict=True):
        present = [cell for cell in cells if cell.lower() not in MISSING]
        if name.lower() not in MISSING and 2 * sum(map(is_number, present)) > len(present):
            above_numbers.append(name)
    if words := [name for name in above_numbers if not is_number(name)]:
        if 2 * len(words) > len(above_numbers):
            return True
        raise LineError(
            f"line {sample[0].line}: {words[0]!r:.40} stands among numbers; correct it, "
            "or set data.header = true if this line names the columns"
        )
    # With no word above numbers, only a row of words that never recur is a header.
    return all(name in unique and not is_number(name) for name in first if name)


def _require_width(rows: Iterable[Row], width: int) -> None:
    for line, cells in rows:
        if len(cells) != width:
            raise LineError(f"line {line}: {len(cells)} cells, where most lines have {width}")


def _name_columns(frame: pd.DataFrame, header: list[str] | None, notes: list[str]) -> pd.DataFrame:
    """Name the columns. Of those that have no name, drop the empty ones and a saved index."""
    names = header or [""] * frame.shape[1]
    keep = [bool(name) or frame[index].notna().any() for index, name in enumerate(names)]
    for index, name in enumerate(header or ()):  # Each save with pandas adds one.
        is_index = name.startswith("Unnamed: 0") or (index == 0 and not name)
        if not (is_index and keep[index] and frame[index].is_unique):
            break
        keep[index] = False
        place = f"column {index + 1}" if index else "the first column"
        notes.append(f"{place} has no name and was taken for row numbers")
    numbered = [name or str(index + 1) for index, name in enumerate(names)]
    return frame.set_axis(numbered, axis=1).loc[:, keep]
