"""The part r of f + r that has no gradient: an l1 penalty, a constraint, or the user's own."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, model_validator

from gossipnet import choices, plugins
from gossipnet.agent import Array
from gossipnet.errors import InputError
from gossipnet.tables import Table

_NO_STEP = 1e-300
"""A proximal step of this size only projects. A user's formula might divide by 0."""


class Prox(Table):
    """A term r that all agents know. If it does more than confine x, it needs `value` too."""

    convex: ClassVar[bool] = True

    @abstractmethod
    def prox(self, x: Array, step: float) -> Array:
        """The u that minimizes step * r(u) + |u - x|^2 / 2, for x of shape (d,)."""

    def value(self, x: Array) -> float:
        """r(x), without the infinity outside a constraint."""
        return 0.0

    def of_rows(self, x: Array, step: float) -> Array:
        results = [np.asarray(self.prox(row.copy(), step), x.dtype) for row in x]
        if results[0].shape != x.shape[1:]:
            name = type(self).__name__
            raise InputError(f"{name}.prox must give shape {x.shape[1:]}, not {results[0].shape}")
        return np.array(results)

    def values(self, x: Array) -> Array:
        return np.array([float(self.value(row)) for row in x])

    def confined(self, x: Array) -> Array:
        """The nearest rows at which r is finite."""
        return self.of_rows(x.astype(float), _NO_STEP).astype(x.dtype)

    def check(self, d: int) -> None:
        """Refuse a `prox` that cannot be that of `value`."""
        x = np.random.default_rng(0).normal(size=(3, d)) * [[0.1], [1], [10]]
        inside, name = self.confined(x), type(self).__name__
        if not np.abs(self.confined(inside) - inside).max() <= 1e-5:
            raise InputError(f"{name}.prox must only project, if anything, when its step is tiny")
        costs = [
            self.values(u) + np.square(u - x).sum(1) / 2
            for u in (self.of_rows(x, 1.0), self.of_rows(x, 0.5), self.of_rows(x, 2.0), inside)
        ]
        if not (costs[0] <= np.min(costs, 0) + 1e-3 * np.abs(costs[0]) + 1e-14).all():
            raise InputError(
                f"{name}.prox does not minimize step * value(u) + |u - x|^2 / 2; "
                "is its `value` missing, or of another size?"
            )


class Constraint(Table):
    model_config = Table.model_config | {"allow_inf_nan": True}

    box: tuple[float, float] | None = None
    ball: PositiveFloat | None = None
    simplex: PositiveFloat | None = None

    @model_validator(mode="after")
    def _is_one_set(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("takes one of box = [low, high], ball = radius and simplex = total")
        if self.box and not (self.box[0] <= self.box[1] and self.box[0] < np.inf > -self.box[1]):
            raise ValueError(f"the box {list(self.box)} is empty")
        if not np.isfinite(self.ball or self.simplex or 0):
            raise ValueError("needs a finite size")
        return self

    def project(self, x: Array) -> Array:
        if self.box:
            return x.clip(*self.box)
        if self.ball:
            lengths = np.sqrt(np.square(x).sum(1, keepdims=True))
            return x * (self.ball / np.maximum(lengths, self.ball))
        # The largest entries, less a common shift, are those that make up the total.
        surplus = np.sort(x)[:, ::-1].cumsum(1) - self.simplex
        shifts = surplus / np.arange(1, x.shape[1] + 1, dtype=x.dtype)
        return np.maximum(x - shifts.max(1, keepdims=True), 0)


class BuiltIn(Prox):
    l1: NonNegativeFloat = 0.0
    constraint: Constraint | None = None

    def prox(self, x: Array, step: float) -> Array:
        return self.of_rows(x[None], step)[0]

    def of_rows(self, x: Array, step: float) -> Array:
        """To shrink and then project is exact for a box and a ball. On a simplex l1 is constant."""
        if self.l1 and not (self.constraint and self.constraint.simplex):
            threshold = x.dtype.type(step * self.l1)
            x = x - x.clip(-threshold, threshold)
        return self.confined(x)

    def values(self, x: Array) -> Array:
        return self.l1 * np.abs(x).sum(1, dtype=float)

    def confined(self, x: Array) -> Array:
        return self.constraint.project(x) if self.constraint else x


def regularizer_of(settings: dict[str, Any]) -> Prox | None:
    if settings.get("prox"):
        return choices.built(plugins.restored(settings["prox"]), Prox, "prox", {})
    if settings.get("l1") or settings.get("constraint"):
        return BuiltIn.parse({key: settings[key] for key in ("l1", "constraint")})
    return None
