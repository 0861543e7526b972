"""What a module does in a training step, found by trying one."""

import contextlib
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from gossipnet.agent import Array
from gossipnet.errors import InputError
from gossipnet.problems.base import Plain
from gossipnet.problems.neural.batches import Batch, Batches
from gossipnet.problems.neural.counting import operations_of
from gossipnet.problems.neural.criteria import (
    Criterion,
    call_with_labels,
    label_parameter,
    scores_among,
)
from gossipnet.problems.neural.replica import Mode, Replica, kept_tensors
from gossipnet.problems.neural.settings import next_draws, seeded
from gossipnet.problems.neural.table import TorchLoss
from gossipnet.problems.shards import Shards


class Trial(NamedTuple):
    loss: TorchLoss
    module: Any
    criterion: Criterion
    batches: Batches

    def batch(self, few: Shards) -> Batch:
        return self.batches(few, np.arange(len(few.labels)), 0)

    def wake(self, few: Shards) -> Any:
        """The outputs of a first call, in which lazy layers make their parameters."""
        batch = self.batch(few)
        with seeded(self.loss.init_seed), torch.no_grad():
            if self.criterion.kind == "model":
                return call_with_labels(self.module.eval(), batch)
            return self.module.eval()(*batch.inputs, **batch.keywords)

    def classes_scored(self, outputs: Any, few: Shards) -> int | None:
        """From those of `wake`. Refuses outputs that would be taken for something else."""
        scores, labels = scores_among(outputs), self.batch(few).labels
        if labels is None and self.criterion.kind not in ("model", "own"):
            raise InputError(
                'data: there are no labels. If the module needs none, set criterion = "model"'
            )
        if self.criterion.kind == "model" or not getattr(scores, "ndim", 0):
            return None
        is_last = scores.ndim <= 2 or scores.shape[:-1] == getattr(labels, "shape", None)
        count = scores.shape[-1 if is_last else 1] if scores.ndim > 1 else 1
        if self.criterion.kind == "classes":
            if (
                label_parameter(self.module)
                and scores.ndim > 2
                and not is_last
                and scores.shape[1] == 1
            ):
                raise InputError(
                    'problem.model: to let it compute its loss, set criterion = "model"'
                )
            if count == 1:
                raise InputError(
                    "problem.criterion: cross-entropy needs an output for each class, and the "
                    'module has one in all; use criterion = "bce" for two classes, or "mse"'
                )
            is_second = (len(scores), *scores.shape[2:]) == labels.shape
            if scores.ndim > 2 and is_last and is_second and callable(self.loss.model):
                raise InputError(
                    f"problem.criterion: outputs of shape {tuple(scores.shape)} do not show which "
                    "axis has the classes; give a function of (outputs, labels)"
                )
        return count


def probe(trial: Trial, few: Shards, kept: list[str]) -> Plain:
    """`kept` names the `kept_tensors` of a new module. This one is of no use afterwards."""
    tried = _Probe(trial, few)
    with seeded(0), torch.enable_grad():
        found = tried.training_step(kept)
        found["operations"] = tried.operations()
        found |= {"is_sum": tried.is_sum(), "needs_pairs": tried.needs_pairs()}
        return found | tried.evaluation()


