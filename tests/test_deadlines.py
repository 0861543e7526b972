"""A deadline frees the others from a straggler. Times are counted by hand."""

import numpy as np
import pytest
from network_world import run, scenario
from pytest import approx

import gossipnet
from gossipnet.testing import assert_same

STRAGGLER = {"latency": "1ms", "bandwidth": "unlimited", "compute": "1ms"}
STRAGGLER |= {"stragglers": {"agents": [1], "slowdown": 98}}
FEDAVG = {"name": "fedavg", "step_size": 0.1, "local_steps": 1}


@pytest.mark.parametrize("barrier", ["global", "neighbors"])
@pytest.mark.parametrize("entry", [FEDAVG, "dsgd"], ids=["fedavg", "dsgd"])
def test_a_straggler_misses_rounds_and_the_others_go_on(entry, barrier):
    network = STRAGGLER | {"barrier": barrier}
    waiting = run(entry, rounds=20, network=network)
    freed = run(entry, rounds=20, network=network, faults={"deadline": "10ms"})
    assert waiting.metrics["emulated_s"].iloc[-1] > 1.9
    assert freed.metrics["emulated_s"].iloc[-1] == approx(0.2, rel=0.05)
    # It begins in rounds 1 and 11, and sends only then.
    assert freed.agents["samples"].tolist() == [20, 2, 20, 20, 20, 20]
    assert freed.agents["messages"][1] == freed.agents["messages"][0] / 10
    assert "cut off agent 1 in every round" in freed.notes[0]


def test_a_straggler_that_computes_after_mixing_joins_whenever_it_is_free():
    entry = {"name": "dsgt", "step_size": 0.1, "batch_size": "full"}
    network = STRAGGLER | {"compute": "100us"}  # Ten rows take 1 ms.
    results = run(
        entry, rounds=3000, evaluate_every=100, network=network, faults={"deadline": "10ms"}
    )
    assert results.rounds["emulated_s"][1:].between(0.0099, 0.0111).all()
    assert results.agents["samples"][1] == approx(results.agents["samples"][0] / 9.5, rel=0.06)
    assert results.metrics["distance_sq"].iloc[-1] < 1e-12


def test_each_phase_has_the_whole_deadline():
    entry = {"name": "gt-hsgd", "step_size": 0.1}
    network = {"latency": "20ms"}
    assert_same(
        run(entry, network=network), run(entry, network=network, faults={"deadline": "30ms"})
    )


def test_waiting_for_a_straggler_does_not_make_an_agent_late_for_the_others():
    entry = {"name": "gt-sa", "step_size": 0.1, "batch_size": 1, "gossip_rounds": 3}
    links = run(entry, network=STRAGGLER, faults={"deadline": "10ms"}).links
    with_straggler = (links["source"] == 1) | (links["target"] == 1)
    assert not links["late"][~with_straggler].any()
    assert not links["delivered"][with_straggler].any()


@pytest.mark.parametrize(
    ("entry", "network"),
    [("dsgd", {"latency": "20ms"}), ("gt-hsgd", {"compute": "2ms"}), (FEDAVG, {"latency": "6ms"})],
)
def test_a_deadline_that_starves_a_phase_is_refused(entry, network):
    with pytest.raises(gossipnet.InputError, match=r"no message of its phase . through"):
        run(entry, network=network, faults={"deadline": "10ms"})


class Averaging(gossipnet.Algorithm):
    tolerates = frozenset(gossipnet.Condition)

    async def step(self, agent, s):
        x = await agent.average(s.x - 0.1 * agent.gradient(s.x))
        heard = await agent.exchange(np.tile(x, (len(agent.neighbors), 1)))
        return gossipnet.State(x=x + 0.01 * heard.sum(0))


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "barrier"), [(1, "global"), (3, "neighbors")])
def test_runtimes_and_resuming_agree_while_stragglers_are_busy(workers, barrier, tmp_path):
    network = {"compute": "500us", "jitter": "1ms", "barrier": barrier}
    network["stragglers"] = {"probability": 0.15, "slowdown": 60}
    entries = ["dsgt", "dsgd", FEDAVG | {"name": "scaffold"}, Averaging()]
    faults = {"deadline": "5ms", "outage": 0.1, "pause": 0.1}
    tables = scenario(*entries, rounds=25, network=network, faults=faults)
    whole = gossipnet.run(tables, "vector", jobs=1)
    saved = {"out": tmp_path, "report": False, "jobs": 1}
    gossipnet.run(tables | {"rounds": 11}, "vector", **saved)
    resumed = gossipnet.run(tables, "actors", workers=workers, resume=True, **saved)
    assert_same(whole, resumed)
    assert whole.links.equals(resumed.links)
    assert whole.rounds["late"].sum() > 50
