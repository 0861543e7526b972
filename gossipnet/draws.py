"""Stateless random draws.

A draw is a hash of (seed, trial, purpose), the agent, a counter and a position. Nothing depends on
workers, blocks or arrival order, and there is no generator state to checkpoint.
"""

import hashlib
import math

import numpy as np

from gossipnet.agent import Array
from gossipnet.kernels import cached_njit

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)


def stream(seed: int, trial: int, purpose: str) -> int:
    """The 63-bit name of one family of draws."""
    digest = hashlib.sha256(f"{seed}/{trial}/{purpose}".encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1


def counter(round: int, index: int = 0) -> int:
    """The counter of a round's `index`-th draw."""
    return round << 32 | index


@cached_njit()
def _advance(key: np.uint64, steps: int) -> np.uint64:
    """Output number `steps` of the SplitMix64 generator seeded with `key`."""
    z = np.uint64(key) + (np.uint64(steps) + np.uint64(1)) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return z ^ (z >> np.uint64(31))


@cached_njit()
def key_of(stream: int, owner: int, counter: int) -> np.uint64:
    return _advance(_advance(np.uint64(stream), owner), counter)


@cached_njit()
def uniform_at(key: np.uint64, position: int) -> float:
    return np.int64(_advance(key, position) >> np.uint64(11)) * 2.0**-53


@cached_njit()
def add_normal(key: np.uint64, scale: float, out: Array) -> None:
    """Add `scale` times standard normals (Marsaglia's polar method) to a vector.

    They use negative positions, so that one key serves a sample's rows and its noise.
    """
    position = -1
    filled = 0
    while filled < out.size:
        u = 2 * uniform_at(key, position - 1) - 1
        v = 2 * uniform_at(key, position - 2) - 1
        position -= 2
        radius = u * u + v * v
        if 0 < radius < 1:
            factor = scale * math.sqrt(-2 * math.log(radius) / radius)
            out[filled] += u * factor
            if filled + 1 < out.size:
                out[filled + 1] += v * factor
            filled += 2


@cached_njit(nogil=True)
def _fill(stream: int, owners: Array, counter: int, gaussian: bool, out: Array) -> None:
    for row in range(owners.size):
        key = key_of(stream, owners[row], counter)
        if gaussian:
            add_normal(key, 1.0, out[row])
        else:
            for position in range(out.shape[1]):
                out[row, position] = uniform_at(key, position)


@cached_njit()
def single(stream: int, owner: int, counter: int) -> float:
    """The first of `uniform`'s draws, without an array."""
    return uniform_at(key_of(stream, owner, counter), 0)


def uniform(stream: int, owners: Array, counter: int, width: int = 1) -> Array:
    """Draws on [0, 1), a row of `width` for each owner (an agent's or a link's number)."""
    out = np.empty((len(owners), width))
    _fill(stream, np.array(owners, np.int64), counter, False, out)
    return out


def normal(stream: int, owners: Array, counter: int, width: int = 1) -> Array:
    """Standard normal draws, a row of `width` for each owner."""
    out = np.zeros((len(owners), width))
    _fill(stream, np.array(owners, np.int64), counter, True, out)
    return out


def row_numbers(stream: int, agent: int, counter: int, size: int, rows: int) -> Array:
    """The rows of its shard that a sample gives an agent."""
    return (uniform(stream, np.array([agent]), counter, size)[0] * rows).astype(np.int64)
