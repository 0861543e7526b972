"""A physical network with every value filled in, and the server placed on it."""

from typing import NamedTuple

import numpy as np

from gossipnet.agent import Array
from gossipnet.errors import InputError
from gossipnet.network.distributions import draw
from gossipnet.network.names import SERVER, AgentNames, pair_key
from gossipnet.network.table import LINK_KEYS, PROFILES, LinkOverride, NetworkTable, quantity
from gossipnet.topology.physical import Physical
from gossipnet.topology.sketch import HOST_VALUES, loosely
from gossipnet.units import bits_per_second, seconds

Overrides = list[tuple[str, LinkOverride]]
"""Each with the place where it was written."""


class Wiring(NamedTuple):
    senders: Array
    receivers: Array
    """As in `Physical`: ordered by receiver and then by sender, with a loop at every node."""
    links: dict[str, Array]
    """For each link key, a value per link."""
    nodes: dict[str, Array]
    """Each node's shared `uplink` and `downlink`, and its `egress_price`."""
    sites: Array
    """The node of each agent, and last that of the server."""
    is_direct: Array
    """The links whose ends use them even if a detour is quicker."""

    @property
    def size(self) -> int:
        return int(self.receivers[-1]) + 1

    @property
    def is_link(self) -> Array:
        """Which entries join two nodes, and are no loop."""
        return self.senders != self.receivers

    def find(self, senders: Array, receivers: Array) -> Array:
        """The place of each link, or -1 where there is none."""
        keys, wanted = self.receivers * self.size + self.senders, receivers * self.size + senders
        places = np.searchsorted(keys, wanted)  # In range, since the last node has its loop.
        return np.where(keys[places] == wanted, places, -1)


def wire(
    table: NetworkTable, physical: Physical, names: AgentNames, seed: int, overrides: Overrides
) -> tuple[Wiring, Overrides]:
    """Also gives the overrides that name no physical link."""
    links = {key: _link_values(key, table, physical, seed) for key in LINK_KEYS}
    nodes = _site_values(table, physical)
    ends = physical.senders, physical.receivers
    is_direct = physical.is_mesh | (physical.senders == physical.receivers)
    wiring = Wiring(*ends, links, nodes, physical.sites, is_direct)
    others = _override(wiring, physical, names, overrides)

    distances, used = physical.distances(links["latency"]), np.unique(physical.sites)
    if table.server is None:
        server = distances.most_central(used)
    else:
        (server,) = physical.nodes([table.server], "network.server")
    if len(apart := used[np.isinf(distances.round_trips(server)[used])]):
        raise InputError(
            f"no path leads from node {physical.names[server]!r} to {physical.names[apart[0]]!r}; "
            "choose nodes that are connected with topology.sites"
        )
    return wiring._replace(sites=np.append(physical.sites, server)), others


def _link_values(key: str, table: NetworkTable, physical: Physical, seed: int) -> Array:
    distribution = quantity(key, getattr(table, key))
    pairs = pair_key(physical.senders, physical.receivers, len(physical.names))
    values = draw(distribution, seed, key, pairs)
    values[physical.senders == physical.receivers] = _within_a_site(key, distribution[1][0])
    if key in table.from_graph and key in physical.values:
        values = np.where(np.isnan(physical.values[key]), values, physical.values[key])
    return values


def _within_a_site(key: str, between_sites: float) -> float:
    """A data centre's network, unless the one between the sites is better still."""
    if key == "latency":
        return min(seconds(PROFILES["datacenter"][key]), between_sites)
    if key == "bandwidth":
        return max(bits_per_second(PROFILES["datacenter"][key]), between_sites)
    return 0.0


def _site_values(table: NetworkTable, physical: Physical) -> dict[str, Array]:
    values = {key: np.full(len(physical.names), np.inf) for key in HOST_VALUES}
    values["egress_price"] = np.full(len(physical.names), table.egress_price or 0.0)
    for at, entry in enumerate(table.site):
        listed = entry.id if isinstance(entry.id, list) else [entry.id]
        nodes = physical.nodes(listed, f"network.site.{at}")
        for key in HOST_VALUES:
            if (rate := getattr(entry, key)) is not None:
                values[key][nodes] = bits_per_second(rate)
        if entry.egress_price is not None:
            values["egress_price"][nodes] = entry.egress_price
    return values


def _override(
    wiring: Wiring, physical: Physical, names: AgentNames, overrides: Overrides
) -> Overrides:
    by_name = {loosely(name): node for node, name in enumerate(physical.names)}

    def node_of(name: int | str, where: str) -> int:
        if isinstance(name, str) and loosely(name) in by_name:
            return by_name[loosely(name)]
        if str(name).lower() == SERVER:
            return -1
        return int(physical.sites[names.numbers(name, where)[0]])

    ends = np.array([[node_of(name, where) for name in o.between] for where, o in overrides], int)
    a, b = ends.reshape(-1, 2).T
    forward, backward = wiring.find(a.clip(0), b.clip(0)), wiring.find(b.clip(0), a.clip(0))
    others = []
    for at, (where, override) in enumerate(overrides):
        first, second = override.between
        names_a_site = first == second and isinstance(first, str)
        if min(a[at], b[at], forward[at]) < 0 or (a[at] == b[at] and not names_a_site):
            if routers := [n for n in (a[at], b[at]) if n >= 0 and n not in physical.sites]:
                raise InputError(
                    f"{where}: no physical link joins {first} and {second}, "
                    f"and no agent sits at {physical.names[routers[0]]}"
                )
            others.append((where, override))
            continue
        chosen = [forward[at]] if override.one_way else [forward[at], backward[at]]
        wiring.is_direct[chosen] = True
        for key, value in override.values().items():
            wiring.links[key][chosen] = value
    return others
