"""The latency, rates and compute speed of each link and agent."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet import draws, units
from gossipnet.agent import Array
from gossipnet.errors import InputError
from gossipnet.network.distributions import draw
from gossipnet.network.names import AgentNames, link_key, pair_key
from gossipnet.network.override_files import read_agents, read_links, read_text
from gossipnet.network.sizing import ModelSize
from gossipnet.network.table import (
    AGENT_KEYS,
    DEFAULTS,
    LINK_KEYS,
    AgentOverride,
    NetworkTable,
    quantity,
)
from gossipnet.network.wiring import Overrides, Wiring, wire
from gossipnet.topology import Topology
from gossipnet.topology.sketch import HOST_VALUES

OwnValues = dict[str, dict[int, float]]
"""For each link key, the links that have a value of their own."""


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
    wiring: Any = None
    """The fields of a `Wiring`, if messages are routed over one."""
    transport: str = "ideal"
    window: float = math.inf
    parameters: int | None = None
    egress_price: float | None = None
    """None if nothing has a price."""
    counted_compute: bool = False
    any_pairs: bool = False
    """Whether some method sends between agents that the gossip graph does not link."""
    values_seed: int | None = None
    """What the links' values are drawn from, if that is not `seed`."""

    @property
    def server_notes(self) -> list[str]:
        return [f"the server sits at node {self.server_node}"] if self.server_node else []

    def identity(self) -> dict[str, Any]:
        """What stored checksums cover. A later field joins only where it is not at its default."""
        names = ["n", "seed", "drawn", "fixed", "agents", "slowdown", "slow_probability"]
        names += ["global_barrier", "measured_compute"]
        covered = {name: getattr(self, name) for name in names}
        covered |= {"notes": None, "texts": self.texts}
        return covered | ({"wiring": self.wiring} if self.wiring else {})

    def drawn_values(self, key: str, links: Array) -> Array:
        senders, receivers = np.divmod(links, self.n + 1)
        seed = self.seed if self.values_seed is None else self.values_seed
        return draw(self.drawn[key], seed, key, pair_key(senders, receivers, self.n))

    def own_values(self, key: str, links: Array) -> Array:
        """NaN for the links that have none."""
        own_links, own_values = self.fixed[key]
        places = np.searchsorted(own_links, links)
        is_own = np.append(own_links, -1)[places] == links
        return np.where(is_own, np.append(own_values, np.nan)[places], np.nan)


def build_network(
    table: NetworkTable,
    topology: Topology,
    seed: int,
    folder: Path,
    texts: dict[str, str] | None = None,
    model: ModelSize | None = None,
    any_pairs: bool = False,
    values_seed: int | None = None,
) -> Network:
    """Override files are read from `folder`, unless `texts` already has them."""
    names, texts = AgentNames(topology), dict(texts or {})
    runs_seed, seed = seed, seed if values_seed is None else values_seed
    links = [(f"network.link.{at}", entry) for at, entry in enumerate(table.link)]
    entries = [(f"network.agent.{at}", entry) for at, entry in enumerate(table.agent)]
    for name in filter(None, (table.link_file, table.agent_file)):
        texts[name] = texts.get(name) or read_text(folder / Path(name).expanduser())
    if table.link_file:
        links[:0] = read_links(texts[table.link_file], table.link_file)
    if table.agent_file:
        entries[:0] = read_agents(texts[table.agent_file], table.agent_file)

    given = values_from_files(table, topology)
    own: OwnValues = {key: {} for key in LINK_KEYS}
    everyone = np.arange(topology.n + 1)
    agents = {
        key: draw(quantity(key, getattr(table, key)), seed, key, everyone) for key in AGENT_KEYS
    }
    notes = [_note_on(key, values, table) for key, values in given.items()]
    if table.compute == "counted":
        agents["compute"][:], note = _counted_seconds(table, model)
        notes.append(note)
    wiring = server_node = None
    if table.routed and (physical := topology.physical):
        wiring, links = wire(table, physical, names, seed, links)
        server_node = physical.names[wiring.sites[-1]]
        notes += _site_notes(wiring, physical.names)
        for key in given.keys() & HOST_VALUES:
            rates = physical.values[key][wiring.sites]
            agents[key] = np.where(np.isnan(rates), agents[key], rates)
    else:
        _require_no_places(table, topology)
        if given:
            notes.append(
                "with routed = false, the links of a server, and any others that the gossip "
                f"graph lacks, ignore the file: they take {table.latency}, {table.bandwidth}"
            )
        for key, values in given.items():
            known = ~np.isnan(values)
            pairs = zip(_links_of(topology)[known].tolist(), values[known].tolist(), strict=True)
            own[key] = dict(pairs)
    _override_links(own, topology, links, names, any_pairs)
    _override_agents(agents, table, entries, names, seed)
    is_priced = table.egress_price is not None or any(site.egress_price for site in table.site)
    return Network(
        topology.n,
        runs_seed,
        {key: quantity(key, getattr(table, key)) for key in LINK_KEYS},
        {key: _sorted_columns(values) for key, values in own.items()},
        agents,
        table.stragglers.slowdown,
        table.stragglers.probability,
        table.barrier == "global",
        table.compute == "measured",
        notes,
        texts,
        server_node,
        wiring,
        table.transport,
        units.byte_count(table.window),
        table.parameters,
        (table.egress_price or 0.0) if is_priced else None,
        table.compute == "counted",
        any_pairs,
        values_seed,
    )


