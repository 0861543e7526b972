"""From a source's labels to the numbers that a task needs."""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gossipnet.data.rows import Rows, Task, label_text, listing
from gossipnet.data.table import Label
from gossipnet.errors import InputError

MAX_CLASSES = 10_000


def encode_labels(
    sets: list[Rows], groups: Sequence[Sequence[Label]], task: Task
) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """The labels of the training set and any test set, and the names of the classes.

    A row outside `groups` gets NaN.
    """
    given = [np.zeros(len(rows)) if rows.labels is None else rows.labels for rows in sets]
    origin = sets[0].origin
    is_text = given[0].dtype.kind == "U"
    if sets[0].label_column:
        origin += f", label column {sets[0].label_column!r}"
    if task == "regression":
        for rows, labels in zip(sets, given, strict=True):
            if labels.dtype.kind == "U":
                raise InputError(
                    f"{rows.origin}: regression needs numbers as labels, "
                    f"not {listing(np.unique(labels), 4)}"
                )
        if any(len(group) > 1 for group in groups):
            raise InputError("data.classes: groups of classes have no meaning in regression")
    as_values = task == "regression" or (task == "none" and not is_text)
    if as_values and not groups:
        return [given[0], *(x if task == "regression" else np.zeros(len(x)) for x in given[1:])], ()

    found = np.unique(given[0]).tolist()
    tested = [labels for labels in given[1:] if labels.dtype.kind == given[0].dtype.kind]
    in_test = np.unique(tested).tolist()
    chosen = _choose(found, in_test, groups, origin) if groups else _spellings(found)
    chosen.sort(key=lambda group: max(map(fold, group)))
    names = tuple(", ".join(map(label_text, _distinct(group))) for group in chosen)
    if task in ("binary", "multiclass"):
        _check_count(chosen, task, "data.classes" if groups else origin)
    values = [-1, 1] if task == "binary" else range(len(chosen))
    code = {
        fold(label): label if task == "regression" else value
        for value, group in zip(values, chosen, strict=True)
        for label in group
    }
    encoded = []
    for rows, labels in zip(sets, given, strict=True):
        distinct, inverse = np.unique(labels, return_inverse=True)
        codes = np.array([code.get(fold(label), np.nan) for label in distinct.tolist()], float)
        if not groups and np.isnan(codes).any():
            if task != "none":
                raise InputError(
                    f"{rows.origin}: the labels {listing(distinct[np.isnan(codes)])} are not "
                    f"among those of the training rows ({listing(found)}); groups in data.classes "
                    "can join two spellings of a class"
                )
            codes[:] = 0
        encoded.append(codes[inverse])
    return encoded, () if task in ("regression", "none") else names


def fold(label: Any) -> Any:
    """Male and male are one word, but the letters A and a may well be two classes."""
    if not isinstance(label, str):
        return label
    label = unicodedata.normalize("NFKC", label)
    return label.casefold() if len(label) > 1 else label


def _spellings(labels: list[Any]) -> list[list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for label in labels:
        groups.setdefault(fold(label), []).append(label)
    return list(groups.values())


def _distinct(labels: list[Any]) -> list[Any]:
    return [spellings[0] for spellings in _spellings(sorted(labels))]


def _choose(
    found: list[Any], in_test: list[Any], groups: Sequence[Sequence[Label]], origin: str
) -> list[list[Any]]:
    """`groups` as the data spells them. Each needs one label of the training rows, `found`."""
    spelling = {fold(label): label for label in [*in_test, *found]}
    taken = set()

    def match(wanted: Label) -> Any:
        key: Any = fold(label_text(wanted))
        if not isinstance(found[0], str):
            with suppress(ValueError):
                key = float(wanted)
        if key not in spelling:
            raise InputError(
                f"data.classes: {origin} has no label {wanted!r}; it has {listing(found)}"
            )
        if key in taken:
            raise InputError(f"data.classes: {wanted!r} is given twice")
        taken.add(key)
        return spelling[key]

    chosen = [[match(label) for label in group] for group in groups]
    if untrained := [group for group in chosen if set(found).isdisjoint(group)]:
        raise InputError(f"data.classes: only test rows have the label {listing(untrained[0])}")
    return chosen


def _check_count(classes: list[list[Any]], task: Task, where: str) -> None:
    labels = [group[0] for group in classes]
    count, shown = len(labels), listing(labels)
    if count < 2:
        raise InputError(f"{where}: there is only one class ({shown}), and the loss needs two")
    fractions = any(isinstance(label, float) and not label.is_integer() for label in labels)
    if count > (20 if fractions else MAX_CLASSES):
        raise InputError(
            f"{where}: the label has {count:,} values ({listing(labels, 4)}), too many for "
            "classes; use a regression loss, or name another column with data.label"
        )
    if task == "binary" and count > 2:
        pair = ", ".join(repr(x[:40]) if isinstance(x, str) else label_text(x) for x in labels[:2])
        raise InputError(
            f"{where}: the loss needs two classes, and there are {count} ({shown}); choose two "
            f"labels or two groups, as in data.classes = [{pair}], or set "
            'problem.loss = "softmax", or name another column with data.label'
        )
