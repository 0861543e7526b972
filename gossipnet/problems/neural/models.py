"""Making the module: a built-in one, or the user's with what its constructor lacks."""

import copy
import dataclasses
import inspect
import math
import re
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn

from gossipnet.errors import InputError
from gossipnet.limits import require_memory
from gossipnet.plugins import name_of
from gossipnet.problems.neural.settings import seeded
from gossipnet.problems.neural.table import TorchLoss
from gossipnet.problems.neural.transformer import Transformer

DEFAULT_HIDDEN = {"mlp": [64], "cnn": [8, 16]}
_MEANINGS = {
    # The first that is found in a parameter's name. Only its author knows what the first kind is.
    None: "hid|width|depth|layer|head|drop|chan|emb|conf|cfg|arg|model|block|context|seq|len|rate",
    "vocabulary": "vocab|token",
    "outputs": "out|class|label|target",
    "features": "feat|^in|_in$|inputs",
}


def make_module(
    loss: TorchLoss, sizes: Mapping[str, Any], review: Callable[[Any], None] | None = None
) -> Any:
    """`review` sees the module before it is turned into float32 on the CPU.

    `sizes` has what the data says: a row's `shape`, `features`, `outputs` and `vocabulary`.
    Its `is_shared` is the answer of `hands_out_one`."""
    with seeded(loss.init_seed):
        if isinstance(loss.model, nn.Module):
            module = copy_of(loss.model)
        elif callable(loss.model):
            by_place, by_name = call_of(loss, sizes)
            module = loss.model(*by_place, **by_name)
            module = copy_of(module) if sizes.get("is_shared") else module
        elif loss.model == "transformer":
            module = _transformer(loss.arguments, sizes)
        else:
            hidden = DEFAULT_HIDDEN[loss.model] if loss.hidden is None else loss.hidden
            build = _mlp if loss.model == "mlp" else _cnn
            module = build(sizes["shape"], np.atleast_1d(hidden).tolist(), sizes["outputs"])
    if not isinstance(module, nn.Module):
        raise InputError(f"problem.model: must make a torch.nn.Module, not {module!r:.60}")
    if review:
        review(module)
    return module.cpu().float()


def hands_out_one(loss: TorchLoss, sizes: Mapping[str, Any]) -> bool:
    """Whether the function's modules share tensors, which training must then leave alone."""
    if isinstance(loss.model, str | nn.Module):
        return False
    one, other = (make_module(loss, sizes).state_dict(keep_vars=True) for _ in range(2))
    return any(tensor is other.get(name) for name, tensor in one.items())


def copy_of(module: Any) -> Any:
    """deepcopy refuses a weight that a hook has computed from others, as weight_norm's is."""
    held = (value for part in module.modules() for value in vars(part).values())
    computed = {id(t): t.detach() for t in held if isinstance(t, torch.Tensor) and not t.is_leaf}
    copied = copy.deepcopy(module, computed)
    for original, own in zip(module.parameters(), copied.parameters(), strict=True):
        if not nn.parameter.is_lazy(original):  # It also leaves out their hooks.
            for hook in (original._backward_hooks or {}).values():
                own.register_hook(hook)
    return copied


def sizes_wanted(loss: TorchLoss) -> dict[str, str]:
    """The constructor's parameters that are filled in, each with the size that it gets."""
    if not callable(loss.model) or isinstance(loss.model, nn.Module):
        return {}
    parameters = inspect.signature(loss.model).parameters
    named = [p for p in parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    open_ones = [p for p in named if p.name not in loss.arguments]
    wanted = {p.name: p.name for p in open_ones if p.name in ("features", "outputs")}
    required = [p.name for p in open_ones if p.default is p.empty]
    for place, name in enumerate(required):
        meanings = [size for size, words in _MEANINGS.items() if re.search(words, name.lower())]
        meanings += [["features", "outputs"][place]] if len(required) == 2 else [None]
        if name not in wanted:
            if meanings[0] is None or meanings[0] in wanted.values():
                raise InputError(
                    f"problem.model: {name_of(loss.model)} needs {name}, which the data does not "
                    f"tell; give it in problem.arguments, as in arguments = {{ {name} = ... }}"
                )
            wanted[name] = meanings[0]
    return wanted


def call_of(loss: TorchLoss, sizes: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    by_name = {name: sizes[size] for name, size in sizes_wanted(loss).items()}
    for name in (name for name, value in by_name.items() if value is None):
        raise InputError(f"problem.model: this data does not tell {name}; use problem.arguments")
    parameters = inspect.signature(loss.model).parameters.values()
    places = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY and p.name in by_name]
    given = dict(loss.arguments)
    for own in parameters:  # TOML has no way to write a configuration object but a table.
        if dataclasses.is_dataclass(own.annotation) and isinstance(given.get(own.name), dict):
            given[own.name] = own.annotation(**given[own.name])  # type: ignore[operator]
    return [by_name.pop(name) for name in places], by_name | given


def cnn_shape(given: tuple[int, ...]) -> list[int]:
    """Channels first. Other rows are taken for squares of 1 or 3 channels."""
    features = math.prod(given)
    if len(given) == 2 or (len(given) == 3 and given[0] <= given[2]):
        return [1, *given][-3:]
    if len(given) == 1:
        for channels in (1, 3):
            side = math.isqrt(features // channels)
            if channels * side * side == features:
                return [channels, side, side]
    raise InputError(
        f"problem.shape: the cnn needs [channels, height, width] for rows of shape {list(given)}"
    )


def _mlp(shape: list[int], hidden: list[int], outputs: int) -> Any:
    sizes = list(pairwise([math.prod(shape), *hidden, outputs]))
    require_memory(4 * sum(map(math.prod, sizes)), "problem.hidden: one model")
    layers = [layer for size in sizes for layer in (nn.Linear(*size), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *layers[:-1])


def _cnn(shape: list[int], hidden: list[int], outputs: int) -> Any:
    """3 x 3 convolutions, each with a ReLU and 2 x 2 max pooling, then a linear layer."""
    if len(shape) != 3:
        raise InputError(f"problem.shape: the cnn needs [channels, height, width], not {shape}")
    sizes = list(pairwise([shape[0], *hidden]))
    require_memory(4 * 9 * sum(map(math.prod, sizes)), "problem.hidden: one model")
    layers = []
    for size in sizes:
        layers += [nn.Conv2d(*size, 3, padding=1), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()]
        shape = [size[1], *((side + 1) // 2 for side in shape[1:])]
    return nn.Sequential(*layers, *_mlp(shape, [], outputs))


def _transformer(arguments: dict[str, Any], sizes: Mapping[str, Any]) -> Any:
    if sizes["vocabulary"] is None or len(sizes["shape"]) != 1:
        raise InputError("problem.model: the transformer needs a text, or rows of integer tokens")
    given = {"vocabulary": sizes["vocabulary"], "context": sizes["shape"][0]} | arguments
    block_bytes = 48 * given.get("width", 0) ** 2
    require_memory(block_bytes * given.get("layers", 2), "problem.arguments: one model")
    return Transformer(**given)
