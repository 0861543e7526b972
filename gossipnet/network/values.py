"""The latency, rates and compute speed of each link and agent."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet import draws
from gossipnet.agent import Array
from gossipnet.errors import InputError, unknown
from gossipnet.network.override_files import loosely, read_agents, read_links, read_text
from gossipnet.network.placement import Paths
from gossipnet.network.table import (
    AGENT_KEYS,
    LINK_KEYS,
    MAX_PACKET_LOSS,
    LinkOverride,
    NetworkTable,
    quantity,
)
from gossipnet.topology import Topology

SERVER = "server"
OwnValues = dict[str, dict[int, float]]
"""For each link key, the links that have a value of their own."""


def link_key(senders: Any, receivers: Any, n: int) -> Any:
    """A number for each directed link among n agents and the server, which is number n."""
    return senders * (n + 1) + receivers


def pair_key(senders: Array, receivers: Array, n: int) -> Array:
    """The same number for both directions of a link."""
    return link_key(np.minimum(senders, receivers), np.maximum(senders, receivers), n)


class AgentNames:
    """Agents by number, or by their name in the graph file."""

    def __init__(self, topology: Topology) -> None:
        self._n = topology.n
        self._exact = {name: i for i, name in enumerate(topology.names or [])}
        self._loose = {loosely(name): i for name, i in self._exact.items()}

    def number(self, name: int | str, where: str, server: bool = False) -> int:
        if isinstance(name, str):
            known = self._exact
            if (found := known.get(name, self._loose.get(loosely(name)))) is not None:
                return found
            if server and name.lower() == SERVER:
                return self._n
            # Where the graph's own names are numbers, a wrong one must not pass as a position.
            if not name.isdecimal() or next(iter(known), "").isdecimal():
                raise InputError(f"{where}: {unknown('agent', name, known or ['their numbers'])}")
        if int(name) >= self._n:
            raise InputError(f"{where}: no agent {name}; they are numbered 0 to {self._n - 1}")
        return int(name)

    def numbers(self, names: Any, where: str, server: bool = False) -> list[int]:
        listed = names if isinstance(names, list | tuple) else [names]
        return [self.number(name, where, server) for name in listed]


@dataclass(frozen=True)
class Network:
    """A [network] table resolved against a topology. Its fields are plain data."""

    n: int
    seed: int
    drawn: dict[str, Any]
    """For each link key, its distribution."""
    fixed: dict[str, Any]
    """For each link key, the sorted links that have a value of their own, and those values."""
    agents: dict[str, Array]
    """For each agent key, a value per agent and one for the server."""
    slowdown: float
    slow_probability: float
    global_barrier: bool
    measured_compute: bool
    notes: list[str]
    texts: dict[str, str]
    """The override files by name, so that results can be re-priced without them."""
    server_node: str | None = None
    """The name of the node at which the server sits."""

    @property
    def server_notes(self) -> list[str]:
        return [f"the server sits at node {self.server_node}"] if self.server_node else []

    def identity(self) -> dict[str, Any]:
        """What stored checksums cover. A later field joins only where it is not at its default."""
        names = ["n", "seed", "drawn", "fixed", "agents", "slowdown", "slow_probability"]
        names += ["global_barrier", "measured_compute"]
        return {name: getattr(self, name) for name in names} | {"notes": None, "texts": self.texts}

    def link_values(self, key: str, links: Array) -> Array:
        senders, receivers = np.divmod(links, self.n + 1)
        values = _draw(self.drawn[key], self.seed, key, pair_key(senders, receivers, self.n))
        own_links, own_values = self.fixed[key]
        if len(own_links):
            places = np.searchsorted(own_links, links).clip(max=len(own_links) - 1)
            values = np.where(own_links[places] == links, own_values[places], values)
        return np.minimum(values, MAX_PACKET_LOSS) if key == "packet_loss" else values


def _draw(distribution: Any, seed: int, key: str, owners: Array) -> Array:
    name, parameters = distribution
    if len(parameters) == 1:
        return np.full(len(owners), parameters[0], float)
    stream = draws.stream(seed, 0, key)
    if name == "lognormal":
        return parameters[0] * np.exp(parameters[1] * draws.normal(stream, owners, 0)[:, 0])
    uniform = draws.uniform(stream, owners, 0)[:, 0]
    if name == "uniform":
        return parameters[0] + uniform * (parameters[1] - parameters[0])
    return np.array(parameters)[(uniform * len(parameters)).astype(int)]


def build_network(
    table: NetworkTable,
    topology: Topology,
    seed: int,
    folder: Path,
    texts: dict[str, str] | None = None,
) -> Network:
    """Override files are read from `folder`, unless `texts` already has them."""
    n, names, texts = topology.n, AgentNames(topology), dict(texts or {})
    links = [(f"network.link.{at}", entry) for at, entry in enumerate(table.link)]
    entries = [(f"network.agent.{at}", entry) for at, entry in enumerate(table.agent)]
    for name in filter(None, (table.link_file, table.agent_file)):
        texts[name] = texts.get(name) or read_text(folder / Path(name).expanduser())
    if table.link_file:
        links[:0] = read_links(texts[table.link_file], table.link_file)
    if table.agent_file:
        entries[:0] = read_agents(texts[table.agent_file], table.agent_file)
    own, notes = _graph_values(table, topology)
    server_node = _place_server(table, topology, names, seed, own["latency"])
    _override(own, topology, links, names)

    everyone = np.arange(n + 1)
    agents = {
        key: _draw(quantity(key, getattr(table, key)), seed, key, everyone) for key in AGENT_KEYS
    }
    measured = table.compute == "measured"
    for where, entry in entries:
        chosen = names.numbers(entry.id, where, server=True)
        if measured and entry.compute is not None:
            raise InputError(f'{where}: compute cannot be set when it is "measured"')
        for key, parse in AGENT_KEYS.items():
            if (value := getattr(entry, key)) is not None:
                agents[key][chosen] = parse(value)
    if measured:
        agents["compute"][:] = 1.0  # The trace then holds seconds in place of samples.

    stragglers = table.stragglers
    named = names.numbers(stragglers.agents, "network.stragglers.agents")
    order = np.argsort(draws.uniform(draws.stream(seed, 0, "stragglers"), everyone[:n], 0)[:, 0])
    further = order[~np.isin(order, named)][: math.ceil(round(stragglers.fraction * n, 9))]
    agents["compute"][sorted({*named, *further.tolist()})] *= stragglers.slowdown
    return Network(
        n,
        seed,
        {key: quantity(key, getattr(table, key)) for key in LINK_KEYS},
        {key: _sorted_columns(values) for key, values in own.items()},
        agents,
        stragglers.slowdown,
        stragglers.probability,
        table.barrier == "global",
        measured,
        notes,
        texts,
        server_node,
    )


def _links_of(topology: Topology) -> Array:
    backbone = topology.backbone
    return link_key(backbone.senders, backbone.receivers, topology.n)[backbone.is_link]


def _graph_values(table: NetworkTable, topology: Topology) -> tuple[OwnValues, list[str]]:
    backbone, links = topology.backbone, _links_of(topology)
    own: OwnValues = {key: {} for key in LINK_KEYS}
    notes = []
    for key in map(str, dict.fromkeys(table.from_graph)):
        if (column := getattr(topology, f"link_{key}")) is not None:
            values = column[backbone.is_link]
            known = ~np.isnan(values)
            own[key] = dict(zip(links[known].tolist(), values[known].tolist(), strict=True))
            notes.append(f"the graph gives the {key} of all its links")
            if missing := int((~known).sum()):
                notes[-1] = (
                    f"{missing} of {len(links)} directed links have no {key} in the graph file "
                    f"and take the scenario's, {getattr(table, key)}"
                )
    return own, notes


def _place_server(
    table: NetworkTable, topology: Topology, names: AgentNames, seed: int, own: dict[int, float]
) -> str | None:
    """Add the server's links to `own`, a file's latencies, and name the node at which it sits."""
    if table.server is False:
        return None
    if "latency" not in table.from_graph or not (own or topology.measured):
        if table.server is not None:
            raise InputError(
                "network.server needs latencies from a graph file, or topology.latencies"
            )
        return None
    n = topology.n
    if topology.measured:
        paths = Paths(n, *topology.measured)
    else:
        links = _links_of(topology)
        senders, receivers = np.divmod(links, n + 1)
        latency = quantity("latency", table.latency)
        drawn = _draw(latency, seed, "latency", pair_key(senders, receivers, n))
        seconds = np.array(list(map(own.get, links.tolist(), drawn)))
        paths = Paths(n, senders, receivers, seconds)
    if table.server is None:
        node = paths.most_central()
    else:
        node = names.number(table.server, "network.server")
    agents = np.arange(n)
    downloads = link_key(n, agents, n), paths.away_from(node)
    uploads = link_key(agents, n, n), paths.towards(node)
    for links, seconds in (downloads, uploads):
        known = np.isfinite(seconds)
        own |= zip(links[known].tolist(), seconds[known].tolist(), strict=True)
    return topology.names[node] if topology.names else str(node)


def _override(
    own: OwnValues, topology: Topology, overrides: list[tuple[str, LinkOverride]], names: AgentNames
) -> None:
    n = topology.n
    existing = set(_links_of(topology).tolist()) if overrides and topology.fresh is None else None
    for where, override in overrides:
        a, b = names.numbers(override.between, where, server=True)
        chosen = [link_key(a, b, n)] + ([] if override.one_way else [link_key(b, a, n)])
        if a == b or (existing is not None and n not in (a, b) and existing.isdisjoint(chosen)):
            ends = " and ".join(map(str, override.between))
            raise InputError(f"{where}: the graph has no link between {ends}")
        for key, parse in LINK_KEYS.items():
            if (value := getattr(override, key)) is not None:
                own[key] |= dict.fromkeys(chosen, parse(value))


def _sorted_columns(values: dict[int, float]) -> list[Array]:
    links = sorted(values)
    return [np.array(links, np.int64), np.array([values[link] for link in links], float)]
