"""The manual's examples run, its tables follow the code, and the bundled scenarios work."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gossipnet
from gossipnet import Algorithm, Scenario
from gossipnet.data import DataTable
from gossipnet.network.table import FaultTable, NetworkTable, Stragglers
from gossipnet.problems.table import ProblemTable
from gossipnet.study import tables
from gossipnet.study.catalogue import methods_markdown
from gossipnet.study.scenario import bundled_scenarios
from gossipnet.topology import TopologyTable

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
DOWNLOADS = ("a9a", "w8a", "mnist", "cifar10")


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path):
    """A block that opens with "# name.ext" is a file. The python and sh blocks run in order."""
    text, script = page.read_text(), ""
    if page.stem == "torch":
        pytest.importorskip("torch")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, code in BLOCK.findall(text):
        named = re.match(r"# (\w+\.(py|toml))\n", code)
        if named:
            (tmp_path / named[1]).write_text(code)
        elif language == "toml":
            (tmp_path / "part.toml").write_text(code)
            part = Scenario.load(tmp_path / "part.toml")
            entries = part.tables.get("algorithm", [{"name": "lmt", "step_size": 0.1}])
            assert all(
                point.scenario.table() for point in part.replacing(algorithm=entries).points()
            )
        elif language == "sh":
            subprocess.run(["sh", "-ec", code], cwd=tmp_path, env=env, check=True)
        elif language == "python":
            script += code
    (tmp_path / "examples.py").write_text(script)
    subprocess.run([sys.executable, "examples.py"], cwd=tmp_path, env=env, check=True)

    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_table_of_methods_is_the_generated_one():
    assert methods_markdown() in (ROOT / "docs/methods.md").read_text()


@pytest.mark.parametrize(
    ("page", "models"),
    [
        ("scenarios", [tables.ScenarioTable, tables.StopTable, tables.ConstantsTable, Algorithm]),
        ("scenarios", [tables.TuneTable]),
        ("data", [DataTable]),
        ("problems", [ProblemTable]),
        ("topology", [TopologyTable]),
        ("network", [NetworkTable, Stragglers, FaultTable]),
    ],
)
def test_every_key_is_in_the_reference(page, models):
    quoted = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / f"docs/{page}.md").read_text()))
    keys = {key for model in models for key in model.model_fields} - {"options"}
    assert keys - set(re.findall(r"\w+", quoted)) == set()


def test_every_torch_key_is_in_the_reference():
    pytest.importorskip("torch")
    text = (ROOT / "docs/torch.md").read_text()
    keys = [*gossipnet.TorchLoss.model_fields, *gossipnet.Optimizer.model_fields]
    assert [key for key in keys if f"| `{key}` |" not in text] == []


@pytest.mark.parametrize("name", bundled_scenarios())
def test_a_bundled_scenario_runs(name):
    """Its first and last points, briefly, with stand-ins for what must be downloaded."""
    points = Scenario.load(name).points()
    for point in (points[0], points[-1])[: len(points)]:
        scenario = point.scenario.replacing(rounds=2, trials=1)
        if scenario.tables.get("problem", {}).get("loss") == "torch":
            pytest.importorskip("torch")
        if scenario.tables.get("data", {}).get("source") in DOWNLOADS:
            scenario = scenario.replacing(data={"source": "synthetic", "scale": "unit-norm"})
        assert set(gossipnet.run(scenario, "vector").runs["status"]) == {"done"}


def test_the_quickstart_teaches_what_it_says():
    summary = gossipnet.run("quickstart", "vector").summary().set_index("algorithm")
    assert summary["emulated_s"].idxmin() == "lmt"
    assert summary["samples"].idxmin() == summary["round"].idxmin() == "d-nss"
    assert summary.loc["dsgd", "reached"] == 0
