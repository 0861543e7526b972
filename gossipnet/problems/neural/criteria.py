"""A batch's loss and accuracy, whatever shapes the module and the labels have."""

import copy
import functools
import inspect
from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import nn
from torch.nn import functional

from gossipnet.errors import InputError
from gossipnet.problems.neural.batches import LABEL_KEYS, Batch

Kind = Literal["classes", "binary", "numbers", "own", "model"]
_NAMED = {"cross-entropy": nn.CrossEntropyLoss, "bce": nn.BCEWithLogitsLoss, "mse": nn.MSELoss}
_KINDS: dict[Kind, tuple[Any, ...]] = {
    "classes": (
        *(nn.CrossEntropyLoss, nn.NLLLoss, nn.MultiMarginLoss),
        *(functional.cross_entropy, functional.nll_loss),
    ),
    "binary": (
        *(nn.BCEWithLogitsLoss, nn.BCELoss),
        *(functional.binary_cross_entropy_with_logits, functional.binary_cross_entropy),
    ),
    "numbers": (
        *(nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss),
        *(functional.mse_loss, functional.l1_loss, functional.smooth_l1_loss),
        functional.huber_loss,
    ),
}


class Criterion:
    def __init__(self, given: Any, regression: bool = False, device: str = "cpu") -> None:
        found = given if callable(given) else _NAMED.get(given or "cross-entropy")
        found = found() if inspect.isclass(found) else found
        if isinstance(found, nn.Module):
            found = copy.deepcopy(found).to(device, torch.float32)
            if any(parameter.requires_grad for parameter in found.parameters()):
                raise InputError(
                    "problem.criterion: its parameters would not be trained. Let the module "
                    'compute the loss, with criterion = "model"'
                )
        self._function: Any = found
        forms = (found, getattr(found, "func", None), *type(found).__mro__)
        kinds = [kind for kind, members in _KINDS.items() if any(f in members for f in forms)]
        self.kind: Kind = kinds[0] if kinds else "numbers" if regression else "own"
        if given == "model":
            self.kind = "model"
        keywords = getattr(found, "keywords", {})
        self.ignored = getattr(found, "ignore_index", keywords.get("ignore_index", -100))
        takes_chances = nn.BCELoss in forms or functional.binary_cross_entropy in forms
        self._threshold = 0.5 if takes_chances else 0.0

    def __call__(self, module: Any, batch: Batch) -> tuple[Any, Any]:
        """The mean loss, and the module's outputs."""
        if self.kind == "model":
            return _loss_among(call_with_labels(module, batch)), None
        outputs = module(*batch.inputs, **batch.keywords)
        if self.kind == "own":
            return self._function(outputs, batch.labels), outputs
        return self._function(*self._aligned(scores_among(outputs), batch.labels)), outputs

    def _aligned(self, scores: Any, labels: Any) -> tuple[Any, Any]:
        if self.kind in ("binary", "numbers"):
            if scores.numel() != labels.numel():
                raise InputError(
                    f"problem.model: labels of shape {tuple(labels.shape)} need as many outputs, "
                    f"not shape {tuple(scores.shape)}"
                )
            if scores.ndim == labels.ndim > 1 and scores.shape != labels.shape:
                return scores, labels
            shape = (-1, 1) if labels.ndim == 1 else labels.shape
            return scores.reshape(shape), labels.reshape(shape)
        if scores.ndim == 2 and labels.numel() == len(scores):
            return scores, labels.reshape(-1)
        if scores.shape[:-1] == labels.shape:  # A sequence, with the classes last.
            return scores.flatten(0, -2), labels.reshape(-1)
        return scores, labels

    def ignores_all(self, labels: Any) -> bool:
        """The mean is then 0 / 0."""
        return self.kind == "classes" and bool((labels == self.ignored).all())

    def accuracy(self, outputs: Any, labels: Any) -> float | None:
        """None unless the outputs plainly name a class for each label."""
        if self.kind in ("numbers", "model") or not isinstance(labels, torch.Tensor):
            return None
        if not isinstance(scores := scores_among(outputs), torch.Tensor) or not scores.ndim:
            return None
        if self.kind == "own":
            return self._own_accuracy(outputs, scores, labels)
        scores, labels = self._aligned(scores, labels)
        if self.kind == "binary":
            return _share((scores > self._threshold) == (labels > 0.5))
        if scores.shape == labels.shape:
            labels = labels.argmax(1)
        return _share((scores.argmax(1) == labels)[labels != self.ignored])

    def _own_accuracy(self, outputs: Any, scores: Any, labels: Any) -> float | None:
        """Only the function knows what a label means: its class is the one score that it wants
        raised from a tie, and it is ignored if it wants none."""
        if labels.is_floating_point() or not isinstance(outputs, torch.Tensor | tuple | list):
            return None
        with torch.enable_grad():
            tied = torch.full_like(scores, 0.25).requires_grad_()
            given = tied if outputs is scores else (tied, *outputs[1:])
            (slopes,) = torch.autograd.grad(
                self._function(given, labels), tied, materialize_grads=True
            )
        scores, slopes = (self._aligned(tensor, labels)[0] for tensor in (scores, slopes))
        if scores.ndim < 2 or scores.shape[1] < 2:
            return None
        counted = (slopes != 0).any(1)
        if not ((slopes < 0).sum(1) == counted).all():
            return None
        return _share((scores.argmax(1) == slopes.argmin(1))[counted])


def _share(hits: Any) -> float:
    return hits.double().mean().nan_to_num().item()


def label_parameter(module: Any) -> str | None:
    """The name by which the module's `forward` takes labels, if it does."""
    return _label_parameter(getattr(module.forward, "__func__", module.forward))


@functools.lru_cache(16)
def _label_parameter(forward: Any) -> str | None:
    return next((key for key in LABEL_KEYS if key in inspect.signature(forward).parameters), None)


def call_with_labels(module: Any, batch: Batch) -> Any:
    if batch.labels is None:
        return module(*batch.inputs, **batch.keywords)
    if name := label_parameter(module) or batch.label_key:
        return module(*batch.inputs, **batch.keywords, **{name: batch.labels})
    return module(*batch.inputs, batch.labels, **batch.keywords)


def scores_among(outputs: Any) -> Any:
    if isinstance(outputs, Mapping) and "logits" in outputs:
        return outputs["logits"]
    return outputs[0] if isinstance(outputs, tuple | list) else getattr(outputs, "logits", outputs)


def _loss_among(outputs: Any) -> Any:
    if isinstance(outputs, Mapping):
        terms = [term for term in outputs.values() if getattr(term, "ndim", None) == 0]
        is_all_terms = terms and len(terms) == len(outputs)  # As detectors give their loss.
        return outputs.get("loss", sum(terms) if is_all_terms else None)
    if isinstance(outputs, tuple | list):
        numbers = [out for out in outputs if isinstance(out, torch.Tensor) and not out.ndim]
        return numbers[0] if len(numbers) == 1 else None
    return getattr(outputs, "loss", outputs)
