"""From the tables to a spec: the data is read, and tried on the module until it fits."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterator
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
from gossipnet.problems.base import Plain
from gossipnet.problems.neural import models, sources
from gossipnet.problems.neural.batches import Batch, Batches, Items
from gossipnet.problems.neural.criteria import Criterion
from gossipnet.problems.neural.probe import Trial, probe
from gossipnet.problems.neural.settings import one_thread, require_device
from gossipnet.problems.neural.table import TorchLoss
from gossipnet.problems.shards import Shards

_FEW_ROWS = 7
_TASKS: dict[str, Task] = {"binary": "binary", "numbers": "regression"}


def specify(loss: TorchLoss, table: DataTable, folder: Path, load: Callable[..., Dataset]) -> Plain:
    """The spec's `rows`, `test`, `few` rows to try things on, `fit`, and any `datasets`."""
    require_device(loss.device)
    try:
        with one_thread():
            return _Fitting(loss, table, folder, load).spec()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"problem: {plugins.blame(error)}") from None


class _Fitting:
    def __init__(
        self, loss: TorchLoss, table: DataTable, folder: Path, load: Callable[..., Dataset]
    ) -> None:
        self._loss, self._criterion = loss, Criterion(loss.criterion, loss.regression)
        self._items: Items | None = None
        self._references: list[Any] = []
        self._characters, self._context = "", 0
        as_rows = self._as_rows(table, folder)
        task = _TASKS.get(self._criterion.kind, "multiclass")
        try:
            self._data = data = load(task, as_rows, as_given=not loss.flat)
        except InputError as error:
            is_prose = ".txt" in str(table.source).lower() and not self._context
            hint = ". To read a text for a model of characters, set data.context" * is_prose
            raise InputError(f"{error}{hint}") from None
        self._rows = _shards(data.features, data.labels, data.offsets)
        self._test = None
        if data.test_labels is not None:
            self._test = _shards(data.test_features, data.test_labels, None)
        self._picks = np.linspace(0, len(data.labels) - 1, _FEW_ROWS).astype(np.int64)

    def _as_rows(self, table: DataTable, folder: Path) -> DataTable:
        loss = self._loss
        sets = [sources.evaluated(given, folder) for given in (table.source, table.test)]
        if sets[0].is_list and "partition" not in table.model_fields_set:
            table = table.model_copy(update={"partition": "files"})
        parts = [part for given in sets for part in given.parts]
        if any(is_dataset(sources.as_arrays(part)) for part in parts) or loss.collate:
            if not all(map(is_dataset, parts)):
                raise InputError("data: with a Dataset or collate, all sources must be Datasets")
            keys = [
                key for key in (table.source, table.test) if key is not None and key is not False
            ]
            listed = [part for key in keys for part in (key if isinstance(key, list) else [key])]
            self._references = plugins.portable(listed, folder)
            self._items = Items(parts, loss.collate)
            sized = {"outputs", "vocabulary"} & set(models.sizes_wanted(loss).values())
            labelled = (
                sized or isinstance(loss.model, str) or table.partition in ("sorted", "dirichlet")
            )
            return sources.numbered(table, sets, self._items, bool(labelled))
        is_named = isinstance(parts[0], str) and not parts[0].endswith(".npz")
        if table.context or table.name == "pydoc" or (loss.model == "transformer" and is_named):
            self._context = table.context or DEFAULT_CONTEXT
            table, self._characters = as_passages(table, folder)
            return table
        changes = {
            key: given.as_key(list(map(sources.as_arrays, given.parts)))
            for key, given in zip(("source", "test"), sets, strict=True)
            if given.parts
        }
        return table.model_copy(update=changes)

    def spec(self) -> Plain:
        failures = []
        for form in self._forms():
            try:
                return self._spec_with(form)
            except Exception as error:  # The module's way of saying that it wants another form.
                failures.append((form, error))
        form, cause = failures[0]
        for other, refusal in failures:  # These come after the module has taken its rows.
            if isinstance(refusal, InputError) and other["label_dtype"] == form["label_dtype"]:
                raise refusal
        rows = f"rows of shape {tuple(form['shape'] or ())} in {form['dtype']}"
        given = "the Dataset's items" if self._items else rows
        raise InputError(f"problem.model: given {given}: {plugins.blame(cause)}")

    def _forms(self) -> Iterator[Plain]:
        """The ways in which the module might take its rows, as they were given first."""
        choices = itertools.product(self._shapes(), self._dtypes(), self._label_dtypes())
        for shape, dtype, label_dtype in choices:
            form = {"shape": shape, "dtype": dtype, "label_dtype": label_dtype}
            yield form | {"context": self._context}

    def _first_batch(self) -> Batch:
        assert self._items is not None
        return self._items.collated(self._rows.values[self._picks].tolist(), 0)

    def _row_shape(self) -> tuple[int, ...] | None:
        if self._items is None:
            return (self._context,) if self._context else self._data.row_shape
        inputs = self._first_batch().inputs
        is_tensor = inputs and isinstance(inputs[0], torch.Tensor)
        return tuple(inputs[0].shape[1:]) if is_tensor else None

    def _shapes(self) -> list[list[int] | None]:
        given, wanted = self._row_shape(), self._loss.shape
        if given is None:
            return [None]
        if wanted is not None:
            if math.prod(wanted) != math.prod(given):
                raise InputError(
                    f"problem.shape: {wanted} does not hold {math.prod(given)} features"
                )
            return [wanted]
        if self._loss.model == "cnn":
            return [models.cnn_shape(given)]
        if self._items:
            return [None, [math.prod(given)]]
        return [list(shape) for shape in dict.fromkeys([given, (math.prod(given),), (1, *given)])]

    def _dtypes(self) -> list[str | None]:
        if self._items:
            return [None, "float32"]
        own = self._rows.values.dtype
        if own.kind == "f":
            return ["float32"]
        # Pixels would wrap around in the module's arithmetic, and large tokens be rounded.
        are_tokens = self._context or own.itemsize > 2
        usual = ["int64", "float32"] if are_tokens else ["float32", "int64"]
        return list(dict.fromkeys([*usual, own.name]))

    def _label_dtypes(self) -> list[str | None]:
        kind = self._criterion.kind
        if kind in ("binary", "numbers"):
            return ["float32"]
        if self._items:
            return [None, "int64"] if kind == "classes" else [None]
        labels = self._rows.labels
        are_soft = labels.dtype.kind == "f" and math.prod(labels.shape[1:]) > 1
        if not _are_whole(labels):
            return ["float32"]
        if are_soft:
            return ["float32", "int64"]
        return ["int64"] if kind == "classes" else ["int64", "float32"]

    def _all_labels(self) -> Array:
        sets = [rows.labels for rows in (self._rows, self._test) if rows is not None]
        return np.concatenate([labels.reshape(-1) for labels in sets])

    def _classes(self) -> Array | None:
        """The distinct labels, if each row has one and they could be numbered anew."""
        labels = self._all_labels()
        is_one_each = self._rows.labels.size == len(self._rows.labels)
        if self._items or not is_one_each or not _are_whole(labels):
            return None
        return np.unique(labels)

    def _sizes(self, form: Plain) -> Plain:
        shape = self._row_shape() if form["shape"] is None else form["shape"]
        labels, classes, kind = self._all_labels(), self._classes(), self._criterion.kind
        largest = int(labels.max()) if labels.size and _are_whole(labels) else None
        vocabulary = outputs = None if largest is None else largest + 1
        if self._items is None and self._rows.values.dtype.kind in "iu":
            tokens = [rows.values.max() for rows in (self._rows, self._test) if rows is not None]
            vocabulary = max(int(max(tokens)) + 1, vocabulary or 0)
        own = self._first_batch().labels if self._items else self._rows.labels
        if self._context:
            vocabulary = outputs = len(self._characters)
        elif kind in ("binary", "numbers") or form["label_dtype"] == "float32" or largest is None:
            outputs = (1, *own.shape[1:])[-1] if hasattr(own, "shape") else None
        elif classes is not None:
            outputs = len(classes)
        features = None if shape is None else math.prod(shape)
        sizes = {"features": features, "outputs": outputs, "vocabulary": vocabulary}
        return sizes | {"shape": list(shape or ())}

    def _spec_with(self, form: Plain) -> Plain:
        sizes = self._sizes(form)
        sizes["is_shared"] = models.hands_out_one(self._loss, sizes)
        module = models.make_module(self._loss, sizes)
        batches = Batches(form, self._items)
        few = self._rows.take(self._picks)
        computes_loss = self._computes_loss(module)
        criterion = Criterion("model") if computes_loss else self._criterion
        trial = Trial(self._loss, module, criterion, batches)
        numbering = self._numbering(trial, few, form)

        def relabelled(rows: Shards) -> Shards:
            if numbering is None:
                return rows
            return rows._replace(labels=np.searchsorted(numbering, rows.labels))

        fit = probe(trial, relabelled(few)) | {"sizes": sizes, "computes_loss": computes_loss}
        fit |= {"form": form, "characters": self._characters}
        fit["checksum"] = sources.checksum_of(self._items, warn=True) if self._items else ""
        return {
            "rows": list(relabelled(self._rows)),
            "test": self._test and list(relabelled(self._test)),
            "few": list(relabelled(few)),
            "fit": fit,
            "datasets": self._references,
        }

    def _computes_loss(self, module: Any) -> bool:
        """A module that asks for its `labels` may shift them, which no criterion would know."""
        if self._loss.criterion is None and self._items:
            return self._first_batch().label_key in inspect.signature(module.forward).parameters
        return self._criterion.kind == "model"

    def _numbering(self, trial: Trial, few: Shards, form: Plain) -> Array | None:
        """The labels that become 0, 1, ..., unless the module takes them as they are."""
        kind, labels, classes = trial.criterion.kind, self._all_labels(), self._classes()
        outputs = trial.classes_scored(few)
        if kind == "binary" and labels.size and not 0 <= labels.min() <= labels.max() <= 1:
            if classes is None or len(classes) != 2:
                raise InputError(
                    "problem.criterion: binary cross-entropy needs two classes, or labels from 0 "
                    f"to 1, not from {labels.min():g} to {labels.max():g}; see data.classes"
                )
            return classes
        if classes is not None and form["label_dtype"] == "int64" and outputs == len(classes) > 1:
            return classes
        is_counted = kind == "classes" and form["label_dtype"] != "float32" and labels.size
        if is_counted and outputs and labels.max() >= outputs:
            raise InputError(
                f"problem.model: it scores {outputs} classes, and the labels go up to "
                f"{labels.max():g}"
            )
        return None


def _are_whole(labels: Array) -> bool:
    return labels.dtype.kind in "iub" or not (labels % 1).any()


def _shards(features: Any, labels: Array, offsets: Array | None) -> Shards:
    def stored(dtype: np.dtype) -> np.dtype:
        is_wide_float = dtype.kind == "f" and dtype.itemsize > 4
        return np.dtype(np.float32) if is_wide_float else dtype.newbyteorder("=")

    return Shards.of(features, labels, offsets, stored(features.dtype), labels.dtype)
