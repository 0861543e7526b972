import gzip
import re

import networkx as nx
import numpy as np
import pytest
from scipy import sparse

from gossipnet.errors import InputError
from gossipnet.topology import TopologyTable, build_topology, readers

KITE = nx.Graph([(0, 1), (0, 2), (1, 2), (2, 3)])
LONG = "src,dst,mean,std\n" + "".join(
    f"{a},{b},{10 * i + j + 1},0.5\n"
    for i, a in enumerate(["Oslo", "Hong Kong", "Rome", "Lima"])
    for j, b in enumerate(["Oslo", "Hong Kong", "Rome", "Lima"])
)
SQUARE = ",Oslo,Hong Kong,Rome,Lima\nOslo,1,2,3,4\n"
SQUARE += "Hong Kong,11,12,13,14\nRome,21,22,23,24\nLima,31,32,33,34"


@pytest.fixture
def load(tmp_path):
    def load(text=None, file="g.txt", **keys):
        if text is not None:
            (tmp_path / file).write_bytes(text.encode())
        table = TopologyTable.parse(keys if "latencies" in keys else {"graph": file, **keys})
        return build_topology(table, seed=0, folder=tmp_path)

    return load


def by_link(topology, values):
    graph = topology.backbone
    links = zip(graph.senders.tolist(), graph.receivers.tolist(), values, strict=True)
    return {(sender, receiver): value for sender, receiver, value in links if sender != receiver}


def links(topology):
    return {*by_link(topology, topology.backbone.weights)}


@pytest.mark.parametrize(
    "text",
    [
        "0 1\n0 2\n1 2\n2 3",
        "4\n0 1\n1 0\n0 2\n2 0\n1 2\n2 1\n2 3\n3 2\n",
        "4\n1 2\n1 3\n2 3\n3 4\n",
        "10 100\n9 100\n9 10\n100 1000\n",
        "\ufeffMy network;\r\n;\r\nFrom;To\r\n0;1\r\n0;2\r\n\r\n1;2\r\n2;3\r\n",
        "# kite\n0\t1 # first\n0\t2\n1\t2\n2\t3\n3\t3\n",
        "a,b\n0,1\n0,2\n1,2\n2,3\n",
        'a b\na "c d"\nb "c d"\n"c d" e\n',
        "Zu\u0308rich b\nZ\u00fcrich c\nb c\nc d\n",
        "src,dst,round,mean_load\n0,1,1,5\n0,2,1,5\n1,2,2,5\n2,3,2,5\n",
        "X,A,B,C,D\na,,1,1,0\nb,1,,1,0\nc,1,1,,1\nd,0,0,1,\n",
        "# src dst round load\n0 1 1 5\n0 2 1 5\n1 2 2 5\n2 3 2 5\n",
        "u v\nu w\nv w\nw x\n",
        "0.0e+00 1.0e+00\n0.0 2.0\n1 2\n2 3\n",
        "0 1 {}\n0 2 {'weight': 2, 'colour': 'red'}\n1 2 {}\n2 3 {}\n",
        ",source,target\n0,0,1\n1,0,2\n2,1,2\n3,2,3\n",
        "0 1 1 0\n1 0 1 0\n1 1 0 1\n0 0 1 0\n",
        "0,1,2,3\n0,1,1,0\n1,0,1,0\n1,1,0,1\n0,0,1,0\n",
        ",0,1,2,3\n0,0,1,1,0\n1,1,0,1,0\n2,1,1,0,1\n3,0,0,1,0\n",
        "a b c d\n0 1 1 0\n1 0 1 0\n1 1 0 1\n0 0 1 0\n",
        "A,+X B,+Y 4\nA,+X C,+Z 7\nB,+Y C,+Z 2\nC,+Z D,+W 3\n",
        "Room 1,Room 2\nRoom 1,Room 3\nRoom 2,Room 3\nRoom 3,Room 4\n",
        "0 1\n0\t2\n1\t2\n2\t3\n",
        "# links from a to b\n0 1\n0 2\n1 2\n2 3\n",
        "source target\nsource c\ntarget c\nc d\n",
        "%%MatrixMarket matrix coordinate pattern symmetric\n4 4 4\n2 1\n3 1\n3 2\n4 3\n",
        "a 0 1 1 0\nb 1 0 1 0\nc 1 1 0 1\nd 0 0 1 0\n",
    ],
)
def test_ways_to_write_one_graph(load, text):
    topology = load(text)
    assert links(topology) == {*KITE.to_directed().edges}
    assert not topology.directed and topology.link_latency is None


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("src,dst,latency,bandwidth\na,b,2.5,1e7\nb,c,,2e6", {}),
        ("Mbps;Target;Source;RTT (us)\n10;b;a;5000,0\n2;c;b;NA", {}),
        ("src,dst,latency_micros,bandwidth (bytes/s)\na,b,2500,1250000\nb,c,,250000", {}),
        ("src dst delay (us) rate_kB_per_s\na b 2500 1250\nb c ? 250", {}),
        ("src;dst;delay;BW_KBPS\na;b;2,5;10.000\nb;c;;2.000", {}),
        ("src,dst,delay,delay_unit,bw\na,b,2500,us,1.25MB/s\nb,c,,,2Mbit", {}),
        ("a b 2,5ms 10Mbps\nb c - 2,0Mbps", {}),
        ("a b 2.5ms 10Mbit/s\nb c - 2Mbps", {}),
        (
            "# u v delay bw\na b 0.0025 10\nb c nan 2",
            {"latency_unit": "s", "bandwidth_unit": "Mbit/s"},
        ),
        ("a b {'delay': '2.5ms', 'bw_mbps': 10}\nb c {'bw_mbps': 2}", {}),
        ("a b 2.5ms 4Mbit/s\na b 9ms 6Mbit/s\nb c - 2Mbps\nb c - 2Mbps", {}),
    ],
)
def test_link_values(load, text, keys):
    topology = load(text, **keys)
    latency = by_link(topology, topology.link_latency)
    assert latency[0, 1] == latency[1, 0] == pytest.approx(0.0025)
    assert np.isnan(latency[1, 2])
    assert [*by_link(topology, topology.link_bandwidth).values()] == [1e7, 1e7, 2e6, 2e6]
    assert topology.names == ["a", "b", "c"]


