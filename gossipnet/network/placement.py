"""Where the server sits when a file gives the latencies, and how far the agents are from it."""

from typing import Any

import numpy as np

from gossipnet.agent import Array

SEARCH_WORK = 2_000_000
"""About how many links the search for the most central node may visit."""
FEWEST_TRIES = 16


class Paths:
    """One-way seconds between nodes: over their own link, or else along the quickest path."""

    def __init__(self, n: int, senders: Array, receivers: Array, seconds: Array) -> None:
        from scipy.sparse import csr_array

        self._outward = csr_array((seconds, (senders, receivers)), shape=(n, n))
        self._inward = self._outward.T.tocsr()

    def away_from(self, node: int) -> Array:
        return _distances(self._outward, node)

    def towards(self, node: int) -> Array:
        return _distances(self._inward, node)

    def round_trips(self, node: int) -> Array:
        return self.away_from(node) + self.towards(node)

    def most_central(self) -> int:
        """The node whose longest round trip is shortest, or the best found within the work."""
        at_least = np.zeros(self._outward.shape[0])
        best, shortest = 0, np.inf
        for _ in range(max(FEWEST_TRIES, SEARCH_WORK // (4 * self._outward.nnz + 1000))):
            node = int(at_least.argmin())
            if at_least[node] >= shortest:
                break
            trips = self.round_trips(node)
            if trips.max() < shortest:
                best, shortest = node, trips.max()
            # Whoever is far from this node is probably far from others too, and rules them out.
            at_least = np.maximum(at_least, self.round_trips(int(trips.argmax())))
            at_least[node] = np.inf
        return best


def _distances(links: Any, node: int) -> Array:
    from scipy.sparse.csgraph import dijkstra

    seconds = dijkstra(links, indices=node)
    own = slice(links.indptr[node], links.indptr[node + 1])
    seconds[links.indices[own]] = links.data[own]
    return seconds
