"""The forms in which a module might want its rows and labels, and the sizes that follow."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from gossipnet.agent import Array
from gossipnet.errors import InputError
from gossipnet.problems.base import Plain
from gossipnet.problems.neural import models
from gossipnet.problems.neural.criteria import Criterion
from gossipnet.problems.neural.examples import Examples
from gossipnet.problems.neural.table import TorchLoss


class Forms:
    def __init__(self, loss: TorchLoss, examples: Examples, criterion: Criterion) -> None:
        self._loss, self._examples, self._kind = loss, examples, criterion.kind
        given = np.concatenate([rows.labels.reshape(-1) for rows in examples.sets])
        self._are_whole = given.dtype.kind in "iub" or not (given % 1).any()
        is_ignored = (given == criterion.ignored) & (self._kind not in ("binary", "numbers"))
        self._labels = given[~is_ignored]
        is_one_each = examples.rows.labels.size == len(examples.rows.labels)
        can_be_numbered = (
            is_one_each and self._are_whole and not (examples.items or is_ignored.any())
        )
        self._classes = np.unique(self._labels) if can_be_numbered else None

    def __iter__(self) -> Iterator[Plain]:
        """The data as it was given comes first. See `Batches`."""
        choices = itertools.product(self._shapes(), self._dtypes(), self._label_forms())
        for shape, dtype, (label_dtype, may_number) in choices:
            form = {"shape": shape, "dtype": dtype, "label_dtype": label_dtype}
            yield form | {"may_number": may_number, "context": self._examples.context}

    def _shapes(self) -> list[list[int] | None]:
        given, wanted = self._examples.row_shape, self._loss.shape
        if given is None:
            return [None]
        features = math.prod(given)
        if wanted is not None:
            if math.prod(wanted) != features:
                raise InputError(f"problem.shape: {wanted} does not hold {features} features")
            return [wanted]
        if self._loss.model == "cnn":
            return [models.cnn_shape(given)]
        if self._examples.items:
            return [None, [features]]
        return [list(shape) for shape in dict.fromkeys([given, (features,), (1, *given)])]

    def _dtypes(self) -> list[str | None]:
        examples, own = self._examples, self._examples.rows.values.dtype
        if examples.items:
            return [None, "float32", "int64"]
        if own.kind == "f":
            return ["float32"]
        if examples.are_tensors:
            return list(dict.fromkeys([own.name, "float32", "int64"]))
        if examples.context or own.itemsize > 2:  # As floats, large tokens would be rounded.
            return list(dict.fromkeys(["int64", "float32", own.name]))
        return [own.name, "float32", "int64"]

    def _label_forms(self) -> list[tuple[str | None, bool]]:
        """Each a dtype, and whether the classes may be numbered anew."""
        labels = self._examples.rows.labels
        if self._kind in ("binary", "numbers"):
            return [("float32", self._kind == "binary")]
        if self._examples.items:
            return [(None, False), ("int64", False)]
        if not self._are_whole:
            return [("float32", False)]
        are_floats = labels.dtype.kind == "f"
        if are_floats and math.prod(labels.shape[1:]) > 1:
            return [("float32", False), ("int64", False)]
        if self._kind == "classes":
            return [("int64", True)]
        if are_floats and self._examples.are_tensors:
            return [("float32", False), ("int64", False), ("int64", True)]
        return [("int64", False), ("int64", True), ("float32", False)]

    def sizes(self, form: Plain) -> Plain:
        """See `make_module`."""
        examples = self._examples
        shape = examples.row_shape if form["shape"] is None else form["shape"]
        has_classes = self._labels.size and self._are_whole
        vocabulary = outputs = int(self._labels.max()) + 1 if has_classes else None
        if examples.items is None and examples.rows.values.dtype.kind in "iu":
            largest = max(int(rows.values.max()) for rows in examples.sets)
            vocabulary = max(largest + 1, vocabulary or 0)
        if examples.context:
            vocabulary = outputs = len(examples.characters)
        elif form["label_dtype"] == "float32" or not has_classes:
            labels = examples.some_items.labels if examples.items else examples.rows.labels
            outputs = (1, *labels.shape[1:])[-1] if hasattr(labels, "shape") else None
        elif self._classes is not None and form["may_number"]:
            outputs = len(self._classes)
        features = None if shape is None else math.prod(shape)
        sizes = {"features": features, "outputs": outputs, "vocabulary": vocabulary}
        return sizes | {"shape": list(shape or ())}

    def numbering(self, form: Plain, outputs: int | None) -> Array | None:
        """The labels that become 0, 1, ..., unless a module with these outputs takes them as is."""
        labels, classes = self._labels, self._classes if form["may_number"] else None
        if not labels.size:
            return None
        if self._kind == "binary":
            if 0 <= labels.min() <= labels.max() <= 1:
                return None
            if classes is None or len(classes) != 2:
                raise InputError(
                    "problem.criterion: binary cross-entropy needs two classes, or labels from 0 "
                    f"to 1, not from {labels.min():g} to {labels.max():g}; see data.classes"
                )
            return classes
        if classes is not None and outputs == len(classes):
            return None if classes[0] == 0 and classes[-1] == outputs - 1 else classes
        is_counted = (
            self._kind == "classes" and self._are_whole and form["label_dtype"] != "float32"
        )
        if is_counted and outputs and not 0 <= labels.min() <= labels.max() < outputs:
            raise InputError(
                f"problem.model: it scores {outputs} classes, and the labels go from "
                f"{labels.min():g} to {labels.max():g}"
            )
        return None
