"""Any torch module as a loss: x is its trainable parameters, flattened."""

import copy
import inspect
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, PositiveInt, ValidationInfo, field_validator, model_validator

from gossipnet.agent import Array
from gossipnet.errors import InputError, unknown
from gossipnet.limits import require_memory
from gossipnet.problems.custom import FittedLoss, Loss, Task

try:
    import torch
    from torch import nn
except ModuleNotFoundError:
    raise InputError(
        "problem.loss: 'torch' needs gossipnet[torch]: in a clone, pip install '.[torch]'"
    ) from None

DEFAULT_HIDDEN = {"mlp": [64], "cnn": [8, 16]}
CRITERIA = {"cross-entropy": nn.CrossEntropyLoss, "mse": nn.MSELoss}
_REGRESSIONS = (nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss)
_LOCK = threading.Lock()


class TorchLoss(Loss):
    dtype: ClassVar[str] = "float32"

    model: Any = "mlp"
    """"mlp", "cnn", a module, or a class or function of (features, outputs) that makes one."""
    criterion: Any = "cross-entropy"
    """"cross-entropy", "mse", or the mean loss as a function of (outputs, labels)."""
    regression: bool = False
    """Whether a criterion of the user's own takes numbers as labels, rather than classes."""
    hidden: PositiveInt | list[PositiveInt] | None = None
    """The MLP's layer widths, or the CNN's channels."""
    shape: list[PositiveInt] | None = None
    """The shape in which the model gets each row."""
    init_seed: int = Field(0, ge=0, lt=2**63)

    @field_validator("model", "criterion")
    @classmethod
    def _name_is_known(cls, given: Any, field: ValidationInfo) -> Any:
        names = DEFAULT_HIDDEN if field.field_name == "model" else CRITERIA
        if not callable(given) and str(given) not in names:
            raise ValueError(unknown("name", given, [*names, "file.py:Name"]))
        return given

    @model_validator(mode="after")
    def _hidden_suits_the_model(self) -> Self:
        if self.hidden is not None and callable(self.model):
            raise ValueError("hidden belongs to the models mlp and cnn")
        return self

    @property
    def task(self) -> Task:  # type: ignore[override]
        numbers = self.regression or isinstance(self.make_criterion(), _REGRESSIONS)
        return "regression" if numbers else "multiclass"

    def fit(self, features: int, outputs: int) -> FittedLoss:
        return _Network(self, features, outputs)

    def make_criterion(self) -> Any:
        found = self.criterion if callable(self.criterion) else CRITERIA[self.criterion]
        return found() if inspect.isclass(found) else found

    def row_shape(self, features: int) -> list[int]:
        if self.shape is not None and math.prod(self.shape) != features:
            raise InputError(f"problem.shape: {self.shape} does not hold {features} features")
        if self.model != "cnn":
            return self.shape or [features]
        squares = ([n, *[math.isqrt(features // n)] * 2] for n in (1, 3))
        shape = self.shape or next((s for s in squares if math.prod(s) == features), [])
        if len(shape) != 3:
            raise InputError(
                f"problem.shape: the cnn needs [channels, height, width] for {features} features"
            )
        return shape

    def make_module(self, features: int, outputs: int) -> Any:
        if isinstance(self.model, nn.Module):
            return copy.deepcopy(self.model)
        if callable(self.model):
            sized = inspect.signature(self.model).parameters
            module = self.model(features, outputs) if sized else self.model()
            if not isinstance(module, nn.Module):
                raise InputError(f"problem.model: must make a torch.nn.Module, not {module!r:.60}")
            return module
        hidden = DEFAULT_HIDDEN[self.model] if self.hidden is None else self.hidden
        build = _mlp if self.model == "mlp" else _cnn
        return build(self.row_shape(features), np.atleast_1d(hidden).tolist(), outputs)


def _mlp(shape: list[int], hidden: list[int], outputs: int) -> Any:
    sizes = list(pairwise([math.prod(shape), *hidden, outputs]))
    require_memory(4 * sum(map(math.prod, sizes)), "problem.hidden: one model")
    layers = [layer for size in sizes for layer in (nn.Linear(*size), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *layers[:-1])


def _cnn(shape: list[int], hidden: list[int], outputs: int) -> Any:
    """3 x 3 convolutions, each with a ReLU and 2 x 2 max pooling, then a linear layer."""
    sizes = list(pairwise([shape[0], *hidden]))
    require_memory(4 * 9 * sum(map(math.prod, sizes)), "problem.hidden: one model")
    layers = []
    for size in sizes:
        layers += [nn.Conv2d(*size, 3, padding=1), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()]
        shape = [size[1], *((side + 1) // 2 for side in shape[1:])]
    return nn.Sequential(*layers, *_mlp(shape, [], outputs))


@contextmanager
def _repeatable(seed: int) -> Iterator[None]:
    """Torch on one thread and with known draws. The caller's own settings come back after."""
    with _LOCK:
        threads, draws = torch.get_num_threads(), torch.get_rng_state()
        torch.set_num_threads(1)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            torch.set_rng_state(draws)


class _Network:
    """One module that serves all agents of a process, and keeps nothing from call to call."""

    def __init__(self, loss: TorchLoss, features: int, outputs: int) -> None:
        self._shape, self._outputs = loss.row_shape(features), outputs
        self._criterion, self._classifies = loss.make_criterion(), loss.task == "multiclass"
        with _repeatable(loss.init_seed), torch.no_grad():
            self._module = loss.make_module(features, outputs).to("cpu", torch.float32).eval()
            self._module(torch.zeros(2, *self._shape))  # lazy layers make their parameters now
        self._parameters = [p for p in self._module.parameters() if p.requires_grad]
        if not self._parameters:
            raise InputError("problem.model: the module has no trainable parameters")

        # The parameters become views of one vector, so that loading a model is a single copy.
        flat = torch.cat([p.detach().reshape(-1) for p in self._parameters])
        nn.utils.vector_to_parameters(flat, self._parameters)
        self._x = flat.numpy()
        self.x0 = self._x.copy()
        self._buffers = {name: buffer.clone() for name, buffer in self._module.named_buffers()}
        self._norms = [m for m in self._module.modules() if getattr(m, "track_running_stats", 0)]
        self._training = False

    def gradient(self, x: Array, rows: Array, labels: Array, seed: int | None) -> Array:
        with _repeatable(seed or 0), torch.enable_grad():
            return self._backward(self._forward(x, rows, labels, seed is not None)[0])

    def score(
        self, x: Array, rows: Array, labels: Array, differentiate: bool
    ) -> tuple[float, Array | None, Array | None]:
        with _repeatable(0), torch.set_grad_enabled(differentiate):
            value, outputs = self._forward(x, rows, labels, training=False)
            gradient = self._backward(value) if differentiate else None
            return value.item(), gradient, outputs.argmax(1).numpy() if self._classifies else None

    def review(self, rows: Array, labels: Array) -> str | None:
        if not self._norms:
            return None
        return (
            f"{type(self._norms[0]).__name__} keeps its initial statistics, as they are not part "
            "of x; to normalise while training, use GroupNorm or LayerNorm"
        )

    def _forward(self, x: Array, rows: Array, labels: Array, training: bool) -> tuple[Any, Any]:
        if training != self._training:
            self._training = training
            self._module.train(training)
            for norm in self._norms:
                norm.eval()
        self._x[:] = x
        for name, initial in self._buffers.items():
            self._module.get_buffer(name).data.copy_(initial)
        outputs = self._module(torch.tensor(rows).view(-1, *self._shape))
        targets = torch.tensor(labels)
        if not self._classifies:
            outputs, targets = outputs.reshape(len(rows), -1), targets[:, None]
        if outputs.shape != (len(rows), self._outputs):
            raise InputError(
                f"problem.model: {len(rows)} rows must give outputs of shape "
                f"{(len(rows), self._outputs)}, not {tuple(outputs.shape)}"
            )
        value = self._criterion(outputs, targets)
        if value.ndim or getattr(self._criterion, "reduction", None) == "sum":
            raise InputError("problem.criterion: must return one number, the mean over the rows")
        return value, outputs

    def _backward(self, value: Any) -> Array:
        parts = torch.autograd.grad(value, self._parameters, materialize_grads=True)
        return torch.cat([part.reshape(-1) for part in parts]).numpy()
