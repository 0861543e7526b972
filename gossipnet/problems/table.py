"""The [problem] table."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from gossipnet.agent import Array
from gossipnet.errors import InputError
from gossipnet.problems.proximal import Constraint
from gossipnet.tables import Table

LINEAR_TASKS = {
    "logistic": "binary",
    "softmax": "multiclass",
    "least-squares": "regression",
    "average": "none",
}
ZERO_CHAINS = ("zero-chain", "smooth-zero-chain")
BUILT_IN_LOSSES = (*LINEAR_TASKS, "quadratic", *ZERO_CHAINS)
_DRAWING = ("dimension", "condition_number", "heterogeneity", "curvature_spread")
QUADRATIC_KEYS = (*_DRAWING, "matrices", "vectors")


class NoiseRange(Table):
    """Sigmas from `low` at agent 0 to `high` at the last agent."""

    low: PositiveFloat
    high: PositiveFloat
    spacing: Literal["geometric", "linear"] = "geometric"


class CommonKeys(Table):
    """These apply to any loss that has no field of their name."""

    l1: NonNegativeFloat = 0.0
    constraint: Constraint | None = None
    prox: Any = None
    optimum: Any = None
    start: Any = None


class ProblemTable(CommonKeys):
    loss: Any = "logistic"
    l2: NonNegativeFloat = 0.0
    nonconvex: NonNegativeFloat = 0.0
    noise: NonNegativeFloat | list[NonNegativeFloat] | NoiseRange = 0.0
    dtype: Literal["float64", "float32"] = "float64"
    weighting: Literal["agents", "rows"] = "agents"
    reference: bool = True
    epsilon: PositiveFloat | None = None
    smoothness: PositiveFloat | None = None
    initial_gap: PositiveFloat | None = None
    dimension: PositiveInt | None = None
    condition_number: Annotated[float, Field(ge=1, le=1e12)] | None = None
    heterogeneity: NonNegativeFloat | None = None
    curvature_spread: Annotated[float, Field(ge=0, le=1)] | None = None
    matrices: Any = None
    vectors: Any = None
    options: dict[str, Any] = {}
    """The fields of a `Loss` class. In a scenario they stand beside the other keys."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and not _is_built_in(given.get("loss", "logistic")):
            known = cls.model_fields.keys() - {*CommonKeys.model_fields, *QUADRATIC_KEYS}
            own = {key: value for key, value in given.items() if key in known}
            rest = {key: value for key, value in given.items() if key not in own}
            return own | {"options": own.get("options", {}) | rest}
        return cls.check_keys(given)

    @model_validator(mode="after")
    def _keys_suit_the_loss(self) -> "ProblemTable":
        is_chain = isinstance(self.loss, str) and self.loss in ZERO_CHAINS
        for key in ("epsilon", "smoothness", "initial_gap"):
            if is_chain and getattr(self, key) is None:
                raise ValueError(f"loss {self.loss!r} needs {key}")
            if not is_chain and getattr(self, key) is not None:
                raise ValueError(f"{key} belongs to the losses {' and '.join(ZERO_CHAINS)}")
        if is_chain and (self.l2 or self.nonconvex):
            raise ValueError(f"loss {self.loss!r} takes no penalty")
        return self

    @model_validator(mode="after")
    def _describes_one_quadratic(self) -> "ProblemTable":
        given = [key for key in QUADRATIC_KEYS if getattr(self, key) is not None]
        if not (isinstance(self.loss, str) and self.loss == "quadratic"):
            if given:
                raise ValueError(f'{given[0]} belongs to loss = "quadratic"')
        elif self.nonconvex or self.weighting == "rows":
            raise ValueError("a quadratic takes no nonconvex penalty, and has no rows to weigh by")
        elif {"matrices", "vectors"} & set(given) and given != ["matrices", "vectors"]:
            raise ValueError("matrices and vectors go together, and without keys that draw them")
        return self

    def sigmas(self, n: int) -> Array:
        if isinstance(self.noise, NoiseRange):
            space = np.geomspace if self.noise.spacing == "geometric" else np.linspace
            return space(self.noise.low, self.noise.high, n)
        if isinstance(self.noise, list) and len(self.noise) != n:
            raise InputError(f"problem.noise: {len(self.noise)} sigmas for {n} agents")
        return np.full(n, self.noise, float)


def _is_built_in(loss: Any) -> bool:
    return isinstance(loss, str) and loss in BUILT_IN_LOSSES
