"""Routes and shared links, against networkx and a plainly written max-min solver."""

import itertools
import math

import networkx as nx
import numpy as np
import pytest
import small
from network_world import Net
from pytest import approx

import gossipnet
from gossipnet import InputError, Scenario
from gossipnet.report import canvas
from gossipnet.study.inspection import inspect_scenario

DUMBBELL = """source,target,latency_ms,bandwidth
a1,left,1,80kbit/s
a2,left,1,80kbit/s
left,right,10,8kbit/s
right,b1,1,80kbit/s
right,b2,1,80kbit/s
"""
PINGS = "ms,x,y,z\nx,0.5,100,10\ny,100,,10\nz,10,10,\n"


def net_on(folder, text, topology, **network):
    (folder / "net.csv").write_text(text)
    return Net({"latencies": "net.csv"} | topology, folder=folder, **network)


def fair_rates(routes, capacity):
    """Raise all rates together, and freeze those of a link when it is full."""
    rates, left = {}, dict(capacity)
    while len(rates) < len(routes):
        users = {link: [f for f in routes if f not in rates and link in routes[f]] for link in left}
        tightest = min(
            (link for link in left if users[link]), key=lambda x: left[x] / len(users[x])
        )
        share = left[tightest] / len(users[tightest])
        for flow in users[tightest]:
            rates[flow] = share
            for link in routes[flow]:
                left[link] -= share
    return rates


def sending_ends(routes, capacity, starts, bits):
    now, left, ends = 0.0, dict.fromkeys(routes, bits), {}
    while left:
        rates = fair_rates({f: routes[f] for f in left if starts[f] <= now}, capacity)
        step = min(left[f] / rates[f] if f in rates else starts[f] - now for f in left)
        now += step + 1e-13
        for flow, rate in rates.items():
            left[flow] -= rate * step
            if left[flow] < 1e-6:
                ends[flow] = now
                del left[flow]
    return ends


@pytest.mark.parametrize(
    ("seed", "n", "tolerance"), [*((s, 6, 1e-9) for s in range(12)), (0, 13, 5e-3)]
)
def test_flows_over_a_random_backbone(tmp_path, seed, n, tolerance):
    rng = np.random.default_rng(seed)
    backbone = nx.connected_watts_strogatz_graph(9, 4, 0.4, seed=seed)
    capacity = {}
    for a, b, link in backbone.edges(data=True):
        link |= {"latency": rng.uniform(1, 90), "bandwidth_kbps": rng.choice([4.0, 10.0, 25.0])}
        capacity[a, b] = capacity[b, a] = 1e3 * link["bandwidth_kbps"]
    nx.write_graphml(backbone, tmp_path / "backbone.graphml")
    sites, starts = rng.integers(9, size=n).tolist(), rng.integers(3, size=n)
    capacity |= {("up", agent): 2e4 for agent in range(n)} | {("out", sites[0]): 6e3}
    net = Net(
        {"latencies": "backbone.graphml", "sites": sites},
        folder=tmp_path,
        uplink="20kbit/s",
        site=[{"id": sites[0], "uplink": "6kbit/s"}],
    )
    net.play(("mix", starts))

    routes, delays = {}, {}
    for a, b in itertools.permutations(range(n), 2):
        delay, nodes = nx.single_source_dijkstra(backbone, sites[a], sites[b], weight="latency")
        leaves = [("out", sites[0])] if sites[a] == sites[0] != sites[b] else []
        routes[a, b], delays[a, b] = [("up", a), *leaves, *itertools.pairwise(nodes)], delay / 1e3
    ends = sending_ends(routes, capacity, {flow: starts[flow[0]] for flow in routes}, 8000)
    expected = [ends[flow] + delays[flow] - starts[flow[0]] for flow in routes]
    links = net.meter.link_totals()
    assert links["line_latency_s"] == approx(list(delays.values()))
    assert links["mean_latency_s"] == approx(expected, rel=tolerance)


def test_four_flows_through_a_dumbbell(tmp_path):
    net = net_on(tmp_path, DUMBBELL, {"sites": ["a1", "a2", "b1", "b2"]})
    assert net.play("mix", rounds=2)["emulated_s"] == approx([4.012] * 2)


def test_a_later_phase_gets_what_an_earlier_one_leaves():
    # Agent 1 hears 0 at once, and sends again while 2's first message still fills their uplink.
    topology = {"graph": "directed-ring", "sites": ["a", "b", "a", "b"]}
    slow = [{"id": 2, "compute": "0.5s"}]
    net = Net(topology, site=[{"id": "a", "uplink": "8kbit/s"}], agent=slow)
    assert net.play(("mix", [0, 0, 1, 0]), "mix", "mix")["emulated_s"][0] == approx(6)


def test_a_ping_is_a_measured_path_but_a_backbone_link_can_be_bypassed(tmp_path):
    assert net_on(tmp_path, PINGS, {}).link("latency", 0, 1) == approx(0.1)
    backbone = "src,dst,latency\nx,y,100\nx,z,10\nz,y,10\nz,w,1\n"
    assert net_on(tmp_path, backbone, {}).link("latency", 0, 1) == approx(0.02)
    assert net_on(tmp_path, backbone, {}, routed=False).link("latency", 0, 1) == approx(0.1)


