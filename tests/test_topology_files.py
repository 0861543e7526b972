import networkx as nx
import numpy as np
import pytest
from scipy import sparse

from gossipnet.errors import InputError
from gossipnet.topology import TopologyTable, build_topology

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
        "u v\nu w\nv w\nw x\n",
        "0.0e+00 1.0e+00\n0.0 2.0\n1 2\n2 3\n",
        "0 1 {}\n0 2 {'weight': 2, 'colour': 'red'}\n1 2 {}\n2 3 {}\n",
        ",source,target\n0,0,1\n1,0,2\n2,1,2\n3,2,3\n",
        "0 1 1 0\n1 0 1 0\n1 1 0 1\n0 0 1 0\n",
        "0,1,2,3\n0,1,1,0\n1,0,1,0\n1,1,0,1\n0,0,1,0\n",
        ",0,1,2,3\n0,0,1,1,0\n1,1,0,1,0\n2,1,1,0,1\n3,0,0,1,0\n",
        "a b c d\n0 1 1 0\n1 0 1 0\n1 1 0 1\n0 0 1 0\n",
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
        ("<graphml", "g.graphml", "cannot be read"),
        ("graph [ node", "g.gml", "cannot be read"),
        ("text", "g.npy", "cannot be read"),
    ],
)
def test_bad_files(load, text, file, message):
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        load(text, file)
