"""Recursive gradient estimators, which follow the gradient's change on small batches."""

import math
from typing import Any

from pydantic import PositiveInt

from gossipnet.agent import Agent, Array, BatchSize, Sizes
from gossipnet.algorithms.pieces.base import Method, filled


def gradient_pair(agent: Agent, x: Array, x_prev: Array, sizes: Sizes) -> tuple[Array, Array]:
    """Gradients at two points on the same rows and the same noise: two evaluations a row."""
    sample = agent.sample(sizes)
    return agent.gradient(x, sample), agent.gradient(x_prev, sample)


class Recursive(Method):
    """A method with a large batch for fresh estimates and a small one for their updates."""

    tunable = ("small_batch_size",)

    batch_size: BatchSize = 32
    """The large batch (B); under an `allocation`, its mean over agents."""
    small_batch_size: BatchSize | None = None
    """The batch of a recursive update (b): by default sqrt(batch_size), or "full" if that is."""

    def root_of_batch(self) -> BatchSize:
        return "full" if self.batch_size == "full" else math.ceil(math.sqrt(self.batch_size))

    def derived(self, n: int, lam: float, rounds: int) -> dict[str, Any]:
        return super().derived(n, lam, rounds) | self.unset(small_batch_size=self.root_of_batch())

    def storm(self, agent: Agent, v: Array, x: Array, x_prev: Array, beta: float) -> Array:
        """g(x) + (1 - beta)(v - g(x_prev)). With beta = 0 it is SARAH's update."""
        new, old = gradient_pair(agent, x, x_prev, filled(self.small_batch_size))
        return new + (1 - beta) * (v - old)


class Sarah(Recursive):
    tunable = ("refresh_every",)

    refresh_every: PositiveInt | None = None
    """Rounds from one large batch to the next (q): by default sqrt(batch_size), or 16 if "full"."""

    def derived(self, n: int, lam: float, rounds: int) -> dict[str, Any]:
        period = 16 if self.batch_size == "full" else self.root_of_batch()
        return super().derived(n, lam, rounds) | self.unset(refresh_every=period)

    def sarah(self, agent: Agent, v: Array, x: Array, x_prev: Array, index: int) -> Array:
        """Estimate number `index`, counted from 0, given the one before it."""
        if index % filled(self.refresh_every) == 0:
            return agent.gradient(x)
        return self.storm(agent, v, x, x_prev, 0.0)
