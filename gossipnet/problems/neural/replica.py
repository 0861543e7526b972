"""One agent's module, whose parameters are views of a flat x for as long as it works."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch

from gossipnet.agent import Array

Mode = Literal["sample", "single row", "exact", "evaluation"]
_ALIGNMENT = 64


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

    def set_mode(self, mode: Mode) -> None:
        """An exact gradient has no dropout, but batch norm works as in training."""
        if mode != self._mode:
            self._mode = mode
            self.module.train(mode in ("sample", "single row"))
            for norm in self.norms:
                if self._frozen or mode == "single row":
                    norm.eval()
                elif mode == "exact":
                    norm.train()

    def load(self, x: Array) -> None:
        """The copy is aligned alike in every runtime, which may decide a product's last bits."""
        if self.device == "cpu":
            spare = np.empty(x.size + _ALIGNMENT, x.dtype)
            first = -spare.ctypes.data % _ALIGNMENT // x.itemsize
            own = spare[first : first + x.size]
            own[:] = x
            self._flat = torch.from_numpy(own)
        else:
            self._flat = torch.from_numpy(x).to(self.device, copy=True)
        for parameter, view in zip(self.parameters, self.views(self._flat), strict=True):
            parameter.data = view

    def current(self) -> Array:
        return self._flat.numpy(force=True)

    def unload(self) -> None:
        """Let go of x. The parameters keep their shapes."""
        nothing, self._flat = self.parameters[0].new_zeros(()), None
        for parameter in self.parameters:
            parameter.data, parameter.grad = nothing.expand(parameter.shape), None

    def gradients(self, value: Any) -> Sequence[Any]:
        """None for a parameter that the value does not depend on."""
        return torch.autograd.grad(value, self.parameters, allow_unused=True)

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
        buffers = [self.module.get_buffer(name).reshape(-1).float() for name in names]
        return torch.cat(buffers).numpy(force=True) if buffers else np.empty(0, np.float32)

    def set_statistics(self, names: Sequence[str], values: Array) -> None:
        first = 0
        for buffer in map(self.module.get_buffer, names):
            own = torch.tensor(values[first : first + buffer.numel()]).view(buffer.shape)
            buffer.data = (own if buffer.is_floating_point() else own.round()).to(buffer)
            first += buffer.numel()
