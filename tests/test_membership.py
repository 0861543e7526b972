"""Agents that leave and join."""

import numpy as np
import pytest
import small
from matrix_forms import SETTINGS
from matrix_world import ASYNCHRONOUS, GRAPH, HESSIANS, IN_ROUNDS, OFFSETS, D, N, World, run
from numpy.testing import assert_allclose
from pytest import approx

import gossipnet
from gossipnet import Algorithm, InputError, State
from gossipnet.algorithms import find_method
from gossipnet.testing import assert_same

CHURN = {"leave": [{"agents": [1], "round": 40}], "join": [{"agents": [4, 5], "round": 20}]}
STAYING = [0, 2, 3, 4, 5]
REFUSED = ["admm", "choco-sgd", "beer", "relaysum", "allreduce-sgd", "diloco"]
BIASED = {
    "dsgd",
    "qg-dsgdm",
    "local-dsgd",
    "pd-sgdm",
    "mg-dsgd",
    "sgp",
    "fedavg",
    "noloco",
    "dadam",
}
BIASED |= set(ASYNCHRONOUS) - {"r-fast"}


def optimum_of(agents):
    return np.linalg.solve(HESSIANS[agents].sum(0), OFFSETS[agents].sum(0))


class Still(Algorithm):
    on_turnover = "continue"

    async def start(self, agent):
        return State(x=agent.x0 + (agent.round == 0) * 10.0 ** agent.ids[:, None])

    async def step(self, agent, s):
        return s


def test_a_joiner_starts_from_its_neighbours_at_their_cost():
    faults = {"join": [{"agents": [1, 2, 3, 5], "round": 3}]}
    network = {"transport": "ideal", "latency": "1s", "bandwidth": "unlimited"}
    results = small.run(Still, faults=faults, network=network, rounds=4)
    expected = [1, 1, (1 + 1e4) / 2, 1e4, 1e4, (1e4 + 1e6) / 2, 1e6]
    assert results.models["Still"][:, 0].tolist() == expected
    assert results.rounds["payload_bytes"].tolist() == [0, 0, 0, 6 * 48, 0]
    assert results.rounds["emulated_s"].tolist() == [0, 0, 0, 2, 0]
    assert results.reprice({"latency": "2s", "parameters": 60})["emulated_s"].iloc[-1] == 4
    assert results.reprice({"parameters": 60})["payload_bytes"].iloc[-1] == 6 * 480


def test_an_asynchronous_joiner_starts_when_their_models_have_come():
    class Idle(gossipnet.AsyncAlgorithm):
        on_turnover = "continue"

        def start(self, agent):
            return State(x=agent.x0 + (agent.round == 0) * 10.0**agent.id, began=agent.time)

        def compute(self, agent, s):
            return 0

        def computed(self, agent, s, result):
            pass

    faults = {"join": [{"agents": [1, 2, 3, 5], "round": 1}]}
    network = {"transport": "ideal", "latency": "1s", "bandwidth": "unlimited", "compute": "0.25s"}
    results = small.run(Idle, faults=faults, network=network)
    assert results.models["Idle"][:, 0].tolist() == [1, 1, 5000.5, 1e4, 1e4, 505_000, 1e6]
    assert results.state("Idle")["began"] == [0, 1, 2, 1, 0, 1, 0]
    assert results.metrics["payload_bytes"].iloc[-1] == 6 * 48


def test_dsgd_equals_its_matrix_form_and_is_judged_by_those_present():
    world, X = World(), np.zeros((N, D))
    for round in world.rounds(50):
        present = np.array([1, round < 40, 1, 1, round >= 20, round >= 20], bool)
        if round == 20:
            X[4], X[5] = X[3], X[0]
        links = world.W * np.outer(present, present) * (1 - np.eye(N))
        X = (links + np.diag(1 - links.sum(1))) @ (X - 0.05 * world.G(X) * present[:, None])
    results = run({"dsgd": {"step_size": 0.05, "batch_size": 2}}, 50, faults=CHURN)
    assert_allclose(results.models["dsgd"], X, atol=1e-12)
    first, *_, last = results.metrics["distance_sq"]
    assert results.metrics["round"].tolist() == [0, 19, 20, 39, 40, 50]
    assert first == approx(np.square(optimum_of([0, 1, 2, 3])).sum())
    assert last == approx(np.square(X[STAYING] - optimum_of(STAYING)).sum(1).mean())
    with np.load(next(results.folder.glob("models/*"))) as saved:
        assert_allclose(saved["mean"], X[STAYING].mean(0))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in IN_ROUNDS + ASYNCHRONOUS if name not in REFUSED])
