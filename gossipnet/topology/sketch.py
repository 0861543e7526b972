"""A graph as a generator or a file gives it, before it has weights."""

import re
import unicodedata
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from gossipnet.agent import Array
from gossipnet.errors import InputError
from gossipnet.limits import MAX_AGENTS, MAX_LINKS

LINK_VALUES = ("latency", "jitter", "bandwidth", "packet_loss")
HOST_VALUES = ("uplink", "downlink")


@dataclass
class Sketch:
    """Links may repeat or be loops, and an undirected one may be listed in either direction.

    The LINK_VALUES (latency is one way) and `weights` (the receiver's weight on the sender) have
    an entry per listed link, and the HOST_VALUES one per node: in SI units, or NaN if unknown.
    """

    n: int
    senders: Array
    receivers: Array
    directed: bool = False
    names: list[str] | None = None
    positions: Array | None = None
    latency: Array | None = None
    bandwidth: Array | None = None
    jitter: Array | None = None
    packet_loss: Array | None = None
    uplink: Array | None = None
    downlink: Array | None = None
    weights: Array | None = None
    notes: list[str] = field(default_factory=list)

    def name(self, node: int) -> str:
        return repr(self.names[node]) if self.names else str(node)

    def renumber(self, names: list[str]) -> None:
        """Put the nodes in the order in which another graph names them."""
        if self.names is None or self.names == names:
            return
        number = {name: node for node, name in enumerate(names)}
        if strangers := sorted(set(self.names) ^ set(names)):
            raise InputError(f"node {strangers[0]!r} is in one graph and not in another")
        if len(number) < self.n:
            raise InputError("the graphs cannot be matched, since some nodes share a name")
        new = np.array([number[name] for name in self.names])
        self.senders, self.receivers, self.names = new[self.senders], new[self.receivers], names
        self._select(("positions", *HOST_VALUES), np.argsort(new))

    def keep(self, nodes: Array) -> None:
        """Drop the nodes that the mask leaves out. The others keep their ids, as names."""
        self.keep_links(nodes[self.senders] & nodes[self.receivers])
        self._select(("positions", *HOST_VALUES), nodes)
        new = np.cumsum(nodes) - 1
        self.names = [*map(str, compress(self.names or range(self.n), nodes))]
        self.n = len(self.names)
        self.senders, self.receivers = new[self.senders], new[self.receivers]

    def keep_links(self, links: Array) -> None:
        self._select(("senders", "receivers", "weights", *LINK_VALUES), links)

    def _select(self, keys: tuple[str, ...], entries: Array) -> None:
        for key in keys:
            if (values := getattr(self, key)) is not None:
                setattr(self, key, values[entries])


def loosely(name: str) -> str:
    """The same text for a name in any letter case or Unicode form."""
    return unicodedata.normalize("NFKC", name).casefold()


def require_size(n: int, links: float) -> None:
    """Refuse a graph past the limits. Links count each direction."""
    if not 1 <= n <= MAX_AGENTS:
        raise InputError(f"the graph has {n:,} nodes, and must have from 1 to {MAX_AGENTS:,}")
    if links > MAX_LINKS:
        raise InputError(
            f"the graph would have about {links:,.0f} links, and the limit is {MAX_LINKS:,}"
        )


def whole_number(text: str) -> int | None:
    """The integer in 7, 7.0 or 7.0e+00, as different programs write a node's id."""
    if re.fullmatch(r"-?\d{1,30}", text):
        return int(text)
    if re.fullmatch(r"(?i)-?\d+(\.\d+)?(e[-+]\d+)?", text) and float(text).is_integer():
        return int(float(text))
    return None


def number_nodes(
    labels: list[str], count: int | None = None, distinct: bool = False
) -> tuple[Array, list[str] | None]:
    """Each label's agent, and the agents' names unless they are just 0 to n - 1.

    Integer ids go in ascending order, and other names in order of appearance. A stated `count`
    admits integer ids that have no link.
    """
    ids: dict[str, Any] = {label: whole_number(label) for label in dict.fromkeys(labels)}
    if None in ids.values():
        ids = {label: label for label in ids}
        order: list[Any] = [*ids]
    else:
        order = sorted({*ids.values()})
        if count and order[0] >= 0 and order[-1] - (order[0] > 0) < count:
            require_size(count, 0)
            first = int(order[-1] == count)
            order = [*range(first, first + count)]
    if count not in (None, len(order)):
        raise InputError(f"states {count} nodes, but its links join {len(order)}")
    if distinct and len(order) < len(labels):
        raise InputError("two of its nodes have the same name")
    agent = {node: place for place, node in enumerate(order)}
    places = np.array([agent[ids[label]] for label in labels], np.int64)
    return places, None if order == [*range(len(order))] else [*map(str, order)]
