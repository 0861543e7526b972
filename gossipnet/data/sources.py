"""From the `source` and `test` keys to one set of training rows and one of test rows."""

import glob
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet.data import named, readers, synthetic
from gossipnet.data.rows import Rows, Task, from_arrays
from gossipnet.data.table import COLUMN_KEYS, NAMES, DataTable, is_dataset, is_pattern
from gossipnet.errors import InputError, unknown
from gossipnet.files import reading


@dataclass
class Parts:
    """A Rows for each file or object given."""

    train: list[Rows] = field(default_factory=list)
    test: list[Rows] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, train: Rows, test: Rows | None = None, notes: Iterable[str] = ()) -> None:
        self.train.append(train)
        self.test += [] if test is None else [test]
        self.notes += notes


def read_sources(
    table: DataTable, agents: int, task: Task, folder: Path, random: np.random.Generator
) -> Parts:
    own_test = table.test is None and not table.test_fraction
    parts = Parts()
    if table.context or table.name == "pydoc":
        raise InputError('data: a text needs problem.loss = "torch"')
    if table.name == "digits":
        parts.add(named.read_digits())
    elif table.name == "synthetic":
        parts.add(synthetic.generate(table, agents, task, random))
    elif table.name:
        parts.add(*named.read_named(table.name, table, own_test))
    else:
        parts = _read_all(table.source, "data.source", table, folder)
    first = parts.train[0]
    idle = [] if first.is_frame else table.changed(COLUMN_KEYS)
    if idle := [key for key in idle if key != "label" or not first.labels_apart]:
        raise InputError(f"data.{idle[0]} applies to CSV and other tables, not {first.origin}")
    if not own_test:
        parts.test = []
    if table.test is not None and table.test is not False:
        # `label` names the training images' labels; test images have their own beside them.
        settings = table.model_copy(update={"label": None}) if first.labels_apart else table
        test = _read_all(table.test, "data.test", settings, folder)
        parts.test, parts.notes = test.train, parts.notes + test.notes
    _align(parts.train + parts.test)
    return parts


def _read_all(source: Any, key: str, table: DataTable, folder: Path) -> Parts:
    parts = Parts()
    for index, item in enumerate(source if isinstance(source, list) else [source]):
        origin = f"{key}[{index}]" if isinstance(source, list) else key
        if is_dataset(item):
            raise InputError(f'{origin}: a {type(item).__name__} needs problem.loss = "torch"')
        if isinstance(item, str):
            for path in paths_of(item, key, folder):
                parts.add(*readers.read_file(path, table))
            continue
        features, labels = item if isinstance(item, tuple) else (item, None)
        if hasattr(features, "columns"):
            from gossipnet.data.frames import from_frame

            rows, notes = from_frame(origin, features, table, labels)
            parts.add(rows, None, notes)
        else:
            parts.add(from_arrays(origin, features, labels))
    return parts


def paths_of(text: str, key: str, folder: Path) -> list[Path]:
    given = Path(text).expanduser() if text.startswith("~/") else Path(text)
    path = folder / given
    if is_pattern(text):
        matches = glob.glob(str(given).replace("[", "[[]"), root_dir=folder)
        paths = [folder / match for match in sorted(matches, key=_natural)]
        if paths := [path for path in paths if path.is_file()]:
            return paths
        raise InputError(f"{key}: no file matches {path}")
    with reading(path):
        if path.is_file():
            return [path]
        if path.is_dir():
            raise InputError(f'{key}: {path} is a folder; for a file per agent write "{given}/*"')
        if path.exists():
            raise InputError(f"{key}: {path} is not a regular file")
    could_be_name = key == "data.source" and re.fullmatch(r"[\w-]+", text)
    hint = f", and {unknown('data set', text, NAMES)}" if could_be_name else ""
    raise InputError(f"{key}: no such file {path}{hint}")


def _natural(name: str) -> list[Any]:
    """Sorts shard2 before shard10."""
    pieces = re.split(r"(\d+)", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _align(parts: list[Rows]) -> None:
    """Give all parts the same columns."""
    first = parts[0]
    if other := next((rows for rows in parts if rows.is_frame != first.is_frame), None):
        raise InputError(f"{first.origin} and {other.origin}: only one has columns with names")
    if first.is_frame:
        from gossipnet.data.frames import align_frames

        return align_frames(parts)
    unsized = [rows for rows in parts if rows.open_width]
    if not any((rows.features.indices == 0).any() for rows in unsized):
        for rows in unsized:
            rows.features = rows.features[:, 1:]
    widest = max(parts, key=lambda rows: rows.features.shape[1])
    width = widest.features.shape[1]
    if width == 0:
        raise InputError(f"{first.origin}: there are no features")
    for rows in parts:
        if rows.open_width:
            rows.features.resize((len(rows), width))
        elif rows.features.shape[1] != width:
            raise InputError(
                f"{rows.origin} has {rows.features.shape[1]:,} features, "
                f"and {widest.origin} has {width:,}"
            )


def join(parts: list[Rows]) -> Rows:
    """Aligned parts, one under the other."""
    first = parts[0]
    if len(parts) == 1:
        return first
    kinds = [None if rows.labels is None else rows.labels.dtype.kind for rows in parts]
    for rows, kind in zip(parts, kinds, strict=True):
        if kind != kinds[0]:
            raise InputError(f"{first.origin} and {rows.origin} have different kinds of label")
    blocks = [rows.features for rows in parts]
    if first.is_frame:
        import pandas as pd

        features = pd.concat(blocks)
    elif all(isinstance(block, np.ndarray) for block in blocks):
        features = np.concatenate(blocks)
    else:
        from scipy.sparse import csr_array, vstack

        features = vstack([csr_array(block, dtype=np.float64) for block in blocks], format="csr")
    labels = [rows.labels for rows in parts if rows.labels is not None]
    origin = f"{first.origin} and {len(parts) - 1:,} more"
    joined = np.concatenate(labels) if labels else None
    targets = [rows.targets for rows in parts if rows.targets is not None]
    shapes = {own.shape[1:] for own in targets}
    if len(shapes) > 1 and joined is None:
        raise InputError(f"{origin}: their labels have different shapes")
    as_given = np.concatenate(targets) if len(targets) == len(parts) and len(shapes) == 1 else None
    return replace(
        first, origin=origin, features=features, labels=joined, targets=as_given, disposable=True
    )
