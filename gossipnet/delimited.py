"""Tables in text as people save them: the one rule for separators, gaps and marks in numbers."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from gossipnet.errors import InputError

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>"})
"""Spellings of a missing cell, in lower case. "None" and "-" are often real categories."""
NO_VALUE = MISSING | {"-", "none"}
"""The same where only a number could stand."""
NUMBER = re.compile(r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|inf|infinity)", re.I | re.ASCII)

# Commas come late because they may be decimal marks, and spaces last because texts have them.
_SEPARATORS = "\t;|, "
_GROUPED = {
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_NUMERAL = re.compile(r"[+-]?\d*[.,][\d.,]*\d(?=(?:[eE][+-]?\d+)?[^\d.,]*$)")
# A spreadsheet's #REF! or #N/A is no comment.
_COMMENT = re.compile(r'(?m)^[ \t"]*(?:%|//|sep=|#(?![A-Z/0]+[!?]|N/A)).*|[ \t]#(?:[ \t].*)?$')


class LineError(InputError):
    """A fault whose message starts with its line, and still lacks the file's name."""


class Row(NamedTuple):
    line: int
    cells: list[str]


def split_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that are not blank."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            cells = [*map(str.strip, cells)]
            if any(cells):
                yield Row(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise LineError(f"line {number}: {error}") from None


def find_separator(lines: list[str], suits: Callable[[list[Row]], bool] | None = None) -> str:
    """The first separator that cuts three lines in four alike, or else the one that comes nearest.

    Commas and spaces also occur within cells, so they give way to one whose rows `suits` accepts.
    """
    rows = {separator: [*split_rows(lines, separator)] for separator in _SEPARATORS}

    def agreement(separator: str) -> float:
        widths = Counter(len(cells) for _, cells in rows[separator] if len(cells) > 1)
        return min(0.75, max(widths.values(), default=0) / max(len(rows[separator]), 1))

    ranked = sorted(_SEPARATORS, key=agreement, reverse=True)
    if suits and ranked[0] in ", ":
        return next((separator for separator in ranked if suits(rows[separator])), ranked[0])
    return ranked[0]


def read_table(text: str, suits: Callable[[list[Row]], bool]) -> tuple[list[Row], str]:
    """A table of links or agents, without comments and empty outer columns; and its separator."""
    lines = _COMMENT.sub("", unicodedata.normalize("NFKC", text)).splitlines(keepends=True)
    filled = (line for line in lines if line.strip(f'{_SEPARATORS}"\n'))
    separator = find_separator([*islice(filled, 100)], suits)
    rows = [*split_rows(lines, separator)]
    for line, cells in rows if '"' in text else ():
        if "\n" in "".join(cells):
            raise LineError(f"line {line}: a quotation mark is not closed")
    for edge in (0, -1):
        while rows and not any(cells[edge] for _, cells in rows):
            for _, cells in rows:
                del cells[edge]
    return rows, separator


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.replace(",", ".")) or _GROUPED[","].fullmatch(cell))


def number_marks(
    rows: Iterable[Row], separator: str, given: str | None, remedy: str
) -> tuple[str, str | None]:
    """The decimal mark, and the thousands mark if the numbers have one."""
    clear = {".": 0, ",": 0}
    doubtful: dict[str, str] = {}
    for line, cells in rows:
        for cell in cells:
            for mark, other in (",.", ".,"):
                if mark not in cell:
                    continue
                if _GROUPED[mark].fullmatch(cell):
                    doubtful.setdefault(mark, f"line {line}: {cell!r}")
                    clear[other] += other in cell or cell.count(mark) > 1
                elif other not in cell and is_number(cell):
                    clear[mark] += 1
    # Files with semicolons often come from places where 3.750 is a whole number.
    unsure = [place for mark, place in doubtful.items() if mark == "," or separator == ";"]
    if unsure and not given and not any(clear.values()):
        raise LineError(f"{unsure[0]} is ambiguous, with a decimal or a thousands mark; {remedy}")
    decimal = given or ("," if clear[","] > clear["."] else ".")
    other = "." if decimal == "," else ","
    # Where the other mark is also seen as a decimal mark, dropping it would change values.
    return decimal, other if other in doubtful and not clear[other] else None


def plain_numbers(rows: list[Row], separator: str, names: Collection[int] = ()) -> None:
    """Rewrite numbers with a decimal point and no thousands mark, except in the columns `names`."""
    if separator != ";" and not any("," in "".join(cells) for _, cells in rows):
        return
    found = [
        (row, column, numeral[0])
        for row in rows
        for column, cell in enumerate(row.cells)
        if column not in names and (numeral := _NUMERAL.match(cell))
    ]
    # Where no comma says otherwise, 12.345 is a measured time; 2.500 may be a round rate.
    if not any("," in text for *_, text in found) and any(text[-1] != "0" for *_, text in found):
        return
    numerals = (Row(row.line, [text]) for row, _, text in found)
    remedy = "write decimals with a point and other than three digits, and thousands with no mark"
    _, thousands = number_marks(numerals, separator, None, remedy)
    for row, column, text in found:
        grouped = thousands and _GROUPED[thousands].fullmatch(text)
        plain = text.replace(thousands, "") if thousands and grouped else text
        row.cells[column] = row.cells[column].replace(text, plain.replace(",", "."), 1)
