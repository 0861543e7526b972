"""All-reduce, exchanges with some neighbours, and overlap: values, costs and both runtimes."""

import numpy as np
import pytest
import small
from pytest import approx

import gossipnet
from gossipnet import Algorithm, InputError, RunError, State
from gossipnet.testing import assert_same

LINE = {"transport": "ideal", "latency": "1s", "bandwidth": "unlimited", "compute": "1s"}


class Reduce(Algorithm):
    rowwise = True

    async def step(self, agent, state):
        own = agent.normal(23)
        mean, count = await agent.allreduce(own, np.ones((len(own), 1)))
        return State(x=state.x, own=own, mean=mean, count=count)


class TellOne(Algorithm):
    """Odd agents tell one neighbour their number, in turn. Even ones say nothing."""

    async def step(self, agent, state):
        to = agent.neighbors[[agent.round % 2]] if agent.ids[0] % 2 else []
        heard = await agent.exchange(np.full((len(to), 3), agent.ids[0] + 0.5), to=to)
        return State(x=state.x, heard=heard[None, :, 0])


class Overlapping(Algorithm):
    rowwise = True
    collective: str = "mix"
    samples: int = 3

    async def step(self, agent, state):
        sending = await agent.overlap(getattr(agent, self.collective)(state.x))
        g = agent.gradient(state.x, agent.sample(self.samples))
        return State(x=await sending - 0.1 * g)


@pytest.mark.parametrize("n", [1, 2, 7, 30])
def test_an_all_reduce_gives_the_mean_for_its_true_bytes(n):
    results = small.run(Reduce(), topology={"agents": n}, network=LINE, rounds=1)
    state, spent = results.state("Reduce"), results.rounds.iloc[-1]
    assert state["mean"] == approx(np.tile(state["own"].mean(0), (n, 1)))
    assert (state["mean"] == state["mean"][0]).all() and state["count"] == approx(1)
    assert (spent["messages"], spent["payload_bytes"]) == (2 * (n - 1) * n, 2 * (n - 1) * 24 * 8)
    assert spent["emulated_s"] == 2 * (n - 1)


def test_an_all_reduce_takes_the_textbook_time():
    network = LINE | {"bandwidth": "1Mbit/s", "parameters": 8 * 181_000, "compute": 0}
    results = small.run(
        {"name": "allreduce-sgd", "step_size": 0.1}, topology={"agents": 8}, network=network
    )
    chunk_bits = 8 * (1000 * 1514 + 32 + 66)
    assert results.rounds["emulated_s"].iloc[-1] == approx(14 * (1 + chunk_bits / 1e6))


def test_an_all_reduce_visits_each_site_once():
    results = small.run(Reduce(), topology={"sites": list("abcabcab")}, network=LINE)
    assert (results.links["line_latency_s"] == 1).sum() == 3


def test_only_the_chosen_neighbours_are_told_charged_and_awaited():
    network = LINE | {"barrier": "neighbors"}
    results = small.run(
        TellOne(), topology={"graph": "ring", "agents": 4}, network=network, rounds=1
    )
    assert results.state("TellOne")["heard"].tolist() == [[0, 0], [0, 0], [1.5, 3.5], [0, 0]]
    assert results.links[["source", "target", "payload_bytes"]].to_numpy().tolist() == [
        [1, 2, 24],
        [3, 2, 24],
    ]
    assert results.agents["transfer_s"].tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize(
    ("collective", "samples", "compute", "transfer"),
    [("mix", 3, 3, 0), ("mix", 0, 0, 1), ("average", 1, 1, 1), ("allreduce", 5, 5, 7)],
)
def test_overlap_costs_the_longer_of_sending_and_computing(collective, samples, compute, transfer):
    spent = small.run(Overlapping(collective=collective, samples=samples), network=LINE).rounds
    columns = spent[["emulated_s", "compute_s", "transfer_s", "wait_s"]].to_numpy()[1:]
    assert columns == approx(np.tile([compute + transfer, compute, transfer, 0], (12, 1)))


def test_dsgd_can_overlap():
    built_in = {"name": "dsgd", "step_size": 0.1, "batch_size": 3, "overlap": True}
    results = small.run(built_in, Overlapping(), network=LINE)
    assert np.array_equal(results.models["dsgd"], results.models["Overlapping"])
    assert results.metrics.groupby("run")["emulated_s"].max().tolist() == [36, 36]


@pytest.mark.slow
def test_runtimes_and_repricing_agree():
    methods = [Reduce(), {"name": Reduce, "label": "narrow", "codec": "float16"}, TellOne()]
    methods += [{"name": TellOne, "label": "told narrowly", "codec": "float32"}]
    methods += [Overlapping(collective="allreduce")]
    world = {
        "topology": {"graph": "ring", "sites": list("abcabca")},
        "network": {"profile": "mobile"},
    }
    vector = small.run(*methods, **world)
    actors = small.run(*methods, runtime="actors", workers=3, **world)
    assert_same(vector, actors)
    for label, name in [("Reduce", "mean"), ("narrow", "mean"), ("TellOne", "heard")]:
        assert np.array_equal(vector.state(label)[name], actors.state(label)[name])
    assert actors.reprice({})["emulated_s"].tolist() == vector.metrics["emulated_s"].tolist()


@pytest.mark.parametrize("runtime", ["vector", "actors"])
def test_a_partial_exchange_under_faults_and_a_deadline(runtime):
    late = {"latency": "1ms", "link": [{"between": [1, 2], "latency": "1s"}]}
    tables = small.tables(
        TellOne(), topology={"graph": "ring", "agents": 4}, network=late, rounds=3
    )
    tables |= {"faults": {"deadline": "10ms"}, "allow_unsupported": True}
    results = gossipnet.run(tables, runtime, workers=1)
    assert results.state("TellOne")["heard"][2].tolist() == [0, 3.5]
    assert results.rounds[["messages", "late"]].sum().tolist() == [6, 2]


def test_a_partial_exchange_keeps_to_real_time():
    tables = small.tables(TellOne(), topology={"graph": "ring", "agents": 4}, rounds=4)
    paced = gossipnet.run(tables, "actors", workers=1, realtime=True, restarts=0, timeout=2)
    assert_same(gossipnet.run(tables, "vector"), paced)


class RobustReduce(Reduce):
    tolerates = frozenset(gossipnet.Condition)


def test_faults_do_not_spare_a_users_all_reduce_in_silence():
    with pytest.raises(InputError, match="needs every agent and link"):
        small.run(RobustReduce(), faults={"outage": 0.5})
    allowed = small.run(RobustReduce(), faults={"outage": 0.5}, allow_unsupported=True)
    assert "spared by [faults]" in " ".join(allowed.notes)


class TellAStranger(Algorithm):
    async def step(self, agent, state):
        await agent.exchange(state.x, to=agent.ids)


def test_misuse_is_named():
    with pytest.raises(RunError, match=r"to= takes distinct agents out of \[1, 6\]"):
        small.run(TellAStranger())
    with pytest.raises(InputError, match="needs every agent and link"):
        small.run({"name": "allreduce-sgd", "step_size": 0.1}, faults={"outage": 0.1})
    with pytest.raises(InputError, match=r"cannot overlap under faults\.deadline"):
        small.run({"name": "dsgd", "step_size": 0.1, "overlap": True}, faults={"deadline": "1s"})
