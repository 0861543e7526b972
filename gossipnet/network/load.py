"""What a run's messages put on each part of the network."""

from typing import NamedTuple

import numpy as np

from gossipnet.agent import Array
from gossipnet.network.lines import links_by_pipe, pipe_rates, pipes_of, wiring_of
from gossipnet.network.meter import Columns
from gossipnet.network.names import SERVER, link_key
from gossipnet.network.paths import paths
from gossipnet.network.values import Network
from gossipnet.topology import Topology


class Load(NamedTuple):
    """An entry for each direction of a link, and each limited uplink or downlink, that was used."""

    kinds: list[str]
    sources: list[str]
    targets: list[str]
    """By name. An uplink has no target, and a downlink no source."""
    ends: Array
    """The nodes of a link, and -1 for the others."""
    rates: Array
    bytes: Array
    pairs: Array
    """How many directed pairs of agents passed it."""

    @property
    def busy_seconds(self) -> Array:
        return 8 * self.bytes / self.rates

    def name(self, entry: int) -> str:
        source, target = self.sources[entry], self.targets[entry]
        if self.kinds[entry] == "link":
            return f"{source} to {target}"
        return f"{self.kinds[entry]} of {source or target}"


def agent_names(topology: Topology) -> list[str]:
    return [*(topology.names or map(str, range(topology.n))), SERVER]


def load_of(topology: Topology, network: Network, links: Columns) -> Load:
    """From the columns of links.csv. Without a physical network, each pair's wire is a link."""
    senders, receivers, sent = links["source"], links["target"], links["network_bytes"]
    wiring, rates, agents = wiring_of(network), pipe_rates(network), agent_names(topology)
    path = wiring and paths(wiring, senders, receivers)
    owners, pipes = pipes_of(network, link_key(senders, receivers, network.n), path)
    carried, pairs = np.bincount(pipes, sent[owners]), np.bincount(pipes)

    nodes = topology.physical.names if wiring and topology.physical else []
    first_link = 2 * (len(agents) + len(nodes))
    used = np.flatnonzero(pairs)
    access = used[(used < first_link) & np.isfinite(rates[used])]
    used_links = used[used >= first_link]
    rows = []
    for pipe in access.tolist():
        owner, is_downlink = divmod(pipe, 2)
        is_site = owner >= len(agents)
        name = nodes[owner - len(agents)] if is_site else agents[owner]
        kind = "site " * is_site + ("downlink" if is_downlink else "uplink")
        rows.append((kind, "", name) if is_downlink else (kind, name, ""))
    if wiring:
        crossed = links_by_pipe(wiring)[used_links - first_link]
        ends = np.column_stack([wiring.senders[crossed], wiring.receivers[crossed]])
        own = rates[used_links], carried[used_links], pairs[used_links]
    else:
        ends, nodes = np.column_stack([senders, receivers]), agents
        own = links["line_bandwidth_bps"], sent, np.ones(len(sent), int)
    rows += [("link", nodes[a], nodes[b]) for a, b in ends.tolist()]
    shared = rates[access], carried[access], pairs[access]
    kinds, sources, targets = ([row[place] for row in rows] for place in range(3))
    all_ends = np.vstack([np.full((len(access), 2), -1), ends])
    return Load(kinds, sources, targets, all_ends, *map(np.append, shared, own))
