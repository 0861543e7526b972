"""From the tables to a spec: the data is tried on the module until it fits."""

import contextlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gossipnet import plugins
from gossipnet.data import Dataset, DataTable, Task
from gossipnet.data.rows import listing
from gossipnet.errors import InputError
from gossipnet.problems.base import Plain
from gossipnet.problems.neural import models, sources
from gossipnet.problems.neural.batches import Batches
from gossipnet.problems.neural.counting import Watching
from gossipnet.problems.neural.criteria import Criterion, label_parameter
from gossipnet.problems.neural.examples import Examples
from gossipnet.problems.neural.forms import Forms
from gossipnet.problems.neural.probe import Trial, probe
from gossipnet.problems.neural.replica import kept_tensors
from gossipnet.problems.neural.settings import one_thread, require_device
from gossipnet.problems.neural.table import TorchLoss
from gossipnet.problems.shards import Shards

_TASKS: dict[str, Task] = {"binary": "binary", "numbers": "regression"}
_NARROW_INTEGERS = ("bool", "uint8", "int8", "uint16", "int16")
_WRAPPING = {"add", "sub", "rsub", "mul", "neg", "pow", "mm", "bmm", "__lshift__"}


def specify(loss: TorchLoss, table: DataTable, folder: Path, load: Callable[..., Dataset]) -> Plain:
    """The spec's `rows`, `test`, `few` rows to try things on, `fit`, and any `datasets`."""
    require_device(loss.device)
    try:
        with one_thread():
            criterion = Criterion(loss.criterion, loss.regression)
            examples = Examples(loss, table, _TASKS.get(criterion.kind, "multiclass"), folder, load)
            return _Fitting(loss, examples, criterion).spec()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"problem: {plugins.blame(error)}") from None


class _Fitting:
    def __init__(self, loss: TorchLoss, examples: Examples, criterion: Criterion) -> None:
        self._loss, self._examples, self._criterion = loss, examples, criterion
        self._forms = Forms(loss, examples, criterion)

    def spec(self) -> Plain:
        refused_rows: list[tuple[Plain, Exception]] = []
        failed_later: list[tuple[Plain, Exception]] = []
        for form in self._forms:
            has_taken_rows = False
            try:
                trial, fit = self._trial(form)
                kept = list(kept_tensors(trial.module))
                with self._guarding_pixels(form):
                    outputs = trial.wake(self._examples.few)
                has_taken_rows = True
                return self._spec(trial, fit, kept, outputs)
            except Exception as error:  # The module's way of saying that it wants another form.
                (failed_later if has_taken_rows else refused_rows).append((form, error))
        # Narrow integers are only tried in case the module wants them, so their error says least.
        refused_rows.sort(key=lambda failure: self._is_a_guess(failure[0]))
        form, cause = (failed_later + refused_rows)[0]
        if isinstance(cause, InputError):
            raise cause
        rows = f"rows of shape {tuple(form['shape'] or ())} in {form['dtype']}"
        given = "the Dataset's items" if self._examples.items else rows
        raise InputError(f"problem.model: given {given}: {plugins.blame(cause)}")

    def _is_a_guess(self, form: Plain) -> bool:
        return form["dtype"] in _NARROW_INTEGERS and not self._examples.are_tensors

    def _guarding_pixels(self, form: Plain) -> Any:
        """Narrow integers that did not come as a tensor suit only a module that converts them."""
        if not self._is_a_guess(form):
            return contextlib.nullcontext()

        def refuse_wrapping(operation: Any, arguments: Any, keywords: Any, result: Any) -> None:
            is_narrow = getattr(result, "dtype", None) == getattr(torch, form["dtype"])
            if is_narrow and operation.__name__.rstrip("_") in _WRAPPING:
                raise OverflowError(f"{operation.__name__} would wrap around in {form['dtype']}")

        return Watching(refuse_wrapping)

    def _trial(self, form: Plain) -> tuple[Trial, Plain]:
        sizes = self._forms.sizes(form)
        sizes["is_shared"] = models.hands_out_one(self._loss, sizes)
        module = models.make_module(self._loss, sizes, _note_precision)
        criterion = Criterion("model") if self._computes_loss(module) else self._criterion
        fit = {"form": form, "sizes": sizes, "computes_loss": criterion.kind == "model"}
        return Trial(self._loss, module, criterion, Batches(form, self._examples.items)), fit

    def _computes_loss(self, module: Any) -> bool:
        """A module that asks for its `labels` may shift them, which no criterion would know."""
        examples, name = self._examples, label_parameter(module)
        if self._loss.criterion is None and examples.items:
            return name is not None and examples.some_items.label_key == name
        if self._criterion.kind == "model" and examples.context and name == "labels":
            raise InputError(
                "problem.criterion: a text's labels are the next characters already, and a module "
                "that takes `labels` may shift them again; leave the criterion at its default"
            )
        return self._criterion.kind == "model"

    def _spec(self, trial: Trial, fit: Plain, kept: list[str], outputs: Any) -> Plain:
        examples = self._examples
        numbering = self._forms.numbering(fit["form"], trial.classes_scored(outputs, examples.few))

        def relabelled(rows: Shards) -> Shards:
            if numbering is None:
                return rows
            return rows._replace(labels=np.searchsorted(numbering, rows.labels))

        fit |= probe(trial, relabelled(examples.few), kept) | {"characters": examples.characters}
        fit["checksum"] = sources.checksum_of(examples.items, warn=True) if examples.items else ""
        if numbering is not None:
            warnings.warn(
                f"the module's classes 0, 1, ... are the labels {listing(numbering)}", stacklevel=1
            )
        return {
            "rows": list(relabelled(examples.rows)),
            "test": examples.test and list(relabelled(examples.test)),
            "few": list(relabelled(examples.few)),
            "fit": fit,
            "datasets": examples.references,
        }


def _note_precision(module: Any) -> None:
    for dtype in {parameter.dtype for parameter in module.parameters()} - {torch.float32}:
        if dtype.is_complex:
            raise InputError(
                "problem.model: x is real, so keep complex parameters as pairs of reals"
            )
        if dtype.is_floating_point:
            warnings.warn(
                f"the module has {dtype}, and is trained and returned in float32", stacklevel=1
            )
