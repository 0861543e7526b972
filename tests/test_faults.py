"""Faults: their rates, their costs, what they keep, and that every runtime meets the same ones."""

import numpy as np
import pytest
from network_world import Net, run, scenario
from pytest import approx

import gossipnet
from gossipnet.network.faults import DOWN, DROPPED
from gossipnet.testing import assert_same

UNSTEADY = {"latency": "10ms", "jitter": "8ms", "compute": "1ms", "packet_loss": 0.02}
SYMMETRIC = {
    "outage": {"outage": 0.3},
    "bursts": {"outage": 0.3, "burst": 4},
    "partition": {"partition": [{"agents": [0, 1], "first_round": 3, "last_round": 8}]},
    "pause": {"pause": 0.3, "paused": [{"agents": [2], "last_round": 4}]},
    "participation": {"participation": 0.5},
    "deadline": {"deadline": "15ms"},
}
FAULTS = SYMMETRIC | {"drop": {"drop": 0.3}}


def fates(faults, rounds=600):
    """By round, sender and receiver, among 8 agents."""
    routes, table = Net("complete", 8, faults).routes, np.zeros((rounds + 1, 8, 8), int)
    for round in range(rounds + 1):
        route = routes.gossip(round).route
        table[round, route.senders, route.receivers] = route.fates
    assert not table[0].any()
    return table[1:]


@pytest.mark.parametrize("burst", [1, 5])
def test_outages_are_two_way_and_last_a_burst(burst):
    down = fates({"outage": 0.2, "burst": burst}) == DOWN
    assert np.array_equal(down, down.transpose(0, 2, 1))
    links = down[:, *np.triu_indices(8, 1)]
    assert links.mean() == approx(0.2, abs=0.02)
    starts = links[1:] & ~links[:-1]
    assert links.sum() / starts.sum() == approx(burst / 0.8, rel=0.06)
    assert len(set(np.nonzero(starts)[0] % burst)) == burst  # Links do not fail in step.


def test_drops_are_one_way_and_keep_to_their_window():
    dropped = fates({"drop": 0.2, "first_round": 101, "last_round": 500}) == DROPPED
    assert np.flatnonzero(dropped.any((1, 2))).tolist() == [*range(100, 500)]
    both = dropped & dropped.transpose(0, 2, 1)
    assert (dropped.sum() / 400 / 56, both.sum() / 400 / 56) == approx((0.2, 0.04), abs=0.008)


def test_a_partition_cuts_just_the_links_across_it():
    expected = np.zeros((6, 8, 8), int)
    expected[2:4, :3, 3:] = expected[2:4, 3:, :3] = DOWN
    cut = {"agents": [0, 1, 2], "first_round": 3, "last_round": 4}
    assert np.array_equal(fates({"partition": [cut]}, 6), expected)


def test_the_rates_of_pauses_and_participation():
    def paused(faults):
        routes = Net(n=10, faults=faults).routes
        return np.array([routes.paused(round)[:10] for round in range(1, 1000)])

    assert paused({"pause": 0.3}).mean(0) == approx([0.3] * 10, abs=0.05)
    absent = paused({"participation": 0.3})
    assert set(absent.sum(1)) == {7}
    assert absent.mean(0) == approx([0.7] * 10, abs=0.05)


def test_a_deadline_cuts_the_wait_and_both_directions():
    slow = [{"between": [0, 1], "one_way": True, "latency": "9s"}]
    costs = Net("path", 3, {"deadline": "2s"}, latency="1s", link=slow).play("mix", rounds=2)
    found = [costs[key].tolist() for key in ("emulated_s", "late", "delivered")]
    assert found == [[2, 2]] * 3


def test_a_server_answers_those_on_time():
    far = [{"between": [0, "server"], "latency": "9s"}]
    costs = Net("path", 3, {"deadline": "2s"}, latency="1s", link=far).play("average")
    assert [costs[key][0] for key in ("emulated_s", "late", "delivered")] == [3, 2, 4]


def test_an_outage_leaves_no_queue_behind():
    slow = [{"between": [0, 1], "bandwidth": "800bit/s"}]
    cut = {"partition": [{"agents": [0], "last_round": 3}]}
    costs = Net("path", 3, cut, bandwidth="8kbit/s", link=slow).play("mix", rounds=5)
    assert costs["emulated_s"] == approx([1, 1, 1, 10, 10])


def test_dropped_messages_save_no_time():
    assert Net(faults={"drop": 1}, latency="1s").play("mix")["emulated_s"][0] == 1


def test_a_pause_does_not_put_an_agent_behind_its_deadlines():
    faults = {"deadline": "1.5s", "paused": [{"agents": [0], "last_round": 20}]}
    costs = Net(faults=faults, latency="1s", barrier="neighbors").play("mix", rounds=25)
    assert (costs["late"].sum(), costs["end_s"][-1]) == (0, 25)


