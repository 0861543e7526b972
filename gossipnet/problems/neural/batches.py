"""Rows, by their numbers, as the tensors that a module takes."""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from gossipnet.agent import Array
from gossipnet.problems.base import Plain
from gossipnet.problems.neural.settings import seeded
from gossipnet.problems.shards import Shards

LABEL_KEYS = ("labels", "label", "targets", "target")


class Batch(NamedTuple):
    inputs: tuple[Any, ...]
    keywords: dict[str, Any]
    labels: Any
    label_key: str | None = None


class Items:
    """The items of several Datasets, numbered one after the other."""

    def __init__(self, datasets: Sequence[Any], collate: Any) -> None:
        self.datasets, self._collate = datasets, collate or default_collate
        self.starts = [0, *itertools.accumulate(map(len, datasets))]

    def collated(self, numbers: Sequence[int], seed: int) -> Batch:
        items = []
        with seeded(seed):
            for number in numbers:
                which = bisect.bisect(self.starts, number) - 1
                items.append(self.datasets[which][number - self.starts[which]])
            together = self._collate(items)
        if isinstance(together, Mapping):
            key = next((key for key in LABEL_KEYS if key in together), None)
            keywords = {name: value for name, value in together.items() if name != key}
            return Batch((), keywords, together.get(key), key)
        if isinstance(together, tuple | list):
            *inputs, labels = together if len(together) > 1 else (*together, None)
            if len(inputs) == 1 and isinstance(inputs[0], Mapping):
                return Batch((), dict(inputs[0]), labels)
            return Batch(tuple(inputs), {}, labels)
        return Batch((together,), {}, None)


class Batches:
    """`form` has a row's `shape`, the `dtype` of inputs and `label_dtype`, and a text's `context`.

    A Dataset's rows hold the numbers of its `items`. A text's hold two contexts of characters.
    """

    def __init__(self, form: Plain, items: Items | None, device: str = "cpu") -> None:
        self._form, self._items, self._device = form, items, device

    def __call__(self, rows: Shards, picks: Array, seed: int, shifts: Array | None = None) -> Batch:
        """`shifts` are draws on [0, 1) for where in its row each passage of a text begins."""
        if self._items is None:
            x, y = (torch.from_numpy(a).to(self._device) for a in self.arrays(rows, picks, shifts))
            return Batch((x,), {}, y if y.numel() else None)
        inputs, keywords, labels, key = self._items.collated(rows.values[picks].tolist(), seed)
        if self._form["shape"] is not None:
            inputs = (inputs[0].reshape(len(picks), *self._form["shape"]), *inputs[1:])
        return Batch(
            self._moved(inputs[:1], self._form["dtype"]) + self._moved(inputs[1:], None),
            self._moved(keywords, None),
            self._moved(labels, self._form["label_dtype"]),
            key,
        )

    def arrays(self, rows: Shards, picks: Array, shifts: Array | None) -> tuple[Array, Array]:
        inputs, labels = rows.dense(picks), rows.labels[picks]
        if context := self._form["context"]:
            firsts = np.zeros(len(picks)) if shifts is None else shifts * context
            places = firsts.astype(np.int64)[:, None] + np.arange(context + 1)
            passages = np.take_along_axis(inputs, places, axis=1)
            inputs, labels = passages[:, :-1], passages[:, 1:]
        return (
            np.ascontiguousarray(inputs, self._form["dtype"]).reshape(-1, *self._form["shape"]),
            np.ascontiguousarray(labels, self._form["label_dtype"]),
        )

    def _moved(self, value: Any, dtype: str | None) -> Any:
        """A copy, since a module may write to its input. Floats are as precise as the module."""
        if isinstance(value, tuple | list):
            return tuple(self._moved(item, dtype) for item in value)
        if isinstance(value, Mapping):
            return {name: self._moved(item, dtype) for name, item in value.items()}
        if not isinstance(value, torch.Tensor):
            return value
        own = torch.float32 if value.is_floating_point() else value.dtype
        return value.to(self._device, getattr(torch, dtype) if dtype else own, copy=True)
