"""Tables with named columns: the label, categories and missing cells."""

import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from gossipnet.data.labels import fold
from gossipnet.data.rows import LARGEST_VALUE, Rows, checked_labels, label_text, unusable
from gossipnet.data.table import DataTable
from gossipnet.delimited import MISSING, NUMBER
from gossipnet.errors import InputError, unknown
from gossipnet.units import words

LABEL_NAMES = {"label", "class", "target"}
_DRESSED_NUMBER = re.compile(r"[-+(\u2212$€£\s]*\d[\d.,'\u2019\s]*[-%$€£)]?")
_TRUTH = {"false": 0.0, "true": 1.0}


def from_frame(
    origin: str,
    frame: Any,
    table: DataTable,
    labels: Any = None,
    *,
    unit: str = "row",
    decimal: str = ".",
) -> tuple[Rows, list[str]]:
    """Rows whose columns are each float64 or text. Messages call the frame's index `unit`."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{origin}: convert this {type(frame).__name__} to a pandas DataFrame")
    names = [str(name).strip() for name in frame.columns]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{origin}: two columns are named {twice!r}")
    ignored = {_find(origin, "ignore", column, names) for column in table.ignore}
    categorical = {_find(origin, "categorical", column, names) for column in table.categorical}
    notes = []
    label = None
    if labels is None and table.label is not False:
        if table.label is not None:
            label = _find(origin, "label", table.label, names)
        elif candidates := [name for name in names if name not in ignored]:
            label = _default_label(candidates)
            which = "last column," if label == candidates[-1] else "column named"
            notes.append(f"the label is the {which} {label!r}")
    if not len(frame) or not set(names) - ignored - {label}:
        raise InputError(f"{origin}: there are no {'features' if len(frame) else 'rows'}")

    columns = {}
    for name, (_, cells) in zip(names, frame.items(), strict=True):
        if name not in ignored or name == label:
            where = f"{origin}, column {name!r}, {unit}"
            columns[name] = _typed(cells, where, name in categorical, decimal)
    typed = pd.DataFrame(columns)
    gaps = typed.isna()
    if table.missing == "error" and gaps.any(axis=None):
        row, column = np.argwhere(gaps.to_numpy())[0]
        raise InputError(
            f"{origin}, column {typed.columns[column]!r}, {unit} {frame.index[row]}: the cell is "
            'missing, and data.missing is "error"'
        )
    labels = checked_labels(origin, labels, len(typed))
    incomplete = gaps if table.missing == "drop" else gaps[[label] if label else []]
    keep = ~incomplete.to_numpy().any(axis=1)
    if not keep.all():
        lack = "a missing cell" if table.missing == "drop" else "no label"
        if not keep.any():
            raise InputError(f"{origin}: every row has {lack}")
        notes.append(f"{origin}: dropped {(~keep).sum():,} rows with {lack}")
        typed, labels = typed[keep], None if labels is None else labels[keep]
    if label:
        labels = checked_labels(origin, typed.pop(label).to_numpy(), len(typed))
    return Rows(origin, typed, labels, label_column=label), notes


def _default_label(names: list[str]) -> str:
    """The last column that is called a label. Amid the others, "class" is more often a feature."""
    amid = {name for name in names[1:-1] if name.lower() == "class"}
    named = [name for name in names if name.lower() in LABEL_NAMES and name not in amid]
    return (named or names)[-1]


def _find(origin: str, key: str, column: str | int, names: list[str]) -> str:
    wanted = str(column).strip()
    if wanted in names:
        return wanted
    if isinstance(column, int):
        if not 1 <= column <= len(names):
            raise InputError(f"data.{key}: {origin} has columns 1 to {len(names)}, not {column}")
        return names[column - 1]
    alike = [name for name in names if name.casefold() == wanted.casefold()]
    if len(alike) != 1:
        raise InputError(f"data.{key}: {origin}: {unknown('column', column, names):.300}")
    return alike[0]


def _typed(cells: pd.Series, where: str, categorical: bool, decimal: str) -> np.ndarray:
    """A column as floats with NaN, or as texts with None."""
    if cells.dtype.kind in "cmM":
        raise InputError(f"{where} {cells.index[0]}: convert {cells.dtype} to real numbers first")
    if is_numeric_dtype(cells) and not categorical:
        values = cells.to_numpy(np.float64, na_value=np.nan)
    else:
        try:
            codes, distinct = pd.factorize(cells)
        except TypeError:
            raise InputError(f"{where}s: a cell should hold one number or one text") from None
        texts = [label_text(x) if isinstance(x, float) else str(x).strip() for x in distinct]
        # The last entry is for the code -1, a missing cell.
        known = [None if text.lower() in MISSING else text for text in texts] + [None]
        numbers = np.array([_number(word, decimal) for word in known])
        present = np.array([word is not None for word in known])[codes]
        stray = present & np.isnan(numbers)[codes]
        numeric_look = np.array([bool(_DRESSED_NUMBER.fullmatch(word or "")) for word in known])
        numeric = (numeric_look | ~np.isnan(numbers))[codes]
        if categorical or (stray.any() and 2 * numeric.sum() < present.sum()):
            return np.array(known, object)[codes]
        if stray.any():
            row = stray.argmax()
            raise InputError(
                f"{where} {cells.index[row]}: {known[codes[row]]!r:.40} is not a plain number; "
                "correct it, or list the column in data.categorical or data.ignore"
            )
        values = numbers[codes]
    if (huge := np.abs(values) > LARGEST_VALUE).any():
        row = huge.argmax()
        raise InputError(f"{where} {cells.index[row]}: holds {unusable(values[row])}")
    return values


def _number(word: str | None, decimal: str) -> float:
    if word is None or (decimal == "," and "." in word):
        return np.nan
    word = word.replace(decimal, ".").replace("\u2212", "-")
    return float(word) if NUMBER.fullmatch(word) else _TRUTH.get(word.lower(), np.nan)


def align_frames(parts: list[Rows]) -> None:
    """Give all frames the columns of the first, in its order and of one kind each."""
    first = parts[0]
    names = list(first.features.columns)
    spelling = {name.casefold(): name for name in names} | {name: name for name in names}
    for rows in parts[1:]:
        frame = rows.features.rename(
            columns=lambda x: spelling.get(x, spelling.get(x.casefold(), x))
        )
        if odd := sorted(set(names) ^ set(frame.columns)):
            raise InputError(
                f"{first.origin} and {rows.origin}: only one has the feature column {odd[0]!r}"
            )
        rows.features = frame[names]
    with_text = {name: rows.origin for rows in parts for name in _text_columns(rows.features)}
    for rows in parts:
        for name, other in with_text.items():
            if is_numeric_dtype(rows.features[name]) and rows.features[name].notna().any():
                raise InputError(
                    f"column {name!r} holds numbers in {rows.origin} and text in {other}; "
                    "correct it, or list it in data.categorical"
                )


def _text_columns(frame: pd.DataFrame) -> list[str]:
    return [str(name) for name, dtype in frame.dtypes.items() if not is_numeric_dtype(dtype)]


def encode_frames(
    picks: list[tuple[Rows, np.ndarray]], notes: list[str]
) -> list[tuple[Rows, np.ndarray]]:
    """The picked rows as numbers. Means and categories come from the first, the training rows."""
    origin = picks[0][0].origin
    count = len(picks[0][1])
    frame = pd.concat([rows.features.iloc[order] for rows, order in picks])
    ids = [name for name, cells in frame.items() if _identifies_rows(name, cells.iloc[:count])]
    if 0 < len(ids) < frame.shape[1]:
        frame = frame.drop(columns=ids)
        notes.append(f"left out {', '.join(map(repr, ids))}, which only identifies the rows")
    text = _text_columns(frame)
    # A cell fills one place of its row: its column's, or that of its category.
    values = np.empty(frame.shape)
    places = np.zeros(frame.shape if text else (1, frame.shape[1]), np.int64)
    width = 0
    for index, (name, cells) in enumerate(frame.items()):
        places[:, index] = width
        if name in text:
            codes, size = _categories(cells, count, f"{origin}, column {name!r}")
            values[:, index] = codes >= 0
            places[:, index] += np.maximum(codes, 0)
            width += size
        else:
            mean = cells.iloc[:count].mean()
            values[:, index] = cells.fillna(0.0 if np.isnan(mean) else mean)
            width += 1
    if filled := int(frame.isna().to_numpy().sum()):
        notes.append(f"filled {filled:,} missing cells (training mean, or no category)")
    matrix: Any = values
    if text:
        from scipy.sparse import csr_array

        starts = np.arange(len(frame) + 1) * frame.shape[1]
        matrix = csr_array((values.ravel(), places.ravel(), starts), (len(frame), width))
        notes.append(f"one feature for each category of {', '.join(text):.200}")
    blocks = [matrix[:count], matrix[count:]]
    return [
        (Rows(rows.origin, block, None, disposable=True), np.arange(len(order)))
        for (rows, order), block in zip(picks, blocks, strict=False)
    ]


def _identifies_rows(name: str, cells: pd.Series) -> bool:
    """As a feature, such a column gives away the label of a file that is sorted by it."""
    if "id" not in map(str.lower, words(name)[-1:]):
        return False
    measured = is_numeric_dtype(cells) and (cells.dropna() % 1).any()
    return not measured and cells.nunique() > 0.9 * len(cells)


def _categories(cells: pd.Series, training: int, where: str) -> tuple[np.ndarray, int]:
    """Each cell's category, or -1 for one that is missing or not in the training rows."""
    folded = cells.map(fold, na_action="ignore")
    known = pd.Index(sorted(folded.iloc[:training].dropna().unique()))
    if len(known) > max(20, training // 2):
        raise InputError(
            f"{where}: {len(known):,} different texts such as {cells.dropna().iloc[0]!r:.40} in "
            f"{training:,} rows are not categories; list the column in data.ignore"
        )
    return known.get_indexer(folded), max(1, len(known))