@pytest.mark.parametrize("text", [LONG, SQUARE], ids=["long", "square"])
def test_latency_matrices(load, text):
    truth = {(i, j): (10 * i + j + 1) / 2000 for i in range(4) for j in range(4) if i != j}
    for topology in load(text, round_trip=True), load(latencies="g.txt", round_trip=True):
        assert by_link(topology, topology.link_latency) == pytest.approx(truth)
        assert topology.names == ["Oslo", "Hong Kong", "Rome", "Lima"]
        assert not topology.directed
    ring = load(graph="ring", latencies="g.txt")
    expected = {link: 2 * truth[link] for link in nx.cycle_graph(4).to_directed().edges}
    assert by_link(ring, ring.link_latency) == pytest.approx(expected)


def test_latencies_are_matched_to_a_file_by_name(load, tmp_path):
    (tmp_path / "path.csv").write_text("Lima,Rome\nRome,Oslo\nOslo,Hong Kong")
    topology = load(LONG, graph="path.csv", latencies="g.txt")
    assert by_link(topology, topology.link_latency)[0, 1] == pytest.approx(0.033)


def test_directed_files(load):
    cycle = {(0, 1), (1, 2), (2, 0)}
    assert links(load("0 1\n1 2\n2 0", directed=True)) == cycle
    assert links(load("0 1 0\n0 0 1\n1 0 0")) == cycle
    assert len(links(load("0 1 1\n0 0 1\n0 0 0", directed=False))) == 6


@pytest.mark.parametrize(
    "w",
    [
        np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3,
        np.array([[1, 2, 0], [0, 2, 1], [1, 1, 1]]) / 3,
    ],
)
def test_a_given_matrix_is_w(load, tmp_path, w):
    np.save(tmp_path / "w.npy", w)
    np.savetxt(tmp_path / "w.csv", w, fmt="%.6f", delimiter=",")
    sparse.save_npz(tmp_path / "w.npz", sparse.csr_array(w))
    for source in ("w.npy", "w.csv", "w.npz", w, sparse.coo_matrix(w)):
        topology = load(file=source, weights="given")
        found = topology.backbone.matrix().toarray()
        np.testing.assert_allclose(found, w, atol=2e-6)
        np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-15)
        assert topology.directed == (w != w.T).any()


def test_given_link_weights_leave_the_rest_on_the_diagonal(load):
    w = load("0 1 0.25\n1 2 0.5", weights="given").backbone.matrix().toarray()
    assert w.tolist() == [[0.75, 0.25, 0], [0.25, 0.25, 0.5], [0, 0.5, 0.5]]


