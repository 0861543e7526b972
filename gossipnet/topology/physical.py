"""The physical network under the gossip graph, as a file gives it, and where the agents sit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gossipnet.agent import Array
from gossipnet.errors import InputError, unknown
from gossipnet.topology.distances import Distances, short_tour
from gossipnet.topology.graph import Graph
from gossipnet.topology.sketch import HOST_VALUES, LINK_VALUES, Sketch, loosely
from gossipnet.topology.weights import weigh

MOST_TOURED = 2000
_MESH_DENSITY = 0.9
"""A table of pings may lack a few cells."""


@dataclass(frozen=True, eq=False)
class Physical:
    """Its fields are plain data. Values are in SI units, and NaN where the file has none."""

    names: list[str]
    positions: Array | None
    senders: Array
    receivers: Array
    """Both directions of every link, and each node's loop: the network within that site."""
    values: dict[str, Array]
    """Per link for LINK_VALUES, and per node for HOST_VALUES."""
    sites: Array
    """The node of each agent."""

    @classmethod
    def of(cls, files: Sequence[Sketch]) -> Self:
        """An agent at each node. The first file to give a value decides."""
        n = files[0].n
        senders = np.concatenate([file.senders for file in files])
        receivers = np.concatenate([file.receivers for file in files])
        links = weigh(Sketch(n, senders, receivers), "in-degree")
        two_way = [replace(file, directed=False) for file in files]
        values = {key: per_link(links, two_way, key, loops=True) for key in LINK_VALUES}
        values |= {key: getattr(files[0], key) for key in HOST_VALUES}
        known = {key: column for key, column in values.items() if column is not None}
        names = files[0].names or [str(node) for node in range(n)]
        return cls(names, files[0].positions, links.senders, links.receivers, known, np.arange(n))

    @property
    def is_mesh(self) -> bool:
        """Each link is then a measured path, which no detour replaces."""
        nodes = len(self.names)
        return len(self.senders) - nodes >= _MESH_DENSITY * nodes * (nodes - 1)

    def nodes(self, names: Sequence[int | str], where: str) -> list[int]:
        """An integer is a position, unless the nodes' own names are numbers."""
        numbered = all(name.lstrip("-").isdecimal() for name in self.names)
        known = {loosely(name): node for node, name in enumerate(self.names)}
        known |= {name: node for node, name in enumerate(self.names)}
        found = []
        for name in names:
            node = known.get(str(name), known.get(loosely(str(name))))
            if isinstance(name, int) and not numbered and name < len(self.names):
                node = name
            if node is None:
                raise InputError(f"{where}: {unknown('node', str(name), self.names)}")
            found.append(node)
        return found

    def agent_names(self) -> list[str]:
        """A site's name, with /0, /1, ... where it has several agents."""
        counts, seen, names = np.bincount(self.sites), Counter[int](), []
        for site in self.sites.tolist():
            names.append(self.names[site] + (f"/{seen[site]}" if counts[site] > 1 else ""))
            seen[site] += 1
        return names

    def distances(self, seconds: Array) -> Distances:
        """With these latencies on the links."""
        apart = self.senders != self.receivers
        ends = self.senders[apart], self.receivers[apart]
        return Distances(len(self.names), *ends, seconds[apart], self.is_mesh)

    def site_distances(self) -> Array:
        """Among the nodes that have agents, by the file alone. A link of no latency is typical."""
        seconds = self.values.get("latency", np.ones(len(self.senders)))
        typical = np.nanmedian(seconds) if np.isfinite(seconds).any() else 1.0
        return self.distances(np.nan_to_num(seconds, nan=typical)).between(np.unique(self.sites))

    def tour(self) -> Array:
        """The agents, site by site along a short tour; past MOST_TOURED sites, in file order."""
        used, site_of = np.unique(self.sites, return_inverse=True)
        if len(used) > MOST_TOURED:
            return np.argsort(site_of, kind="stable")
        place = np.argsort(short_tour(self.site_distances()))
        return np.argsort(place[site_of], kind="stable")


def per_link(
    graph: Graph, sketches: Sequence[Sketch], quantity: str, loops: bool = False
) -> Array | None:
    """A value for each entry. A direction without its own takes that of the way back."""
    values = None
    for sketch in reversed(sketches):  # so that the first graph to give a value decides
        if (listed := getattr(sketch, quantity)) is None:
            continue
        values = np.full(len(graph.senders), np.nan) if values is None else values
        ends = [(sketch.receivers, sketch.senders), (sketch.senders, sketch.receivers)]
        for senders, receivers in ends[sketch.directed :]:
            entries = graph.find(senders, receivers)
            known = (entries >= 0) & (loops | (senders != receivers)) & ~np.isnan(listed)
            values[entries[known]] = listed[known]
    return values
