"""What a module does in a training step, found by trying one."""

import contextlib
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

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

    def batch(self, few: Shards, size: int | None = None) -> Batch:
        return self.batches(few, np.arange(size or len(few.labels)), 0)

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
    module, count = trial.module, len(few.labels)
    replica = Replica(module, trial.loss.batch_norm)
    if not replica.parameters:
        raise InputError("problem.model: the module has no trainable parameters")

    def loss(picks: Any = None) -> Any:
        batch = trial.batches(few, np.arange(count) if picks is None else picks, 0)
        value, _ = trial.criterion(module, batch)
        if not (isinstance(value, torch.Tensor) and value.numel() == 1):
            raise InputError("problem.criterion: must give one number, the loss of the batch")
        return value

    with seeded(0):
        untouched = next_draws()
    with seeded(1), torch.no_grad():
        for parameter in replica.parameters:  # So that what follows them, as a teacher does, moves.
            parameter.add_(1e-3 * torch.randn_like(parameter))
    before = {name: tensor.clone() for name, tensor in kept_tensors(module).items() if name in kept}
    replica.set_mode("sample")
    attributes = _attributes(module)
    with seeded(0), torch.enable_grad():
        with _Escapes() as escapes:
            value = loss()
        _require_its_own_parameters(value, trial.loss.model)
        gradients = replica.gradients(value)
        draws = next_draws() != untouched
        changed = _changed(before, kept_tensors(module))
        is_pure = not (draws or changed or escapes.found or _has_hooks(replica.parameters))
        is_pure &= _attributes(module) == attributes
        _note_counters(attributes, _attributes(module))
        is_pure &= all(g is not None and not g.is_sparse for g in gradients)
        operations = operations_of(lambda: replica.gradients(loss())) / count
        fivefold = loss(np.tile(np.arange(count), 5)).item()
        needs_pairs = bool(replica.norms)
        with contextlib.suppress(Exception):
            loss(np.zeros(1, int))
            needs_pairs = False
        scoring_mode: Mode = "scoring"
        with contextlib.suppress(Exception):
            replica.set_mode("evaluation")
            scoring_mode = "evaluation" if loss().requires_grad else "scoring"
    replica.set_mode(scoring_mode)
    with seeded(0), torch.no_grad():
        _, outputs = trial.criterion(module, batch := trial.batch(few))
        draws_in_evaluation = next_draws() != untouched
        has_accuracy = False
        with contextlib.suppress(Exception):  # A function of the user's may not take a stand-in.
            has_accuracy = trial.criterion.accuracy(outputs, batch.labels) is not None
    if is_sum := abs(fivefold - 5 * value.item()) < abs(fivefold - value.item()) / 2:
        warnings.warn(
            "the loss is a sum over the batch, so steps grow with batch_size; errors are per row",
            stacklevel=1,
        )
    return {
        "draws": draws,
        "draws_in_evaluation": draws_in_evaluation,
        "has_accuracy": has_accuracy,
        "scoring_mode": scoring_mode,
        "statistics": changed,
        "is_pure": is_pure,
        "is_sum": is_sum,
        "needs_pairs": needs_pairs,
        "operations": max(operations, 1.0),
    }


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