def test_agents_at_one_site_stay_behind_its_uplink(tmp_path):
    site = [{"id": "x", "uplink": "8kbit/s"}]
    net = net_on(tmp_path, PINGS, {"sites": ["x", "x", "y", "Y"]}, site=site, latency="9s")
    assert net.topology.names == ["x/0", "x/1", "y/0", "y/1"]
    assert (net.link("latency", 0, 1), net.link("latency", 2, 3)) == approx((5e-4, 5e-5))
    assert net.play("mix")["emulated_s"][0] == approx(4.1)


def test_a_sites_name_means_all_of_its_agents():
    net = Net({"sites": ["x", "y", "x"]}, agent=[{"id": "x", "compute": "7s"}])
    assert net.network.agents["compute"][:3].tolist() == [7, 1, 7]


def test_a_files_loss_jitter_and_host_rates_are_used(tmp_path):
    graph = nx.path_graph(4)
    nx.set_node_attributes(graph, "2 Mbit", "host_bandwidth_up")
    for key, value in {"latency": "5 ms", "jitter": "3 ms", "packet_loss": 0.1}.items():
        nx.set_edge_attributes(graph, value, key)
    nx.write_gml(graph, tmp_path / "g.gml")
    net = Net({"latencies": "g.gml"}, folder=tmp_path)
    assert net.link("packet_loss", 0, 2) == approx(0.19)
    assert net.link("jitter", 0, 2) == approx(3e-3 * math.sqrt(2))
    assert set(net.network.agents["uplink"]) == {2e6}
    plain = Net({"latencies": "g.gml"}, folder=tmp_path, from_graph=["latency"])
    assert (plain.link("packet_loss", 0, 2), plain.network.agents["uplink"][0]) == (0, math.inf)


@pytest.mark.parametrize(
    ("column", "loss"), [("Loss (%)", 0.005), ("packet_loss", 0.5), ("loss_dB", 0)]
)
def test_a_column_of_loss(tmp_path, column, loss):
    net = net_on(tmp_path, f"src,dst,latency,{column}\na,b,5,0.5\n", {})
    assert net.link("packet_loss", 0, 1) == approx(loss)


def test_an_override_sets_a_physical_link_or_else_gives_a_pair_its_own(tmp_path):
    sites = {"sites": ["a1", "a2", "b1", "b2"]}
    wider = [{"between": ["left", "right"], "bandwidth": "16kbit/s"}]
    assert net_on(tmp_path, DUMBBELL, sites, link=wider).play("mix")["emulated_s"] == approx(2.012)
    private = [{"between": ["a1", "b1"], "bandwidth": "1Mbit/s"}]
    assert net_on(tmp_path, DUMBBELL, sites, link=private).play("mix")["emulated_s"] == approx(
        3.012
    )


def test_a_tour_goes_around_and_the_file_order_gets_a_note(tmp_path):
    angles = np.random.default_rng(0).permutation(20) * math.tau / 20
    chords = 100 * np.abs(np.exp(1j * angles)[:, None] - np.exp(1j * angles))
    np.save(tmp_path / "pings.npy", chords)
    ring = {"graph": "ring", "latencies": "pings.npy"}
    listed, toured = (Net(ring | own, folder=tmp_path) for own in ({}, {"order": "tour"}))
    assert toured.play("mix")["emulated_s"][0] == approx(0.2 * math.sin(math.pi / 20))
    assert 'order = "tour" it would take 31.3 ms' in " ".join(listed.topology.notes)


@pytest.mark.parametrize(
    ("topology", "network", "message"),
    [
        ({"sites": ["a1", "a3"]}, {}, r"topology\.sites: unknown node 'a3'"),
        ({"sites": ["a1", "a2"], "agents": 3}, {}, r"sites lists 2, but topology\.agents is 3"),
        ({"agents": 3}, {}, r"topology\.sites puts agents at chosen nodes"),
        ({"sites": ["a1", "far"]}, {}, "no path leads from"),
        ({"sites": ["a1", "a2"]}, {"routed": False}, r"would ignore topology\.sites"),
        ({"sites": ["a1", "a2"]}, {"site": [{"id": "c"}]}, r"network\.site\.0: unknown node"),
        ({"graph": "star", "order": "tour"}, {}, "order has no effect"),
    ],
)
def test_bad_places_are_refused(tmp_path, topology, network, message):
    with pytest.raises(InputError, match=message):
        net_on(tmp_path, DUMBBELL + "far,away,1,\n", topology, **network)


@pytest.fixture
def study(tmp_path):
    (tmp_path / "net.csv").write_text(DUMBBELL)
    topology = {"latencies": str(tmp_path / "net.csv"), "sites": ["a1", "a2", "b1", "b2"]}
    return small.tables(topology=topology)


