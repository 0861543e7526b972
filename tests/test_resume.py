"""Continuing a results folder."""

from pathlib import Path

import pytest
from processes import SCENARIO, TROUBLED, contents, lab_fixture, run, tables, undisturbed  # noqa: F401

from gossipnet import InputError, RunError

pytestmark = pytest.mark.usefixtures("lab")


def test_rounds_and_trials_can_be_added_in_any_runtime_and_worker_count():
    more = [
        {"name": "choco-sgd", "step_size": 0.05, "codec": "sign"},
        {"name": "d-nss-vr", "step_size": 0.05, "batch_size": 12},
        {"name": "scaffold", "step_size": 0.05},
    ]
    scenario = SCENARIO | {"algorithm": SCENARIO["algorithm"] + more}
    run(scenario | {"rounds": 10}, "vector")
    run(scenario | {"rounds": 21}, workers=4, resume=True)
    run(scenario | {"rounds": 30, "trials": 2}, resume=True)
    run(scenario | {"trials": 3}, "vector", resume=True)
    assert tables("out") == undisturbed(scenario | {"trials": 3})


def test_a_sweep_with_faults_continues_side_by_side():
    scenario = SCENARIO | {
        "algorithm": [{"name": "dsgd", "step_size": [0.05, 0.1]}],
        "faults": {"outage": 0.2, "pause": 0.1, "burst": 4},
        "network": SCENARIO["network"] | {"barrier": "neighbors"},
        "sweep": {"topology.agents": [4, 6]},
    }
    run(scenario | {"rounds": 10})
    run(scenario | {"trials": 2}, resume=True, jobs=2)
    assert tables("out") == undisturbed(scenario | {"trials": 2})


def test_a_target_met_only_in_the_last_round_does_not_stop_a_longer_run():
    steady = {"name": "dsgt", "step_size": 0.01, "batch_size": "full"}
    scenario = SCENARIO | {"evaluate_every": 6, "algorithm": [steady]}
    error = run(scenario | {"rounds": 20}, "vector", out=None).metrics["distance_sq"].iloc[-1]
    scenario |= {"stop": {"error": float(error) * 1.001}}
    assert run(scenario | {"rounds": 20}, "vector").runs["status"][0] == "reached target"
    assert run(scenario, "vector", resume=True).runs["round"][0] == 24
    assert tables("out") == undisturbed(scenario)


def test_a_failed_run_goes_on_once_its_cause_is_gone():
    Path("once").write_text("1 / 0")
    with pytest.raises(RunError):
        run(TROUBLED, "vector")
    run(TROUBLED, "vector", resume=True)
    assert tables("out") == undisturbed(TROUBLED)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"rounds": 59}, "rounds was 60 and is now 59"),
        ({"network.latency": "6ms"}, "network.latency was"),
    ],
)
def test_a_changed_scenario_is_refused_by_name(change, message):
    run(SCENARIO, "vector")
    before = contents("out")
    with pytest.raises(InputError, match=message):
        run(SCENARIO, "vector", resume=True, set=change)
    assert contents("out") == before


def test_changed_data_is_refused():
    rows = "".join(f"{i % 2} 1:{i} 2:1\n" for i in range(1, 13))
    Path("rows.svm").write_text(rows)
    scenario = TROUBLED | {"rounds": 2, "data": {"source": "rows.svm"}}
    run(scenario, "vector")
    Path("rows.svm").write_text(rows.replace("1:12", "1:13"))
    with pytest.raises(InputError, match="the data's content changed"):
        run(scenario, "vector", resume=True)


def test_a_finished_study_is_left_as_it_is_and_waits_for_no_worker():
    run(SCENARIO, "vector")
    before = contents("out")
    remote = {"listen": "127.0.0.1:0", "secret": "s" * 16, "join_timeout": 0.1}
    run(SCENARIO, resume=True, **remote)
    with pytest.raises(InputError, match="already holds results"):
        run(SCENARIO)
    assert contents("out") == before