def notes_beyond_the_graph(table: NetworkTable, network: Network) -> list[str]:
    """For a study in which some method sends outside the gossip graph."""
    if network.wiring or not (table.link or table.link_file):
        return []
    return [
        "a server, an all-reduce or random pairs also use links outside the gossip graph. Those "
        f"that network.link and link_file do not set take {table.latency}, {table.bandwidth}"
    ]


def _counted_seconds(table: NetworkTable, model: ModelSize | None) -> tuple[float, str]:
    """Of one row's gradient, and a note that says how they were found."""
    if model is None or model.operations is None:
        raise InputError('network.compute = "counted" needs a torch model')
    operations = model.operations * (table.parameters or model.dimension) / model.dimension
    seconds = operations / table.device_flops
    return seconds, (
        f"a row's gradient counts {operations:.3g} operations, which take {seconds:.3g} s on a "
        f"device that makes {table.device_flops:.3g} a second (network.flops)"
    )


def _links_of(topology: Topology) -> Array:
    backbone = topology.backbone
    return link_key(backbone.senders, backbone.receivers, topology.n)[backbone.is_link]


def values_from_files(table: NetworkTable, topology: Topology) -> dict[str, Array]:
    """By key, what the topology's files give each link or host, with NaN for the gaps."""
    if table.routed and (physical := topology.physical):
        apart = physical.senders != physical.receivers
        given = {key: v if key in HOST_VALUES else v[apart] for key, v in physical.values.items()}
    else:
        columns = {"latency": topology.link_latency, "bandwidth": topology.link_bandwidth}
        given = {key: v[topology.backbone.is_link] for key, v in columns.items() if v is not None}
    return {key: given[key] for key in table.from_graph if key in given}


def _note_on(key: str, values: Array, table: NetworkTable) -> str:
    owners = "nodes" if key in HOST_VALUES else "links"
    if not (missing := int(np.isnan(values).sum())):
        unused = f", so network.{key} is not used" * (getattr(table, key) != DEFAULTS[key])
        return f"the graph gives the {key} of all its {owners}{unused}"
    return (
        f"{missing} of {len(values)} {'directed ' * (owners == 'links')}{owners} have no {key} in "
        f"the graph file and take the scenario's, {getattr(table, key)}"
    )


def _site_notes(wiring: Wiring, names: list[str]) -> list[str]:
    limited = np.isfinite(wiring.nodes["uplink"]) | np.isfinite(wiring.nodes["downlink"])
    used, prices = np.unique(wiring.sites), wiring.nodes["egress_price"]
    idle, free = np.setdiff1d(np.flatnonzero(limited), used), used[prices[used] == 0]

    def some(nodes: Array) -> str:
        return ", ".join(names[node] for node in nodes[:5]) + ", ..." * (len(nodes) > 5)

    notes = []
    if len(idle):
        notes.append(f"network.site limits nothing where no agent or server sits: {some(idle)}")
    if len(free) and prices.any():
        notes.append(f"traffic is free from the sites without an egress_price: {some(free)}")
    return notes


def _require_no_places(table: NetworkTable, topology: Topology) -> None:
    physical = topology.physical
    if table.routed and (topology.link_latency is not None or topology.link_bandwidth is not None):
        raise InputError("network.routed needs a new run: this one did not store its file's links")
    if physical and not np.array_equal(physical.sites, np.arange(len(physical.names))):
        raise InputError("network.routed = false would ignore topology.sites")
    for key in ("server", "site"):
        if getattr(table, key) not in (None, []):
            needs = "a graph file with link values, topology.latencies or topology.sites"
            raise InputError(f"network.{key} needs {needs if table.routed else 'routed = true'}")


def _override_links(
    own: OwnValues, topology: Topology, overrides: Overrides, names: AgentNames, any_pairs: bool
) -> None:
    n = topology.n
    is_checked = overrides and topology.fresh is None and not any_pairs
    existing = set(_links_of(topology).tolist()) if is_checked else None
    for where, override in overrides:
        firsts, seconds = (names.numbers(end, where, server=True) for end in override.between)
        pairs = [(a, b) for a in firsts for b in seconds if a != b]
        pairs += [] if override.one_way else [(b, a) for a, b in pairs]
        chosen = [link_key(a, b, n) for a, b in pairs]
        among_agents = existing is not None and n not in firsts + seconds
        if not chosen or (among_agents and existing.isdisjoint(chosen)):  # type: ignore[union-attr]
            ends = " and ".join(map(str, override.between))
            raise InputError(f"{where}: the graph has no link between {ends}")
        for key, value in override.values().items():
            own[key] |= dict.fromkeys(chosen, value)


def _override_agents(
    agents: dict[str, Array],
    table: NetworkTable,
    entries: list[tuple[str, AgentOverride]],
    names: AgentNames,
    seed: int,
) -> None:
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

    stragglers, n = table.stragglers, len(agents["compute"]) - 1
    named = names.numbers(stragglers.agents, "network.stragglers.agents")
    order = np.argsort(draws.uniform(draws.stream(seed, 0, "stragglers"), np.arange(n), 0)[:, 0])
    further = order[~np.isin(order, named)][: math.ceil(round(stragglers.fraction * n, 9))]
    agents["compute"][sorted({*named, *further.tolist()})] *= stragglers.slowdown


def _sorted_columns(values: dict[int, float]) -> list[Array]:
    links = sorted(values)
    return [np.array(links, np.int64), np.array([values[link] for link in links], float)]
