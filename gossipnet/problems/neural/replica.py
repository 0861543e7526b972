"""One agent's module, whose parameters are views of a flat x for as long as it works."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch

from gossipnet import recycling
from gossipnet.agent import Array

Mode = Literal["sample", "single row", "exact", "evaluation", "scoring"]
"""The last is for evaluating a module that gives its loss only while it trains."""
_DROPPING = (torch.nn.modules.dropout._DropoutNd, torch.nn.MultiheadAttention, torch.nn.RNNBase)


def kept_tensors(module: Any) -> dict[str, Any]:
    """All that are not trained: buffers, frozen parameters and plain attributes."""
    plain = {
        f"{path}.{name}".lstrip("."): value
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, torch.Tensor)
    }
    tensors = dict(module.named_buffers()) | dict(module.named_parameters()) | plain
    return {name: tensor for name, tensor in tensors.items() if not tensor.requires_grad}


def tensor_named(module: Any, name: str) -> Any:
    path, _, last = name.rpartition(".")
    return getattr(module.get_submodule(path), last)


def set_tensor(module: Any, name: str, values: Any) -> None:
    if (tensor := tensor_named(module, name)) is None:
        path, _, last = name.rpartition(".")
        setattr(module.get_submodule(path), last, values)
    else:
        is_rounded = values.is_floating_point() and not tensor.is_floating_point()
        tensor.data = (values.round() if is_rounded else values).to(tensor)


class Replica:
    def __init__(self, module: Any, batch_norm: str = "trained", device: str = "cpu") -> None:
        self.module, self.device = module.to(device), device
        trainable = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self.names, self.parameters = list(trainable), list(trainable.values())
        self.shapes = [tuple(p.shape) for p in self.parameters]
        self._sizes = [p.numel() for p in self.parameters]
        self.norms = [m for m in module.modules() if getattr(m, "track_running_stats", False)]
        self._frozen = batch_norm == "frozen"
        self._mode: Mode | None = None
        self._flat: Any = None
        self._views: list[Any] = []

    def set_mode(self, mode: Mode) -> None:
        if mode == self._mode:
            return
        self._mode = mode
        self.module.train(mode != "evaluation")
        for part in self.module.modules() if mode in ("exact", "scoring") else ():
            if isinstance(part, _DROPPING) and getattr(part, "dropout", True):
                part.eval()
        for norm in self.norms if self._frozen or mode in ("single row", "scoring") else ():
            norm.eval()

    def load(self, x: Array) -> None:
        """The copy is aligned alike in every runtime, which may decide a product's last bits."""
        if self.device == "cpu":
            own = recycling.aligned(x.shape, x.dtype)
            own[:] = x
            self._flat = torch.from_numpy(own)
        else:
            self._flat = torch.from_numpy(x).to(self.device, copy=True)
        self._views = self.views(self._flat)
        for parameter, view in zip(self.parameters, self._views, strict=True):
            parameter.data = view

    def current(self) -> Array:
        for parameter, view in zip(self.parameters, self._views, strict=True):
            if parameter.data_ptr() != view.data_ptr():  # The module has replaced its `data`.
                parameter.data = view.copy_(parameter.data)
        return self._flat.numpy(force=True)

    def unload(self) -> None:
        """Let go of x. The parameters keep their shapes."""
        self._flat, self._views = None, []
        nothing = self.parameters[0].new_zeros(())
        for parameter in self.parameters:
            parameter.data, parameter.grad = nothing.expand(parameter.shape), None

    def gradients(self, value: Any) -> Sequence[Any]:
        """None for a parameter that the value does not depend on."""
        value.backward()  # Unlike autograd.grad, it serves every hook and kind of checkpointing.
        found = [parameter.grad for parameter in self.parameters]
        for parameter in self.parameters:
            parameter.grad = None
        return found

    def split(self, flat: Array) -> list[Any]:
        return self.views(torch.from_numpy(flat).to(self.device))

    def join(self, tensors: Sequence[Any], out: Array) -> None:
        for view, tensor in zip(self.views(torch.from_numpy(out)), tensors, strict=True):
            if tensor is None:
                view.zero_()
            else:
                view.copy_(tensor.to_dense())

    def views(self, flat: Any) -> list[Any]:
        parts = flat.split_with_sizes(self._sizes)
        return [part.view(shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def statistics(self, names: Sequence[str]) -> Array:
        buffers = [tensor_named(self.module, name).reshape(-1).float() for name in names]
        return torch.cat(buffers).numpy(force=True) if buffers else np.empty(0, np.float32)

    def set_statistics(self, names: Sequence[str], values: Array) -> None:
        first = 0
        for name in names:
            shape = tensor_named(self.module, name).shape
            set_tensor(
                self.module, name, torch.tensor(values[first : first + shape.numel()]).view(shape)
            )
            first += shape.numel()
