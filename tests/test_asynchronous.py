"""The asynchronous methods against plain simulations, in both runtimes, and under faults."""

import numpy as np
import pytest
import small
from event_forms import BATCH, FORMS, A, Simulation, network
from matrix_world import ASYNCHRONOUS, DIGRAPH, GRAPH, HESSIANS, OFFSETS, N, run
from numpy.testing import assert_allclose
from pytest import approx

import gossipnet
from gossipnet import InputError
from gossipnet.study.inspection import inspect_scenario
from gossipnet.testing import assert_same

METHODS = [{"name": name, "step_size": 0.05} for name in ASYNCHRONOUS]
UNEVEN = {"latency": "2ms", "jitter": "1ms", "compute": {"uniform": ["1ms", "8ms"]}}
SPEEDS = {"agent": [{"id": i, "compute": f"{ms}ms"} for i, ms in enumerate([1, 8, 2, 4, 1, 6])]}
ON_DIGRAPHS = ["async-push-sum", "r-fast", "gossip-learning"]


def test_every_method_has_a_simulation():
    assert set(FORMS) == set(ASYNCHRONOUS)


@pytest.mark.parametrize("drop", [0, 0.3])
@pytest.mark.parametrize(
    ("name", "graph"), [(name, GRAPH) for name in FORMS] + [(name, DIGRAPH) for name in ON_DIGRAPHS]
)
def test_a_method_equals_its_simulation(name, graph, drop):
    form, fields = FORMS[name]
    expected = Simulation(graph, drop)
    form(expected)
    expected.run(40)
    table = {"step_size": A, "batch_size": BATCH} | fields
    faults = {"drop": drop}
    results = run({name: table}, 40, graph, network=network(graph), faults=faults)
    assert np.abs(expected.x).max() > 0.1
    assert_allclose(results.models[name], expected.x[:N], rtol=0, atol=1e-11)
    last = results.metrics.iloc[-1]
    assert last["emulated_s"] == approx(expected.now, rel=1e-12)
    assert last["payload_bytes"] == expected.bytes
    assert last["messages"] == sum(expected.sent.values()) + len(expected.sent)
    assert last["samples"] == 40 * N * BATCH * fields.get("local_steps", 1)
    assert results.agents["updates"].tolist() == expected.updates
    staleness = np.reshape(expected.staleness, (40, N))
    assert_allclose(results.rounds["mean_staleness"][1:], staleness.mean(1))
    assert_allclose(results.rounds["max_staleness"][1:], staleness.max(1))


@pytest.mark.parametrize("graph", [GRAPH, DIGRAPH])
def test_r_fast_is_exact_under_loss_and_unequal_speeds(graph):
    table = {"r-fast": {"step_size": 0.15, "batch_size": "full"}}
    results = run(table, 4000, graph, noise=0.0, network=SPEEDS, faults={"drop": 0.3})
    assert results.metrics["worst_distance_sq"].iloc[-1] ** 0.5 < 1e-10
    assert results.links["dropped"].sum() == approx(0.3 * results.links["messages"].sum(), rel=0.03)
    assert results.agents["updates"].max() == approx(8 * results.agents["updates"].min(), rel=0.01)


@pytest.mark.parametrize("name", ["ad-psgd", "async-push-sum"])
def test_agents_count_by_their_updates(name):
    table = {name: {"step_size": 0.001, "batch_size": "full"}}
    results = run(table, 12_000, noise=0.0, network=SPEEDS)
    shares = results.agents["updates"].to_numpy()
    weighted = np.linalg.solve(np.tensordot(shares, HESSIANS, 1), shares @ OFFSETS)
    assert np.linalg.norm(results.models[name].mean(0) - weighted) < 0.02
    assert results.metrics["distance_sq"].iloc[-1] ** 0.5 > 0.15


def test_nobody_waits_for_a_straggler():
    straggling = {"compute": "10ms", "stragglers": {"agents": [3], "slowdown": 50}}
    results = small.run(*METHODS[:3], rounds=300, network=straggling)
    for _, agents in results.agents.groupby("algorithm"):
        assert agents["updates"].tolist() == approx([349] * 3 + [7] + [349] * 3, abs=1)


def test_a_period_is_kept():
    methods = [method | {"period": "50ms"} for method in METHODS[1:4]]
    ends = small.run(*methods, rounds=200).metrics.groupby("algorithm")["emulated_s"].max()
    assert ends.tolist() == approx([10] * 3, rel=0.03)
    with pytest.raises(InputError, match="period: 5 has no unit"):
        small.run(METHODS[2] | {"period": 5})


def test_push_sum_keeps_mixing_beside_a_straggler():
    straggling = {"compute": "10ms", "stragglers": {"agents": [3], "slowdown": 50}}
    results = small.run(METHODS[1], rounds=300, network=straggling)
    assert results.metrics["messages"].iloc[-1] > 1.5 * 300 * 7
    assert min(results.state("async-push-sum")["w"]) > 0.2
    assert "made from 6 to 349 updates" in results.notes[0]


