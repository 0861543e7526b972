"""Accelerated and repeated gossip."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gossipnet.agent import Agent, Array, Condition, GraphFacts
from gossipnet.algorithms.pieces.base import Count, Momentum, filled
from gossipnet.algorithms.pieces.blend import blend
from gossipnet.algorithms.pieces.schedules import Scheduled

MOST_DEFAULT_ROUNDS = 1000


def loopless_momentum(lam: float) -> float:
    """eta_w of loopless Chebyshev acceleration."""
    return 1 / (1 + math.sqrt(max(0, 1 - lam**2)))


def fastmix_momentum(lam: float) -> float:
    """(1 - r)/(1 + r) with r = sqrt(1 - lam^2)."""
    return 2 * loopless_momentum(lam) - 1


def halving_rounds(lam: float, accelerated: bool) -> int:
    """The fewest gossip rounds that halve the disagreement under every W with this `lam`."""
    root = math.sqrt(fastmix_momentum(lam))
    for rounds in range(1, MOST_DEFAULT_ROUNDS):
        # FastMix does worst at the eigenvalue -lam, where its recursion has a double root.
        left = (1 + (1 + root) * rounds) * root**rounds if accelerated else lam**rounds
        if left <= 0.5:
            return rounds
    return MOST_DEFAULT_ROUNDS


def extrapolate(mixed: Array, previous: Array, momentum: float) -> Array:
    """(1 + momentum) mixed - momentum previous."""
    return blend((1 + momentum, -momentum), mixed, np.ascontiguousarray(previous, mixed.dtype))


async def fastmix(agent: Agent, rounds: int, momentum: float, *values: Array) -> Sequence[Array]:
    """`rounds` phases of z <- (1 + momentum) W z - momentum z_prev, on all values together."""
    current: Sequence[Array] = values
    previous = current
    for _ in range(rounds):
        received = await agent.mix(*current)
        mixed = received if len(values) > 1 else [received]
        if momentum:
            mixed = [extrapolate(*pair, momentum) for pair in zip(mixed, previous, strict=True)]
        current, previous = mixed, current
    return current


class MultiGossip(Scheduled):
    """A method that gossips several times over wherever others mix once."""

    gossip_rounds: Count | None = None
    """Phases per gossip (R): by default the fewest that are sure to halve the disagreement."""
    accelerated: bool = True
    """FastMix if true, else plain powers of W."""

    def derived(self, n: int, lam: float, rounds: int) -> dict[str, Any]:
        enough = halving_rounds(lam, self.accelerated)
        return super().derived(n, lam, rounds) | self.unset(gossip_rounds=enough)

    def tolerated(self) -> frozenset[Condition]:
        """FastMix's momentum is made for one symmetric W, and can diverge under others."""
        unsafe = {Condition.CHANGING, Condition.DIRECTED, Condition.ONE_WAY}
        return self.tolerates - unsafe if self.accelerated else self.tolerates

    def objection(self, graph: GraphFacts) -> str | None:
        """Too few rounds of FastMix magnify what a negative eigenvalue leaves of a disagreement."""
        momentum = fastmix_momentum(graph.lam) if self.accelerated else 0.0
        left = previous = 1.0
        for _ in range(min(filled(self.gossip_rounds), MOST_DEFAULT_ROUNDS)):
            left, previous = (
                (1 + momentum) * graph.smallest_eigenvalue * left - momentum * previous,
                left,
            )
        if abs(left) < 1 or graph.smallest_eigenvalue >= 0 or not self.accelerated:
            return None
        return (
            f"diverges with gossip_rounds = {self.gossip_rounds} where W has the eigenvalue "
            f'{graph.smallest_eigenvalue:.2g}; take more, or weights = "lazy-metropolis"'
        )

    async def gossip(self, agent: Agent, *values: Array) -> Sequence[Array]:
        momentum = fastmix_momentum(agent.lam) if self.accelerated else 0.0
        return await fastmix(agent, filled(self.gossip_rounds), momentum, *values)

    def accumulated_gradient(self, agent: Agent, x: Array) -> Array:
        """The mean of one minibatch gradient per gossip round, drawn as one sample."""
        sizes = agent.batch_sizes
        sizes = np.where(sizes < 0, sizes, sizes * filled(self.gossip_rounds))
        return agent.gradient(x, agent.sample(sizes))


class Loopless(Scheduled):
    """A method whose gossip carries momentum from one round to the next."""

    tunable = ("momentum",)

    momentum: Momentum | None = None
    """beta, the weight of the past in the gradient average: sqrt(eta_w) of the graph by default."""
    gossip_momentum: Momentum | None = None
    """eta_w: 1/(1 + sqrt(1 - lambda^2)) by default. 0 turns the acceleration off."""

    def derived(self, n: int, lam: float, rounds: int) -> dict[str, Any]:
        eta_w = loopless_momentum(min(lam, 1 - 1e-12))
        defaults = self.unset(momentum=math.sqrt(eta_w), gossip_momentum=eta_w)
        return super().derived(n, lam, rounds) | defaults