class _Probe:
    def __init__(self, trial: Trial, few: Shards) -> None:
        self._trial, self._few, self._module = trial, few, trial.module
        self._all = np.arange(len(few.labels))
        self._replica = Replica(trial.module, trial.loss.batch_norm)
        if not self._replica.parameters:
            raise InputError("problem.model: the module has no trainable parameters")
        with seeded(0):
            self._untouched = next_draws()

    def _loss(self, picks: Array) -> Any:
        value, _ = self._trial.criterion(self._module, self._trial.batches(self._few, picks, 0))
        if not (isinstance(value, torch.Tensor) and value.numel() == 1):
            raise InputError("problem.criterion: must give one number, the loss of the batch")
        return value

    def training_step(self, kept: list[str]) -> Plain:
        module, replica = self._module, self._replica
        for parameter in replica.parameters:  # So that what follows them, as a teacher does, moves.
            parameter.data.add_(1e-3 * torch.randn_like(parameter))
        replica.set_mode("sample")
        tensors = {name: own.clone() for name, own in kept_tensors(module).items() if name in kept}
        attributes = _attributes(module)
        with seeded(0):
            with _Escapes() as escapes:
                value = self._loss(self._all)
            _require_its_own_parameters(value, self._trial.loss.model)
            gradients = replica.gradients(value)
            draws = next_draws() != self._untouched
        changed = _changed(tensors, kept_tensors(module))
        _note_counters(attributes, _attributes(module))
        is_pure = not (draws or changed or escapes.found or _has_hooks(replica.parameters))
        is_pure &= _attributes(module) == attributes
        is_pure &= all(g is not None and not g.is_sparse for g in gradients)
        return {"draws": draws, "statistics": changed, "is_pure": is_pure}

    def operations(self) -> float:
        """Of one row's gradient."""
        total = operations_of(lambda: self._replica.gradients(self._loss(self._all)))
        return max(total / len(self._all), 1.0)

    def is_sum(self) -> bool:
        """A contrastive loss grows with the batch too, but not in proportion."""
        with torch.no_grad():
            means = {k: self._loss(np.tile(self._all, k)).item() / k for k in (1, 2, 5)}
        is_sum = all(abs(means[k] - means[1]) < 0.17 * abs(means[1]) for k in (2, 5))
        if is_sum:
            note = "the loss is a sum, so steps grow with batch_size; the errors are per row"
            warnings.warn(note, stacklevel=1)
        return is_sum

    def needs_pairs(self) -> bool:
        """Whether batch norm refuses to train on a single row."""
        with contextlib.suppress(Exception):
            self._loss(self._all[:1])
            return False
        return bool(self._replica.norms)

    def evaluation(self) -> Plain:
        mode: Mode = "scoring"
        with contextlib.suppress(Exception):
            self._replica.set_mode("evaluation")
            mode = "evaluation" if self._loss(self._all).requires_grad else "scoring"
        self._replica.set_mode(mode)
        criterion, batch = self._trial.criterion, self._trial.batch(self._few)
        with seeded(0), torch.no_grad():
            _, outputs = criterion(self._module, batch)
            draws = next_draws() != self._untouched
        has_accuracy = False
        with contextlib.suppress(Exception):  # A function of the user's may not take a stand-in.
            has_accuracy = criterion.accuracy(outputs, batch.labels) is not None
        return {"scoring_mode": mode, "draws_in_evaluation": draws, "has_accuracy": has_accuracy}


class _Escapes(TorchFunctionMode):
    """Notices the uses of a tensor that a recorded graph would not repeat."""

    found = False

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        owner = getattr(function, "__self__", None)
        names = {getattr(thing, "__name__", "") for thing in (function, owner)}
        self.found |= bool(
            names & {"data", "numpy", "__array__", "tolist", "item", "register_hook"}
        )
        return function(*arguments, **keywords or {})


def _has_hooks(parameters: list[Any]) -> bool:
    return any(p._backward_hooks or p._post_accumulate_grad_hooks for p in parameters)


def _changed(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    alike = [name for name in before if name in after and before[name].shape == after[name].shape]
    return [name for name in alike if not before[name].allclose(after[name], 0, 0, equal_nan=True)]


def _attributes(module: Any) -> dict[str, Any]:
    """Something that changes if a call leaves a trace in the module's Python objects."""

    def trace(value: Any) -> Any:
        if isinstance(value, int | float | str):
            return value
        return (len(value) if isinstance(value, list | dict) else id(value),)

    return {
        f"{path}.{name}".lstrip("."): trace(value)
        for path, part in module.named_modules()
        for name, value in vars(part).items()
    }


def _note_counters(before: dict[str, Any], after: dict[str, Any]) -> None:
    for name, value in after.items():
        if isinstance(value, int | float) and before.get(name) != value:
            warnings.warn(
                f"training changes the module's {name}, which is no tensor: the scored and the "
                "returned module, and a resumed run, have its first value. Make it a buffer",
                stacklevel=1,
            )


def _require_its_own_parameters(value: Any, original: Any) -> None:
    """A copied lambda still calls the layers of the module that it was made in."""
    theirs = set(map(id, original.parameters())) if isinstance(original, torch.nn.Module) else set()
    seen, waiting = set(), [value.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    if any(id(getattr(node, "variable", None)) in theirs for node in seen):
        raise InputError(
            "problem.model: a copy of the module still uses the original's parameters, as through "
            "a lambda; give its class, or a function that makes it"
        )
