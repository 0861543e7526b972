"""Emulated time against cases worked out by hand. A message is 1,000 bytes on the wire."""

import time

import msgpack
import numpy as np
import pytest
from network_world import Net, run, scenario
from pytest import approx

import gossipnet
from gossipnet.network import frames

ONE_A_SECOND = "8kbit/s"


@pytest.mark.parametrize(
    ("graph", "network", "phases", "seconds"),
    [
        ("ring", {"latency": "50ms"}, ["mix"], 0.05),
        ("ring", {"latency": "50ms", "bandwidth": ONE_A_SECOND}, ["mix"] * 3, 3.15),
        ("ring", {"latency": "1s", "compute": "2ms"}, [("mix", 10), ("end", 5)], 1.03),
        ("complete", {"bandwidth": ONE_A_SECOND}, ["mix"], 1),
        ("complete", {"uplink": ONE_A_SECOND}, ["mix"], 3),
        ("complete", {"uplink": ONE_A_SECOND, "downlink": ONE_A_SECOND}, ["mix"], 3),
        ("ring", {"uplink": ONE_A_SECOND, "bandwidth": "2kbit/s"}, ["mix"], 4),
        ("star", {"downlink": ONE_A_SECOND, "latency": "1s"}, ["mix"], 4),
        ("ring", {"latency": "1s", "bandwidth": ONE_A_SECOND}, ["average"], 4),
        ("ring", {"uplink": ONE_A_SECOND}, ["average"], 1 + 4),
        ("ring", {"uplink": ONE_A_SECOND, "downlink": ONE_A_SECOND}, ["average"], 4 + 4),
        ("path", {"latency": "1s", "bandwidth": ONE_A_SECOND}, ["total"], 2 * 3 * 2),
        ("ring", {"latency": "1s"}, ["total"], 2 * 2),
        ("star", {"uplink": ONE_A_SECOND}, ["total"], 1 + 3),
        ("ring", {"stragglers": {"agents": [2], "slowdown": 7}}, [("mix", 2)], 14),
    ],
)
def test_a_round_of_four_agents(graph, network, phases, seconds):
    costs = Net(graph, **network).play(*phases, rounds=3)
    assert costs["emulated_s"] == approx([seconds] * 3)
    assert costs["compute_s"] + costs["transfer_s"] + costs["wait_s"] == approx([seconds] * 3)


@pytest.mark.parametrize(("payload", "size"), [(0, 98), (1416, 1514), (1417, 1581), (8000, 8428)])
def test_each_started_packet_has_headers(payload, size):
    costs = Net("path", 2, bandwidth="8bit/s").play(("mix", 0, payload))
    found = [costs[key][0] for key in ("payload_bytes", "wire_bytes", "network_bytes")]
    assert found == [2 * payload, 2 * (payload + 32), 2 * size]
    assert costs["emulated_s"][0] == approx(size)


@pytest.mark.parametrize(("phase", "count"), [("mix", 10), ("average", 10), ("total", 8)])
def test_messages_on_a_ring_of_five(phase, count):
    assert Net("ring", 5).play(phase)["messages"][0] == count


def test_a_frame_is_msgpack_with_a_fixed_header():
    signature = frames.signature_of(frames.GOSSIP, 3, "layout")
    frame = frames.sender_prefix(70_000) + frames.phase_tag(5, 2, signature) + b"abc"
    assert msgpack.unpackb(frame) == [1, 70_000, 5, 2, signature, b"abc"]
    assert len(frame) == 32 + 3


def test_a_downlink_is_shared_only_while_messages_overlap():
    # Agent 1's message is half through when 2's comes. They end at 1.5 and 2; 3's is alone.
    net = Net("star", agent=[{"id": 0, "downlink": ONE_A_SECOND}], compute="0.5s")
    net.play(("mix", [0, 0, 1, 10]))
    links = net.meter.link_totals()
    assert links["mean_latency_s"][links["target"] == 0] == approx([1.5, 2 - 0.5, 1])


def test_a_link_carries_its_messages_in_turn():
    # Agent 0 hears 1 at once, so its second message queues behind its first.
    slow = [{"between": [0, 1], "one_way": True, "bandwidth": ONE_A_SECOND}]
    costs = Net("path", 2, link=slow).play("mix", "mix")
    assert (costs["emulated_s"][0], costs["max_latency_s"][0]) == approx((2, 2))


def test_jitter_cannot_reorder_a_link():
    # Agent 0 sends 200 messages at time 0, so the last arrives with the slowest of them.
    unsteady = [{"between": [0, 1], "one_way": True, "latency": "1s", "jitter": "1s"}]
    net = Net("directed-ring", 300, link=unsteady)
    net.play(*["mix"] * 200)
    assert 1.9 < net.meter.link_totals()["mean_latency_s"][0] <= 2


