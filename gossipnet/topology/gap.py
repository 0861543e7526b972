"""A random graph with a requested spectral gap."""

from bisect import bisect_left

import numpy as np
from numpy.random import Generator

from gossipnet.agent import Array
from gossipnet.errors import InputError
from gossipnet.topology.generators import path
from gossipnet.topology.random_graphs import random_pairs
from gossipnet.topology.sketch import Sketch
from gossipnet.topology.spectrum import symmetric_spectrum
from gossipnet.topology.weights import weigh

MAX_SEARCHED_AGENTS = 1000
SEARCHES = 4
AIM, TOLERANCE = 0.002, 0.02  # relative to the gap


def spectral_gap(n: int, rng: Generator, gap: float, rule: str) -> Sketch:
    if n > MAX_SEARCHED_AGENTS:
        raise InputError(f"takes at most {MAX_SEARCHED_AGENTS:,} agents; try random-regular")
    if rule == "in-degree":
        raise InputError("needs symmetric weights: lazy-metropolis or metropolis")
    if rule == "lazy-metropolis" and gap > 0.5 and n > 1:
        raise InputError('lazy weights have a gap of at most 0.5; set weights = "metropolis"')
    if n == 1:
        return path(n)
    misses = []
    for _ in range(SEARCHES):
        sketch, miss = _search(n, rng, gap, rule)
        if abs(miss) <= TOLERANCE:
            return sketch
        misses.append(miss)
    raise InputError(
        f"found no graph on {n} agents with a gap of {gap:g} under {rule} weights; "
        f"the nearest has {gap * (1 + min(misses, key=abs)):.4g}"
    )


def _search(n: int, rng: Generator, gap: float, rule: str) -> tuple[Sketch, float]:
    """A random path, for connection, plus random links: first how many, then which."""
    order = rng.permutation(n)
    pairs = n * (n - 1) // 2
    first, second = random_pairs(n, pairs, rng)

    def sketch(chosen: Array) -> Sketch:
        return Sketch(n, np.r_[order[:-1], first[chosen]], np.r_[order[1:], second[chosen]])

    def excess(chosen: Array) -> float:
        return (1 - symmetric_spectrum(weigh(sketch(chosen), rule).matrix())[0]) / gap - 1

    enough = bisect_left(range(pairs), 0.0, key=lambda count: excess(np.arange(count)))
    best = min(np.arange(enough), np.arange(enough - 1), key=lambda chosen: abs(excess(chosen)))
    miss = excess(best)
    for _ in range(min(1500, 60_000 // n)):
        if abs(miss) <= AIM:
            break
        dropped, added = rng.integers(3, size=2)
        tried = np.r_[rng.permutation(best)[dropped:], rng.integers(pairs, size=added)]
        if abs(tried_miss := excess(tried)) <= abs(miss):
            best, miss = tried, tried_miss
    return sketch(best), miss
