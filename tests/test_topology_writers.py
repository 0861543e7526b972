"""A graph that networkx wrote comes back the same, or is refused."""

import gzip
import json
import random
from functools import partial

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gossipnet.errors import InputError
from gossipnet.topology import TopologyTable, build_topology


def as_json(convert):
    return lambda graph, path: path.write_text(json.dumps(convert(graph)))


def as_text(write):
    return lambda graph, path: write(graph, str(path))


READ = {
    "edgelist": nx.write_edgelist,
    "bare.edgelist": partial(nx.write_edgelist, data=False),
    "comma.csv": partial(nx.write_edgelist, delimiter=","),
    "tab.tsv": partial(nx.write_edgelist, delimiter="\t", data=False),
    "adjlist": nx.write_adjlist,
    "multiline-adjlist": nx.write_multiline_adjlist,
    "multiline.adjlist": nx.write_multiline_adjlist,
    "gml": partial(nx.write_gml, stringizer=str),
    "graphml": nx.write_graphml,
    "json": as_json(partial(nx.node_link_data, edges="edges")),
    "links.json": as_json(partial(nx.node_link_data, edges="links")),
    "pandas.csv": lambda graph, path: nx.to_pandas_edgelist(graph).to_csv(path),
    "weighted.edgelist": nx.write_weighted_edgelist,
}
REFUSED = {
    "gexf": (nx.write_gexf, "GEXF"),
    "net": (nx.write_pajek, "Pajek"),
    "g6": (as_text(nx.write_graph6), "graph6"),
    "s6": (as_text(nx.write_sparse6), "sparse6"),
    "tex": (as_text(nx.write_latex), "LaTeX"),
    "drawing": (as_text(nx.write_network_text), "drawing"),
    "ascii.drawing": (as_text(partial(nx.write_network_text, ascii_only=True)), "drawing"),
    "adjacency.json": (as_json(nx.adjacency_data), "node-link"),
    "cytoscape.json": (as_json(nx.cytoscape_data), "node-link"),
}
WRITERS = READ | {suffix: write for suffix, (write, _) in REFUSED.items()}
NAMINGS = [
    lambda node: node,
    lambda node: node + 1,
    lambda node: 10 * node - 7,
    lambda node: "uvijabcdefgh"[node],
    lambda node: f"host{node}",
    lambda node: f"Zürich {node}",
    lambda node: f"Town{node},+CA",
    lambda node: str(divmod(node, 3)),
    lambda node: node or "hub",
]


@st.composite
def connected_graphs(draw):
    chance = random.Random(draw(st.integers(0, 10**6)))
    order = draw(st.permutations(range(draw(st.integers(2, 9)))))
    links = [(node, chance.choice(order[:at])) for at, node in enumerate(order) if at]
    graph = nx.DiGraph() if draw(st.booleans()) else nx.Graph()
    if graph.is_directed():
        links = nx.utils.pairwise(order, cyclic=True)
    graph.add_edges_from(links)
    graph.add_edges_from(chance.sample(order, 2) for _ in range(draw(st.integers(0, 12))))
    for key in draw(st.sets(st.sampled_from(["weight", "latency"]))):
        for values in graph.edges.values():
            values[key] = chance.choice([1, 2, 3, 0.5, 5e-05, 1234.5])
    return nx.relabel_nodes(graph, draw(st.sampled_from(NAMINGS)))


def read_back(path, graph):
    """Each directed link by its names, with its latency in ms."""
    table = TopologyTable.parse({"graph": path, "directed": graph.is_directed()})
    topology = build_topology(table, seed=0, folder=path.parent)
    names = topology.names or [*map(str, range(topology.n))]
    backbone = topology.backbone
    latency = topology.link_latency
    return {
        (names[a], names[b]): None if latency is None else 1000 * latency[entry]
        for entry, (a, b) in enumerate(zip(backbone.senders, backbone.receivers, strict=True))
        if a != b
    }


def links_of(graph):
    return {(str(a), str(b)): ms for a, b, ms in graph.to_directed().edges(data="latency")}


@pytest.mark.filterwarnings("ignore:Edge attribute")  # Pajek holds only some.
@pytest.mark.parametrize("suffix", WRITERS)
@settings(derandomize=True, max_examples=40, deadline=None)
@given(graph=connected_graphs(), named=st.booleans())
def test_a_written_graph_comes_back_or_is_refused(tmp_path_factory, suffix, graph, named):
    path = tmp_path_factory.getbasetemp() / f"graph.{suffix if named else 'txt'}"
    if suffix in ("g6", "s6"):  # These hold neither directions nor names.
        graph = nx.convert_node_labels_to_integers(graph.to_undirected())
    WRITERS[suffix](graph, path)
    try:
        found = read_back(path, graph)
    except InputError:
        return
    assert found.keys() == links_of(graph).keys()
    if "latency" in path.read_text():
        assert found == pytest.approx(links_of(graph))


@pytest.mark.parametrize("suffix", READ)
@pytest.mark.parametrize("graph", [nx.karate_club_graph(), nx.cycle_graph(7, nx.DiGraph)])
def test_ordinary_graphs_are_not_refused(tmp_path, suffix, graph):
    path = tmp_path / f"graph.{suffix}"
    READ[suffix](graph, path)
    packed = tmp_path / f"GRAPH.{suffix.upper()}.gz"
    packed.write_bytes(gzip.compress(path.read_bytes()))
    for file in (path, path.with_suffix(".txt"), packed):
        if not file.exists():
            file.write_bytes(path.read_bytes())
        assert read_back(file, graph) == links_of(graph)


@pytest.mark.parametrize("suffix", REFUSED)
def test_other_formats_are_refused_by_name(tmp_path, suffix):
    write, name = REFUSED[suffix]
    write(nx.path_graph(4), tmp_path / "graph.txt")
    with pytest.raises(InputError, match=name):
        read_back(tmp_path / "graph.txt", nx.path_graph(4))