def test_a_method_ends_at_the_optimum_of_those_that_stay(name):
    table = SETTINGS.get(name, {"step_size": 0}) | {"batch_size": "full"}
    table |= {"small_batch_size": "full"} if "small_batch_size" in table else {}
    # R-FAST moves only by the part of its tracker that is not in flight.
    steps = table.get("local_steps", {"fedbuff": 10, "r-fast": 0.4}.get(name, 1))
    table |= {"step_size": (0.004 if name in BIASED else 0.04) / steps} if name != "gossip" else {}
    changes, expected = {"faults": CHURN}, optimum_of(STAYING)
    if name == "gossip":
        changes["data"] = {"source": np.repeat(OFFSETS, 2, 0), "partition": "contiguous"}
        changes["problem"], expected = {"loss": "average", "l2": 0}, OFFSETS[STAYING].mean(0)
    models = run({name: table}, 2500, GRAPH, noise=0.0, **changes).models[name]
    distance = np.linalg.norm(models[STAYING].mean(0) - expected)
    shift = np.linalg.norm(optimum_of(STAYING) - optimum_of(list(range(N))))
    assert distance < (0.7 * shift if name in BIASED else 1e-7)


def test_a_tracker_that_merely_went_on_would_be_wrong():
    class GoesOn(find_method("dsgt")):
        on_turnover = "continue"

    table = {"dsgt": {"name": GoesOn, "step_size": 0.04, "batch_size": "full"}}
    assert run(table, 1000, noise=0.0, faults=CHURN).metrics["distance_sq"].iloc[-1] > 1e-3


@pytest.mark.parametrize("name", REFUSED)
def test_the_others_are_refused(name):
    with pytest.raises(InputError, match=r"on_turnover|needs every agent"):
        run({name: SETTINGS[name]}, 5, faults=CHURN)


@pytest.mark.slow
def test_runtimes_and_resuming_agree(tmp_path):
    names = ["dsgd", "lmt", "d-nss-vr", "push-diging", "scaffold", "noloco", "fedavg"]
    methods = [{"name": name} | SETTINGS[name] for name in names]
    methods += [methods[0] | {"label": "narrow", "codec": "float16"}]
    faults = {
        "leave": [{"agents": [0, 3], "round": 4}],
        "join": [{"agents": [0, 1, 2], "round": 7}],
    }
    for more in ({}, {"pause": 0.2, "deadline": "1s"}):
        tables = small.tables(*methods, faults=faults | more, allow_unsupported=True)
        whole, out = gossipnet.run(tables, "vector"), tmp_path / str(len(more))
        gossipnet.run(tables | {"rounds": 6}, "vector", out=out, report=False)
        assert_same(whole, gossipnet.run(tables, workers=3, out=out, resume=True, report=False))


def test_the_results_say_when_the_rest_falls_apart():
    leave = [{"agents": [1], "round": 3}, {"agents": [3], "round": 5}, {"agents": [6], "round": 99}]
    notes = small.run(faults={"leave": leave, "join": [{"agents": [1], "round": 9}]}).notes
    assert "the runs end before agents leave or join in round 99" in notes
    assert any(
        "from round 5 the graph falls into 2 parts" in n and "agent 2 off" in n for n in notes
    )
    assert "from round 9 the graph is connected again" in notes


def test_an_error_before_the_last_change_does_not_stop_the_run():
    table = {"dsgt": {"step_size": 0.1, "batch_size": "full"}}
    faults = {"leave": [{"agents": [1], "round": 400}]}
    results = run(table, 2000, noise=0.0, faults=faults, stop={"error": 1e-4}, evaluate_every=10)
    assert 400 < results.summary()["round"][0] <= results.runs["round"][0] < 2000


def test_a_run_that_ends_before_the_last_change_cannot_win():
    exact = {"batch_size": "full", "step_size": 0.1}
    tables = {"dsgt": exact, "scaffold": exact | {"step_size": 0.03}}
    faults, budget = {"join": [{"agents": [5], "round": 400}]}, {"time": "0.8s"}
    results = run(tables, 10**4, noise=0.0, faults=faults, stop=budget, evaluate_every=10)
    summary = results.summary().set_index("algorithm")
    assert summary.loc["scaffold", "final"] < summary.loc["dsgt", "final"]
    assert summary["verdict"].tolist() == ["reached", "not reached"]
    assert (
        "Not judged, for ending before agents leave or join in round 400: scaffold"
        in results.answer()
    )


def test_the_fall_after_a_join_is_not_taken_for_pace():
    tables = {name: {"batch_size": "full", "step_size": 0.15} for name in ("dsgd", "dsgt")}
    faults = {"join": [{"agents": [3, 4, 5], "round": 900}]}
    results = run(tables, 1500, noise=0.0, faults=faults, evaluate_every=10)
    assert results.summary(1e-12)["verdict"].tolist() == ["not reached", "reached"]


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        (
            {"leave": [{"agents": list(range(7)), "round": 5}]},
            "no honest agent is present in round 5",
        ),
        ({"leave": [{"agents": [1], "round": 2}, {"agents": [1], "round": 5}]}, "cannot leave"),
        (
            {key: [{"agents": [1], "round": 2}] for key in ("leave", "join")},
            "both leaves and joins",
        ),
        ({"join": [{"agents": [7], "round": 2}]}, "faults.join: no agent 7"),
    ],
)
def test_refusals(faults, message):
    with pytest.raises(InputError, match=message):
        small.run(faults=faults)
