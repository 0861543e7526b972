"""Studies that are edited and resumed, and trials that redraw their conditions."""

import pandas as pd
import pytest
import small

import gossipnet
from gossipnet import InputError

DSGD = {"name": "dsgd", "step_size": 0.1}
DSGT = {"name": "dsgt", "step_size": 0.05}
LMT = {"name": "lmt", "step_size": 0.02}
RANDOM_GRAPH = {"graph": "erdos-renyi", "agents": 7}


def resumed(out, *methods, **changes):
    """The results, and the labels that played any round."""
    played = set()
    tables = small.tables(*methods, **changes)
    results = gossipnet.run(
        tables,
        "vector",
        out=out,
        resume=out.exists(),
        report=False,
        callback=lambda row: played.add(row["algorithm"]),
    )
    assert_same(results, gossipnet.run(tables, "vector"))
    written = pd.read_csv(out / "metrics.csv", float_precision="round_trip")
    assert list(written["loss"]) == list(results.metrics["loss"])
    return results, played


def assert_same(found, expected):
    for name in ("metrics", "rounds", "agents", "links"):
        own = (
            r.table(name).drop(columns=["wall_s", "run"], errors="ignore")
            for r in (found, expected)
        )
        pd.testing.assert_frame_equal(*own)


def test_only_what_is_new_runs_and_nothing_finished_is_lost(tmp_path):
    out = tmp_path / "out"
    resumed(out, DSGD, DSGT, trials=2)
    assert resumed(out, LMT, DSGT, DSGD, trials=2)[1] == {"lmt"}
    assert resumed(out, LMT | {"label": "ours"}, DSGT, DSGD, trials=2)[1] == set()
    assert not (out / "set-aside").exists()

    results, played = resumed(out, LMT, DSGT | {"step_size": 0.01}, trials=2)
    assert played == {"dsgt"}
    assert "algorithm.dsgt.step_size was 0.05 and is now 0.01" in results.notes[0]
    assert "dsgd was removed" in results.notes[0]
    assert_same(gossipnet.load(out / "set-aside/1"), small.run(DSGT, DSGD, trials=2))
    assert resumed(out, DSGD, DSGT, LMT, trials=2)[1] == set()


def test_a_sweep_gains_and_loses_values(tmp_path):
    out, key = tmp_path / "out", "topology.agents"
    resumed(out, DSGD)
    assert resumed(out, DSGD, sweep={key: [7]})[1] == set()
    first = resumed(out, DSGD, sweep={key: [5, 7]})[0].metrics
    results, _ = resumed(out, DSGD | {"step_size": [0.1, 0.2]}, sweep={key: [4, 5]})
    kept = results.metrics.query("algorithm == 'dsgd step_size=0.1' and `topology.agents` == 5")
    assert list(kept["wall_s"]) == list(first[first[key] == 5]["wall_s"])
    assert list(results.reprice({})["emulated_s"]) == list(results.metrics["emulated_s"])
    assert list(gossipnet.load(out / "set-aside/1").runs[key]) == [7]


def test_an_edit_to_one_methods_file_reruns_only_that(tmp_path):
    file, out = tmp_path / "mine.py", tmp_path / "out"
    code = """
import gossipnet

class Mine(gossipnet.Algorithm):
    async def step(self, agent, s):
        return gossipnet.State(x=await agent.mix(s.x - 0.1 * agent.gradient(s.x)))
"""
    mine = {"name": f"{file}:Mine"}
    file.write_text(code)
    resumed(out, DSGD, mine)
    file.write_text(code.replace("0.1", "0.25"))
    assert resumed(out, DSGD, mine)[1] == {"Mine"}
    assert list(gossipnet.load(out / "set-aside/1").models) == ["Mine"]


@pytest.mark.parametrize("sweep", ["", 'sweep = { "topology.agents" = [4, 5] }'])
def test_a_baseline_tuned_later_joins_the_same_panels(tmp_path, sweep):
    file, out = tmp_path / "study.toml", tmp_path / "out"
    entry = '\n[[algorithm]]\nname = "{}"  # why\nstep_size = 0.01\n'
    head = f"# Mine.\nrounds = 20\ntune.evaluations = 4\nproblem.loss = 'quadratic'\n{sweep}\n"
    file.write_text(head + entry.format("dsgd"))
    first = gossipnet.tune(file, out=file).winners
    before = gossipnet.run(file, "vector", out=out, report=False).metrics
    file.write_text(file.read_text() + entry.format("dsgt"))
    second = gossipnet.tune(file, out=file, only="dsgt").winners
    results = gossipnet.run(file, "vector", out=out, resume=True, report=False)

    assert file.read_text().startswith(head)
    assert file.read_text().count("# why") == 2
    assert results.swept == (["topology.agents"] if sweep else [])
    assert list(results.metrics.query("algorithm == 'dsgd'")["wall_s"]) == list(before["wall_s"])
    for place, point in enumerate(results.info["points"]):
        used = [method["step_size"] for method in point["scenario"]["algorithm"]]
        assert used == [first["step_size"][place], second["step_size"][place]] != [0.01, 0.01]