def test_inspect_and_the_results_name_the_paths_and_the_bottleneck(study):
    sections = dict(inspect_scenario(Scenario(**study)))
    assert sections["Network"]["path from a1 to b2"] == "12 ms, 8 kbit/s, by a1 > left > right > b2"
    assert "(8 kbit/s, shared by 4 pairs)" in sections["Algorithm dsgd"]["bottleneck"]

    results = gossipnet.run(study, "vector")
    load = results.physical_links.set_index(["source", "target"])
    crossing = results.links.query("source < 2 <= target")["network_bytes"].sum()
    assert load.loc[("left", "right"), ["pairs", "network_bytes"]].tolist() == [4, crossing]
    assert load["busy_percent"].idxmax() in [("left", "right"), ("right", "left")]


@pytest.mark.parametrize(("sites", "drawn"), [(["a1", "b1", "b1"], True), (["a1", "a1"], False)])
def test_the_report_draws_physical_links_if_any_was_used(study, monkeypatch, sites, drawn):
    monkeypatch.setattr(canvas.Sheet, "encoded", lambda self, format: b"figure")
    study["topology"]["sites"] = sites
    results = gossipnet.run(study, "vector")
    page = results.report().read_text()
    assert ('id="link-load"' in page, 'id="busiest-links"' in page) == (drawn, drawn)


def test_a_servers_own_rate_is_named_although_it_rests_half_of_the_time():
    network = {
        "latency": "40ms",
        "parameters": 10**7,
        "agent": [{"id": "server", "uplink": "1Gbit/s"}],
    }
    study = small.tables(
        {"name": "fedavg", "step_size": 0.1}, network=network | {"compute": "10ms"}
    )
    bottleneck = dict(inspect_scenario(Scenario(**study)))["Algorithm fedavg"]["bottleneck"]
    assert bottleneck.startswith("uplink of server (1 Gbit/s, shared by 7 pairs)")


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_equally_quick_paths_the_wider_is_taken(tmp_path, order):
    rows = ["a,x,1,1Mbit/s", "x,b,1,1Mbit/s", "a,y,1,1Gbit/s", "y,b,1,1Gbit/s"][::order]
    net = net_on(tmp_path, "\n".join(["src,dst,latency,bandwidth", *rows]), {"sites": ["a", "b"]})
    assert net.link("bandwidth", 0, 1) == net.link("bandwidth", 1, 0) == 1e9


def test_resuming_and_repricing_keep_the_windows_and_the_pipes(study, tmp_path):
    study |= {"network": {"packet_loss": 0.02, "barrier": "neighbors", "parameters": 3000}}
    study["algorithm"].append({"name": "scaffold", "step_size": 0.01})
    whole = gossipnet.run(study, "vector")
    gossipnet.run(study | {"rounds": 5}, "vector", out=tmp_path / "r", report=False)
    resumed = gossipnet.run(study, "vector", out=tmp_path / "r", report=False, resume=True)
    other = gossipnet.run(study | {"network": {"transport": "ideal"}}, "vector")
    for found in (resumed.metrics, other.reprice(study["network"] | {"transport": "cubic"})):
        for column in ("emulated_s", "wire_bytes", "network_bytes"):
            assert found[column].tolist() == whole.metrics[column].tolist()


def test_a_path_that_is_set_is_found_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "net.csv").write_text(DUMBBELL)
    (tmp_path / "ring").write_text("not a graph")
    monkeypatch.chdir(tmp_path)
    changes = {"topology.latencies": "net.csv", "topology.graph": "ring", "rounds": 1}
    results = gossipnet.run("cloud-regions", "vector", set=changes | {"sweep": {}})
    assert len(results.models["dsgt"]) == 6


def bottleneck_of(method, **tables):
    study = small.tables({"name": method, "step_size": 0.1, "optimizer": "none"}, **tables)
    return dict(inspect_scenario(Scenario(**study)))[f"Algorithm {method}"]["bottleneck"]


def test_a_straggler_is_named_before_the_network():
    network = {"parameters": 10**7, "compute": "0.5s", "stragglers": {"agents": [2]}}
    assert bottleneck_of("dsgd", network=network) == "computing, most of all at agent 2"


def test_pairs_that_take_turns_do_not_share_an_uplink():
    found = bottleneck_of("noloco", network={"parameters": 10**7, "uplink": "100Mbit/s"})
    assert "shared" not in found and found.endswith("about 100 Mbit/s")


def test_links_outside_the_graph_can_be_set_for_methods_that_use_them():
    slow = [{"between": [a, b], "latency": "1s"} for a in range(4) for b in range(a)]
    network = {"transport": "ideal", "bandwidth": "unlimited", "compute": 0, "link": slow}
    noloco = {"name": "noloco", "step_size": 0.1, "optimizer": "none"}
    results = small.run(noloco, topology={"graph": "ring", "agents": 4}, network=network)
    assert (
        results.metrics["emulated_s"].iloc[-1] == results.reprice({})["emulated_s"].iloc[-1] == 12
    )
    assert "links outside the gossip graph" in " ".join(results.notes)