@pytest.mark.parametrize("kind", ["gml", "graphml"])
def test_maps(load, tmp_path, kind):
    text = """graph [
      node [ id 10 label "Pole" Latitude 90 Longitude 0 ]
      node [ id 2 label "Equator" Latitude 0 Longitude 20 ]
      node [ id 30 label "Lost" Latitude 120 Longitude 5 ]
      node [ id 40 label "Lost" ]
      edge [ source 10 target 2 LinkLabel "OC-192c" ]
      edge [ source 10 target 30 LinkSpeed "1" LinkSpeedRaw 1000000000.0 ]
      edge [ source 30 target 10 LinkLabel "2.5 Gbps" ]
      edge [ source 30 target 40 LinkLabel "<10 Gbps" ]
    ]"""
    if kind == "graphml":
        graph = nx.parse_gml(text.replace("graph [", "graph [ multigraph 1"), label="id")
        text = "\n".join(nx.generate_graphml(graph))
    topology = load(text, f"map.{kind}")
    assert topology.names == ["Equator", "Pole", "Lost", "Lost"]
    latency = by_link(topology, topology.link_latency)
    bandwidth = by_link(topology, topology.link_bandwidth)
    assert latency[0, 1] == latency[1, 0] == pytest.approx(10_007 / 200_000, rel=1e-3)
    assert bandwidth[0, 1] == pytest.approx(9.95328e9) and bandwidth[2, 1] == 3.5e9
    assert np.isnan([latency[1, 2], bandwidth[2, 3], *topology.positions[2]]).all()
    assert topology.positions[0].tolist() == [20, 0]


def two_nodes(link, node=""):
    return f"graph [ node [ id 0 {node} ] node [ id 1 ] edge [ source 0 target 1 {link} ] ]"


@pytest.mark.parametrize(
    ("link", "bandwidth"),
    [
        ("bandwidth 2e+07", 2e7),
        ('LinkSpeed "2.5" LinkSpeedUnits "G"', 2.5e9),
        ('LinkType "STM-16" LinkLabel "STM-16x2"', 2 * 2488.32e6),
        ('LinkType "OC-3" LinkLabel "2x10 Gbps + OC-3"', 20e9 + 155.52e6),
        ('LinkType "OC-3" LinkLabel "leased OC-3"', 155.52e6),
        ('LinkType "OC-3" LinkLabel "3 OC-3 circuits"', None),
        ('LinkLabel "10 MB/s"', None),
    ],
)
def test_speeds_in_maps(load, link, bandwidth):
    topology = load(two_nodes(link), "g.gml")
    if bandwidth is None:
        assert topology.link_bandwidth is None and "'LinkLabel'" in topology.notes[0]
    else:
        assert np.nanmax(topology.link_bandwidth) == pytest.approx(bandwidth)


def test_attributes_are_used_or_named(load):
    link = 'delay 5e-05 jitter "1 ms" packet_loss 0.1 distance 700'
    topology = load(two_nodes(link, 'host_bandwidth_up "1 Mbit"'), "g.gml", latency_unit="s")
    assert np.nanmax(topology.link_latency) == 0.00005
    unused = " ".join(note for note in topology.notes if "not used" in note)
    assert re.findall(r"'(\w+)'", unused) == ["distance"]
    found = {key: np.nanmax(values) for key, values in topology.physical.values.items()}
    assert found == {"latency": 5e-5, "jitter": 1e-3, "packet_loss": 0.1, "uplink": 1e6}


def test_graphml_defaults_fill_the_gaps(load, tmp_path):
    graph = nx.Graph([(0, 1, {"latency": 5.0}), (1, 2)], edge_default={"latency": 80.0})
    nx.write_graphml(graph, tmp_path / "g.graphml")
    topology = load(file="g.graphml")
    assert [*by_link(topology, topology.link_latency).values()] == [0.005, 0.005, 0.08, 0.08]


def test_three_decimals_among_semicolons_are_decimals_unless_all_are_round(load):
    topology = load("src;dst;latency\na;b;1.250\nb;c;12.345", latency_unit="s")
    assert {*by_link(topology, topology.link_latency).values()} == {1.25, 12.345}


def test_the_largest_component_keeps_its_names_and_values(load, tmp_path):
    topology = load("0 1 9ms\n2 3 1ms\n3 5 2ms\n4 4 7ms", largest_component=True)
    assert topology.names == ["2", "3", "5"]
    assert [*by_link(topology, topology.link_latency).values()] == [0.001, 0.001, 0.002, 0.002]
    assert "3 of 6 nodes" in topology.notes[-1]
    (tmp_path / "part.csv").write_text("Oslo,Oslo\nLima,Rome\nRome,Hong Kong")
    topology = load(LONG, graph="part.csv", latencies="g.txt", largest_component=True, agents=3)
    assert by_link(topology, topology.link_latency)[0, 1] == pytest.approx(0.033)


def test_a_compressed_file_is_limited_by_its_text(load, tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "MAX_TEXT_BYTES", 1000)
    (tmp_path / "g.gz").write_bytes(gzip.compress(b"0 1\n" * 1000))
    with pytest.raises(InputError, match="in text may have"):
        load(file="g.gz")


