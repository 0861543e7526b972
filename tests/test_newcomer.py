"""`new`, `list`, `watch`, the schema, and help."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import jsonschema
import pytest
import small

import gossipnet
from gossipnet.study import catalogue, watching
from gossipnet.study.scenario import bundled_scenarios
from gossipnet.study.schema import schema_text


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(schema_text())
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


@pytest.mark.parametrize("name", bundled_scenarios())
def test_the_schema_accepts_a_bundled_scenario(validator, name):
    validator.validate(tomllib.loads(bundled_scenarios()[name].read_text()))


@pytest.mark.parametrize(
    "change",
    [
        {"round": 5},
        {"vary": ["graf"]},
        {"topology": {"agent": 5}},
        {"problem": {"l2": "some"}},
        {"algorithm": [{"name": "lmt", "stepsize": 0.1}]},
    ],
)
def test_the_schema_finds_a_slip(validator, change):
    assert validator.is_valid(small.tables())
    assert not validator.is_valid(small.tables(**change))


def test_every_listed_name_is_explained():
    for names in catalogue.names().values():
        for name in set(names) - {"torch"}:
            assert all(facts for _, facts in catalogue.details(name))


@pytest.mark.slow
@pytest.mark.parametrize("like", [[], ["--like", "geant"]])
def test_a_new_scenario_runs_and_replaces_nothing(tmp_path, like):
    assert small.command("new", "mine/a", *like, cwd=tmp_path).returncode == 0
    results = gossipnet.run(tmp_path / "mine/a.toml", "vector", set={"rounds": 2})
    assert set(results.runs["status"]) == {"done"}
    again = small.command("new", "mine/a.toml", cwd=tmp_path)
    assert (again.returncode, "already exists" in again.stderr) == (2, True)


@pytest.mark.slow
def test_help_hints_and_completion(tmp_path):
    assert "--resume" in small.command("run", "-h", cwd=tmp_path).stdout
    assert "did you mean 'quickstart'" in small.command("run", "quikstart", cwd=tmp_path).stderr
    asking = {
        "_GOSSIPNET_COMPLETE": "complete_bash",
        "COMP_WORDS": "gossipnet run quick",
        "COMP_CWORD": "2",
    }
    line = [Path(sys.executable).with_name("gossipnet")]
    done = subprocess.run(line, env=os.environ | asking, cwd=tmp_path, capture_output=True)
    assert done.stdout.split() == [b"quickstart"]


@pytest.mark.slow
def test_watch_shows_a_study_while_it_runs_and_ends_with_it(tmp_path):
    frames = []

    def look(row):
        if row["algorithm"] == "dsgt" and not frames:
            frames.append(small.command("watch", "out", "--once", cwd=tmp_path).stdout)

    tables = small.tables(*({"name": name, "step_size": 0.1} for name in ("dsgd", "dsgt")))
    results = gossipnet.run(tables, "vector", out=tmp_path / "out", report=False, callback=look)
    last = small.command("watch", "out", cwd=tmp_path).stdout
    assert "running" in frames[0]
    assert "2 of 2 runs finished" in last
    assert f"dsgt: {results.metrics['distance_sq'].iloc[-1]:.4g} in round 12" in last


def test_redirected_progress_is_lines_with_the_error(monkeypatch, capsys):
    monkeypatch.setattr(watching, "FIRST_LINE_SECONDS", 0)
    results = gossipnet.run(small.tables(), "vector", progress=True)
    first = capsys.readouterr().err.splitlines()[0]
    shown = float(first.partition("dsgd: round")[2].partition("distance_sq ")[2])
    assert pytest.approx(shown, rel=1e-3) in list(results.metrics["distance_sq"])
