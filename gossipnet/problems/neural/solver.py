"""One agent's torch optimizer, with warm-up and clipping, and its state as plain data."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from gossipnet.errors import InputError, unknown
from gossipnet.optimizer import Optimizer
from gossipnet.plugins import name_of
from gossipnet.problems.base import Plain
from gossipnet.problems.neural.replica import Replica

Gradients = Callable[[], tuple[Sequence[Any], Any]]
"""Gives a gradient or None for each parameter, and the loss if that is known."""
_TUPLE = "$tuple"


class Solver:
    def __init__(self, table: Optimizer, replica: Replica, step_size: float) -> None:
        """Groups of parameters keep the ratio of their rates to this first `step_size`."""
        self._table, self._parameters = table, replica.parameters
        self._first_step_size, self._steps = step_size, 0
        make = _maker(table.name)
        wants_module = next(iter(inspect.signature(make).parameters), "") in ("module", "model")
        settings = {k: tuple(v) if isinstance(v, list) else v for k, v in table.settings.items()}
        given = replica.module if wants_module else replica.parameters
        self._optimizer = make(given, lr=step_size, **settings)
        if not isinstance(self._optimizer, torch.optim.Optimizer):
            raise InputError(f"optimizer: {name_of(make)} must make a torch.optim.Optimizer")
        self._ratios = [group["lr"] / step_size for group in self._optimizer.param_groups]
        closure = inspect.signature(self._optimizer.step).parameters.get("closure")
        self._searches = closure is not None and closure.default is closure.empty

    def step(self, step_size: float, gradients: Gradients) -> None:
        self._steps += 1
        warmth = min(1.0, self._steps / max(self._table.warmup_steps, 1))
        for group, ratio in zip(self._optimizer.param_groups, self._ratios, strict=True):
            group["lr"] = step_size * warmth * ratio

        def set_gradients() -> Any:
            if self._searches:  # An earlier call within this step has set them.
                self._optimizer.zero_grad()
            tensors, value = gradients()
            if self._searches and value is None:
                raise InputError(
                    f"optimizer: {type(self._optimizer).__name__} searches along the loss, which "
                    "needs a torch model without noise, and a method that makes local steps"
                )
            for parameter, tensor in zip(self._parameters, tensors, strict=True):
                parameter.grad = tensor
            if self._table.clip_norm:
                torch.nn.utils.clip_grad_norm_(self._parameters, self._table.clip_norm)
            return value

        if self._searches:
            self._optimizer.step(set_gradients)
        else:
            set_gradients()
            self._optimizer.step()
        for parameter in self._parameters:
            parameter.grad = None

    def save(self) -> Plain:
        state = _plain(self._optimizer.state_dict())
        return {"step_size": self._first_step_size, "steps": self._steps, "optimizer": state}

    @classmethod
    def restored(cls, table: Optimizer, replica: Replica, saved: Plain) -> "Solver":
        solver = cls(table, replica, saved["step_size"])
        solver._steps, state = saved["steps"], _revived(saved["optimizer"])
        pairs = zip(solver._optimizer.param_groups, state["param_groups"], strict=True)
        state["param_groups"] = [made | stored for made, stored in pairs]
        solver._optimizer.load_state_dict(state)
        return solver


def _maker(name: Any) -> Any:
    if callable(name):
        return name
    known = {
        title.lower(): kind
        for title, kind in vars(torch.optim).items()
        if inspect.isclass(kind) and torch.optim.Optimizer in kind.__mro__[1:]
    }
    if str(name).lower() not in known:
        raise InputError(f"optimizer: {unknown('name', name, [*known, 'none'])}")
    return known[str(name).lower()]


def _plain(value: Any) -> Any:
    """A copy. Functions among the settings are left out, and come from the scenario again."""
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True).numpy()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if not callable(item)}
    if isinstance(value, tuple):
        return {_TUPLE: _plain(list(value))}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _revived(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.tensor(value)
    if isinstance(value, dict):
        items = {key: _revived(item) for key, item in value.items()}
        return tuple(items[_TUPLE]) if _TUPLE in items else items
    return [_revived(item) for item in value] if isinstance(value, list) else value