@pytest.mark.parametrize(
    ("text", "file", "message"),
    [
        ("", "g.txt", "is empty"),
        ("src,dst\n", "g.txt", "no links"),
        ("0 1\n2\n1 2", "g.txt", "line 2: a link needs two nodes"),
        ("4\n0 1\n1 2", "g.txt", "node 3 is stranded"),
        ("2\n0 1\n1 2\n2 3", "g.txt", "states 2 nodes"),
        ("99999999999\n0 1", "g.txt", "from 1 to"),
        ("0,1\n1,2\n2,NaN", "g.txt", "neither a node's name"),
        ("0,1,0\n1,0,1\n0,1,0\n1,1,0", "g.txt", "must be square"),
        ("Oslo Rome\nrome Lima", "g.txt", "differ only in case"),
        ("src dst latency\na b -3", "g.txt", "line 2: latency: cannot be negative"),
        ("src dst bandwidth\na b 10", "g.txt", "set bandwidth_unit"),
        ("src dst bandwidth\na b 10MB", "g.txt", "not a unit of bandwidth"),
        ("src;dst;latency\na;b;1,234", "g.txt", "ambiguous"),
        ("0 1 5\n1 2 5\n2 0 5", "g.txt", "set format"),
        ("0 1 0 0 1\n1 0 1 0 0\n0 1 0 1 0", "g.txt", "must be square"),
        (SQUARE, "g.txt", "set latency_unit"),
        ("src,dst,latency_ticks\na,b,5", "g.txt", "'ticks' in 'latency_ticks' is not a known unit"),
        ("src,dst,bandwidth (MB)\na,b,5e6", "g.txt", "'MB' .* not a known unit"),
        ("src,dst,bandwidth (MB/S)\na,b,5", "g.txt", "bits or bytes"),
        ("a b 5furlongs", "g.txt", "not a unit of time"),
        ("src;dst;bw_mbps\na;b;1.000\nb;c;2.500", "g.txt", "line 2: '1.000' is ambiguous"),
        ('a,b\nb,"c\nc,d\nd,"e', "g.txt", "line 2: a quotation mark"),
        ("0,1\n1,2\n2,#REF!", "g.txt", "neither a node's name"),
        ("3 2\n0\t5\t7\n1\t8\t2\n2\t9\t6\n0\t1\t5\n1\t2\t4", "g.txt", "Inet"),
        ("4 5\n1 2\n2 3\n3 4\n4 1\n1 3", "g.txt", "may count nodes and links"),
        ("0 1 2\n1 2 3\n2 3 4\n3 4 0\n4 0 1", "g.txt", "could be an adjacency list"),
        ("p edge 3 2\ne 1 2\ne 2 3", "g.txt", "DIMACS"),
        ("digraph G {\na -> b\n}", "g.txt", "DOT"),
        ("*Vertices 2\n*Edges\n1 2", "g.txt", "Pajek"),
        ('{"nodes": [], "adjacency": []}', "g.json", "node-link"),
        ('{"nodes": [{"id": 0}], "links": [{"source": 0, "target": 1}]}', "g.json", "not list"),
        ("0 1\n1 2\n3 3", "g.txt", "stranded; largest_component = true"),
        ("<graphml", "g.graphml", "cannot be read"),
        ("graph [ node", "g.gml", "cannot be read"),
        ("text", "g.npy", "cannot be read"),
    ],
)
def test_bad_files(load, text, file, message):
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        load(text, file)


@pytest.mark.parametrize("opening", ["RTT (us)", "Round-trip times in microseconds\nsite"])
def test_a_matrix_takes_its_unit_from_its_corner_or_title(load, opening):
    topology = load(f"{opening},a,b,c\na,0,10,20\nb,10,0,30\nc,20,30,0\n", latencies="g.txt")
    assert by_link(topology, topology.link_latency)[0, 1] == pytest.approx(5e-6)


def test_a_unit_may_follow_a_slash(load):
    topology = load("src,dst,latency/us\n0,1,10\n1,2,20\n")
    assert by_link(topology, topology.link_latency)[0, 1] == pytest.approx(1e-5)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("# Directed graph\n0 1\n1 2\n2 0\n", "speaks of a directed graph"),
        ("% asym unweighted\n1 2\n2 3\n3 1\n", "speaks of a directed graph"),
        ("src,dst\n#1,x\nx,y\ny,z\n", "comments, such as '#1,x'"),
    ],
)
def test_what_an_edge_list_says_in_vain_is_noted(load, text, note):
    assert note in " ".join(load(text).notes)


@pytest.mark.parametrize(("file", "name"), [("g.tgf", "Trivial Graph Format"), ("g.lgl", "LGL")])
def test_formats_that_resemble_edge_lists_are_refused_by_name(load, file, name):
    with pytest.raises(InputError, match=name):
        load("1 a\n2 b\n#\n1 2\n", file)
