"""The keys that `loss = "torch"` adds to the [problem] table."""

from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveInt, ValidationInfo, field_validator, model_validator

from gossipnet.agent import BatchSize
from gossipnet.errors import unknown
from gossipnet.problems.custom import Loss

MODELS = ("mlp", "cnn", "transformer")
CRITERIA = ("cross-entropy", "bce", "mse", "model")


class TorchLoss(Loss):
    dtype: ClassVar[str] = "float32"
    is_a_module: ClassVar[bool] = True

    model: Any = "mlp"
    """One of MODELS, a module, or a class or function that makes one."""
    arguments: dict[str, Any] = {}
    """Keywords for that class or function."""
    hidden: PositiveInt | list[PositiveInt] | None = None
    """The MLP's layer widths, or the CNN's channels."""
    init_seed: int = Field(0, ge=0, lt=2**63)
    criterion: Any = None
    """One of CRITERIA, a torch loss, or the mean loss as a function of (outputs, labels)."""
    regression: bool = False
    """Whether a criterion of the user's own takes a column of numbers, rather than classes."""
    shape: list[PositiveInt] | None = None
    """The shape in which the model gets each row."""
    flat: bool = False
    """Read the data as a table, as the other losses do."""
    collate: Any = None
    """Makes a batch of a list of a Dataset's items."""
    batch_size: BatchSize = 32
    """For the algorithms that do not give their own."""
    batch_norm: Literal["trained", "frozen"] = "trained"
    evaluation_rows: PositiveInt | Literal["all"] = 2048
    device: str = "cpu"
    traced: bool = True
    """Whether a small model's steps may be recorded once, and then replayed without Python."""

    @field_validator("model", "criterion")
    @classmethod
    def _name_is_known(cls, given: Any, field: ValidationInfo) -> Any:
        names = MODELS if field.field_name == "model" else CRITERIA
        is_default = given is None and field.field_name == "criterion"
        if not (is_default or callable(given) or str(given) in names):
            raise ValueError(unknown("name", given, [*names, "file.py:Name"]))
        return given

    @field_validator("collate")
    @classmethod
    def _is_a_function(cls, given: Any) -> Any:
        if given is not None and not callable(given):
            raise ValueError(f'should be a function or "file.py:name", not {given!r:.60}')
        return given

    @field_validator("device", mode="before")
    @classmethod
    def _device_is_named(cls, given: Any) -> str:
        try:
            return str(torch.device(given))
        except (RuntimeError, TypeError):
            raise ValueError(f'should be "cpu", "cuda", "cuda:1", ..., not {given!r:.40}') from None

    @model_validator(mode="after")
    def _keys_suit_the_model(self) -> Self:
        if self.hidden is not None and self.model not in ("mlp", "cnn"):
            raise ValueError("hidden belongs to the models mlp and cnn; others take `arguments`")
        is_made = isinstance(self.model, torch.nn.Module) or self.model in ("mlp", "cnn")
        if self.arguments and is_made:
            raise ValueError("arguments are for a class or function, or for the transformer")
        return self
