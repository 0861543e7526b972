"""Results and checkpoints of every released format still open, report, re-price and resume."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from processes import contents

import gossipnet
from gossipnet.report import canvas
from gossipnet.store import migration
from gossipnet.store.records import FORMAT

STORED = Path(__file__).with_name("stored")
VARIED = STORED / "varied"


def assert_same_metrics(found, expected):
    tables = (results.metrics.drop(columns="wall_s") for results in (found, expected))
    pd.testing.assert_frame_equal(*tables, rtol=1e-9)


@pytest.mark.parametrize("version", [*range(1, FORMAT + 1), "2-ideal"])
def test_a_stored_folder_opens_and_goes_on(version, tmp_path):
    """The scenario of "2-ideal" has no network.transport, like that of format 1."""
    folder = shutil.copytree(STORED / f"format-{version}", tmp_path / "results")
    old = gossipnet.load(folder)
    assert (len(old.rounds), len(old.agents), len(old.links)) == (10, 6, 8)
    assert old.models["lmt"].shape == old.state("d-nss")["x"].shape == (3, 2)
    assert old.reprice({})["emulated_s"].tolist() == pytest.approx(
        old.metrics["emulated_s"].tolist()
    )

    longer = gossipnet.Scenario.load(STORED / "scenario.toml").replacing(rounds=8)
    resumed = gossipnet.run(longer, "vector", out=folder, resume=True, report=False)
    then = {"network.transport": "ideal"} if version in (1, "2-ideal") else {}
    assert_same_metrics(resumed, gossipnet.run(longer, "vector", set=then))


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(VARIED / "format-1", tmp_path / "results")


def resume(folder, rounds):
    scenario = gossipnet.Scenario.load(VARIED / "scenario.toml").replacing(rounds=rounds)
    return gossipnet.run(scenario, "vector", out=folder, resume=True, report=False, jobs=1)


def test_reading_format_1_gives_its_numbers_and_changes_nothing(folder, monkeypatch):
    before, results = contents(folder), gossipnet.load(folder)
    for name in ("metrics", "rounds", "agents", "links"):
        written = pd.read_csv(folder / f"{name}.csv")
        pd.testing.assert_frame_equal(
            results.table(name)[list(written)], written, check_dtype=False
        )
    assert contents(folder) == before
    monkeypatch.setattr(canvas.Sheet, "encoded", lambda self, format: b"figure")
    assert "grad_norm_sq" in results.report().read_text()


def test_format_1_resumes_under_its_own_defaults_and_never_under_other_rules(folder):
    before = contents(folder)
    with pytest.raises(gossipnet.InputError, match=r"2-scaffold.* held no model.*remove it"):
        resume(folder, 25)
    assert contents(folder) == before
    for run in ("2-scaffold", "4-scaffold"):
        (folder / f"checkpoints/{run}-trial0.checkpoint").unlink()
    with pytest.raises(gossipnet.InputError, match=r"5-Mine.* other rules for deadlines"):
        resume(folder, 25)
    (folder / "checkpoints/5-Mine-trial0.checkpoint").unlink()

    before = contents(folder)
    resume(folder, 20)
    resumed = resume(folder, 25)
    then = {"rounds": 25, "evaluate_every": 10, "metric": "grad_norm_sq"}
    then |= {"network.transport": "ideal", "network.routed": False}
    assert_same_metrics(resumed, gossipnet.run(VARIED / "scenario.toml", "vector", set=then))
    assert contents(folder / migration.BACKUP) == before


def test_a_migration_that_is_cut_off_loses_nothing(folder):
    original = gossipnet.load(folder)
    migration.install(original.stored.source, folder)  # run.json, the last step, is still the old.
    assert_same_metrics(gossipnet.load(folder), original)
    assert_same_metrics(resume(folder, 13), original)


def test_damage_in_format_1_is_named(folder):
    trace = folder / "checkpoints/1-Mine-trial0.trace"
    trace.write_bytes(trace.read_bytes()[:-9])
    with pytest.raises(gossipnet.InputError, match=f"{trace} is damaged"):
        gossipnet.load(folder).reprice({})
    (folder / "rounds.csv").write_text("".join((folder / "rounds.csv").open().readlines()[:9]))
    with pytest.raises(gossipnet.InputError, match=r"rounds\.csv lacks rows"):
        gossipnet.load(folder)


@pytest.mark.parametrize("name", ["agents", "links"])
def test_totals_that_format_1_lost_are_made_again(folder, name):
    whole = gossipnet.load(folder).table(name)
    lines = (folder / f"{name}.csv").read_text().splitlines(keepends=True)
    (folder / f"{name}.csv").write_text("".join(lines[:3]))
    pd.testing.assert_frame_equal(gossipnet.load(folder).table(name), whole, check_dtype=False)


def test_a_torch_run_of_format_1_goes_on_as_its_release_would_have(tmp_path):
    nn = pytest.importorskip("torch").nn
    folder = shutil.copytree(STORED / "torch/format-1", tmp_path / "results")
    stand_in = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    old = gossipnet.load(folder)
    bias = old.module("dsgd", model=stand_in)[2].bias.tolist()
    assert bias == pytest.approx(old.models["dsgd"].mean(0)[-3:])
    keys = {"out": folder, "resume": True, "report": False}
    for rounds in (6, 8):
        resumed = gossipnet.run(
            STORED / "torch/scenario.toml", "vector", set={"rounds": rounds}, **keys
        )
    last = resumed.metrics[["loss", "grad_norm_sq", "consensus_error", "samples"]].iloc[-1]
    assert last.tolist() == pytest.approx([1.0495027, 0.2098832, 8.416367e-5, 16], rel=1e-4)
