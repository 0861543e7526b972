"""Tensors, Datasets and texts as rows that can be split and dealt like any others."""

import hashlib
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import IterableDataset, TensorDataset

from gossipnet import plugins
from gossipnet.agent import Array
from gossipnet.data import DataTable
from gossipnet.data.table import is_dataset
from gossipnet.errors import InputError
from gossipnet.problems.neural.batches import Batch, Items
from gossipnet.problems.neural.settings import seeded

_CHECKED_ITEMS = 16
_ITEMS_AT_ONCE = 64


class Given(NamedTuple):
    """The `source` or `test` key, with its code run."""

    parts: list[Any]
    is_list: bool

    def as_key(self, parts: Sequence[Any]) -> Any:
        return list(parts) if self.is_list else parts[0]


def evaluated(given: Any, folder: Path) -> Given:
    """A "file.py:name" is a Dataset, an (X, y) pair, a list of those, or a function for one."""
    if given is None or given is False:
        return Given([], False)
    parts = [_opened(part, folder) for part in (given if isinstance(given, list) else [given])]
    if isinstance(parts[0], list) and not isinstance(given, list):
        return Given(parts[0], True)
    return Given(parts, isinstance(given, list))


def _opened(part: Any, folder: Path) -> Any:
    if isinstance(part, str) and plugins.file_of(part):
        part = _made(plugins.portable(part, folder))
    if isinstance(part, IterableDataset):
        raise InputError("data: rows are drawn by number, so an IterableDataset will not do")
    return as_torch_has_it(part)


def _made(reference: Any) -> Any:
    """What it names, or what that function gives. Every process makes it with the same draws."""
    with seeded(0):
        given = plugins.restored(reference)
        return given() if callable(given) and not is_dataset(given) else given


def as_torch_has_it(part: Any) -> Any:
    """A Dataset of what no table of real numbers can hold."""
    is_complex = isinstance(part, tuple) and any(map(_is_complex, part))
    return TensorDataset(*part) if is_complex else part


def _is_complex(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_complex()


def as_arrays(part: Any) -> Any:
    """numpy's view of tensors, also of those in a plain TensorDataset."""
    if type(part) is TensorDataset and len(part.tensors) == 2:
        part = part if any(map(_is_complex, part.tensors)) else tuple(part.tensors)
    if isinstance(part, tuple):
        return tuple(map(as_arrays, part))
    if isinstance(part, torch.Tensor):
        return (part.float() if part.is_floating_point() else part).numpy(force=True)
    return part


def items_of(datasets: list[Any], collate: Any) -> Items:
    """From the `source` and `test` keys as `plugins.portable` leaves them."""
    found: list[Any] = []
    for reference in datasets:
        given = _made(reference)
        found += map(as_torch_has_it, given if isinstance(given, list) else [given])
    return Items(found, collate)


def numbered(table: DataTable, sets: list[Given], items: Items, labelled: bool) -> DataTable:
    """The table, with a column of its items' numbers in place of each Dataset."""
    if idle := table.changed(("scale", "intercept", "classes", "context")):
        raise InputError(
            f"data.{idle[0]} does not apply to a Dataset, whose items stay as they are"
        )
    pairs = []
    for dataset, first, stop in zip(items.datasets, items.starts, items.starts[1:], strict=False):
        if first == stop:
            raise InputError(f"data: a {type(dataset).__name__} is empty")
        numbers = np.arange(first, stop)
        pairs.append((numbers[:, None], _labels(dataset, items, numbers) if labelled else None))
    source, test = sets
    changes = {"source": source.as_key(pairs[: len(source.parts)])}
    if test.parts:
        changes["test"] = test.as_key(pairs[len(source.parts) :])
    return table.model_copy(update=changes)


def _labels(dataset: Any, items: Items, numbers: Array) -> Array | None:
    """A pass over all items, unless the Dataset lists its `targets`."""
    some = _spread(len(numbers))
    seen = items.collated(numbers[some].tolist(), 0).labels
    if not isinstance(seen, torch.Tensor):
        return None
    listed = np.asarray(getattr(dataset, "targets", []))
    if len(listed) == len(numbers) and np.array_equal(listed[some], seen):
        return listed
    runs = np.split(numbers, range(_ITEMS_AT_ONCE, len(numbers), _ITEMS_AT_ONCE))
    labels = [as_arrays(items.collated(run.tolist(), 0).labels) for run in runs]
    if seen[0].numel() == 1:
        return np.concatenate(labels)
    # Sequences may differ in length. Only their range matters, and that they are not one label.
    rows = [run.reshape(len(run), -1) for run in labels]
    return np.concatenate([np.column_stack([run.min(1), run.max(1)]) for run in rows])


def _spread(count: int) -> Array:
    return np.unique(np.linspace(0, count - 1, _CHECKED_ITEMS).astype(np.int64))


def checksum_of(items: Items, warn: bool = False) -> str:
    """Of the lengths and a few items of each Dataset, or of the lengths alone if items vary."""
    digests = []
    for _ in range(2):
        digest = hashlib.sha256()
        for first, stop in zip(items.starts, items.starts[1:], strict=False):
            _update(digest, items.collated((first + _spread(stop - first)).tolist(), 0))
        digests.append(digest.hexdigest()[:16])
    if digests[0] == digests[1]:
        return f"{items.starts[-1]}-{digests[0]}"
    if warn:
        warnings.warn(
            "the Dataset draws from a generator of its own, which cannot be seeded for each "
            "batch, so runs will not repeat. torch's, numpy's and Python's global ones can",
            stacklevel=1,
        )
    return str(items.starts[-1])


def _update(digest: Any, value: Any) -> None:
    if isinstance(value, Batch | tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _update(digest, item)
    elif isinstance(value, torch.Tensor) and not value.is_sparse:
        # Rounded, because another processor's transforms may differ in their last bits.
        digest.update(as_arrays(value.bfloat16() if value.is_floating_point() else value).tobytes())
