"""The server's node and its latencies, against hand counts and networkx."""

import networkx as nx
import numpy as np
import pytest
import small

import gossipnet
from gossipnet import InputError
from gossipnet.topology.distances import Distances

CHAIN = "source,target,latency_ms\na,b,10\nb,c,20\nc,d,40\nd,e,5\n"


def study(folder, topology, **network):
    (folder / "chain.csv").write_text(CHAIN)
    topology = {key: value.format(folder / "chain.csv") for key, value in topology.items()}
    tables = small.tables(topology=topology, algorithm=[{"name": "fedavg", "step_size": 0.01}])
    tables["network"] = {"bandwidth": "unlimited", "compute": 0, "transport": "ideal"} | network
    return gossipnet.run(tables | {"rounds": 3}, "vector")


@pytest.mark.parametrize("topology", [{"graph": "{}"}, {"graph": "ring", "latencies": "{}"}])
@pytest.mark.parametrize(
    ("network", "node", "round_ms"),
    [({}, "c", 90), ({"server": "a"}, "a", 150), ({"server": 0}, "a", 150)],
)
def test_a_round_is_the_round_trip_to_the_farthest_client(
    tmp_path, topology, network, node, round_ms
):
    results = study(tmp_path, topology, **network)
    assert results.rounds["emulated_s"].iloc[-1] == pytest.approx(round_ms / 1000)
    assert f"the server sits at node {node}" in results.notes


def test_a_server_can_be_moved_afterwards_or_left_unplaced(tmp_path):
    results = study(tmp_path, {"graph": "{}"})
    moved = results.reprice({"server": "e"})
    assert moved["emulated_s"].iloc[-1] == pytest.approx(3 * 0.15)
    assert "the server sits at node e" in moved.attrs["notes"]
    unplaced = study(tmp_path, {"graph": "{}"}, routed=False)
    assert unplaced.rounds["emulated_s"].iloc[-1] == pytest.approx(0.002)


def test_a_place_needs_a_file_and_one_of_its_nodes(tmp_path):
    with pytest.raises(InputError, match=r"network\.server needs a graph file"):
        study(tmp_path, {"graph": "ring"}, server=0)
    with pytest.raises(InputError, match=r"network\.server: unknown node 'z'"):
        study(tmp_path, {"graph": "{}"}, server="z")


@pytest.mark.parametrize("seed", range(10))
def test_the_most_central_node_is_networkxs_centre(seed):
    graph = nx.random_geometric_graph(120, 0.25, seed=seed)
    for a, b, link in graph.edges(data=True):
        link["s"] = np.linalg.norm(np.subtract(graph.nodes[a]["pos"], graph.nodes[b]["pos"]))
    links = nx.to_scipy_sparse_array(graph, weight="s", format="coo")
    distances = Distances(120, links.row, links.col, links.data, mesh=False)
    assert distances.most_central(np.arange(120)) in nx.center(graph, weight="s")
