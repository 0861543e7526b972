"""What lies between two agents: their line's values, and the pipes that it shares with others.

A pipe is a rate that messages share: a host's uplink or downlink, a site's, or one direction of a
physical link. They are numbered in that order, and a pipe's number ^ 1 is its other direction.
"""

from typing import NamedTuple

import numpy as np

from gossipnet.agent import Array
from gossipnet.network.names import link_key
from gossipnet.network.paths import Lists, paths
from gossipnet.network.table import LINK_KEYS, MAX_PACKET_LOSS
from gossipnet.network.values import Network
from gossipnet.network.wiring import Wiring

_GB = 1e9


class Lines(NamedTuple):
    values: dict[str, Array]
    """Those of `records.LINE`."""
    pipes: Lists
    """The ones whose rate is limited."""


def wiring_of(network: Network) -> Wiring | None:
    return Wiring(*network.wiring) if network.wiring else None


def lines_of(network: Network, links: Array) -> Lines:
    senders, receivers = np.divmod(links, network.n + 1)
    wiring = wiring_of(network)
    path = wiring and paths(wiring, senders, receivers)
    values = {key: _end_to_end(network, key, links, path) for key in LINK_KEYS}
    values["packet_loss"] = np.minimum(values["packet_loss"], MAX_PACKET_LOSS)
    path_back = wiring and paths(wiring, receivers, senders)
    links_back = link_key(receivers, senders, network.n)
    values["round_trip"] = values["latency"] + _end_to_end(
        network, "latency", links_back, path_back
    )
    values["price"] = np.full(len(links), (network.egress_price or 0.0) / _GB)
    if wiring:
        source, target = wiring.sites[senders], wiring.sites[receivers]
        values["price"] = wiring.nodes["egress_price"][source] * (source != target) / _GB
    return Lines(values, _limited_pipes(network, links, path))


def _end_to_end(network: Network, key: str, links: Array, path: Lists | None) -> Array:
    if (wiring := wiring_of(network)) is None or path is None:
        values = network.drawn_values(key, links)
    else:
        hops, firsts = wiring.links[key][path.items], path.starts[:-1]
        if key == "latency":
            values = np.add.reduceat(hops, firsts)
        elif key == "jitter":
            values = np.hypot.reduceat(hops, firsts)
        elif key == "bandwidth":
            values = np.minimum.reduceat(hops, firsts)
        else:
            values = 1 - np.multiply.reduceat(1 - hops, firsts)
    own = network.own_values(key, links)
    return np.where(np.isnan(own), values, own)


def _limited_pipes(network: Network, links: Array, path: Lists | None) -> Lists:
    is_limited = np.isfinite(pipe_rates(network))
    owners, pipes = pipes_of(network, links, path) if is_limited.any() else (links[:0], links[:0])
    return Lists.of(owners[is_limited[pipes]], pipes[is_limited[pipes]], len(links))


def pipes_of(network: Network, links: Array, path: Lists | None) -> tuple[Array, Array]:
    """Every passage of a line through a pipe: the line's place in `links`, and the pipe."""
    senders, receivers = np.divmod(links, network.n + 1)
    lines = np.arange(len(links))
    owners, pipes = [lines, lines], [2 * senders, 2 * receivers + 1]
    if (wiring := wiring_of(network)) and path:
        first_site = 2 * (network.n + 1)
        source, target = wiring.sites[senders], wiring.sites[receivers]
        leaves = source != target
        # A pair that was given a bandwidth of its own has a wire of its own.
        crosses = (leaves & np.isnan(network.own_values("bandwidth", links)))[path.owners]
        owners += [lines[leaves], lines[leaves], path.owners[crosses]]
        pipes += [first_site + 2 * source[leaves], first_site + 2 * target[leaves] + 1]
        pipes.append(first_site + 2 * wiring.size + _link_pipes(wiring)[path.items[crosses]])
    return np.concatenate(owners), np.concatenate(pipes)


def _link_pipes(wiring: Wiring) -> Array:
    """Each link's pipe, counted from the first link's. Loops get none that means anything."""
    rising = wiring.senders < wiring.receivers
    pair = np.cumsum(rising) - 1
    return np.where(rising, 2 * pair, 2 * pair[wiring.find(wiring.receivers, wiring.senders)] + 1)


def pipe_rates(network: Network) -> Array:
    rates = [np.column_stack([network.agents["uplink"], network.agents["downlink"]]).ravel()]
    if wiring := wiring_of(network):
        rates.append(np.column_stack([wiring.nodes["uplink"], wiring.nodes["downlink"]]).ravel())
        rates.append(wiring.links["bandwidth"][links_by_pipe(wiring)])
    return np.concatenate(rates)


def links_by_pipe(wiring: Wiring) -> Array:
    """The physical links, in the order of their pipes."""
    links = np.flatnonzero(wiring.is_link)
    return links[np.argsort(_link_pipes(wiring)[links])]
