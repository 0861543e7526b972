"""Routes and max-min sharing beside SimGrid's CM02: arrival times, and the cost of pricing.

python -m benchmarks.simgrid [GRAPH_FILE]...    needs Debian's python3-simgrid
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import networkx as nx
import numpy as np

import gossipnet
from benchmarks.measure import measure, print_table
from gossipnet.network.wiring import Wiring

SYSTEM_PYTHON = "/usr/bin/python3"
CONTENDER = Path(__file__).with_name("contenders") / "with_simgrid.py"
BACKBONE = Path(__file__).parents[1] / "scenarios" / "europe.gml"
RING_AGENTS, RING_ROUNDS, REPEATS = 100, 200, 3


def ours(topology: dict, payload: int, rounds: int = 1, **network) -> gossipnet.Results:
    scenario = {
        "rounds": rounds,
        "evaluate_every": rounds,
        "data": {"source": "synthetic", "rows": 1000, "features": 8},
        "problem": {"loss": "average", "reference": False},
        "topology": topology,
        "network": {"transport": "ideal", "parameters": payload // 8, "compute": 0} | network,
        "algorithm": [{"name": "gossip"}],
    }
    return gossipnet.run(scenario, "vector")


def theirs(results: gossipnet.Results, rounds: int, equal_weights: bool) -> dict:
    """The same flows on the same links, along networkx's quickest paths.

    CM02 weighs a flow by 1/latency. For equal weights each gets the same, and its own is added.
    """
    wiring = Wiring(*results.stored.surroundings(0).network["wiring"])
    graph = nx.DiGraph()
    columns = wiring.senders, wiring.receivers, wiring.links["latency"], wiring.links["bandwidth"]
    for a, b, latency, rate in zip(*(column.tolist() for column in columns), strict=True):
        graph.add_edge(a, b, latency=latency, rate=rate / 8, weight=latency + 1e-9)
    flows, latencies = [], []
    for link in results.links.itertuples():
        nodes = nx.dijkstra_path(graph, *wiring.sites[[link.source, link.target]].tolist())
        flows.append([link.source, link.target, link.network_bytes / link.messages, nodes])
        latencies.append(nx.path_weight(graph, nodes, "latency"))
    links = [[a, b, own["rate"], own["latency"]] for a, b, own in graph.edges(data=True)]
    with tempfile.NamedTemporaryFile("w") as plan:
        json.dump([links, flows, rounds, equal_weights], plan)
        plan.flush()
        found = json.loads(measure([SYSTEM_PYTHON, CONTENDER, plan.name]).output)
    return found | {"arrivals": np.add(found["arrivals"], latencies if equal_weights else 0)}


def _saved(graph: nx.Graph, path: Path) -> str:
    nx.write_graphml(graph, path)
    return str(path)


def _arrivals(name: str, topology: dict, payload: int) -> list[object]:
    results = ours(topology, payload)
    expected = theirs(results, 1, equal_weights=True)["arrivals"]
    worst = np.abs(results.links["mean_latency_s"] / expected - 1).max()
    return [name, len(expected), f"{payload:,} B", f"{worst:.3%}"]


def main(files: list[str], folder: Path) -> None:
    dumbbell = nx.Graph([(host, 8 + host // 4) for host in range(8)])
    nx.set_edge_attributes(dumbbell, "100Mbit/s", "bandwidth")
    dumbbell.add_edge(8, 9, bandwidth="10Mbit/s")
    nx.set_edge_attributes(dumbbell, 5.0, "latency")
    ends = {"latencies": _saved(dumbbell, folder / "dumbbell.graphml"), "sites": [*range(8)]}
    cases = [("dumbbell", ends, 25_000), ("dumbbell", ends, 25_000_000)]
    for file in (BACKBONE, *map(Path, files)):
        for graph in ("ring", "complete"):
            topology = {"latencies": str(file.resolve()), "graph": graph}
            cases.append((f"{file.name}, {graph}", topology, 25_000_000))
    print_table(["Network", "Flows", "Payload", "Worst error"], (_arrivals(*c) for c in cases))

    star = nx.star_graph(RING_AGENTS)
    nx.set_edge_attributes(star, "10Mbit/s", "bandwidth")
    nx.set_edge_attributes(star, 10.0, "latency")
    hosts = [*range(1, RING_AGENTS + 1)]
    ring = {"graph": "ring", "latencies": _saved(star, folder / "star.graphml"), "sites": hosts}
    results = ours(ring, 25_000, RING_ROUNDS)
    peer = min(
        (theirs(results, RING_ROUNDS, False) for _ in range(REPEATS)), key=lambda r: r["cpu"]
    )
    rows = [["SimGrid", f"{peer['end'] / RING_ROUNDS:.5f}", f"{peer['cpu']:.3f}", 1]]
    for transport in ("ideal", "cubic"):
        seconds = []
        for _ in range(REPEATS + 1):
            began = time.process_time()
            end = results.reprice({"transport": transport})["emulated_s"].iloc[-1]
            seconds.append(time.process_time() - began)
        times = f"{end / RING_ROUNDS:.5f}", f"{min(seconds):.3f}"
        rows.append([f"reprice, {transport}", *times, f"{peer['cpu'] / min(seconds):.0f}"])
    print_table(["Routed ring", "Emulated s a round", "CPU s", "Times as fast"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1:], Path(scratch))
