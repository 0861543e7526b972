"""Users' text loses no rows, and a damaged or missing file is rebuilt or refused by name."""

import ast
import errno
import fcntl
import shutil
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest
import small
from processes import contents

import gossipnet
from gossipnet import InputError
from gossipnet.store.records import TABLES
from gossipnet.testing import assert_same

TABLES_OF_THE_STUDY = small.tables({"name": "dsgt", "step_size": 0.1}, agent_errors=True)


def run(folder, tables=TABLES_OF_THE_STUDY, jobs=1):
    return gossipnet.run(tables, "vector", out=folder, resume=True, report=False, jobs=jobs)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return run(tmp_path_factory.mktemp("sound"))


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-40]),
    "flipped": lambda path: flip(path),
}


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def damaged(sound, tmp_path, pattern, damage):
    folder = shutil.copytree(sound.folder, tmp_path / "results")
    (path,) = folder.glob(pattern)
    DAMAGE[damage](path)
    return folder, path


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", [*(f"{t}.csv" for t in TABLES), "models/*", "*/*.network"])
def test_what_can_be_rebuilt_is(sound, tmp_path, pattern, damage):
    folder, path = damaged(sound, tmp_path, pattern, damage)
    assert_same(sound, gossipnet.load(folder))
    assert gossipnet.load(folder).links.equals(sound.links)
    run(folder)
    if path.suffix == ".npz":
        (checkpoint,) = folder.glob("*/*.checkpoint")
        checkpoint.unlink()
        assert_same(sound, gossipnet.load(folder))
    else:
        assert path.read_bytes() == (sound.folder / path.relative_to(folder)).read_bytes()


USES = {
    "run.json": lambda results: results,
    "runs/*": lambda results: results.metrics,
    "*/*.trace": lambda results: results.reprice({"latency": "1s"}),
    "*/*.checkpoint": lambda results: results.state("dsgt"),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", USES)
def test_the_rest_is_refused_by_name_and_nothing_more_is_lost(sound, tmp_path, pattern, damage):
    folder, path = damaged(sound, tmp_path, pattern, damage)
    with pytest.raises(InputError, match=path.name):
        USES[pattern](gossipnet.load(folder))
    before = contents(folder)
    if (path.suffix, damage) != (".checkpoint", "missing"):
        with pytest.raises(InputError, match=path.name):
            run(folder)
        assert contents(folder) == before
    if pattern != "run.json":  # As the message advises:
        (folder / "checkpoints/0-dsgt-trial0.checkpoint").unlink(missing_ok=True)
        assert_same(sound, run(folder))


@pytest.mark.parametrize("jobs", [1, 2])
def test_no_text_loses_rows(tmp_path, jobs):
    names = ["slow links\n(80 ms)", 'a,"b"\r', "", "=1+1", "100%s", "NA", "\u2028é"]
    cases = [{"name": name, "rounds": 12 if at else 3000} for at, name in enumerate(names)]
    tables = small.tables(sweep={"cases": cases})
    run(tmp_path, tables, jobs)
    expected = [name for at, name in enumerate(names) for _ in range(13 if at else 3001)]
    for _ in range(2):  # As written, and as a resume writes it again.
        written = pd.read_csv(tmp_path / "rounds.csv", keep_default_na=False)
        assert [name.removeprefix("'") for name in written["case"]] == expected
        assert run(tmp_path, tables).rounds["case"].tolist() == expected


class Late(gossipnet.Algorithm):
    async def step(self, agent, s):
        if agent.round >= 10:
            agent.record(late=agent.round)
        return s


def test_the_csv_files_equal_the_tables_also_when_a_column_appears_late(tmp_path):
    methods = {"name": "dsgd", "step_size": 0.1}, Late()
    results = run(tmp_path, small.tables(*methods, trials=2, agent_errors=True))
    assert results.metrics["late"].count() == 4
    for name in TABLES:
        written = pd.read_csv(tmp_path / f"{name}.csv")
        pd.testing.assert_frame_equal(
            results.table(name)[list(written)], written, check_dtype=False
        )


def test_a_key_that_is_newer_than_a_folder_matters_only_away_from_its_default(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("stored") / "format-1", tmp_path / "old")
    scenario = gossipnet.Scenario.load(Path(__file__).with_name("stored") / "scenario.toml")
    with pytest.raises(InputError, match='weighting was null and is now "rows"'):
        run(folder, scenario.with_values({"problem.weighting": "rows"}))
    assert run(folder, scenario.with_values({"problem.weighting": "agents"})).info["format"] == 2


@pytest.mark.parametrize("lacking", [["flock"], ["flock", "lockf"]])
def test_a_file_system_without_locks(sound, tmp_path, monkeypatch, lacking):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    for name in lacking:
        monkeypatch.setattr(fcntl, name, unsupported)
    assert_same(sound, run(tmp_path))


def test_no_import_forms_a_cycle_even_inside_a_function():
    root, imports = Path(gossipnet.__file__).parent, nx.DiGraph()
    modules = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in root.rglob("*.py")
    }
    for module, path in modules.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module in modules:
                inner = [f"{node.module}.{alias.name}" for alias in node.names]
                imports.add_edges_from((module, x if x in modules else node.module) for x in inner)
    assert list(nx.simple_cycles(imports, length_bound=12)) == []
    layers = ["store", "analysis", "report", "results"]
    places = {
        m: layers.index(p) for m in modules if (p := m.partition(".")[2].split(".")[0]) in layers
    }
    upward = [(a, b) for a, b in imports.edges if places.get(a, 9) < places.get(b, -1)]
    assert upward == []
