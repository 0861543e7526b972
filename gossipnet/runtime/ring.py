"""The arithmetic of an all-reduce, which the runtimes must share to the bit."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gossipnet.agent import Array
from gossipnet.network.codecs import Narrow
from gossipnet.network.routes import Ring

_WIDE_CHUNK = 256


class Wire(NamedTuple):
    """The numbers in which partial sums travel."""

    codec: Narrow | None
    dtype: Any

    @property
    def number_bytes(self) -> int:
        return np.dtype(self.codec.wire if self.codec else self.dtype).itemsize

    def encode(self, chunk: Array) -> Array:
        return self.codec.encode(chunk, np.zeros) if self.codec else chunk

    def decode(self, encoded: Any) -> Array:
        if self.codec is None:
            return np.frombuffer(encoded, self.dtype)
        return self.codec.decode(np.frombuffer(encoded, np.uint8), 0, self.dtype)

    def rounded(self, chunk: Array) -> Array:
        return self.decode(self.encode(chunk)) if self.codec else chunk


@np.errstate(all="ignore")
def sum_along(ring: Ring, blocks: Sequence[Array], wire: Wire) -> Array:
    """What the ring makes of the agents' rows: chunk c sets out from the agent at place c."""
    n, width = len(ring.order), blocks[0].shape[1]
    bounds, twice_around = ring.bounds(width), np.tile(ring.order, 2)
    if width < _WIDE_CHUNK * n:
        table, columns = np.concatenate(blocks), np.arange(width)
        chunks = np.repeat(np.arange(n), np.diff(bounds))
        return _sum((table[twice_around[turn:][chunks], columns] for turn in range(n)), wire)
    rows, sums = [row for block in blocks for row in block], np.empty(width, wire.dtype)
    for chunk, (low, high) in enumerate(itertools.pairwise(bounds)):
        visited = twice_around[chunk : chunk + n]
        sums[low:high] = _sum((rows[agent][low:high] for agent in visited), wire)
    return sums


def _sum(shares: Iterable[Array], wire: Wire) -> Array:
    remaining = iter(shares)
    total = wire.rounded(next(remaining))
    for share in remaining:
        total = wire.rounded(total + share)
    return total


@np.errstate(all="ignore")
def mean_in_order(rows: Iterable[Array], n: int) -> Array:
    return np.asarray(sum(rows)) / n
