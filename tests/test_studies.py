"""Trials, sweeps, stopping, presets, inspection and refusals, through the Python API."""

import asyncio
import json
import math

import numpy as np
import pytest
import small

import gossipnet
from gossipnet import Algorithm, InputError, RunError, Scenario, State
from gossipnet.study.inspection import inspect_scenario
from gossipnet.testing import assert_same, check_algorithm

DSGD = {"name": "dsgd", "step_size": 0.1}


def test_the_first_and_last_rounds_are_evaluated_and_every_round_is_costed():
    results = small.run(trials=2)
    assert results.metrics["round"].tolist() == [0, 5, 10, 12] * 2
    assert results.rounds["round"].tolist() == list(range(13)) * 2
    assert results.metrics["wall_s"].iloc[0] == 0
    assert results.metrics.groupby("trial")["loss"].last().nunique() == 2
    assert small.run(rounds=0).metrics["round"].tolist() == [0]


def test_run_json_has_defaults_and_derived_values():
    results = small.run({"name": "lmt", "step_size": 0.01})
    record = json.loads((results.folder / "run.json").read_text())
    lam = 2 / 3 + math.cos(2 * math.pi / 7) / 3
    assert record["scenario"]["algorithm"][0]["momentum"] == pytest.approx(
        (1 + (1 - lam**2) ** 0.5) ** -0.5
    )
    assert record["scenario"]["network"]["latency"] == "1ms"
    assert record["points"][0]["facts"]["lambda"] == pytest.approx(lam)
    assert (record["format"], record["status"], record["runs"][0]["status"]) == (2, "done", "done")


def test_each_run_of_a_sweep_is_that_scenario_run_alone():
    sweep = {
        "topology.agents": (3, 5),
        "cases": [{"name": "a", "seed": 1}, {"name": "b", "problem.l2": 1.0}],
    }
    swept = small.run(DSGD | {"step_size": np.array([0.1, 0.2])}, sweep=sweep)
    assert len(swept.runs) == 8
    rows = swept.metrics.query(
        "case == 'b' and `topology.agents` == 5 and algorithm == 'dsgd step_size=0.2'"
    )
    alone = small.run(DSGD | {"step_size": 0.2}, problem={"l2": 1.0}, topology={"agents": 5})
    assert rows["loss"].tolist() == alone.metrics["loss"].tolist()


class Fragile(Algorithm):
    breaks: bool

    async def step(self, agent, s):
        if self.breaks:
            raise ValueError("broken")
        return State(x=await agent.mix(s.x - agent.gradient(s.x) / 10))


@pytest.mark.parametrize(("runtime", "jobs"), [("vector", 1), ("vector", 2), ("actors", 2)])
def test_one_failure_does_not_stop_a_sweep(runtime, jobs):
    with pytest.raises(RunError, match=r"1 of 2 runs failed.*broken") as failure:
        gossipnet.run(small.tables({"name": Fragile, "breaks": [True, False]}), runtime, jobs=jobs)
    assert failure.value.results.runs["status"].tolist() == ["failed", "done"]


def test_runs_side_by_side_give_the_same_rows_in_the_same_order():
    tables = small.tables(DSGD, {"name": "lmt", "step_size": 0.01}, trials=3)
    assert_same(gossipnet.run(tables, "vector", jobs=1), gossipnet.run(tables, "vector", jobs=2))


@pytest.mark.parametrize("runtime", ["vector", "actors"])
def test_a_diverging_run_is_marked_and_the_others_finish(runtime):
    results = small.run(
        DSGD | {"step_size": 1e4, "label": "wild"}, DSGD, runtime=runtime, rounds=200
    )
    assert results.runs["status"].tolist() == ["diverged", "done"]
    assert results.runs["round"].tolist() == [5, 200]


@pytest.mark.parametrize("runtime", ["vector", "actors"])
@pytest.mark.parametrize(
    ("stop", "last"),
    [({"samples": 7 * 37 + 3}, 37), ({"bytes": f"{14 * 80 * 23}B"}, 23), ({"time": "1.05s"}, 10)],
)
def test_a_budget_ends_a_run_on_the_last_round_that_it_covers(runtime, stop, last):
    network = {"latency": "100ms"}
    stopped = small.run(runtime=runtime, rounds=10**6, stop=stop, network=network)
    assert stopped.runs["status"].tolist() == ["spent budget"]
    assert_same(small.run(rounds=last, network=network), stopped)


