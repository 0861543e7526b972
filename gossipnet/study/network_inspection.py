"""What `gossipnet inspect` says of the network: its paths, and what holds a method back."""

from typing import Any

import numpy as np

from gossipnet.agent import Array
from gossipnet.analysis.wording import amount
from gossipnet.network.frames import PACKET_PAYLOAD
from gossipnet.network.lines import lines_of, wiring_of
from gossipnet.network.load import Load, agent_names, load_of
from gossipnet.network.names import link_key
from gossipnet.network.paths import paths
from gossipnet.network.table import NetworkTable
from gossipnet.network.tcp import USABLE_BUFFER
from gossipnet.runtime.spec import Setting
from gossipnet.study.dry_run import DryRun

_BUSY = 0.5
_MOST_PATHS, _MOST_NODES = 20, 12


def network_facts(setting: Setting, table: NetworkTable) -> dict[str, Any]:
    network, graph = setting.network, setting.topology.backbone
    senders, receivers = graph.senders[graph.is_link], graph.receivers[graph.is_link]
    lines = lines_of(network, link_key(senders, receivers, setting.n)).values
    window = "" if table.transport == "ideal" else f", send buffer {table.window}"
    facts: dict[str, Any] = {"transport": table.transport + window}
    if len(senders):
        facts["latency between neighbours"] = _extent("_s", lines["latency"])
        facts["bandwidth between neighbours"] = _extent("_bps", lines["bandwidth"])
        if lines["packet_loss"].any():
            facts["packet loss between neighbours"] = _extent("loss", lines["packet_loss"])
    compute = _extent("_s", network.agents["compute"][:-1])
    facts["compute, a sample"] = "measured" if network.measured_compute else compute
    if (wiring := wiring_of(network)) is None:
        return facts
    links, sites = (len(wiring.senders) - wiring.size) // 2, len(np.unique(wiring.sites[:-1]))
    facts["physical network"] = f"{wiring.size:,} nodes and {links:,} links; agents at {sites:,}"
    facts["a server sits at"] = network.server_node
    once = np.flatnonzero(setting.topology.directed | (senders < receivers))
    slowest = once[np.argsort(-lines["latency"][once], kind="stable")[:_MOST_PATHS]]
    facts |= _paths(setting, senders[slowest], receivers[slowest])
    if len(once) > len(slowest):
        facts["quicker paths, not shown"] = len(once) - len(slowest)
    return facts


def _extent(column: str, values: Array) -> str:
    ends = (float(values.min()), float(values.max()))
    return " to ".join(dict.fromkeys(_amount(column, value) for value in ends))


def _amount(column: str, value: float) -> str:
    return "unlimited" if value == np.inf else amount(column, value)


def _paths(setting: Setting, senders: Array, receivers: Array) -> dict[str, str]:
    wiring, physical = wiring_of(setting.network), setting.topology.physical
    agents = agent_names(setting.topology)
    lines = lines_of(setting.network, link_key(senders, receivers, setting.n)).values
    path, facts = wiring and paths(wiring, senders, receivers), {}
    for pair, (sender, receiver) in enumerate(zip(senders, receivers, strict=True)):
        latency, bandwidth = float(lines["latency"][pair]), float(lines["bandwidth"][pair])
        text = f"{amount('_s', latency)}, {_amount('_bps', bandwidth)}"
        if wiring and path and physical:
            nodes = dict.fromkeys([wiring.sites[sender], *wiring.receivers[path.at(pair)]])
            names = [physical.names[node] for node in nodes]
            if len(names) > _MOST_NODES:
                names[_MOST_NODES - 1 : -1] = [f"({len(names) - _MOST_NODES} more)"]
            text += f", {'by' if len(names) > 1 else 'within'} {' > '.join(names)}"
        facts[f"path from {agents[sender]} to {agents[receiver]}"] = text
    return facts


