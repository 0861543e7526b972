"""Agents by name, and the numbers of the links between them."""

from typing import Any

import numpy as np

from gossipnet.agent import Array
from gossipnet.errors import InputError, unknown
from gossipnet.topology import Topology
from gossipnet.topology.sketch import loosely

SERVER = "server"


def link_key(senders: Any, receivers: Any, n: int) -> Any:
    """A number for each directed link among n agents and the server, which is number n."""
    return senders * (n + 1) + receivers


def pair_key(senders: Array, receivers: Array, n: int) -> Array:
    """The same number for both directions of a link."""
    return link_key(np.minimum(senders, receivers), np.maximum(senders, receivers), n)


class AgentNames:
    """Agents by number, or by their name in the graph file. A site's name means all of its own."""

    def __init__(self, topology: Topology) -> None:
        self._n = topology.n
        self._exact = {name: [i] for i, name in enumerate(topology.names or [])}
        if topology.names and (physical := topology.physical):
            sites: dict[str, list[int]] = {}
            for agent, site in enumerate(physical.sites.tolist()):
                sites.setdefault(physical.names[site], []).append(agent)
            if len(sites) < self._n:
                self._exact |= sites
        self._loose = {loosely(name): agents for name, agents in self._exact.items()}

    def _find(self, name: int | str, where: str, server: bool) -> list[int]:
        if isinstance(name, str):
            known = self._exact
            if found := known.get(name, self._loose.get(loosely(name))):
                return found
            if server and name.lower() == SERVER:
                return [self._n]
            # Where the graph's own names are numbers, a wrong one must not pass as a position.
            if not name.isdecimal() or next(iter(known), "").isdecimal():
                raise InputError(f"{where}: {unknown('agent', name, known or ['their numbers'])}")
        if int(name) >= self._n:
            raise InputError(f"{where}: no agent {name}; they are numbered 0 to {self._n - 1}")
        return [int(name)]

    def numbers(self, names: Any, where: str, server: bool = False) -> list[int]:
        listed = names if isinstance(names, list | tuple) else [names]
        return [agent for name in listed for agent in self._find(name, where, server)]