def test_fedbuff_is_stable_with_many_clients():
    data, method = {"source": "synthetic", "rows": 3000, "features": 6}, {"step_size": 1.0}
    methods = [method | {"name": name, "batch_size": 16} for name in ("fedbuff", "fedavg")]
    results = small.run(*methods, rounds=60, topology={"agents": 100}, data=data)
    assert (results.summary()["final"] < 0.05 * results.metrics["distance_sq"][0]).all()


def test_a_winner_that_keeps_leaving_the_target_is_called_out():
    class Swinging(gossipnet.Algorithm):
        async def step(self, agent, s):
            agent.record(error=1 / agent.round + (agent.round % 3 == 0))
            return gossipnet.State(x=await agent.mix(s.x))

    answer = small.run(Swinging, rounds=300, evaluate_every=1, metric="error").answer(0.5)
    assert "Swinging does not stay there: 3" in answer


def test_one_agent_steps_as_it_would_in_rounds():
    methods = [{"name": name, "step_size": 0.05} for name in ("dsgd", "ad-psgd", "async-push-sum")]
    models = small.run(*methods, topology={"agents": 1}).models
    assert_allclose(models["ad-psgd"], models["dsgd"], atol=1e-14)
    assert_allclose(models["async-push-sum"], models["dsgd"], atol=1e-14)


def test_time_adds_up():
    results = small.run(*METHODS, network=UNEVEN, faults={"pause": 0.2})
    parts, rounds = ["compute_s", "transfer_s", "wait_s"], results.rounds
    assert_allclose(rounds[parts].sum(axis=1), rounds["emulated_s"], atol=1e-12)
    ends = results.agents["run"].map(rounds.groupby("run")["end_s"].max())
    assert_allclose(results.agents[parts].sum(axis=1), ends)
    assert (rounds["messages"] == rounds["delivered"] + rounds["dropped"]).all()


@pytest.mark.parametrize("transport", ["ideal", "cubic"])
@pytest.mark.parametrize(
    ("key", "links_sharing"), [("bandwidth", 1), ("uplink", 2), ("downlink", 2)]
)
def test_a_hasty_sender_is_held_to_its_rate(transport, key, links_sharing):
    method = {"name": "r-fast", "step_size": 0.01, "period": "0s"}
    data = {"source": "synthetic", "rows": 14, "features": 2000}
    rates = {key: "100Mbit/s", "transport": transport}
    results = small.run(method, rounds=400, data=data, network=rates, problem={"reference": False})
    seconds = results.metrics["emulated_s"].iloc[-1]
    used = 8 * results.links["wire_bytes"].mean() * links_sharing / seconds
    assert 0.75e8 < used < 1e8
    assert results.links["mean_latency_s"].max() < 0.05 * seconds


def test_a_shared_link_carries_no_more_than_its_rate(tmp_path):
    (tmp_path / "two.csv").write_text("source,target,latency,bandwidth\na,b,1ms,100Mbit/s\n")
    topology = {
        "graph": "complete",
        "latencies": str(tmp_path / "two.csv"),
        "sites": list("aaabbb"),
    }
    data = {"source": "synthetic", "rows": 12, "features": 2000}
    method = {"name": "r-fast", "step_size": 0.01, "period": "0s"}
    speeds = {"compute": {"uniform": ["1us", "9ms"]}}
    results = small.run(method, rounds=300, topology=topology, data=data, network=speeds)
    crossing = results.links.query("source < 3 <= target")["wire_bytes"].sum()
    assert 0.7e8 < 8 * crossing / results.metrics["emulated_s"].iloc[-1] < 1e8


def test_a_planned_model_is_priced_as_a_real_one():
    def priced(features, **changes):
        data = {"source": "synthetic", "rows": 14, "features": features}
        net = {"profile": "wan", "compute": "5ms"} | changes
        results = small.run(*METHODS, data=data, network=net, problem={"reference": False})
        return results.metrics[["payload_bytes", "network_bytes", "emulated_s"]].astype(float)

    assert_allclose(priced(6, parameters=30_000), priced(30_000))


def random_faults(seed):
    rng = np.random.default_rng(seed)

    def some():
        return rng.choice(np.arange(1, 7), rng.integers(1, 5), replace=False).tolist()

    def episode():
        first = int(rng.integers(1, 15))
        return [
            {"agents": some(), "first_round": first, "last_round": first + int(rng.integers(9))}
        ]

    movers, when = some(), int(rng.integers(1, 15))
    choices = {
        "drop": float(rng.choice([0.1, 0.6, 1])),
        "outage": float(rng.choice([0.2, 0.9, 1])),
        "pause": float(rng.choice([0.2, 0.9, 1])),
        "participation": 0.3,
        "burst": 3,
        "last_round": 18,
        "deadline": "1ms",
        "partition": episode(),
        "paused": episode(),
        "leave": [{"agents": movers, "round": when}],
        "join": [{"agents": some(), "round": when + int(rng.choice([1, 1, 6]))}],
        "byzantine": {"agents": some()[:2], "attack": str(rng.choice(["alie", "dissensus"]))},
    }
    return {key: value for key, value in choices.items() if rng.random() < 0.4}


