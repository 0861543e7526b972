"""A scenario's data, ready for the agents."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gossipnet.data.labels import encode_labels
from gossipnet.data.matrices import prepare
from gossipnet.data.partition import deal
from gossipnet.data.rows import Matrix, Rows, Task, checked_labels
from gossipnet.data.sources import join, read_sources
from gossipnet.data.table import DataTable
from gossipnet.errors import InputError

_DIGIT_HALVES = [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]


@dataclass
class Dataset:
    features: Matrix
    """float64 rows in agent order: a C-contiguous array, or a csr_array with sorted indices."""
    labels: np.ndarray
    """float64: -1 and +1, or 0 to C - 1, or values, according to the task."""
    offsets: np.ndarray
    """Agent i owns the rows offsets[i]:offsets[i + 1], at least one."""
    test_features: Matrix | None
    test_labels: np.ndarray | None
    classes: tuple[str, ...]
    """The names of the classes, in the order of their labels."""
    checksum: str
    notes: list[str]
    """What was decided about the data, for the run's summary."""
    row_shape: tuple[int, ...]


def load_dataset(
    table: DataTable,
    *,
    agents: int,
    seed: int,
    task: Task,
    folder: Path,
    as_given: bool = False,
    dealing_seed: int | None = None,
) -> Dataset:
    """Read, select, split, deal and scale. Relative paths start at `folder`.

    With `as_given`, arrays keep their dtype, and labels their values and shape, unless the table
    asks for something else.
    """
    generating, splitting, dealing = np.random.default_rng(seed % 2**64).spawn(3)
    dealing = dealing if dealing_seed is None else np.random.default_rng(dealing_seed)
    parts = read_sources(table, agents, task, Path(folder), generating)
    notes = parts.notes
    sets = [join(group) for group in (parts.train, parts.test) if group]
    train = sets[0]
    has_words = train.labels is not None and train.labels.dtype.kind == "U"
    keeps_labels = as_given and not (table.classes or has_words)
    task = "none" if keeps_labels else task
    _require_labels(sets, table, task, keeps_labels)
    if table.name == "digits" and task == "binary" and not table.classes:
        table = table.model_copy(update={"classes": _DIGIT_HALVES})
        notes.append("digits: 0-4 (label -1) against 5-9 (label +1)")
    labels, classes = encode_labels(sets, table.groups, task)
    kept = [np.flatnonzero(~np.isnan(values)) for values in labels]
    if table.test_fraction:
        sets, labels, kept = sets * 2, labels * 2, _split(kept[0], table.test_fraction, splitting)
    elif len(kept) > 1 and not len(kept[1]):
        raise InputError(f"{sets[1].origin}: no test row has a label in data.classes")

    if table.partition == "files":
        sizes = _sizes_by_file(parts.train, kept[0], agents)
    elif agents > len(kept[0]):
        raise InputError(
            f"{train.origin}: there are more agents ({agents:,}) than training rows "
            f"({len(kept[0]):,})"
        )
    else:
        discrete = bool(classes) or (keeps_labels and not (labels[0] % 1).any())
        order, sizes = deal(table, labels[0][kept[0]], agents, discrete, dealing)
        kept[0] = kept[0][order]
    del parts
    picks = list(zip(sets, kept, strict=True))
    if train.is_frame:
        from gossipnet.data.frames import encode_frames

        picks = encode_frames(picks, notes)
    is_plain = all(isinstance(rows.features, np.ndarray) for rows, _ in picks)
    if as_given and is_plain and table.scale == "none" and not table.intercept:
        matrices = [rows.features[order] for rows, order in picks]
    else:
        matrices = prepare(picks, table, notes)
    width = matrices[0].shape[1]
    keeps_shape = as_given and train.shape is not None and math.prod(train.shape) == width
    labels = list(map(_labels_as_given, sets)) if keeps_labels else labels
    labels = [values[rows] for values, rows in zip(labels, kept, strict=True)]
    offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)
    has_test = len(matrices) > 1
    return Dataset(
        features=matrices[0],
        labels=labels[0],
        offsets=offsets,
        test_features=matrices[1] if has_test else None,
        test_labels=labels[1] if has_test else None,
        classes=classes,
        checksum=_checksum([*matrices, *labels, offsets]),
        notes=_shorten(notes),
        row_shape=tuple(train.shape or ()) if keeps_shape else (width,),
    )


def _labels_as_given(rows: Rows) -> np.ndarray:
    if rows.targets is not None:
        return rows.targets
    return np.empty((len(rows), 0)) if rows.labels is None else rows.labels


def _require_labels(sets: list[Rows], table: DataTable, task: Task, may_be_many: bool) -> None:
    sorts = table.partition in ("sorted", "dirichlet")
    for rows in sets if sorts or not may_be_many else ():
        if rows.labels is None:
            checked_labels(rows.origin, rows.targets, len(rows))
    if may_be_many and len({_labels_as_given(rows).size > 0 for rows in sets}) > 1:
        raise InputError(f"{sets[0].origin} and {sets[1].origin}: only one has labels")
    if task != "none" or table.classes or sorts:
        for rows in sets:
            if rows.labels is None:
                hint = "name their IDX file with data.label" if rows.labels_apart else "y is needed"
                raise InputError(f"{rows.origin}: there are no labels; {hint}")


def _split(rows: np.ndarray, fraction: float, random: np.random.Generator) -> list[np.ndarray]:
    """Training and test rows, each in their first order."""
    held_out = random.permutation(len(rows)) < max(1, round(fraction * len(rows)))
    return [rows[~held_out], rows[held_out]]


def _sizes_by_file(parts: list[Rows], kept: np.ndarray, agents: int) -> np.ndarray:
    if len(parts) != agents:
        raise InputError(
            f"data.source: each agent needs one file, and there are {len(parts):,} for "
            f"{agents:,} agents; set data.partition to pool the rows and deal them anew"
        )
    sizes = np.diff(np.searchsorted(kept, np.cumsum([0, *map(len, parts)])))
    if not sizes.all():
        raise InputError(
            f"{parts[sizes.argmin()].origin}: data.classes and data.test_fraction leave this "
            "agent no training row"
        )
    return sizes


def _checksum(matrices: list[Matrix]) -> str:
    digest = hashlib.sha256()
    for matrix in matrices:
        digest.update(str(matrix.shape).encode())
        dense = isinstance(matrix, np.ndarray)
        for array in [matrix] if dense else [matrix.data, matrix.indices, matrix.indptr]:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def _shorten(notes: list[str], most: int = 12) -> list[str]:
    """A file per agent can repeat a note a thousand times."""
    notes = list(dict.fromkeys(notes))
    if len(notes) <= most:
        return notes
    return [*notes[: most // 2], f"({len(notes) - most} more notes)", *notes[-most // 2 :]]
