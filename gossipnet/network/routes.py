"""Who sends to whom in each phase, and with what weights the arrivals are combined.

Both runtimes and the meter ask this one module, so they cannot disagree.
"""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from gossipnet import draws
from gossipnet.agent import Array
from gossipnet.network.faults import DELIVERED, DOWN, DROPPED, FaultDraws, Faults
from gossipnet.topology import Topology
from gossipnet.topology.graph import Graph


@dataclass(frozen=True, eq=False)
class Route:
    """The messages of one phase, ordered by receiver and then by sender."""

    senders: Array
    receivers: Array
    fates: Array

    @classmethod
    def reliable(cls, senders: Array, receivers: Array) -> "Route":
        order = np.lexsort((senders, receivers))
        return cls(senders[order], receivers[order], np.full(len(order), DELIVERED, np.uint8))

    @cached_property
    def by_sender(self) -> Array:
        return np.argsort(self.senders, kind="stable")


@dataclass(frozen=True, eq=False)
class Mixing:
    """The rows that each agent combines, itself included, in CSR form."""

    full: Graph
    heard: Array
    """Which entries of the round's graph arrive."""
    vanished: Array
    """Which entries are lost without their sender knowing."""
    _rules: dict[str, Array] = field(default_factory=dict)

    @cached_property
    def graph(self) -> Graph:
        full, heard = self.full, self.heard
        if heard.all():
            return full
        starts = np.concatenate([[0], np.cumsum(heard)])[full.starts]
        weights = full.weights.copy()
        weights[~full.is_link] += np.bincount(full.receivers[~heard], weights[~heard], full.n)
        return Graph(starts, full.senders[heard], weights[heard])

    def weights(self, rule: str) -> Array:
        if rule not in self._rules:
            self._rules[rule] = self._weigh(rule)
        return self._rules[rule]

    def _weigh(self, rule: str) -> Array:
        full = self.full
        if rule == "W":
            return self.graph.weights
        if rule == "summed":
            return np.ones(len(self.graph.senders))
        shares = 1 / np.bincount(full.senders, minlength=full.n)[full.senders]
        kept = ~self.heard & ~self.vanished
        shares[~full.is_link] += np.bincount(full.senders[kept], shares[kept], full.n)
        return shares[self.heard]


@dataclass(frozen=True, eq=False)
class Exchange:
    """One round's neighbour exchange."""

    graph: Graph
    entries: Array
    """The entries of `graph` that carry a message, in the order of `route`."""
    route: Route

    @cached_property
    def on_time(self) -> Mixing:
        return self.without(np.zeros(len(self.entries), bool))

    def without(self, late: Array) -> Mixing:
        heard, vanished = ~self.graph.is_link, np.zeros(len(self.graph.senders), bool)
        heard[self.entries] = (self.route.fates == DELIVERED) & ~late
        vanished[self.entries] = self.route.fates == DROPPED
        return Mixing(self.graph, heard, vanished)


@dataclass(frozen=True, eq=False)
class Tree:
    """Shortest paths between agent 0 and everyone, for `Agent.total`: a route per level."""

    inward: list[Route]
    outward: list[Route]

    @cached_property
    def sweeps(self) -> list[Route]:
        """All inward messages, and all outward ones."""
        return [
            Route.reliable(
                np.concatenate([level.senders for level in levels]),
                np.concatenate([level.receivers for level in levels]),
            )
            for levels in (self.inward, self.outward)
            if levels
        ]


@dataclass(frozen=True, eq=False)
class Ring:
    """For `Agent.allreduce`. In turn t, the agent at place p sends on chunk (p - t) mod n."""

    order: Array
    places: Array
    route: Route

    def bounds(self, width: int) -> Array:
        """Where each chunk begins. The first few have one number more than the others."""
        size, larger = divmod(width, len(self.order))
        chunks = np.arange(len(self.order) + 1)
        return size * chunks + np.minimum(chunks, larger)


