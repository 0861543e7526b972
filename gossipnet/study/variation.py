"""What `vary` was asked to redraw, and could not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gossipnet import packing
from gossipnet.network.lines import lines_of
from gossipnet.network.names import link_key
from gossipnet.study.world import World


def unvaried_notes(vary: Sequence[str], worlds: list[World]) -> list[str]:
    if not vary:
        return []
    if len(worlds) == 1:
        return ["vary does nothing with one trial"]
    graph = worlds[0].setting.topology.backbone
    links = link_key(graph.senders, graph.receivers, graph.n)[graph.is_link]

    def content(part: str, world: World) -> Any:
        topology, network = world.setting.topology, world.setting.network
        if part == "partition":
            return world.objective.data.get("checksum")
        if part == "graph":
            return topology.fresh, [[own.starts, own.senders] for own in topology.period]
        same_links = links if topology.n == graph.n else np.zeros(0, np.int64)
        return network.agents, lines_of(network, same_links).values

    return [
        f"vary has {part}, but that has nothing random, and is the same in every trial"
        for part in dict.fromkeys(vary)
        if len({packing.dumps(content(part, world)) for world in worlds}) == 1
    ]