def test_a_target_ends_a_run_and_the_summary_gives_its_cost():
    entry = {"name": "dsgt", "step_size": 0.2, "batch_size": "full"}
    whole = small.run(entry, rounds=500)
    first = whole.metrics[whole.metrics["distance_sq"] <= 1e-4].iloc[0]
    stopped = small.run(entry, rounds=500, stop={"error": 1e-4})
    assert stopped.metrics["round"].iloc[-1] == first["round"] < 500
    for summary in (stopped.summary(), whole.summary(1e-4)):
        costs = ["round", "samples", "wire_bytes", "emulated_s"]
        assert summary.loc[0, costs].tolist() == first[costs].tolist()


def test_keys_are_set_by_label_by_position_or_for_all():
    scenario = Scenario(**small.tables(DSGD, {"name": "lmt", "label": "v1.2", "step_size": 1}))
    changes = {
        "algorithm.local_steps": 3,
        "algorithm.v1.2.step_size": 2,
        "algorithm.0.batch_size": 4,
    }
    assert scenario.with_values(changes).tables["algorithm"] == [
        DSGD | {"batch_size": 4},
        {"name": "lmt", "label": "v1.2", "step_size": 2, "local_steps": 3},
    ]


def test_labels_stay_text():
    labels = ["=1+1", "NA", "007", 'a,"b" 100%', "../up", "'quoted"]
    results = small.run(*(DSGD | {"label": label} for label in labels))
    assert results.metrics["algorithm"].unique().tolist() == list(results.models) == labels
    assert "\n'=1+1," in (results.folder / "metrics.csv").read_text()
    assert len(list((results.folder / "models").iterdir())) == len(labels)


def test_it_runs_inside_an_event_loop_as_in_a_notebook():
    async def cell():
        return small.run(runtime="actors")

    assert_same(small.run(), asyncio.run(cell()))


def test_inspect_knows_the_constants_of_least_squares_and_the_bytes_of_the_run():
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(400, 3)) * [1, 2, 4], rng.normal(size=400)
    tables = small.tables(
        {"name": "lmt", "step_size": 0.001},
        data={"source": (features, labels), "partition": "contiguous"},
        problem={"loss": "least-squares", "noise": [10.0, 10.0, 100.0, 100.0]},
        topology={"agents": 4},
    )
    facts = dict(inspect_scenario(Scenario(**tables)))
    curvature = [
        np.linalg.eigvalsh(a.T @ a / len(a))[-1] for a in (features, *np.split(features, 4))
    ]
    assert facts["Problem"]["smoothness of f"] == pytest.approx(curvature[0], rel=1e-6)
    assert facts["Problem"]["smoothness of each f_i"] == pytest.approx(max(curvature[1:]), rel=1e-6)
    squared = np.mean(np.square(features).sum(1)[:, None] * (features @ [0, 0, 1])[:, None] ** 2)
    assert facts["Problem"]["mean-squared smoothness"] == pytest.approx(squared**0.5, rel=0.3)
    assert facts["Problem"]["sigma, arithmetic mean"] == pytest.approx(55.5, rel=0.05)
    assert facts["Problem"]["sigma, quadratic mean"] == pytest.approx(71.2, rel=0.05)
    assert gossipnet.run(tables, "vector").metrics["wire_bytes"].iloc[-1] == 7680
    assert facts["Algorithm lmt"]["expected bytes"] == "640 B a round, 7.68 kB in all"


def test_a_preset_takes_the_given_constants_and_keeps_its_promise():
    entry = {"name": "d-nss", "preset": "theory", "epsilon": 0.05}
    given = small.run(entry, constants={"smoothness": 5.0}, rounds=0)
    assert given.info["scenario"]["algorithm"][0]["step_size"] == 0.1
    assert small.run(entry, rounds=30).metrics["grad_norm_sq"].iloc[-1] < 0.05**2


