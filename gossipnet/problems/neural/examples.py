"""The [data] table, read for a module."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gossipnet import plugins
from gossipnet.agent import Array
from gossipnet.data import Dataset, DataTable, Task
from gossipnet.data.table import is_dataset
from gossipnet.data.text import DEFAULT_CONTEXT, as_passages
from gossipnet.errors import InputError
from gossipnet.problems.neural import models, sources
from gossipnet.problems.neural.batches import Batch, Items
from gossipnet.problems.neural.table import TorchLoss
from gossipnet.problems.shards import Shards

_FEW_ROWS = 7


class Examples:
    def __init__(
        self,
        loss: TorchLoss,
        table: DataTable,
        task: Task,
        folder: Path,
        load: Callable[..., Dataset],
    ) -> None:
        self._loss = loss
        self.items: Items | None = None
        self.references: list[Any] = []
        """By these another process finds the `items`."""
        self.characters, self.context = "", 0
        self.are_tensors = False
        as_rows = self._as_rows(table, folder)
        try:
            data = load(task, as_rows, as_given=not loss.flat)
        except InputError as error:
            is_prose = ".txt" in str(table.source).lower() and not self.context
            hint = ". To read a text for a model of characters, set data.context" * is_prose
            raise InputError(f"{error}{hint}") from None
        self._row_shape = data.row_shape
        self.rows, self.test = _shards(data.features, data.labels, data.offsets), None
        if data.test_labels is not None:
            self.test = _shards(data.test_features, data.test_labels, None)

    def _as_rows(self, table: DataTable, folder: Path) -> DataTable:
        sets = [sources.evaluated(given, folder) for given in (table.source, table.test)]
        if sets[0].is_list and "partition" not in table.model_fields_set:
            table = table.model_copy(update={"partition": "files"})
        parts = [part for given in sets for part in given.parts]
        if any(is_dataset(sources.as_arrays(part)) for part in parts) or self._loss.collate:
            items = self.items = self._datasets(table, parts, folder)
            return sources.numbered(table, sets, items, self._needs_labels(table))
        is_named = isinstance(parts[0], str) and not parts[0].endswith(".npz")
        if (
            table.context
            or table.name == "pydoc"
            or (self._loss.model == "transformer" and is_named)
        ):
            self.context = table.context or DEFAULT_CONTEXT
            table, self.characters = as_passages(table, folder)
            return table
        first = parts[0][0] if isinstance(parts[0], tuple) else parts[0]
        self.are_tensors = isinstance(first, torch.Tensor) or is_dataset(first)
        changes = {
            key: given.as_key(list(map(sources.as_arrays, given.parts)))
            for key, given in zip(("source", "test"), sets, strict=True)
            if given.parts
        }
        return table.model_copy(update=changes)

    def _datasets(self, table: DataTable, parts: list[Any], folder: Path) -> Items:
        if not all(map(is_dataset, parts)):
            raise InputError("data: with a Dataset or collate, all sources must be Datasets")
        for key in (table.source, table.test):
            for part in key if isinstance(key, list) else [key]:
                if isinstance(part, str):
                    self.references.append(plugins.portable(part, folder))
                elif part is not None and part is not False:
                    self.references.append(plugins.portable(sources.as_torch_has_it(part), folder))
        return Items(parts, self._loss.collate)

    def _needs_labels(self, table: DataTable) -> bool:
        sizes = set(models.sizes_wanted(self._loss).values())
        is_sized = isinstance(self._loss.model, str) or {"outputs", "vocabulary"} & sizes
        return bool(is_sized) or table.partition in ("sorted", "dirichlet")

    @cached_property
    def few(self) -> Shards:
        """To try things on. They have the least and the greatest label."""
        labels = self.rows.labels
        picks = np.linspace(0, len(labels) - 1, _FEW_ROWS).astype(np.int64)
        if labels.size:
            picks[1:3] = np.array([labels.argmin(), labels.argmax()]) // labels[0].size
        return self.rows.take(picks)

    @cached_property
    def some_items(self) -> Batch:
        assert self.items is not None
        return self.items.collated(self.few.values.tolist(), 0)

    @property
    def row_shape(self) -> tuple[int, ...] | None:
        if self.items is None:
            return (self.context,) if self.context else self._row_shape
        inputs = self.some_items.inputs
        is_tensor = inputs and isinstance(inputs[0], torch.Tensor)
        return tuple(inputs[0].shape[1:]) if is_tensor else None

    @property
    def sets(self) -> list[Shards]:
        return [self.rows] if self.test is None else [self.rows, self.test]


def _shards(features: Any, labels: Array, offsets: Array | None) -> Shards:
    def stored(dtype: np.dtype) -> np.dtype:
        is_wide_float = dtype.kind == "f" and dtype.itemsize > 4
        return np.dtype(np.float32) if is_wide_float else dtype.newbyteorder("=")

    return Shards.of(features, labels, offsets, stored(features.dtype), labels.dtype)