def test_without_a_barrier_a_delay_travels_one_hop_a_round():
    work = [10, 1, 1, 1]
    free = Net("path", latency="1s", barrier="neighbors")
    free.play(("mix", work), rounds=2)
    assert free.clocks() == approx([20, 21, 13, 4])
    barred = Net("path", latency="1s")
    barred.play(("mix", work), rounds=2)
    assert barred.clocks() == approx([22] * 4)


def test_the_split_of_each_agents_time():
    net = Net("path", 3, latency="1s")
    net.play(("mix", [5, 1, 1]))
    split = net.meter.time_split()
    assert split["compute_s"] == approx([5, 1, 1])
    assert split["transfer_s"] == approx([0, 1, 1])
    assert split["wait_s"] == approx([1, 4, 4])


def test_both_trips_to_a_server_are_transfer():
    net = Net("path", 2, latency="1s")
    net.play(("average", [3, 0]))
    assert net.meter.time_split()["transfer_s"] == approx([2, 2])
    assert net.meter.time_split()["wait_s"] == approx([0, 3])


def test_jitter_is_uniform_around_the_latency():
    costs = Net("path", 2, latency="10s", jitter="3s").play("mix", rounds=4000)
    assert costs["mean_latency_s"].mean() == approx(10, abs=0.08)
    assert costs["emulated_s"].mean() == approx(11, abs=0.08)  # The greater of two draws.
    assert 7 <= costs["emulated_s"].min() < costs["emulated_s"].max() <= 13


@pytest.mark.parametrize("loss", [0.01, 0.2, 0.9])
def test_a_packet_is_sent_until_it_arrives(loss):
    packets = 10
    net = Net("path", 2, latency="1s", packet_loss=loss)
    costs = net.play(("mix", 0, packets * 1448 - 32), rounds=3000)
    assert costs["network_bytes"].mean() == approx(2 * packets * 1514 / (1 - loss), rel=0.015)
    waves = sum(1 - (1 - loss**k) ** packets for k in range(1, 400))
    assert costs["mean_latency_s"].mean() == approx(1 + 2 * waves, rel=0.02)
    assert costs["delivered"].sum() == costs["messages"].sum()


def test_random_stragglers_are_slow_for_whole_rounds():
    net = Net("path", 2, stragglers={"probability": 0.25, "slowdown": 5})
    costs = net.play(("mix", 1), ("end", 1), rounds=4000)
    assert set(costs["emulated_s"]) == {2, 10}
    assert (costs["emulated_s"] == 10).mean() == approx(1 - 0.75**2, abs=0.025)


def test_the_network_changes_costs_and_never_values():
    clean, lossy = run("dsgt"), run("dsgt", network={"profile": "mobile", "packet_loss": "30%"})
    assert np.array_equal(clean.models["dsgt"], lossy.models["dsgt"])
    assert clean.metrics["wire_bytes"].equals(lossy.metrics["wire_bytes"])
    assert lossy.rounds["network_bytes"].sum() > 1.2 * clean.rounds["network_bytes"].sum()


def test_whole_runs_by_hand():
    network = {"latency": "50ms", "bandwidth": "1Mbit/s", "compute": "1ms", "transport": "ideal"}
    tracking = {"name": "dsgt", "step_size": 0.1, "batch_size": 4}
    server = {"name": "fedavg", "step_size": 0.1, "local_steps": 3}
    results = run(tracking, server, network=network)
    last = results.metrics.groupby("algorithm").last()
    assert last.loc["dsgt", "emulated_s"] == approx(13 * 4e-3 + 12 * (0.05 + 8e-6 * (80 + 98)))
    assert last.loc["fedavg", "emulated_s"] == approx(12 * (3e-3 + 2 * (0.05 + 8e-6 * (40 + 98))))
    assert last["wire_bytes"].tolist() == [12 * 12 * (80 + 32), 12 * 12 * (40 + 32)]
    agents = results.agents.set_index("algorithm")
    spent = agents[["compute_s", "transfer_s", "wait_s"]].sum(axis=1)
    assert spent.to_numpy() == approx(last["emulated_s"][agents.index].to_numpy())


class Sleeper(gossipnet.Algorithm):
    async def step(self, agent, state):
        time.sleep(0.01 * (agent.ids[0] == 1))
        return gossipnet.State(x=await agent.mix(state.x))


@pytest.mark.parametrize("runtime", ["vector", "actors"])
def test_measured_compute_is_charged_to_the_agent_that_spent_it(runtime):
    tables = scenario(Sleeper(), rounds=10, network={"compute": "measured"})
    results = gossipnet.run(tables, runtime, workers=1)
    spent = results.agents["compute_s"].to_numpy()
    assert spent[1] >= 0.1 > np.median(spent) > 0
    assert results.metrics["emulated_s"].iloc[-1] >= spent[1]
