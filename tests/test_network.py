"""The [network] table: units, profiles, distributions, overrides and their files."""

import math

import networkx as nx
import numpy as np
import pytest
from network_world import Net
from pytest import approx

from gossipnet import InputError, units


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        *[(units.seconds, text, 2e-5) for text in ("20us", "20 \u00b5s", "0.02MS", "2e4ns")],
        (units.seconds, "1.5min", 90),
        (units.seconds, 0, 0),
        *[(units.bits_per_second, text, 8e6) for text in ("8Mbit/s", "8 mbps", "8Mb/s", "1MB/s")],
        (units.bits_per_second, "1KiB/s", 8192),
        (units.bits_per_second, "unlimited", math.inf),
        (units.byte_count, "2kB", 2000),
        (units.fraction, "0.5%", 0.005),
    ],
)
def test_units(parse, text, value):
    assert parse(text) == approx(value)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"latency": 50}, "network.latency: 50 has no unit"),
        ({"latency": "-1ms"}, "network.latency: cannot be negative"),
        ({"latency": "10Mbit/s"}, "not a unit of time"),
        ({"latency": "nan"}, "expected a number and a unit"),
        ({"bandwidth": "10MB"}, "network.bandwidth: 'MB' is not a unit of bandwidth"),
        ({"bandwidth": "10MBPS"}, "bits or bytes"),
        ({"uplink": "0Mbit/s"}, "network.uplink: must be above zero"),
        ({"packet_loss": 5}, "between 0 and 1"),
        ({"packet_loss": 1}, "at most 90%"),
        ({"latncy": "1ms"}, "did you mean 'latency'"),
        ({"profile": "mobil"}, "did you mean 'mobile'"),
        ({"jitter": {"unifrom": ["1ms", "2ms"]}}, "did you mean 'uniform'"),
        ({"jitter": {"uniform": ["2ms", "1ms"]}}, "low, high"),
        ({"compute": {"lognormal": ["2ms", "1ms"]}}, "sigma"),
        ({"link": [{"between": [0, 2]}]}, "network.link.0: the graph has no link between 0 and 2"),
        ({"agent": [{"id": 4}]}, "network.agent.0: no agent 4"),
        ({"compute": "measured", "agent": [{"id": 1, "compute": "1s"}]}, "measured"),
        ({"stragglers": {"slowdown": 0.5}}, "network.stragglers.slowdown"),
        ({"link_file": "absent.csv"}, "absent.csv: No such file"),
    ],
)
def test_bad_tables(network, message):
    with pytest.raises(InputError, match=message):
        Net(**network)


def test_a_profile_fills_only_what_is_left_out():
    net = Net(profile="mobile", latency="1s")
    assert (net.link("latency", 0, 1), net.link("jitter", 0, 1)) == approx((1, 0.015))
    assert net.network.agents["uplink"][0] == 1e7


def latencies(distribution, seed=0):
    net = Net("complete", 60, seed=seed, latency=distribution)
    keys = np.arange(60)[:, None] * 61 + np.arange(60)
    table = net.network.drawn_values("latency", keys.ravel()).reshape(60, 60)
    assert np.array_equal(table, table.T)
    return table[np.triu_indices(60, 1)]


def test_distributions():
    uniform = latencies({"uniform": ["1s", "5s"]})
    assert np.quantile(uniform, [0, 0.25, 0.5, 1]) == approx([1, 2, 3, 5], abs=0.15)
    logs = np.log(latencies({"lognormal": ["2s", 0.5]}))
    assert (logs.mean(), logs.std()) == approx((math.log(2), 0.5), abs=0.04)
    chosen = latencies({"choice": ["1s", "1s", "7s"]})
    assert set(chosen) == {1, 7}
    assert (chosen == 7).mean() == approx(1 / 3, abs=0.04)
    assert np.array_equal(uniform, latencies({"uniform": ["1s", "5s"]}))
    assert not np.array_equal(uniform, latencies({"uniform": ["1s", "5s"]}, seed=1))


def test_fixed_stragglers_are_the_named_and_a_further_share():
    compute = Net(n=30, stragglers={"agents": [3], "fraction": 0.1}).network.agents["compute"]
    assert compute[3] == 10
    assert sorted(compute[:30]) == [1] * 26 + [10] * 4


def cities():
    graph = nx.cycle_graph(["Oslo", "Rome", "Bern", "Riga"])
    nx.set_edge_attributes(graph, "3ms", "latency")
    del graph.edges["Riga", "Oslo"]["latency"]
    return graph


