"""The physical links that a message crosses."""

import heapq
from typing import NamedTuple, Self

import numpy as np

from gossipnet.agent import Array
from gossipnet.errors import InputError
from gossipnet.limits import MAX_HOPS
from gossipnet.network.records import entry_point
from gossipnet.network.wiring import Wiring

_HOP_SECONDS = 1e-9
"""Of two equally quick paths, that with fewer and wider hops is taken."""


class Lists(NamedTuple):
    """Lists of numbers, laid end to end."""

    starts: Array
    items: Array

    @classmethod
    def of(cls, owners: Array, items: Array, count: int) -> Self:
        """From the list that each item belongs to. They keep their order within it."""
        starts = np.append(0, np.cumsum(np.bincount(owners, minlength=count)))
        return cls(starts, items[np.argsort(owners, kind="stable")].astype(np.int32))

    @property
    def owners(self) -> Array:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def at(self, place: int) -> Array:
        return self.items[self.starts[place] : self.starts[place + 1]]

    def followed_by(self, more: Self) -> Self:
        starts = np.append(self.starts, self.starts[-1] + more.starts[1:])
        return type(self)(starts, np.append(self.items, more.items))


def paths(wiring: Wiring, senders: Array, receivers: Array) -> Lists:
    """The links from each sender to its receiver, in order. Within a site, that site's loop."""
    sources, targets = wiring.sites[senders], wiring.sites[receivers]
    direct = wiring.find(sources, targets)
    is_direct = (direct >= 0) & wiring.is_direct[direct]
    owners, links = [np.flatnonzero(is_direct)], [direct[is_direct]]

    starts = np.searchsorted(wiring.receivers, np.arange(wiring.size + 1))
    rates = wiring.links["bandwidth"]
    seconds = wiring.links["latency"] + _HOP_SECONDS * (1 + min(rates.min(), 1e15) / rates)
    from_server = senders == len(wiring.sites) - 1
    if len(pairs := np.flatnonzero(~is_direct & ~from_server)):
        pairs = pairs[np.argsort(targets[pairs], kind="stable")]
        ends = sources[pairs], targets[pairs]
        found, hops = _quickest(starts, wiring.senders, wiring.receivers, seconds, *ends)
        owners.append(pairs[found])
        links.append(hops)
    if len(pairs := np.flatnonzero(~is_direct & from_server)):
        # One search serves all clients if it starts at the server, on the network reversed.
        opposite = wiring.find(wiring.receivers, wiring.senders)
        ends = targets[pairs], sources[pairs]
        found, hops = _quickest(starts, wiring.senders, wiring.receivers, seconds[opposite], *ends)
        owners.append(pairs[found][::-1])
        links.append(opposite[hops][::-1])
    if sum(map(len, links)) > MAX_HOPS:
        raise InputError(
            f"the messages' paths have over {MAX_HOPS:,} hops in all; "
            "network.routed = false gives each pair a link of its own"
        )
    return Lists.of(np.concatenate(owners), np.concatenate(links), len(senders))


@entry_point
def _quickest(
    starts: Array, tails: Array, heads: Array, seconds: Array, sources: Array, targets: Array
) -> tuple[Array, Array]:
    """Each hop's pair and link, by Dijkstra's search backwards from each target in turn.

    It stops once it has met that target's sources, where scipy's would cost a pass over all nodes.
    """
    distance, onward = np.full(len(starts) - 1, np.inf), np.zeros(len(starts) - 1, np.int64)
    wanted = np.zeros(len(starts) - 1, np.bool_)
    pairs, links, low = [0][:0], [0][:0], 0
    while low < len(targets) and len(links) <= MAX_HOPS:
        target, high, missing = targets[low], low, 0
        while high < len(targets) and targets[high] == target:
            missing += not wanted[sources[high]]
            wanted[sources[high]] = True
            high += 1
        distance[target], frontier, reached = 0.0, [(0.0, target)], [target]
        while missing:
            so_far, node = heapq.heappop(frontier)
            if so_far > distance[node]:
                continue
            missing -= wanted[node]
            wanted[node] = False
            for link in range(starts[node], starts[node + 1] if missing else 0):
                if so_far + seconds[link] < distance[tails[link]]:
                    distance[tails[link]], onward[tails[link]] = so_far + seconds[link], link
                    heapq.heappush(frontier, (distance[tails[link]], tails[link]))
                    reached.append(tails[link])
        for pair in range(low, high):
            node = sources[pair]
            while node != target and len(links) <= MAX_HOPS:
                pairs.append(pair)
                links.append(onward[node])
                node = heads[onward[node]]
        for node in reached:
            distance[node] = np.inf
        low = high
    return np.array(pairs), np.array(links)