def troubled(seed, **changes):
    net = [UNEVEN, {}, {"latency": "0ms"}, {"profile": "mobile"}][seed % 4]
    net = net | {"stragglers": {"probability": 0.1}}
    codec = {"codec": "float16"} if seed % 3 == 0 else {}
    methods = [method | codec for method in METHODS]
    return small.tables(*methods, rounds=25, network=net, faults=random_faults(seed)) | changes


@pytest.mark.parametrize("seed", range(30))
def test_no_mix_of_faults_deadlocks_or_hinders_resuming(seed, tmp_path):
    whole = gossipnet.run(troubled(seed), "vector", jobs=1)
    assert set(whole.runs["status"]) == {"done"} and set(whole.runs["round"]) == {25}
    if seed < 10:
        for rounds in (1 + 2 * seed, 25):
            options = {"out": tmp_path, "resume": True, "report": False, "jobs": 1}
            resumed = gossipnet.run(troubled(seed, rounds=rounds), "vector", **options)
        assert_same(whole, resumed)
        assert whole.agents.equals(resumed.agents)


@pytest.mark.parametrize("seed", range(12))
def test_all_go_on_after_the_faults(seed):
    faults = random_faults(seed) | {"last_round": 18, "leave": [], "join": []}
    rounds = gossipnet.run(troubled(seed, rounds=60, faults=faults), "vector", jobs=1).rounds
    assert (rounds.query("round > 45")["updates"] == 7).all()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(9))
def test_runtimes_agree(seed):
    workers = [3, 2, None][seed // 3]
    in_one_process = gossipnet.run(troubled(seed), "vector")
    on_sockets = gossipnet.run(troubled(seed), "actors", workers=workers)
    assert_same(in_one_process, on_sockets)
    assert in_one_process.links.equals(on_sockets.links)
    assert in_one_process.agents.equals(on_sockets.agents)


@pytest.mark.parametrize("stop", [{"time": "0.2s"}, {"bytes": "20kB"}, {"error": 1.5}], ids=str)
def test_a_stopped_run_is_a_shorter_one(stop):
    for method in METHODS:
        stopped = small.run(method, rounds=500, network=UNEVEN, stop=stop, evaluate_every=1)
        (last,) = stopped.runs["round"]
        assert 0 < last < 500
        assert_same(stopped, small.run(method, rounds=last, network=UNEVEN, evaluate_every=1))


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_pacing_changes_no_result(workers):
    tables = small.tables(METHODS[0], rounds=20, network=UNEVEN | {"latency": "20ms"})
    paced = gossipnet.run(tables, "actors", workers=workers, realtime=True)
    assert_same(gossipnet.run(tables, "vector"), paced)
    assert (paced.rounds["lag_s"][1:] >= 0).all()


def test_it_cannot_be_repriced_and_says_so():
    results = small.run(METHODS[0], {"name": "dsgd", "step_size": 0.1})
    for ask in (lambda: results.reprice({"latency": "1s"}), results.winner_map):
        with pytest.raises(InputError, match=r"asynchronous runs \(ad-psgd\) cannot be re-priced"):
            ask()


@pytest.mark.slow
def test_the_report_shows_staleness_and_a_timeline():
    results = small.run(*METHODS, {"name": "dsgd", "step_size": 0.1}, network=UNEVEN, rounds=100)
    page = results.report().read_text()
    assert "cannot be re-priced" in page
    for name in ("staleness", "timeline", "timeline-asynchronous", "error-time"):
        assert (results.folder / f"figures/{name}.png").exists()


def test_a_run_that_ends_before_its_messages_arrive_says_so():
    results = small.run(METHODS[2] | {"period": "0s"}, network={"latency": "1s"})
    assert "hardly heard of each other" in results.notes[0]


def test_it_can_be_inspected_and_tuned():
    tables = small.tables(METHODS[0] | {"step_size": 1e-4}, network=UNEVEN)
    facts = dict(inspect_scenario(gossipnet.Scenario.of(tables)))["Algorithm ad-psgd"]
    assert facts["a round"] == "7 updates, whoever makes them"
    assert gossipnet.tune(tables, time="0.3s").winners["step_size"][0] > 0.01


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"network": {"compute": "0s"}}, "compute must be above 0"),
        ({"network": {"compute": "measured"}}, "needs compute times"),
        ({"topology": {"graph": "random-matching", "agents": 6}}, "same in every round"),
        ({"topology": {"graph": "directed-ring", "agents": 6}}, "directed graphs"),
        ({"algorithm": [METHODS[0] | {"allocation": "time-aware"}]}, "works in rounds"),
        ({"algorithm": [METHODS[2] | {"codec": "top-k"}]}, "does not tolerate compression"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InputError, match=message):
        small.run(METHODS[0], **changes)
