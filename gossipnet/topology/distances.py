"""How far a network's nodes are from each other, which is central, and a short tour of them."""

from typing import Any

import numpy as np

from gossipnet.agent import Array

SEARCH_WORK = 2_000_000
"""About how many links the search for the most central node may visit."""
FEWEST_TRIES = 16
_TOUR_WORK = 1000
"""Tours are begun from as many nodes as keeps their total length within this."""


class Distances:
    """Seconds along the quickest path. In a `mesh`, a pair's own link counts wherever it exists."""

    def __init__(self, n: int, senders: Array, receivers: Array, seconds: Array, mesh: bool):
        from scipy.sparse import csr_array

        ends = senders.astype(np.int32), receivers.astype(np.int32)  # Older scipy takes no others.
        self._outward = csr_array((seconds, ends), shape=(n, n))
        self._inward = self._outward.T.tocsr()
        self._mesh = mesh

    def round_trips(self, node: int) -> Array:
        return self._one_way(self._outward, node) + self._one_way(self._inward, node)

    def _one_way(self, links: Any, node: int) -> Array:
        from scipy.sparse.csgraph import dijkstra

        own = slice(links.indptr[node], links.indptr[node + 1])
        has_all = self._mesh and own.stop - own.start >= links.shape[0] - 1
        seconds = np.zeros(links.shape[0]) if has_all else dijkstra(links, indices=node)
        if self._mesh:
            seconds[links.indices[own]] = links.data[own]
        return seconds

    def most_central(self, nodes: Array) -> int:
        """Of `nodes`, that whose longest round trip to the others is shortest.

        On a large network it is the best found within SEARCH_WORK.
        """
        at_least = np.zeros(len(nodes))
        best, shortest = 0, np.inf
        for _ in range(max(FEWEST_TRIES, SEARCH_WORK // (4 * self._outward.nnz + 1000))):
            tried = int(at_least.argmin())
            if at_least[tried] >= shortest:
                break
            trips = self.round_trips(nodes[tried])[nodes]
            if trips.max() < shortest:
                best, shortest = tried, trips.max()
            # Whoever is far from this node is probably far from others too, and rules them out.
            at_least = np.maximum(at_least, self.round_trips(nodes[trips.argmax()])[nodes])
            at_least[tried] = np.inf
        return int(nodes[best])

    def between(self, nodes: Array) -> Array:
        """The round trips among `nodes`, in whole microseconds: every machine finds the same."""
        trips = np.array([self.round_trips(node)[nodes] for node in nodes])
        return np.round(1e6 * np.minimum(trips, 1e3))


def short_tour(distances: Array) -> Array:
    """An order with a small sum of squared hops: the longest hop of a ring sets its pace."""
    costs, n = np.square(distances).astype(np.int64), len(distances)
    firsts = range(min(n, max(1, _TOUR_WORK // (4 * n))))
    tours = [_untangled(costs, _nearest_first(costs, first)) for first in firsts]
    best = min(tours, key=lambda tour: costs[tour, np.roll(tour, 1)].sum())
    return np.roll(best, -best.argmin())


def _nearest_first(costs: Array, first: int) -> Array:
    tour, left = [first], np.delete(np.arange(len(costs)), first)
    while len(left):
        nearest = costs[tour[-1], left].argmin()
        tour.append(left[nearest])
        left = np.delete(left, nearest)
    return np.array(tour)


def _untangled(costs: Array, tour: Array) -> Array:
    """2-opt: reverse a stretch of the tour for as long as one makes it cheaper."""
    improved = True
    while improved:
        improved = False
        for at in range(len(tour) - 2):
            a, b = tour[at], tour[at + 1]
            c, d = tour[at + 2 :], np.append(tour[at + 3 :], tour[0])
            gains = costs[a, b] + costs[c, d] - costs[a, c] - costs[b, d]
            if gains.max() > 0:
                stretch = slice(at + 1, at + 3 + gains.argmax())
                tour[stretch] = tour[stretch][::-1].copy()
                improved = True
    return tour