def test_a_paused_agent_keeps_its_state_and_spends_nothing():
    faults = {"paused": [{"agents": [2], "first_round": 4}]}
    before, after = run("dsgt", rounds=3), run("dsgt", faults=faults)
    for name, value in before.state("dsgt").items():
        assert np.array_equal(value[2], after.state("dsgt")[name][2])
    assert after.agents["samples"].tolist() == [13, 13, 4, 13, 13, 13]
    assert after.agents["messages"].tolist() == [24, 15, 6, 15, 24, 24]


@pytest.mark.parametrize("fault", SYMMETRIC)
def test_symmetric_faults_keep_the_mean(fault):
    tables = {"problem": {"loss": "average"}, "network": UNSTEADY}
    clean, faulty = (
        run({"name": "gossip"}, faults=faults, **tables).models["gossip"]
        for faults in ({}, SYMMETRIC[fault])
    )
    assert not np.allclose(clean, faulty)
    assert faulty.mean(0) == approx(clean.mean(0), abs=1e-15, rel=0)


@pytest.mark.parametrize(
    "faults", [{"outage": 1}, {"drop": 1}, {"pause": 1}, {"participation": 0}, {"deadline": "1us"}]
)
def test_rounds_in_which_everything_is_lost(faults):
    steps = [{"name": name, "step_size": 0.1} for name in ("dsgd", "centralized-sgd")]
    tables = scenario(*steps, rounds=3, faults=faults, allow_unsupported=True)
    results = gossipnet.run(tables, "actors", workers=1, jobs=1)
    assert_same(gossipnet.run(tables, "vector"), results)
    assert set(results.runs["status"]) == {"done"}
    assert results.links.query("source < 6")["delivered"].sum() == 0
    assert np.isfinite(results.metrics[["loss", "emulated_s"]]).all(axis=None)


@pytest.mark.parametrize("workers", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_every_runtime_meets_the_same_faults(workers):
    everything = {key: value for faults in FAULTS.values() for key, value in faults.items()}
    everything |= {"pause": 0.1, "participation": 0.9}
    tables = scenario(
        *("dsgt", "scaffold", "push-diging", "admm"),
        rounds=9,
        network=UNSTEADY,
        allow_unsupported=True,
    )
    for case in [{"faults": FAULTS["deadline"]}, {"faults": everything}]:
        vector = gossipnet.run(tables | case, "vector", jobs=1)
        actors = gossipnet.run(tables | case, "actors", workers=workers, jobs=1)
        assert_same(vector, actors, str(case))
        assert vector.links.equals(actors.links)
        assert vector.agents.equals(actors.agents)
        for table in (actors.rounds, actors.links):
            assert table["messages"].equals(table["delivered"] + table["dropped"] + table["late"])
        for column in ("delivered", "dropped", "late"):
            assert actors.links[column].sum() == actors.rounds[column].sum()
    assert actors.rounds[["delivered", "dropped", "late"]].sum().min() > 0


class Listener(gossipnet.Algorithm):
    tolerates = frozenset(gossipnet.Condition)

    async def step(self, agent, state):
        heard = await agent.mix(gossipnet.summed(np.ones((1, 1))))
        agent.record(heard=heard - 1)
        return state


def test_agents_hear_just_what_is_counted_as_delivered():
    faults = {"outage": 0.2, "drop": 0.2, "pause": 0.1, "deadline": "15ms"}
    results = run(Listener(), network=UNSTEADY, faults=faults)
    routes = Net(n=6, faults=faults).routes
    awake = np.array([6 - routes.paused(round).sum() for round in range(1, 13)])
    assert awake * results.metrics["heard"][1:].to_numpy() == approx(
        results.rounds["delivered"][1:]
    )


@pytest.mark.parametrize(
    ("method", "fault", "reason"),
    [("dsgt", "drop", "one-way loss"), *[("lmt", fault, "changing W") for fault in SYMMETRIC]],
)
def test_undeclared_faults_are_refused(method, fault, reason):
    with pytest.raises(gossipnet.InputError, match=f"{reason}.*allow_unsupported"):
        run(method, faults=FAULTS[fault])


def test_results_say_when_a_method_was_studied_outside_its_assumptions():
    results = run("dsgt", faults={"drop": 0.1}, allow_unsupported=True)
    assert any("outside its assumptions" in note and "one-way" in note for note in results.notes)


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"outage": 2}, "faults.outage"),
        ({"deadline": 5}, "faults.deadline: 5 has no unit"),
        ({"first_round": 5, "last_round": 4}, "last_round is before first_round"),
        ({"partition": [{"agents": [7]}]}, "faults.partition: no agent 7"),
    ],
)
def test_bad_fault_tables(faults, message):
    with pytest.raises(gossipnet.InputError, match=message):
        Net(faults=faults)