def test_known_sigmas_allocate_without_a_probe():
    entry = {"name": "d-nss", "step_size": 0.1, "batch_size": 20, "sigmas": "injected"}
    results = small.run(entry, rounds=1, problem={"noise": [1.0, 2.0, 3.0]}, topology={"agents": 3})
    assert results.agents["samples"].tolist() == [10, 20, 30]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"round": 3}, "unknown key 'round'; did you mean 'rounds'"),
        ({"network": {"latancy": "1ms"}}, "network: unknown key 'latancy'; did you mean 'latency'"),
        ({"network": {"latency": "5Mbit/s"}}, "network.latency: 'Mbit/s' is not a unit of time"),
        ({"network": {"latency": "-5ms"}}, "network.latency: cannot be negative"),
        ({"algorithm": [DSGD | {"step_size": True}]}, "step_size should be a number, not true"),
        ({"rounds": -1}, "rounds: should be greater than or equal to 0, not -1"),
        ({"algorithm": [{"name": "lmtt"}]}, "unknown algorithm 'lmtt'; did you mean 'lmt'"),
        ({"algorithm": [{"name": "lmt"}]}, "algorithm lmt: step_size: is required"),
        ({"algorithm": [DSGD | {"stepsize": 1}]}, "did you mean 'step_size'"),
        ({"algorithm": [DSGD | {"step_size": math.nan}]}, "step_size: should be a finite number"),
        ({"algorithm": [DSGD | {"step_size": []}]}, "its lists give no run"),
        ({"algorithm": [DSGD, DSGD]}, "two are called 'dsgd'"),
        ({"algorithm": []}, "algorithm: should not be empty"),
        ({"algorithm": [DSGD | {"codec": "topk"}]}, "did you mean 'top-k'"),
        ({"algorithm": [DSGD | {"codec": "sign"}]}, "compression.* would do: choco-sgd, beer"),
        ({"algorithm": [{"name": "relaysum", "step_size": 1}]}, "needs a fixed tree"),
        (
            {"topology": {"graph": "random-matching"}, "algorithm": [DSGD | {"name": "lmt"}]},
            "changing W.*dsgt",
        ),
        (
            {
                "faults": {"outage": 0.1},
                "algorithm": [DSGD | {"name": "gt-sa", "accelerated": True}],
            },
            "changing W",
        ),
        ({"topology": {"agents": 141}}, "141"),
        ({"metric": "acuracy"}, "did you mean 'accuracy'"),
        ({"problem": {"loss": "logistc"}}, "did you mean 'logistic'"),
        ({"problem": {"noise": [1.0]}}, "1 sigmas for 7 agents"),
        ({"sweep": {"topology.agent": [3]}}, "did you mean 'agents'"),
        ({"problem": {"noise": {"low": 0, "high": 1}}}, "noise.low: should be greater than 0"),
        ({"faults": {"burst": 10**30}}, "faults.burst: should be less"),
        ({"algorithm": [{"name": "lmt", "preset": "theory", "epsilon": 1e-200}]}, "overflow"),
        ({"sweep": {"seed": 3}}, "sweep.seed: should be a list"),
        ({"trials": 10**5, "sweep": {"seed": [1, 2]}}, "more than 100,000 runs"),
        (
            {
                "topology": {"agents": 10**4},
                "data": {"source": "synthetic", "features": 10**7, "density": 1e-7},
            },
            "GiB of memory",
        ),
    ],
)
def test_bad_input_is_refused_by_name_before_anything_is_written(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        gossipnet.run(small.tables() | changes, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_all_points_of_a_sweep_stop_on_the_same_default_metric():
    results = small.run(sweep={"problem.l2": [0.1, 0]}, stop={"error": 1e-9})
    assert {point["scenario"]["metric"] for point in results.info["points"]} == {"agent_loss"}
    assert results.summary().attrs == {"metric": "agent_loss", "target": 1e-9}


def test_a_preset_cut_short_and_swept_targets_are_noted():
    preset = {"name": "d-nss", "preset": "theory", "epsilon": 0.5}
    notes = " ".join(small.run(preset, rounds=1, sweep={"target": [0.1, 0.2]}).notes)
    assert "promise needs" in notes
    assert "targets differ" in notes


def test_a_small_participation_leaves_one_agent_working():
    assert small.run(faults={"participation": 0.01}).metrics["samples"].iloc[-1] == 12


def test_resuming_notices_another_function_in_a_scripts_base_class(tmp_path):
    class Sine(Algorithm):
        async def step(self, agent, s):
            return State(x=np.sin(s.x))

    class Cosine(Algorithm):
        async def step(self, agent, s):
            return State(x=np.cos(s.x))

    def run(base):
        class Mine(base):
            pass

        gossipnet.run(small.tables(Mine), "vector", out=tmp_path, resume=True, report=False)

    run(Sine)
    run(Sine)
    assert not (tmp_path / "set-aside").exists()
    run(Cosine)
    assert (tmp_path / "set-aside").exists()


def test_a_missing_await_is_named():
    class Hasty(Algorithm):
        async def step(self, agent, s):
            return State(x=agent.mix(s.x))

    with pytest.raises(RunError, match="`await` is missing"):
        small.run(Hasty)


@pytest.mark.parametrize("blocks", [False, True])
def test_numpy_scalars_keep_their_type_through_a_checkpoint(blocks):
    class Drifting(Algorithm):
        rowwise = blocks

        async def start(self, agent):
            return State(x=agent.x0, drift=np.float32(1.1), on=np.True_)

        async def step(self, agent, s):
            return State(x=s.x + s.drift * s.on, drift=s.drift * 1.01, on=~s.on)

    check_algorithm(Drifting())


def test_the_automatic_target_is_not_met_at_the_start():
    summary = small.run(DSGD | {"step_size": 2e-2}).summary()
    assert summary.loc[0, "round"] > 0
