"""What a module does in a training step, found by trying one."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from gossipnet.errors import InputError
from gossipnet.problems.base import Plain
from gossipnet.problems.neural.batches import Batch, Batches
from gossipnet.problems.neural.criteria import Criterion, scores_among
from gossipnet.problems.neural.replica import Replica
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
                return batch.with_labels(self.module.eval())
            return self.module.eval()(*batch.inputs, **batch.keywords)

    def classes_scored(self, few: Shards) -> int | None:
        """Refuses outputs that would be taken for something that they are not."""
        scores, labels = scores_among(self.wake(few)), self.batch(few).labels
        if labels is None and self.criterion.kind not in ("model", "own"):
            raise InputError(
                'data: there are no labels. If the module needs none, set criterion = "model"'
            )
        if self.criterion.kind == "model" or not getattr(scores, "ndim", 0):
            return None
        is_last = scores.ndim <= 2 or scores.shape[:-1] == getattr(labels, "shape", None)
        count = scores.shape[-1 if is_last else 1] if scores.ndim > 1 else 1
        if self.criterion.kind == "classes":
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


def probe(trial: Trial, few: Shards) -> Plain:
    module = trial.module
    replica = Replica(module, trial.loss.batch_norm)
    if not replica.parameters:
        raise InputError("problem.model: the module has no trainable parameters")

    def loss(size: int | None = None) -> Any:
        value, _ = trial.criterion(module, trial.batch(few, size))
        trial.criterion.check(value)
        return value

    replica.set_mode("sample")
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    attributes = _attributes(module)
    with seeded(0):
        untouched = next_draws()
    with seeded(0), torch.enable_grad():
        _require_its_own_parameters(value := loss(), trial.loss.model)
        gradients = replica.gradients(value)
        draws = next_draws() != untouched
        changed = [n for n, now in module.named_buffers() if not _are_equal(now, buffers.get(n))]
        is_pure = not (draws or changed) and _attributes(module) == attributes
        needs_pairs = bool(replica.norms)
        with contextlib.suppress(Exception):
            loss(1)
            needs_pairs = False
        with _counting() as count:
            loss().backward()
        module.zero_grad()
    replica.set_mode("evaluation")
    with seeded(0), torch.no_grad():
        trial.criterion(module, trial.batch(few))
        draws_in_evaluation = next_draws() != untouched
    return {
        "draws": draws,
        "draws_in_evaluation": draws_in_evaluation,
        "statistics": [name for name in changed if name in buffers],
        "is_pure": is_pure and all(g is not None and not g.is_sparse for g in gradients),
        "needs_pairs": needs_pairs,
        "operations": max(count.get_total_flops() / len(few.labels), 1.0),
    }


@contextlib.contextmanager
def _counting() -> Iterator[FlopCounterMode]:
    """With plain kernels, since the counter does not see into the fused ones."""
    enabled, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False
    try:
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as count:
            yield count
    finally:
        torch.backends.mkldnn.enabled = enabled


def _are_equal(now: Any, before: Any) -> bool:
    return before is not None and now.shape == before.shape and torch.equal(now, before)


def _attributes(module: Any) -> list[Any]:
    """Something that changes if a call leaves a trace in the module's Python objects."""

    def trace(value: Any) -> Any:
        if isinstance(value, int | float | str):
            return value
        return len(value) if isinstance(value, list | dict) else id(value)

    return [[(name, trace(v)) for name, v in vars(part).items()] for part in module.modules()]


def _require_its_own_parameters(value: Any, original: Any) -> None:
    """A copied lambda still calls the layers of the module that it was made in."""
    if not isinstance(original, torch.nn.Module):
        return
    theirs = [
        p for p in original.parameters() if p.requires_grad and not torch.nn.parameter.is_lazy(p)
    ]
    found = (
        torch.autograd.grad(value, theirs, retain_graph=True, allow_unused=True) if theirs else []
    )
    if any(gradient is not None for gradient in found):
        raise InputError(
            "problem.model: a copy of the module still uses the original's parameters, as through "
            "a lambda; give its class, or a function that makes it"
        )
