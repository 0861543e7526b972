"""All-reduce, exchanges with some neighbours, and overlap: values, costs and both runtimes."""

import numpy as np
import pytest
import small
from matrix_forms import BETA, SETTINGS, A, S
from matrix_world import D, N, World, run, top_two
from pytest import approx

import gossipnet
from gossipnet import Algorithm, InputError, RunError, State
from gossipnet.algorithms.diloco import fragments_of
from gossipnet.runtime import ring, vector
from gossipnet.testing import assert_same, check_algorithm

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
    methods += [RobustReduce(codec="quantize"), {"name": Reduce, "label": "b", "codec": "bfloat16"}]
    world = {
        "topology": {"graph": "ring", "sites": list("abcabca")},
        "network": {"profile": "mobile"},
    }
    alone = small.run(*methods, **world)
    actors = small.run(*methods, runtime="actors", workers=3, **world)
    assert_same(alone, actors)
    for label, name in [
        ("Reduce", "mean"),
        ("narrow", "mean"),
        ("b", "mean"),
        ("RobustReduce", "mean"),
        ("TellOne", "heard"),
    ]:
        assert np.array_equal(alone.state(label)[name], actors.state(label)[name])
    assert actors.reprice({})["emulated_s"].tolist() == alone.metrics["emulated_s"].tolist()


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


TOP_TWO = {"codec": {"name": "top-k", "count": 2}}


@pytest.mark.parametrize("runtime", ["vector", "actors"])
def test_compressed_collectives_feed_their_errors_back(runtime):
    names = ("allreduce-sgd", "centralized-sgd")
    results = run({name: SETTINGS[name] | TOP_TWO for name in names}, 9, runtime=runtime)
    w = World()
    x, lost = np.zeros(D), w.zero
    for _ in w.rounds(9):
        wanted = w.G(w.zero + x) + lost
        lost = wanted - top_two(wanted)
        x = x - A * top_two(wanted).mean(0)
    spent = results.rounds.groupby("algorithm")["payload_bytes"].last()
    assert spent.tolist() == [N * (N - 1) * 18, N * (8 * D + 18)]
    for name in names:
        assert results.models[name] == approx(w.zero + x, abs=1e-12)


def test_an_all_gather_takes_half_the_turns_of_an_all_reduce():
    method = {"name": "allreduce-sgd", "step_size": 0.1} | TOP_TWO
    assert small.run(method, network=LINE).rounds["emulated_s"].iloc[-1] == 1 + 6


@pytest.mark.parametrize("runtime", ["vector", "actors"])
def test_streaming_diloco_follows_its_schedule(runtime):
    own = {"local_steps": 7, "fragments": 2, "overlap_steps": 2, "local_share": 0.25}
    table = SETTINGS["diloco"] | own
    results = run({"diloco": table}, 4, runtime=runtime, network=LINE)
    w = World()
    X, theta, m = w.zero.copy(), np.zeros(D), np.zeros(D)
    for _ in w.rounds(4):
        for step in range(1, 8):
            X = X - A * w.G(X)
            part = slice(0, 2) if step <= 3 else slice(2, 4)
            if step in (1, 5):
                delta = theta[part] - X[:, part].mean(0)
            if step in (3, 7):
                m[part] = BETA * m[part] + delta
                theta[part] -= S * (delta + BETA * m[part])
                X[:, part] = 0.25 * X[:, part] + 0.75 * theta[part]
    assert results.models["diloco"] == approx(X, abs=1e-12)
    # Seven steps of 2 s. Twice, two of them hide 4 s of an all-reduce's 10.
    assert results.rounds["emulated_s"].iloc[-1] == 14 + 2 * 6


def test_fragments_are_whole_tensors_where_there_are_enough():
    shapes = [(10, 10), (10,), (3, 10), (3,)]
    assert [part.stop for part in fragments_of(shapes, 2)] == [100, 143]
    assert [part.stop for part in fragments_of(shapes, 4)] == [100, 110, 140, 143]
    assert [part.stop for part in fragments_of([(10,)], 3)] == [3, 6, 10]


@pytest.mark.slow
def test_what_codecs_carry_over_survives_faults_and_resuming():
    fedavg = {"name": "fedavg", "step_size": 0.05, "codec": "sign"}
    check_algorithm(fedavg, faults={"participation": 0.6})
    check_algorithm(SETTINGS["diloco"] | {"name": "diloco", "fragments": 3, "codec": "quantize"})
    check_algorithm(SETTINGS["noloco"] | {"name": "noloco"}, faults={"outage": 0.3})


class Scribbles(Algorithm):
    async def step(self, agent, state):
        own = agent.normal(state.x.shape[1])
        mixed = await agent.mix(own)
        own[:] = np.nan
        return State(x=mixed + await agent.allreduce(mixed))


@pytest.mark.slow
def test_wide_messages_give_the_bits_of_narrow_ones(monkeypatch):
    methods = [
        Scribbles(),
        *({"name": name} | SETTINGS[name] for name in ("lmt", "sgp", "scaffold")),
    ]
    tables = small.tables(*methods, data={"source": "synthetic", "rows": 21, "features": 270_000})
    tables |= {"problem": {"reference": False}, "faults": {"drop": 0.2}, "allow_unsupported": True}
    tables["rounds"] = 3
    on_sockets = gossipnet.run(tables, "actors", workers=2)
    monkeypatch.setattr(vector, "BLOCK_BYTES", 5_000_000)
    assert_same(on_sockets, gossipnet.run(tables, "vector"))
    monkeypatch.setattr(vector, "WIDE_BYTES", 2**40)
    monkeypatch.setattr(ring, "_WIDE_CHUNK", 2**40)
    assert_same(on_sockets, gossipnet.run(tables, "vector"))