def test_tuning_in_place_writes_nothing_but_winners(tmp_path):
    file = tmp_path / "study.toml"
    head = "tune.evaluations = 2\nproblem.loss = 'quadratic'\n[[algorithm]]\nname = 'dsgd'\n"
    file.write_text(head + "step_size = 0.01\nbatch_size = 'full'\n")
    gossipnet.tune(file, out=file, samples=200)
    assert file.read_text().startswith(head) and "stop" not in file.read_text()
    with pytest.raises(InputError, match="has another topology"):
        gossipnet.tune(gossipnet.Scenario.load(file).with_values({"topology.agents": 4}), out=file)


def test_values_for_single_points_are_used_and_their_lack_is_said():
    method = DSGD | {"at": [{"where": {"topology.agents": 4}, "step_size": 0.3}]}
    results = small.run(method, sweep={"topology.agents": [4, 5]})
    assert [p["scenario"]["algorithm"][0]["step_size"] for p in results.info["points"]] == [
        0.3,
        0.1,
    ]
    assert results.notes == ["dsgd: its `at` has no values for topology.agents = 5"]
    with pytest.raises(InputError, match="the sweep has no keys"):
        small.run(method)


def test_several_folders_load_as_one(tmp_path):
    for name, method in (("a", DSGD), ("b", DSGT)):
        resumed(tmp_path / name, method)
    both, truth = gossipnet.load([tmp_path / "a", tmp_path / "b"]), small.run(DSGD, DSGT)
    assert both.answer() == truth.answer()
    assert (both.models["dsgt"] == truth.models["dsgt"]).all()
    with pytest.raises(InputError, match="needs `out`"):
        both.report()


def test_each_trial_has_its_own_graph_which_all_methods_share(tmp_path):
    out, varied = tmp_path / "out", {"topology": RANDOM_GRAPH, "vary": ["graph"]}
    resumed(out, DSGD, trials=2, **varied)
    results, _ = resumed(out, DSGD, LMT, trials=4, **varied)
    links = results.links.groupby(["algorithm", "trial"])
    graphs = {key: frozenset(zip(own["source"], own["target"], strict=True)) for key, own in links}
    assert len(set(graphs.values())) == 4
    assert all(graphs["dsgd", trial] == graphs["lmt", trial] for trial in range(4))
    assert len(results.summary()) == 2
    first = results.metrics.query("algorithm == 'lmt' and trial == 0")
    assert list(first["loss"]) == list(small.run(LMT, topology=RANDOM_GRAPH).metrics["loss"])

    slow = small.run(DSGD, LMT, trials=4, network={"bandwidth": "1Mbit/s"}, **varied)
    repriced = results.reprice({"bandwidth": "1Mbit/s"})
    assert list(repriced["emulated_s"]) == list(slow.metrics["emulated_s"])


def test_a_default_that_follows_the_graph_is_not_its_value_in_the_first_trial(tmp_path):
    out, varied = tmp_path / "out", {"topology": RANDOM_GRAPH, "vary": ["graph"], "trials": 3}
    first = resumed(out, LMT, **varied)[0].runs["momentum"][0]
    assert resumed(out, LMT | {"momentum": float(first)}, **varied)[1] == {"lmt"}
    tuned = gossipnet.tune(small.tables(LMT, tune={"evaluations": 3}, **varied), jobs=1)
    assert "momentum" not in tuned.scenario.tables["algorithm"][0]


@pytest.mark.parametrize(("part", "column"), [("partition", "loss"), ("network", "emulated_s")])
def test_vary_redraws_what_it_names_and_nothing_else(part, column):
    results = small.run(
        DSGD | {"batch_size": "full"},
        trials=3,
        vary=[part],
        data=small.tables()["data"] | {"partition": "iid"},
        network={"latency": {"uniform": ["1ms", "50ms"]}},
    )
    last = results.metrics.query("round == 12")[["loss", "emulated_s"]].nunique()
    assert last.to_dict() == {"loss": 1, "emulated_s": 1} | {column: 3}
    first = results.metrics.query("round == 0")["distance_sq"]
    assert first.max() == pytest.approx(first.min())  # The rows are the same.


def test_a_note_says_when_there_is_nothing_to_redraw():
    assert "nothing random" in small.run(trials=2, vary=["graph"]).notes[0]


def test_a_callback_sees_every_row_and_can_stop_a_run(tmp_path):
    seen, tables = [], small.tables(DSGD, DSGT, rounds=20_000, evaluate_every=100)

    def watch(row):
        seen.append(row["loss"])
        return row["algorithm"] == "dsgd"

    out = {"out": tmp_path / "out", "report": False}
    stopped = gossipnet.run(tables, "vector", jobs=1, callback=watch, **out)
    assert list(stopped.runs["status"]) == ["interrupted", "done"]
    assert seen == list(stopped.metrics["loss"])
    assert_same(
        gossipnet.run(tables, "vector", resume=True, **out), gossipnet.run(tables, "vector")
    )
