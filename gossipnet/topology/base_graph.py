"""The Base-(k+1) graphs of Takezawa et al., "Beyond Exponential Graph".

A period of symmetric matrices of degree at most k, whose product is exactly 11'/n. Every round
consists of separate cliques and stars. `base` is k + 1, the size of the largest clique.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from gossipnet.agent import Array
from gossipnet.topology.graph import Graph
from gossipnet.topology.sketch import Sketch, require_size
from gossipnet.topology.spectrum import ROUNDING


@dataclass(frozen=True)
class _Links:
    """Undirected links, each listed once."""

    senders: Array
    receivers: Array
    weights: Array


@dataclass(frozen=True)
class _Group:
    """The agents that a digit of n stands for: that many subgroups of base**power each."""

    first: int
    digit: int
    power: int
    base: int

    @property
    def agents(self) -> Array:
        return self.first + np.arange(self.digit * self.base**self.power)

    @property
    def subgroup_factors(self) -> list[int]:
        return [self.base] * self.power

    @property
    def factors(self) -> list[int]:
        if self.digit == 1:
            return self.subgroup_factors
        return [*self.subgroup_factors, self.digit]


def base_graph(n: int, degree: int) -> list[Sketch]:
    """The rounds of one period, with a weight on every link."""
    if n == 1:
        return [Sketch(n, np.zeros(0, int), np.zeros(0, int), weights=np.zeros(0))]
    base = min(degree + 1, n)
    block = _without_small_factors(n, base)
    factors = _fewest_factors(n // block, base)
    if block > 1 and _period_length(n, base) < _period_length(block, base) + len(factors):
        block, factors = n, []
    block_length = _period_length(block, base)
    require_size(n, n * (block_length * (base - 1) + sum(factors) - len(factors)))

    # Blocks of consecutive agents average side by side, and then cliques join the blocks.
    rounds = [_in_every_block(links, block, n) for links in _average_by_groups(block, base)]
    for turn in range(len(factors)):
        rounds.append(_average_digit(np.arange(n), factors, turn, block))
    return [Sketch(n, links.senders, links.receivers, weights=links.weights) for links in rounds]


def smallest_eigenvalue(graph: Graph) -> float:
    """That of one round. For a clique, and at the centre of a star, it is W_ii - W_ij."""
    diagonal = graph.weights[~graph.is_link]
    differences = diagonal[graph.receivers] - graph.weights
    smallest = float(differences[graph.is_link].min(initial=1))
    return 0.0 if abs(smallest) < ROUNDING else smallest


def _without_small_factors(n: int, base: int) -> int:
    for factor in range(2, base + 1):
        while n % factor == 0:
            n //= factor
    return n


def _fewest_factors(n: int, base: int) -> list[int]:
    """Factors up to `base`. The largest first can be worse: 216 is 8 * 3 * 3 * 3, and 6 * 6 * 6."""
    divisors = [factor for factor in range(base, 1, -1) if n % factor == 0]

    @cache
    def fewest(rest: int) -> list[int]:
        choices = [[factor, *fewest(rest // factor)] for factor in divisors if rest % factor == 0]
        return min(choices, key=len, default=[])

    return fewest(n)


def _groups(n: int, base: int) -> list[_Group]:
    """One for each digit of n that is not zero, the largest first."""
    groups, power, left = [], 0, n
    while left:
        digit = left // base**power % base
        left -= digit * base**power
        if digit:
            groups.append(_Group(first=left, digit=digit, power=power, base=base))
        power += 1
    return groups[::-1]


def _period_length(n: int, base: int) -> int:
    """The largest group averages, exchanges once, and averages its subgroups."""
    if n == 1:
        return 0
    largest = _groups(n, base)[0]
    return len(largest.factors) + 1 + largest.power


def _average_by_groups(n: int, base: int) -> list[_Links]:
    """The paper's Simple Base-(k+1) graph.

    Each group averages. Then one group a round exchanges with all smaller ones, which leaves each
    of its subgroups with the mean of all agents, to be spread by averaging again. Groups that are
    ahead keep averaging: the product stays the same, and local steps between rounds get mixed.
    """
    groups = _groups(n, base)
    first_exchange = len(groups[0].factors)
    rounds = []
    for turn in range(_period_length(n, base)):
        parts = []
        for place, group in enumerate(groups):
            own_exchange = first_exchange + place
            if turn < first_exchange:
                parts.append(_average_digit(group.agents, group.factors, turn))
            elif turn == own_exchange and group is not groups[-1]:
                parts.append(_exchange(group, n))
                break  # the smaller groups are its partners
            else:
                factors = group.subgroup_factors or group.factors
                parts.append(_average_digit(group.agents, factors, turn - own_exchange - 1))
        rounds.append(_join(parts))
    return rounds


def _exchange(group: _Group, n: int) -> _Links:
    """Every agent after the group gets a partner of its own in each subgroup."""
    agents = group.agents
    later = np.arange(agents[-1] + 1, n)
    subgroups = agents.reshape(group.digit, -1)
    partners = subgroups[:, : len(later)].ravel()
    weight = len(agents) / (group.digit * (len(agents) + len(later)))
    stars = _Links(np.tile(later, group.digit), partners, np.full(len(partners), weight))

    # Those without a partner agree already, so cliques among them do not change the product.
    spare = subgroups[:, len(later) :].ravel()
    in_full_cliques = len(spare) - len(spare) % group.base
    full = _cliques(spare[:in_full_cliques].reshape(-1, group.base))
    return _join([stars, full, _cliques(spare[np.newaxis, in_full_cliques:])])


def _average_digit(agents: Array, factors: list[int], turn: int, stride: int = 1) -> _Links:
    """Cliques of the agents whose places differ in one mixed-radix digit. The digits take turns."""
    if not factors:
        return _cliques(agents[:, np.newaxis])
    digit = turn % len(factors)
    size = factors[digit]
    stride *= math.prod(factors[:digit])
    return _cliques(agents.reshape(-1, size, stride).swapaxes(1, 2).reshape(-1, size))


def _cliques(members: Array) -> _Links:
    """The agents of each row take their mean."""
    size = members.shape[1]
    first, second = np.triu_indices(size, 1)
    senders, receivers = members[:, first].ravel(), members[:, second].ravel()
    return _Links(senders, receivers, np.ones(len(senders)) / size)


def _in_every_block(links: _Links, block: int, n: int) -> _Links:
    firsts = np.arange(0, n, block)[:, np.newaxis]
    senders, receivers = (firsts + links.senders).ravel(), (firsts + links.receivers).ravel()
    return _Links(senders, receivers, np.tile(links.weights, len(firsts)))


def _join(parts: list[_Links]) -> _Links:
    return _Links(
        np.concatenate([part.senders for part in parts]),
        np.concatenate([part.receivers for part in parts]),
        np.concatenate([part.weights for part in parts]),
    )
