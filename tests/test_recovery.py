"""Local runs whose processes are killed, stopped or interrupted."""

import json
import os
import resource
import signal
import stat
from pathlib import Path

import matrix_world
import pytest
from processes import (
    SCENARIO,
    TROUBLED,
    ending,
    has_checkpoint,
    lab_fixture,  # noqa: F401
    run,
    tables,
    undisturbed,
    until,
)

import gossipnet
from gossipnet import InputError, RunError

pytestmark = pytest.mark.slow

LONG = SCENARIO | {"rounds": 150, "trials": 3}
ENDLESS = SCENARIO | {"rounds": 10**8}
WORKERS, SWEEP = ("--workers", 3), ("--jobs", 2)
FAULTS = [
    ("worker", WORKERS, "running"),
    ("checkpoint", WORKERS, "running"),
    ("worker", SWEEP, "running"),
    ("coordinator", WORKERS, "starting"),
    ("coordinator", SWEEP, "running"),
    ("coordinator", WORKERS, "running"),
    ("launcher", WORKERS, "running"),
    ("checkpoint", SWEEP, "running"),
    ("worker", WORKERS, "starting"),
    ("worker", SWEEP, "starting"),
    ("coordinator", SWEEP, "starting"),
]


ASYNCHRONOUS = SCENARIO | {
    "rounds": 100,
    "network": SCENARIO["network"] | {"compute": {"uniform": ["1ms", "8ms"]}},
    "faults": {"drop": 0.2, "pause": 0.1, "join": [{"agents": [2], "round": 30}]},
    "algorithm": [{"name": name, "step_size": 0.02} for name in matrix_world.ASYNCHRONOUS],
}
STUDIES = {"in rounds": LONG, "asynchronous": ASYNCHRONOUS}


@pytest.fixture(scope="module", params=STUDIES)
def study(request):
    return STUDIES[request.param], gossipnet.run(STUDIES[request.param], "vector", jobs=1)


@pytest.mark.parametrize("seed", range(int(os.environ.get("GOSSIPNET_FAULT_CASES", 4))))
def test_a_kill_at_a_random_moment_changes_no_result(study, lab, seed):
    scenario, long_results = study
    victim, placement, moment = FAULTS[seed % len(FAULTS)]
    size = sum(map(os.path.getsize, long_results.folder.glob("runs/*.rows"))) * (
        moment == "running"
    )
    saboteur = map(str, (Path(__file__).with_name("saboteur.py"), victim, seed, size))
    status, errors = ending(lab.command("run", scenario, *placement, program=saboteur))
    assert Path("struck").exists()
    assert status == (-signal.SIGKILL if victim in ("coordinator", "checkpoint") else 0), errors
    lab.assert_clean()
    if status:
        run(scenario, ("vector", "actors")[seed % 2], resume=True, jobs=1)
    elif (victim, placement, moment) == FAULTS[0]:
        assert "killed by signal 9" in " ".join(gossipnet.load("out").notes)
    assert tables("out") == tables(long_results.folder)
    assert not list(Path("out").rglob("*.partial"))


@pytest.mark.parametrize("options", [{"workers": 2}, {"jobs": 2}], ids=str)
def test_a_stopped_process_is_replaced(lab, options):
    scenario = TROUBLED | {"trials": 2}
    expected = undisturbed(scenario)
    Path("once").write_text("os.kill(os.getpid(), signal.SIGSTOP)")
    assert "went on from" in " ".join(run(scenario, timeout=1, **options).notes)
    assert tables("out") == expected
    lab.assert_clean(0)


def test_a_long_computation_is_not_death_even_if_it_holds_the_gil(lab):
    Path("once").write_text("time.sleep(1.5); ctypes.PyDLL(None).sleep(2)")
    results = run(TROUBLED, workers=2, timeout=1, restarts=0)
    assert list(results.runs["status"]) == ["done"]
    assert results.rounds["wall_s"].max() > 3


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("1 / 0", r"agent 4, round 20: ZeroDivisionError"),
        ("os._exit(7)", r"exited with status 7 while running agent 4 in round 20, after 3 rest"),
    ],
)
def test_an_algorithm_that_always_fails_is_named(lab, trouble, message):
    Path("trouble").write_text(trouble)
    with pytest.raises(RunError, match=message):
        run(TROUBLED, workers=2)
    lab.assert_clean(0)
    assert gossipnet.load("out").info["status"] == "failed"


def test_a_crash_in_a_sweep_is_named_and_the_other_runs_finish(lab):
    Path("trouble").write_text("os._exit(7)")
    methods = [*TROUBLED["algorithm"], {"name": "dsgd", "step_size": [0.1, 0.2]}]
    with pytest.raises(RunError, match=r"1 of 3 runs failed.* running agent 4 in round 20"):
        run(SCENARIO | {"algorithm": methods}, jobs=2)
    lab.assert_clean(0)
    assert list(gossipnet.load("out").runs["status"]) == ["failed", "done", "done"]


def test_a_file_that_is_edited_during_a_study_is_noticed(lab):
    Path("once").write_text("open('trouble.py', 'a').write('# edited')")
    with pytest.raises(InputError, match=r"trouble\.py on .* is not the file that the run began"):
        run(TROUBLED | {"trials": 2}, workers=1)


def test_a_busy_folder_is_refused_and_ctrl_c_leaves_readable_results(lab):
    process = lab.command("run", ENDLESS, "--workers", 2, start_new_session=True)
    until(has_checkpoint)
    (private,) = lab.temporary.iterdir()
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    assert len(list(private.iterdir())) > 6
    assert not any(each.net_connections("inet") for each in lab.processes())
    with pytest.raises(InputError, match="another run is writing to out"):
        run(ENDLESS, resume=True)
    run(SCENARIO, out="beside", workers=2)
    assert tables("beside") == undisturbed(SCENARIO)

    os.killpg(process.pid, signal.SIGINT)
    assert ending(process) == (130, "interrupted; continue with --resume --out out\n")
    lab.assert_clean(0)
    results = gossipnet.load("out")
    assert results.info["status"] == results.runs["status"][0] == "interrupted"
    assert list(results.rounds["round"]) == list(range(len(results.rounds)))
    assert len(results.summary()) == 2


def test_ctrl_c_is_quiet_when_the_worker_is_a_thread(lab):
    process = lab.command("run", ENDLESS | {"algorithm": SCENARIO["algorithm"][:1]}, "--jobs", 1)
    until(Path("out/rounds.csv").exists)
    process.send_signal(signal.SIGINT)
    assert ending(process) == (130, "interrupted; continue with --resume --out out\n")


def test_workers_deep_in_a_computation_end_with_their_coordinator(lab):
    Path("once").write_text("ctypes.PyDLL(None).sleep(600)")
    process = lab.command("run", TROUBLED, "--workers", 2)
    until(lambda: not Path("once").exists())
    process.kill()
    lab.assert_clean()


def test_a_full_disk_ends_the_run_and_it_can_be_resumed(lab):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (75_000, 75_000))

    status, errors = ending(lab.command("run", LONG, "--jobs", 1, preexec_fn=limit_files))
    assert status == 1
    assert "cannot write to out" in errors and "--resume" in errors
    assert json.loads(Path("out/run.json").read_text())["status"] == "failed"
    assert Path("out/rounds.csv").read_text().endswith("\n")
    run(LONG, "vector", resume=True, jobs=1)
    assert tables("out") == undisturbed(LONG)
