"""An algorithm's `optimizer` table. torch is not needed until a run uses one."""

from typing import Any, Self

from pydantic import ConfigDict, NonNegativeInt, PositiveFloat, model_validator

from gossipnet.tables import Table


class Optimizer(Table):
    """Keys other than these go to the optimizer itself. Its rate is the method's `step_size`."""

    model_config = ConfigDict(extra="allow")

    name: Any
    """One of torch.optim's, or a class or function of (parameters, lr) or of (module, lr)."""
    warmup_steps: NonNegativeInt = 0
    """An agent's step t, counted from 1, has t / warmup_steps of the rate until that is all."""
    clip_norm: PositiveFloat | None = None
    """A longer gradient is scaled down to this length."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        """The optimizer does that, when it is made."""
        return given if isinstance(given, dict | Optimizer) else {"name": given}

    @model_validator(mode="after")
    def _has_no_rate(self) -> Self:
        if "lr" in self.settings:
            raise ValueError("the rate is the algorithm's step_size, so leave out lr")
        return self

    @property
    def leaves_gradients(self) -> bool:
        """Whether a step is known not to write to them."""
        return str(self.name).lower() in ("adam", "adamw") and not self.clip_norm

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_extra or {}
