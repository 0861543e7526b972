"""A run's mean model, put back into a module."""

import math
from typing import Any

import numpy as np
import torch

from gossipnet import plugins
from gossipnet.agent import Array
from gossipnet.errors import InputError
from gossipnet.problems.base import Plain
from gossipnet.problems.neural.models import make_module
from gossipnet.problems.neural.replica import set_tensor, tensor_named
from gossipnet.problems.neural.table import TorchLoss


def trained_module(record: Plain | None, row: Array, model: Any) -> Any:
    """`record` is `FittedModule.record`, and `row` is x followed by the statistics."""
    if record is None:
        return _with_parameters(row, model)
    module = make_module(_recipe(record, model), record["sizes"])
    shapes = dict(zip(record["names"], record["shapes"], strict=True)) | record["buffers"]
    parts = torch.tensor(row).split([math.prod(shape) for shape in shapes.values()])
    tensors = {name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
    trainable = [name for name, p in module.named_parameters() if p.requires_grad]
    try:
        if trainable != record["names"]:
            raise RuntimeError(f"they differ in {sorted(set(trainable) ^ set(record['names']))}")
        # This also gives lazy layers their shapes.
        stored = module.state_dict(keep_vars=True).keys() & tensors.keys()
        module.load_state_dict({name: tensors[name] for name in stored}, strict=False)
        for name in record["buffers"]:
            if tensor_named(module, name).shape != tensors[name].shape:
                raise RuntimeError(f"{name} has another shape")
            set_tensor(module, name, tensors[name])
    except (RuntimeError, AttributeError) as error:
        raise InputError(f"that is not the module that was trained: {error!s:.300}") from None
    return module.eval()


def _recipe(record: Plain, model: Any) -> TorchLoss:
    recipe = record["recipe"]
    if model is not None:
        kept = ("init_seed",) if isinstance(model, torch.nn.Module) else ("init_seed", "arguments")
        recipe = {key: value for key, value in recipe.items() if key in kept}
    try:
        is_at_hand = plugins.described(recipe) == {key: record["code"][key] for key in recipe}
    except OSError:
        is_at_hand = False
    if not is_at_hand:
        raise InputError(
            "the module's code has changed or is not at hand; give a module, or its class, as "
            "in module(label, model=Net())"
        )
    return TorchLoss.parse(plugins.restored(recipe) | ({} if model is None else {"model": model}))


def _with_parameters(x: Array, model: Any) -> Any:
    """Results of format 1 say nothing of their module but its size."""
    if not isinstance(model, torch.nn.Module):
        raise InputError("these results did not record their module; give one as model=")
    module = make_module(TorchLoss(model=model), {})
    parameters = [p for p in module.parameters() if p.requires_grad]
    if sum(p.numel() for p in parameters) != np.size(x):
        raise InputError(f"the module that was trained has {np.size(x):,} trainable parameters")
    torch.nn.utils.vector_to_parameters(torch.tensor(x), parameters)
    return module.eval()
