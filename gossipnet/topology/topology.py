"""A built topology: the graph of every round, and its constants."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gossipnet.agent import Array
from gossipnet.topology.graph import Graph
from gossipnet.topology.physical import Physical
from gossipnet.topology.random_graphs import changing_regular, random_matching
from gossipnet.topology.sketch import Sketch
from gossipnet.topology.weights import weigh


@dataclass(eq=False, kw_only=True)
class Topology:
    backbone: Graph
    """A fixed, strongly connected graph: the union of a period, or of the first rounds."""
    period: list[Graph]
    """The graphs of rounds 1, 2, ..., cycled. Empty if each round's is drawn afresh."""
    fresh: dict[str, Any] | None = None
    """The arguments of `draw_round`, for graphs that are drawn afresh."""
    weights: str
    """The weight rule in force."""
    directed: bool
    doubly_stochastic: bool
    lam: float
    """|W - 11'/n|. docs/topology.md gives the equivalent for changing and directed graphs."""
    smallest_eigenvalue: float
    """The least over all rounds, or a lower bound. 0 for directed graphs."""
    names: list[str] | None = None
    positions: Array | None = None
    link_latency: Array | None = None
    """One-way seconds for each entry of `backbone` that a file links directly, and else NaN."""
    link_bandwidth: Array | None = None
    """Bit/s, laid out as `link_latency`."""
    physical: Physical | None = None
    notes: list[str] = field(default_factory=list)
    _drawn: dict[int, Graph] = field(default_factory=dict, init=False, repr=False)

    @property
    def n(self) -> int:
        return self.backbone.n

    @property
    def changing(self) -> bool:
        return len(self.period) != 1

    @property
    def is_tree(self) -> bool:
        fixed = not (self.changing or self.directed)
        return fixed and len(self.backbone.senders) == 3 * self.n - 2

    @cached_property
    def tour(self) -> Array:
        """The agents in the order of an all-reduce's ring."""
        return np.arange(self.n) if self.physical is None else self.physical.tour()

    def graph(self, round: int) -> Graph:
        """The graph of a round. Round 0, the start, uses round 1's."""
        round = max(round, 1)
        if self.fresh is None:
            return self.period[(round - 1) % len(self.period)]
        graph = self._drawn.get(round)
        if graph is None:  # every agent asks for the current round's, so keep that one
            graph = weigh(draw_round(self.n, round, **self.fresh), self.weights)
            self._drawn = {round: graph}
        return graph

    def in_random_pairs(self, seed: int) -> Self:
        """The same agents at the same places. Each round, any two may take their mean."""
        return replace(self, period=[], fresh={"seed": seed}, weights="metropolis", directed=False)

    def to_plain(self) -> dict[str, Any]:
        plain = {key.name: getattr(self, key.name) for key in fields(self) if key.init}
        plain["backbone"] = _plain_graph(self.backbone)
        plain["period"] = [*map(_plain_graph, self.period)] if self.changing else None
        plain["physical"] = self.physical and vars(self.physical)
        return plain

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        backbone, graphs = Graph(*plain["backbone"]), plain["period"]
        period = [backbone] if graphs is None else [Graph(*arrays) for arrays in graphs]
        physical = Physical(**plain["physical"]) if plain.get("physical") else None
        known = {key.name: plain[key.name] for key in fields(cls) if key.name in plain}
        known |= {"backbone": backbone, "period": period, "physical": physical}
        return cls(**known)


def draw_round(n: int, round: int, seed: int, degree: int | None = None) -> Sketch:
    """A round's random regular graph, or without a degree its random matching."""
    rng = np.random.default_rng([seed, round])
    return random_matching(n, rng) if degree is None else changing_regular(n, rng, degree)


def _plain_graph(graph: Graph) -> list[Array]:
    return [graph.starts, graph.senders, graph.weights]
