"""Accelerated and repeated gossip, and the graphs on which gossip fails."""

import math

from gossipnet.agent import Agent, Array, GraphFacts
from gossipnet.algorithms.pieces.fusion import fused

MOST_DEFAULT_ROUNDS = 1000
LONGEST_GAP = 6
LEAST_FACTOR = -0.9


def loopless_momentum(lam: float) -> float:
    """eta_w of loopless Chebyshev acceleration."""
    return 1 / (1 + math.sqrt(max(0, 1 - lam**2)))


def fastmix_momentum(lam: float) -> float:
    """(1 - r)/(1 + r) with r = sqrt(1 - lam^2)."""
    return 2 * loopless_momentum(lam) - 1


@fused
def extrapolate(mixed: Array, previous: Array, eta: float) -> Array:
    return (1 + eta) * mixed - eta * previous


async def fastmix(agent: Agent, z: Array, R: int, accelerated: bool) -> Array:
    """FastMix, Algorithm 2 of D-NSS's paper, in R phases. Not `accelerated`, it is W^R z."""
    eta = fastmix_momentum(agent.lam) if accelerated else 0.0
    z_prev = z
    for _ in range(R):  # line 1
        Wz = await agent.mix(z)
        z_next = extrapolate(Wz, z_prev, eta) if eta else Wz  # line 2
        z_prev, z = z, z_next
    return z


async def lazy_mix(agent: Agent, value: Array) -> Array:
    """(I + W)/2 times the value. That matrix is positive semidefinite whatever W is."""
    return (value + await agent.mix(value)) / 2


def halving_rounds(lam: float, accelerated: bool) -> int:
    """The fewest gossip rounds that halve the disagreement under every W with this `lam`."""
    root = math.sqrt(fastmix_momentum(lam))
    for rounds in range(1, MOST_DEFAULT_ROUNDS):
        # FastMix does worst at the eigenvalue -lam, where its recursion has a double root.
        left = (1 + (1 + root) * rounds) * root**rounds if accelerated else lam**rounds
        if left <= 0.5:
            return rounds
    return MOST_DEFAULT_ROUNDS


def left_of_oscillation(graph: GraphFacts, rounds: int, accelerated: bool) -> float:
    """The factor by which gossip multiplies a disagreement along W's smallest eigenvalue."""
    eta = fastmix_momentum(graph.lam) if accelerated else 0.0
    z = z_prev = 1.0
    for _ in range(min(rounds, MOST_DEFAULT_ROUNDS)):
        z_next = (1 + eta) * graph.smallest_eigenvalue * z - eta * z_prev
        z_prev, z = z, z_next
    return z


def objection_to_oscillation(graph: GraphFacts, rounds: int = 1) -> str | None:
    """A tracker feeds a disagreement that flips its sign in each round, unless that fades fast."""
    if left_of_oscillation(graph, rounds, accelerated=False) > LEAST_FACTOR:
        return None
    return (
        f"diverges at all but tiny steps where W has the eigenvalue {graph.smallest_eigenvalue:.2g}"
        ', which weights = "lazy-metropolis" avoids'
    )


def objection_to_gaps(graph: GraphFacts) -> str | None:
    """An agent that hears nobody gives away half of its weight a round, and divides by the rest."""
    if not graph.directed or graph.longest_gap <= LONGEST_GAP:
        return None
    return (
        f"overflows on a directed graph whose faults can silence a link for over {LONGEST_GAP} "
        "rounds, because an agent that hears nobody gives all its weight away"
    )