class Routes:
    def __init__(
        self, topology: Topology, faults: Faults, seed: int, trial: int, in_pairs: bool = False
    ) -> None:
        if in_pairs:
            topology = topology.in_random_pairs(draws.stream(seed, trial, "pairs"))
        self.topology, self.faults, self.n = topology, faults, topology.n
        self._draws = FaultDraws(faults, seed, trial)
        self._faultless = not (faults.can_pause or faults.can_lose)
        self.constant = self._faultless and not topology.changing
        self.same_weights = self.constant and not faults.deadline
        # Agents of one process are a few rounds apart at most, and share these.
        self.paused = lru_cache(8)(self._draws.paused)
        self.present = lru_cache(2)(faults.present)
        self._gossip = lru_cache(64 if self._faultless else 8)(self._make_gossip)
        self._star = lru_cache(8)(self._make_star)
        self._visits = lru_cache(8)(self._make_visits)
        self._graph = lru_cache(8)(topology.graph)
        self.welcomes = lru_cache(2)(self._make_welcomes)

    def gossip(self, round: int) -> Exchange:
        graph = self._graph(0 if self.constant else round)
        return self._gossip(graph, 0 if self._faultless else round)

    def star(self, round: int) -> tuple[Route, Route]:
        """The messages to the server, and back from it."""
        return self._star(0 if self._faultless else round)

    def visits(self, round: int) -> tuple[Route, Route]:
        """A server's downloads, and the uploads of the clients that those reach."""
        return self._visits(0 if self._faultless else round)

    def down(self, round: int, senders: Array, receivers: Array) -> Array:
        return self._draws.fates(round, senders, receivers) == DOWN

    def _make_gossip(self, graph: Graph, round: int) -> Exchange:
        paused = self.paused(round)
        entries = np.flatnonzero(graph.is_link & ~paused[graph.senders] & ~paused[graph.receivers])
        return Exchange(
            graph, entries, self._route(round, graph.senders[entries], graph.receivers[entries])
        )

    def _make_star(self, round: int) -> tuple[Route, Route]:
        clients = np.flatnonzero(~self.paused(round)[:-1])
        server = np.full(len(clients), self.n)
        return self._route(round, clients, server), self._route(round, server, clients)

    def _make_visits(self, round: int) -> tuple[Route, Route]:
        up, down = self.star(round)
        reached = down.fates == DELIVERED
        return down, Route(up.senders[reached], up.receivers[reached], up.fates[reached])

    def _make_welcomes(self, round: int) -> list[Route]:
        """The models for this round's joiners: first to those with a neighbour that was there
        before, then on from them."""
        graph, present = self.topology.backbone, self.faults.present(round)
        settled, levels = present & self.faults.present(round - 1), []
        while (links := settled[graph.senders] & (present & ~settled)[graph.receivers]).any():
            levels.append(Route.reliable(graph.senders[links], graph.receivers[links]))
            settled[graph.receivers[links]] = True
        return levels

    def _route(self, round: int, senders: Array, receivers: Array) -> Route:
        return Route(senders, receivers, self._draws.fates(round, senders, receivers))

    @cached_property
    def ring(self) -> Ring:
        order = self.topology.tour
        return Ring(order, np.argsort(order), Route.reliable(order, np.roll(order, -1)))

    @cached_property
    def tree(self) -> Tree:
        graph = self.topology.backbone
        to_root = _levels(graph.receivers, graph.senders, self.n)
        from_root = _levels(graph.senders, graph.receivers, self.n)
        return Tree(
            [Route.reliable(children, parents) for parents, children in reversed(to_root)],
            [Route.reliable(parents, children) for parents, children in from_root],
        )


def _levels(tails: Array, heads: Array, n: int) -> list[tuple[Array, Array]]:
    """Breadth-first search from agent 0 along tail -> head: (parents, children) per level.

    Importing scipy's would delay every worker by about 0.2 s.
    """
    order = np.argsort(tails, kind="stable")
    starts, ends = np.searchsorted(tails[order], np.arange(n + 1)).tolist(), heads[order]
    seen, frontier, levels = {0}, [0], []
    while len(seen) < n:
        parents, children = [], []
        for parent in frontier:
            for child in ends[starts[parent] : starts[parent + 1]].tolist():
                if child not in seen:
                    seen.add(child)
                    parents.append(parent)
                    children.append(child)
        assert children, "the backbone is strongly connected"
        levels.append((np.array(parents), np.array(children)))
        frontier = children
    return levels


def in_time(route: Route, late: Array | None) -> Array:
    """Which of a route's messages arrive in time."""
    delivered = route.fates == DELIVERED
    return delivered if late is None else delivered & ~late


def served(star: tuple[Route, Route], late: Array | None) -> tuple[Array, Array]:
    """The agents whose values enter the mean of `average`, and those of them that receive it."""
    up, down = star
    counted = in_time(up, late)
    return up.senders[counted], up.senders[counted & (down.fates == DELIVERED)]