def bottleneck_facts(setting: Setting, dry: DryRun) -> dict[str, str]:
    """The slowest pair that a method uses, and the part of the network that it keeps busiest."""
    links = dry.links
    if not len(links["source"]):
        return {}
    slowest = [int(np.nan_to_num(links["mean_latency_s"]).argmax())]
    ((pair, path),) = _paths(setting, links["source"][slowest], links["target"][slowest]).items()
    seconds = amount("_s", float(links["mean_latency_s"][slowest[0]]))
    facts = {"slowest message": f"{seconds}, on the {pair} ({path})"}
    load = load_of(setting.topology, setting.network, links)
    if load.busy_seconds.any():
        busiest = int(load.busy_seconds.argmax())
        share = min(load.busy_seconds[busiest] / dry.costs["end_s"][-1], 1)
        facts["busiest link"] = f"{_described(load, busiest)}, sending {share:.1%} of the time"
    return facts | {
        "bottleneck": _own_pace(dry) or _computing(setting, dry) or _bottleneck(setting, dry)
    }


def _own_pace(dry: DryRun) -> str | None:
    is_resting = (
        "updates" in dry.costs and dry.costs["wait_s"].sum() > _BUSY * dry.costs["end_s"][-1]
    )
    return "its own period, by default the latency to its neighbours" if is_resting else None


def _described(load: Load, entry: int) -> str:
    shared = f", shared by {load.pairs[entry]:,} pairs" if load.pairs[entry] > 1 else ""
    return f"{load.name(entry)} ({amount('_bps', float(load.rates[entry]))}{shared})"


def _computing(setting: Setting, dry: DryRun) -> str | None:
    """It is the bottleneck if one agent is mostly at it, or the messages cannot be."""
    seconds, whole = dry.compute_seconds, dry.costs["end_s"][-1]
    sending = max(dry.phases, 1) * dry.costs["max_latency_s"][1:].sum()
    if seconds.max() <= _BUSY * whole <= sending + dry.costs["emulated_s"][0]:
        return None
    if seconds.mean() > _BUSY * seconds.max():
        return "computing"
    return f"computing, most of all at agent {agent_names(setting.topology)[seconds.argmax()]}"


def _bottleneck(setting: Setting, dry: DryRun) -> str:
    """Of all that bounds the slowest message's rate, the lowest bound, if that rate matters."""
    network, links = setting.network, dry.links_at_once
    if not len(links["source"]):
        links = dry.links
    slowest = np.nan_to_num(links["mean_latency_s"]).argmax()
    link = {key: column[slowest] for key, column in links.items()}
    load = load_of(setting.topology, network, links)
    key = link_key(link["source"], link["target"], setting.n)
    line = {name: values[0] for name, values in lines_of(network, np.array([key])).values.items()}
    own = load_of(setting.topology, network, {name: np.array([v]) for name, v in link.items()})
    passed = set(zip(own.kinds, own.sources, own.targets, strict=True))
    limits = {
        _described(load, entry): load.rates[entry] * link["network_bytes"] / load.bytes[entry]
        for entry, part in enumerate(zip(load.kinds, load.sources, load.targets, strict=True))
        if part in passed
    }
    limits["the pair's own bandwidth"] = line["bandwidth"] * (1 + 1e-9)
    if network.transport != "ideal" and line["round_trip"]:
        buffer = 8 * USABLE_BUFFER * network.window
        limits["TCP's send buffer (network.window)"] = buffer / line["round_trip"]
        if network.transport == "cubic" and line["packet_loss"]:
            mathis_window = 8 * PACKET_PAYLOAD * np.sqrt(1.5 / line["packet_loss"])
            limits["TCP's answer to packet loss"] = mathis_window / line["round_trip"]
    cause, rate = min(limits.items(), key=lambda limit: limit[1])
    if 8 * link["wire_bytes"] / link["messages"] / rate > line["latency"]:
        return f"{cause}, which gives the slowest message about {amount('_bps', float(rate))}"
    usual = (dry.links["source"] == link["source"]) & (dry.links["target"] == link["target"])
    if (
        dry.links["mean_latency_s"][usual].max(initial=0) > 2.5 * line["latency"]
        and network.transport != "ideal"
    ):
        return "latency, several times over while TCP's window opens"
    is_even = dry.costs["wait_s"].sum() < dry.costs["transfer_s"].sum()
    return "latency" if is_even else "waiting for the slowest agent or the longest path"
