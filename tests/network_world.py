"""Small scenarios whose costs can be worked out by hand."""

from pathlib import Path

import numpy as np

import gossipnet
from gossipnet.network import frames
from gossipnet.network.faults import Faults
from gossipnet.network.lines import lines_of
from gossipnet.network.meter import Meter
from gossipnet.network.routes import Routes
from gossipnet.network.table import FaultTable, NetworkTable
from gossipnet.network.trace import Trace
from gossipnet.network.values import build_network
from gossipnet.topology import TopologyTable, build_topology

PAYLOAD = 902
"""With a 32-byte frame header and one packet's 66, this is 1,000 bytes: 1 s at 8 kbit/s."""
KINDS = {"mix": frames.GOSSIP, "average": frames.AVERAGE, "total": frames.TOTAL, "end": frames.END}


class Net:
    """A meter on its own, with no algorithm behind it."""

    def __init__(self, graph="ring", n=4, faults=None, seed=0, folder=Path(), **network):
        """`graph` may also be a whole [topology] table."""
        shape = {"graph": graph} | ({"agents": n} if n else {})
        shape = graph if isinstance(graph, dict) else shape
        self.topology = build_topology(TopologyTable.parse(shape), seed=seed, folder=folder)
        free = {"latency": 0, "bandwidth": "unlimited", "compute": "1s", "transport": "ideal"}
        table = NetworkTable.parse(network if "profile" in network else free | network, "network")
        self.network = build_network(table, self.topology, seed, folder)
        resolved = Faults.of(FaultTable.parse(faults or {}, "faults"), self.topology)
        self.routes, self.n = Routes(self.topology, resolved, seed, 0), self.topology.n
        self.meter = Meter.restore(self.network, self.routes, 0, None)

    def play(self, *phases, rounds=1):
        """Rounds 1, 2, ... of these phases: each a kind, or (kind, samples before, payload)."""
        listed = [(p, 0, PAYLOAD) if isinstance(p, str) else (*p, PAYLOAD)[:3] for p in phases]
        if listed[-1][0] != "end":
            listed.append(("end", 0, 0))
        listed = [("end", 0, 0), *listed * rounds]
        signatures = [
            frames.END if kind == "end" else frames.signature_of(KINDS[kind], size, None)
            for kind, _, size in listed
        ]
        samples = np.array([np.broadcast_to(count, self.n) for _, count, _ in listed])
        costs = self.meter.cost_of_rounds(Trace(0, np.array(signatures), samples))
        return {key: column[1:] for key, column in costs.items()}

    def clocks(self):
        return sum(self.meter.time_split().values())

    def link(self, key, sender, receiver):
        return lines_of(self.network, np.array([sender * (self.n + 1) + receiver])).values[key][0]


def scenario(*algorithms, **tables):
    return {
        "rounds": 12,
        "evaluate_every": 1,
        "data": {"source": "synthetic", "rows": 60, "features": 5, "partition": "sorted"},
        "problem": {"l2": 0.1},
        "topology": {"graph": "ring", "agents": 6},
        "algorithm": [
            {"name": entry, "step_size": 0.1} if isinstance(entry, str) else entry
            for entry in algorithms
        ],
    } | tables


def run(*algorithms, **tables):
    return gossipnet.run(scenario(*algorithms, **tables), "vector")
