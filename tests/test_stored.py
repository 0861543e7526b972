"""Results and checkpoints of every released format still open, re-price and resume."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import gossipnet
from gossipnet.store.records import FORMAT

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_folder_opens_and_goes_on(version, tmp_path):
    folder = shutil.copytree(STORED / f"format-{version}", tmp_path / "results")
    old = gossipnet.load(folder)
    assert (len(old.rounds), len(old.agents), len(old.links)) == (10, 6, 8)
    assert old.models["lmt"].shape == old.state("d-nss")["x"].shape == (3, 2)
    assert old.reprice({})["emulated_s"].tolist() == pytest.approx(
        old.metrics["emulated_s"].tolist()
    )

    longer = gossipnet.Scenario.load(STORED / "scenario.toml").replacing(rounds=8)
    resumed = gossipnet.run(longer, "vector", out=folder, resume=True, report=False)
    tables = (
        run.metrics.drop(columns="wall_s") for run in (resumed, gossipnet.run(longer, "vector"))
    )
    pd.testing.assert_frame_equal(*tables, rtol=1e-9)
