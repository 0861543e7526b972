"""Aggregators: what an agent makes of its neighbours' values, in place of their weighted mean."""

from abc import abstractmethod

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from gossipnet.agent import Array
from gossipnet.tables import Table


class Aggregator(Table):
    @abstractmethod
    def combine(self, own: Array, values: Array, weights: Array, arrived: Array) -> Array:
        """`own` has shape (d,), as has the result. The others have an entry for each neighbour:
        its value, or zeros if that has not `arrived`, and its weight in W."""

    def fewest_neighbors(self) -> int:
        """An agent with fewer would never take anything from them."""
        return 1


def _distances(own: Array, values: Array) -> Array:
    """A value that is no number is farther than any other."""
    distances = np.sqrt(np.square(values - own).sum(1))
    return np.where(np.isnan(distances), np.inf, distances)


class TrimmedMean(Aggregator):
    """BRIDGE-T. In each coordinate, the mean of the agent's own value and of its neighbours',
    without their `faulty` largest and `faulty` smallest."""

    faulty: NonNegativeInt = 1

    def combine(self, own: Array, values: Array, weights: Array, arrived: Array) -> Array:
        ranked = np.sort(values[arrived], axis=0)
        kept = ranked[self.faulty : max(len(ranked) - self.faulty, 0)]
        return (own + kept.sum(0)) / (len(kept) + 1)

    def fewest_neighbors(self) -> int:
        return 2 * self.faulty + 1


class ClippedGossip(Aggregator):
    """x + the sum of W_ij clip(x_j - x), where clip shortens a difference to `radius`."""

    faulty: NonNegativeInt = 1
    radius: PositiveFloat | None = None
    """By default the largest distance that is left without the `faulty` farthest neighbours."""

    def combine(self, own: Array, values: Array, weights: Array, arrived: Array) -> Array:
        values, weights = values[arrived], weights[arrived]
        distances = _distances(own, values)
        radius = self.radius
        if radius is None:
            radius = np.sort(distances)[-1 - self.faulty] if len(values) > self.faulty else 0.0
        pulls = (distances > 0) & (distances < np.inf)
        factors = weights[pulls] * np.minimum(1, radius / distances[pulls])
        return own + (factors[:, None] * (values[pulls] - own)).sum(0)

    def fewest_neighbors(self) -> int:
        return self.faulty + 1 if self.radius is None else 1


class NearestNeighbors(Aggregator):
    """NNA. The mean of the agent's own value and of its neighbours', without the `faulty`
    farthest from its own."""

    faulty: NonNegativeInt = 1

    def combine(self, own: Array, values: Array, weights: Array, arrived: Array) -> Array:
        values = values[arrived]
        ranking = np.argsort(_distances(own, values), kind="stable")
        kept = values[ranking[: max(len(values) - self.faulty, 0)]]
        return (own + kept.sum(0)) / (len(kept) + 1)

    def fewest_neighbors(self) -> int:
        return self.faulty + 1


AGGREGATORS: dict[str, type[Aggregator]] = {
    "trimmed-mean": TrimmedMean,
    "clipped-gossip": ClippedGossip,
    "nna": NearestNeighbors,
}
