"""The mean of models that come one at a time, and their distances."""

from collections.abc import Iterable

import numpy as np

from gossipnet.agent import Array
from gossipnet.kernels import cached_njit


@cached_njit(nogil=True, fastmath={"reassoc"})
def distance_sq(x: Array, y: Array) -> float:
    total = 0.0
    for j in range(x.size):
        total += (x[j] - y[j]) * (x[j] - y[j])
    return total


@np.errstate(all="ignore")
def mean_of(rows: Iterable[Array], left_out: Iterable[int] = ()) -> Array:
    """Added up in float64, so that the mean of equal rows is that row."""
    skipped = set(left_out)
    remaining = (row for place, row in enumerate(rows) if place not in skipped)
    row, count = next(remaining), 1
    total = row.astype(np.float64)
    for row in remaining:
        total += row
        count += 1
    total /= count
    return total.astype(row.dtype)