def test_the_order_of_overrides(tmp_path):
    (tmp_path / "links.csv").write_text("source,target,latency\nOslo,Rome,2ms\nRome,Bern,2ms\n")
    inline = [{"between": ["oslo", "Rome"], "one_way": True, "latency": "1ms"}]
    net = Net(cities(), folder=tmp_path, latency="4ms", link_file="links.csv", link=inline)
    found = [net.link("latency", *pair) for pair in [(0, 1), (1, 0), (2, 3), (3, 0)]]
    assert found == approx([1e-3, 2e-3, 3e-3, 4e-3])
    assert net.network.notes[0].startswith("2 of 8 directed links have no latency")
    assert Net(cities(), latency="4ms", from_graph=[]).link("latency", 2, 3) == approx(4e-3)


def test_a_text_names_a_node_of_the_file_and_a_number_its_position():
    graph = nx.path_graph([1, 5, 9])
    overrides = [{"id": "1", "compute": "2s"}, {"id": 1, "compute": "3s"}]
    assert Net(graph, 3, agent=overrides).network.agents["compute"][:3].tolist() == [2, 3, 1]
    with pytest.raises(InputError, match="unknown agent '2'"):
        Net(graph, 3, agent=[{"id": "2"}])


@pytest.mark.parametrize(
    "text",
    [
        "source,target,latency,packet_loss\nOslo,Rome,2.5ms,1%\nrome,OSLO,7ms,\n",
        "\ufeffLinks\r\n\r\nSource;Target;Latency (ms);Packet loss [%]\r\n"
        "Oslo;Rome;2,5;1\r\n;;;\r\nRome;Oslo;7;\r\n",
        "SOURCE,TARGET,LATENCY_MS,PACKET_LOSS\nOslo,Rome,2.5,0.01\nRome,Oslo,7,NA\n",
        "source;target;latency_micros;packet_loss\nOslo;Rome;2.500;0,01\nRome;Oslo;7.000;-\n",
        'packetloss\ttarget\tsource\tlatency_us\n0.01\t"Rome"\tOslo\t2500\n\tOslo\tRome\t7 ms\n',
    ],
)
def test_link_files_as_people_save_them(tmp_path, text):
    (tmp_path / "links.csv").write_bytes(text.encode())
    net = Net(cities(), folder=tmp_path, link_file="links.csv")
    assert (net.link("latency", 0, 1), net.link("latency", 1, 0)) == approx((2.5e-3, 7e-3))
    assert (net.link("packet_loss", 0, 1), net.link("packet_loss", 1, 0)) == approx((0.01, 0))


def test_a_link_file_as_pandas_and_spreadsheets_write_it(tmp_path):
    (tmp_path / "links.csv").write_text("source,target,BANDWIDTH_MBPS\n0.0,1.0,25\n")
    assert Net(folder=tmp_path, link_file="links.csv").link("bandwidth", 1, 0) == 25e6


def test_an_agent_file(tmp_path):
    (tmp_path / "a.csv").write_text("agent,uplink_MB/s,compute,Notes\n2,1,5ms,old\nserver,2,\n")
    agents = Net(folder=tmp_path, agent_file="a.csv").network.agents
    assert agents["uplink"].tolist() == [math.inf, math.inf, 8e6, math.inf, 16e6]
    assert agents["compute"][:4] == approx([1, 1, 5e-3, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1,5ms\n", "no header row"),
        ("source,target,latency\n", "no rows below the header"),
        ("source,target,latency\n0,1,5\n", "line 2.*has no unit"),
        ("source,target,latency\n\n0,9,5ms\n", "line 3: no agent 9"),
        ("source,target,latency\n0,2,5ms\n", "line 2: the graph has no link"),
        ("source,target,latency\n0,,5ms\n", "line 2: target is empty"),
        ("source,target,latency\n0,1,5,5ms\n", "line 2: '5ms' has no column name"),
        ("source;target;latency\n0;1;1,500ms\n", "line 2.*ambiguous"),
        ("source,target,latency\n0,1,5ms\n0,1,6ms\n", "line 3: line 2 has other values"),
        ("source;target;latency_ms\n0;1;1.500\n", "line 2: '1.500' is ambiguous"),
        ("source,target,latency_ticks\n0,1,5\n", "line 2.*'ticks' is not a unit of time"),
        ('{"source": 0, "target": 1}', "JSON"),
        ("source,target,latncy\n0,1,5ms\n", "did you mean 'latency'"),
    ],
)
def test_bad_link_files(tmp_path, text, message):
    (tmp_path / "links.csv").write_text(text)
    with pytest.raises(InputError, match=f"links.csv.*{message}"):
        Net(folder=tmp_path, link_file="links.csv")
