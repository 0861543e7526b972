"""Step sizes that fall from round to round."""

import math
from typing import Any, Literal, Self

from pydantic import PositiveInt, model_validator

from gossipnet.agent import Agent, Server
from gossipnet.algorithms.pieces.base import Fraction, Method, filled


class Scheduled(Method):
    """A method whose state does not depend on the step size's scale, so that it may change."""

    schedule: Literal["constant", "inverse-time", "inverse-sqrt", "steps", "cosine"] = "constant"
    """How `step_size` falls with the rounds."""
    decay_rounds: PositiveInt | None = None
    """The schedule's time scale: by default 100, a third of the run (steps) or all (cosine)."""
    decay_factor: Fraction | None = None
    """What "steps" multiplies the step size by, every `decay_rounds`: 0.1 by default."""

    @model_validator(mode="after")
    def _refuse_idle_keys(self) -> Self:
        if self.decay_rounds is not None and self.schedule == "constant":
            raise ValueError('decay_rounds needs a schedule other than "constant"')
        if self.decay_factor is not None and self.schedule != "steps":
            raise ValueError('decay_factor needs schedule = "steps"')
        return self

    def derived(self, n: int, lam: float, rounds: int) -> dict[str, Any]:
        match self.schedule:
            case "constant":
                return {}
            case "steps":
                return self.unset(decay_rounds=max(1, math.ceil(rounds / 3)), decay_factor=0.1)
            case "cosine":
                return self.unset(decay_rounds=max(1, rounds))
            case _:
                return self.unset(decay_rounds=100)

    def rate(self, agent: Agent | Server) -> float:
        """This round's step size. Round 1 has `step_size` itself."""
        if self.schedule == "constant":
            return self.step_size
        age = (agent.round - 1) / filled(self.decay_rounds)
        match self.schedule:
            case "inverse-time":
                factor = 1 / (1 + age)
            case "inverse-sqrt":
                factor = 1 / math.sqrt(1 + age)
            case "steps":
                factor = filled(self.decay_factor) ** math.floor(age)
            case "cosine":
                factor = (1 + math.cos(math.pi * min(age, 1))) / 2
        # Several methods recover a gradient by dividing a displacement by the step size.
        return self.step_size * max(factor, 1e-6)
