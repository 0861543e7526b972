"""The closing table under default settings, on studies where a naive reading goes wrong."""

import warnings

import numpy as np
import pytest
import small
from pytest import approx
from typer.testing import CliRunner

import gossipnet
from gossipnet import Algorithm, Scenario, State
from gossipnet.analysis.answer import Answer
from gossipnet.analysis.comparison import Comparison
from gossipnet.cli.commands import app
from gossipnet.report.tables import as_html
from gossipnet.testing import assert_same

DATA = {"source": "synthetic", "rows": 240, "features": 6, "scale": "unit-norm"}


def run(*algorithms, runtime="vector", **tables):
    scenario = {
        "data": DATA | {"partition": "sorted"},
        "problem": {"l2": 0.05},
        "topology": {"agents": 6},
        "algorithm": list(algorithms),
    }
    return gossipnet.run(scenario | tables, runtime, jobs=1)


def method(name, step_size, batch_size="full", **more):
    return {"name": name, "step_size": step_size, "batch_size": batch_size} | more


def winners(results, **goal):
    return results.summary(**goal).query("winner")["algorithm"].tolist()


def test_an_untrained_torch_net_does_not_win():
    pytest.importorskip("torch")
    results = run(
        method("local-dsgd", [0.001, 0.1], 16),
        rounds=60,
        data={"scale": "max-abs", "test_fraction": 0.2},
        problem={"loss": "torch", "hidden": [32, 32]},
        topology={"agents": 4},
    )
    summary = results.summary()
    assert (results.metric, winners(results)) == ("agent_loss", ["local-dsgd step_size=0.1"])
    assert summary["agent_test_accuracy"].tolist() == [approx(0.1, abs=0.1), approx(0.95, abs=0.04)]
    assert "test accuracy" in results.to_latex().replace("\\\\", " ")


def test_learning_on_unscaled_data_counts_although_the_agents_disagree():
    results = run(method("dsgt", [1e-5, 1e-3], 1), rounds=1000, data={}, problem={}, topology={})
    assert winners(results) == ["dsgt step_size=0.001"]


class Alone(Algorithm):
    async def step(self, agent, s):
        return State(x=agent.descend(s.x, 0.5, 1))


def test_a_method_that_sends_nothing_does_not_compete():
    results = run(Alone(batch_size="full"), method("dsgd", 0.5), rounds=60, data=DATA)
    loose = 0.9 * results.metrics["distance_sq"].iloc[0]
    assert results.summary(loose)["verdict"].tolist() == ["reached", "reached"]
    assert winners(results, target=loose) == ["dsgd"]
    assert "for never mixing: Alone" in results.answer(loose)


def test_token_gossip_on_like_data_neither_wins_nor_sets_the_target():
    token = method(
        "choco-sgd", 0.5, 1, consensus_step_size=1e-9, codec={"name": "top-k", "count": 1}
    )
    tables = {
        "data": {"source": "synthetic", "rows": 20_000, "features": 50, "scale": "unit-norm"},
        "problem": {},
        "network": {"bandwidth": "100kbit/s"},
        "stop": {"time": "5s"},
    }
    results, without = (
        run(token, method("dsgd", 0.5, 1), **tables),
        run(method("dsgd", 0.5, 1), **tables),
    )
    assert results.summary()["final"].is_monotonic_increasing  # Alone, its agents get further.
    assert winners(results) == ["dsgd"]
    assert results.summary().attrs == without.summary().attrs


def test_a_run_that_spent_all_its_time_short_of_the_target_has_not_reached_it():
    slow = {"network": {"latency": "20ms"}, "stop": {"time": "1s"}}
    results = run(method("dsgt", 0.1), method("lmt", 0.3), **slow)
    assert results.summary()["verdict"].tolist() == ["not reached", "reached"]


def test_a_method_that_never_mixes_does_not_win():
    alone = {"consensus_step_size": 1e-9, "codec": {"name": "top-k", "count": 1}}
    results = run(
        method("choco-sgd", 0.5, 8, **alone),
        method("dsgd", 0.5, 8),
        rounds=300,
        data=DATA,
        problem={"nonconvex": 0.01},
        network={"bandwidth": "10kbit/s"},
    )
    assert results.summary()["verdict"].tolist() == ["not reached", "reached"]


def test_agent_loss_is_the_mean_loss_of_the_agents_own_models():
    random = np.random.default_rng(0)
    features, labels = random.normal(size=(60, 3)), random.normal(size=60)
    tables = {
        "rounds": 5,
        "data": {"source": (features, labels), "partition": "sorted"},
        "problem": {"loss": "least-squares", "l2": 0.3, "reference": False},
    }
    results = run(method("local-dsgd", 0.1, 2), **tables)
    models = results.models["local-dsgd"]
    losses = np.square(models @ features.T - labels).mean() / 2 + 0.15 * np.square(models).sum(1)
    own = results.metrics.iloc[-1]
    assert own["agent_loss"] == approx(losses.mean(), rel=1e-12)
    assert own["agent_loss"] > 1.01 * own["loss"]


def test_on_large_data_agent_loss_is_estimated_closely():
    random = np.random.default_rng(0)
    features, labels = random.normal(size=(40_000, 3)), random.normal(size=40_000)
    results = run(
        method("local-dsgd", 0.1, 1),
        rounds=5,
        metric="agent_loss",
        data={"source": (features, labels), "partition": "sorted"},
        problem={"loss": "least-squares"},
    )
    last = results.metrics.iloc[-1]
    exact = np.square(results.models["local-dsgd"] @ features.T - labels).mean() / 2
    assert last["agent_loss"] - last["loss"] == approx(exact - last["loss"], rel=0.1)


def test_noise_that_touches_the_target_neither_reaches_it_nor_stops_the_run():
    entry = method("dsgd", 3.0, 1)
    errors = run(entry, data=DATA, metric="grad_norm_sq").metrics["grad_norm_sq"]
    target = float(errors.min()) * 1.01
    assert errors.tail(20).median() > 3 * target
    results = run(entry, data=DATA, metric="grad_norm_sq", stop={"error": target})
    assert results.summary()[["status", "verdict"]].values.tolist() == [["done", "not reached"]]


class Erupts(Algorithm):
    async def step(self, agent, s):
        x = await agent.average(s.x - 4 * agent.gradient(s.x, agent.sample("full")))
        return State(x=x * (1e3 if agent.round > 100 else 1))


def test_a_diverged_run_never_wins():
    results = run(Erupts(), method("dsgt", 0.5), rounds=300, target=0.01)
    assert results.metrics.query("algorithm == 'Erupts'")["distance_sq"].min() < 1e-10
    assert results.summary()["status"].tolist() == ["diverged", "done"]
    assert results.answer().startswith("Only dsgt reaches")
    assert set(results.winner_map().query("winner")["algorithm"]) == {"dsgt"}


def test_poor_methods_change_neither_the_target_nor_the_winner():
    good = [method("led", 0.3, 1), method("lmt", 0.05, 16)]
    poor = [method(name, 0.1, 1) for name in ("dsgd", "local-dsgd", "choco-sgd")]
    few, many = run(*good), run(*good, *poor)
    assert few.summary().attrs == many.summary().attrs
    assert winners(few) == winners(many) == ["lmt"]


def test_a_looser_level_is_shown_where_another_method_wins_it():
    results = run(method("dsgt", 1.5, 4, label="hasty"), method("dsgt", 0.3, label="exact"))
    assert winners(results) == ["exact"]
    assert "looser" not in results.answer(target=1e-9)
    results = run(method("dsgt", 1.5, 40, label="hasty"), method("dsgt", 0.3, 40, label="calm"))
    assert "At a looser level the answer differs. hasty reaches" in results.answer()


def test_a_sweep_over_poor_step_sizes_does_not_move_the_target():
    alone = run(method("dsgt", 0.5), rounds=200)
    swept = run(method("dsgt", 0.5), rounds=200, sweep={"algorithm.step_size": [0.01, 0.5]})
    assert swept.summary().attrs == alone.summary().attrs


def test_without_real_progress_there_is_no_winner():
    results = run(method("dsgd", 1e-6), method("dsgt", 1e3), rounds=100)
    assert results.answer().startswith("No method made real progress")
    assert winners(results) == [] and np.isnan(results.summary().attrs["target"])


@pytest.mark.parametrize("rounds", [5, 47, 333])
def test_the_cost_is_within_ten_percent_of_evaluating_every_round(rounds):
    entry = method("dsgt", 0.2)
    every = run(entry, rounds=400, evaluate_every=1).metrics.set_index("round")
    found = run(entry, rounds=400).summary(every.loc[rounds, "distance_sq"]).iloc[0]
    assert rounds <= found["round"] <= 1.05 * rounds


def test_coarse_evaluation_gives_a_tie_and_not_the_wrong_order():
    entries = [method("dsgt", 0.2, label="slower"), method("dsgt", 0.25, label="faster")]
    assert winners(run(*entries, rounds=200), target=0.5) == ["faster"]
    coarse = run(*entries, rounds=200, evaluate_every=100)
    assert winners(coarse, target=0.5) == ["slower", "faster"]
    assert " tie: " in coarse.answer(0.5)


def test_a_run_cut_short_is_unknown_on_a_network_where_it_could_win():
    entries = method("led", 0.02, local_steps=100), method("exact-diffusion", 0.3)
    tables = {"stop": {"time": "6s"}, "target": 1e-4}
    results = run(*entries, network={"latency": "100ms", "compute": "10us"}, **tables)
    assert results.summary()["verdict"].tolist() == ["reached", "not reached"]
    assert winners(results) == ["led"]

    fresh = run(*entries, network={"latency": "100us", "compute": "10us"}, rounds=2000, **tables)
    assert winners(fresh) == ["exact-diffusion"]
    repriced = results.summary(network={"latency": "100us"})
    assert repriced[["verdict", "winner"]].values.tolist() == [["reached", 0], ["unknown", 0]]
    table = results.winner_map(["100us", "100ms"], ["1Gbit/s"]).set_index(
        ["algorithm", "latency_s"]
    )
    assert table.loc["exact-diffusion", "verdict"].tolist() == ["unknown", "not reached"]
    assert table.loc["led", "winner"].tolist() == [False, True]
    words = ["reprice", str(results.folder), "--set", "network.latency=100us"]
    assert "The winner is unknown" in CliRunner().invoke(app, words).output


def test_a_combined_report_says_in_what_its_folders_differ(tmp_path):
    def folder(name, **tables):
        return (
            run(method("dsgt", 0.5, label=name), rounds=50, **tables).save(tmp_path / name).stored
        )

    far, near, twin = folder("far", network={"latency": "50ms"}), folder("near"), folder("twin")
    page = as_html(Answer(Comparison([far, near]), None, None))
    assert "not like for like: the folders differ in network.latency." in page
    assert "network.latency is 50ms in far, 1ms in near" in page
    assert Comparison([near, twin]).notes == []


class Summed(gossipnet.Loss):
    def value(self, x, rows, labels):
        return np.square(rows @ x - labels).mean() / 2

    def gradient(self, x, rows, labels):
        return (rows @ x - labels) @ rows


class Worried(Algorithm):
    async def step(self, agent, s):
        warnings.warn(f"worry {agent.round}", stacklevel=1)
        return s


@pytest.mark.parametrize("runtime", ["vector", "actors"])
def test_every_warning_reaches_the_notes_and_the_page(runtime):
    results = run(Worried(), runtime=runtime, rounds=60, problem={"loss": Summed})
    for text in (" ".join(results.notes), results._repr_html_()):
        assert "Summed.gradient is not the gradient of its value" in text
        assert all(f"UserWarning: worry {round}" in text for round in range(1, 61))


def test_a_budget_without_rounds_is_spent_in_full():
    results = run(method("dsgd", 0.1, 1), stop={"samples": 6 * 2500 + 5})
    assert results.runs[["status", "round"]].values.tolist() == [["spent budget", 2500]]
    capped = run(method("dsgd", 0.1, 1), stop={"samples": 6 * 2500}, rounds=250)
    assert capped.notes == ["dsgd: ended after its 250 rounds with 10% of the budget spent"]


def test_a_schedule_spans_the_rounds_that_the_budget_pays_for():
    results = run(method("dsgd", 0.1, 1, schedule="cosine"), stop={"samples": 6 * 70})
    assert results.info["scenario"]["algorithm"][0]["decay_rounds"] == 70


class Uneven(Algorithm):
    async def step(self, agent, s):
        agent.record(number=agent.round)
        g = agent.gradient(s.x, agent.sample(100 if agent.round % 3 == 0 else 1))
        return State(x=await agent.mix(s.x - 0.1 * g))


@pytest.mark.parametrize(
    ("runtime", "last"), [*(("vector", last) for last in (2, 5, 8, 11, 74)), ("actors", 11)]
)
def test_no_run_is_credited_with_more_than_its_budget(runtime, last):
    """The next round would be a large one. Spans begin at rounds 1, 3 and 11 or so."""
    whole = run(Uneven(), rounds=last, evaluate_every=7)
    budget = whole.metrics["samples"].iloc[-1] + 6 * 99
    stopped = run(Uneven(), runtime=runtime, stop={"samples": budget}, evaluate_every=7)
    assert stopped.runs["status"].tolist() == ["spent budget"]
    assert_same(whole, stopped)
    assert whole.agents.equals(stopped.agents)


def test_a_budget_too_small_for_a_round_or_for_the_start():
    results = run(method("dsgd", 1.0), method("dsgt", 1.0), stop={"samples": 100}, target=1e9)
    assert results.runs["status"].tolist() == ["spent budget", "over budget"]
    assert results.runs["round"].tolist() == [0, 0]
    assert results.summary()["verdict"].tolist() == ["reached", "not reached"]
    assert all("alone costs more than the budget" in note for note in results.notes)


def test_a_run_that_spends_nothing_of_its_only_limit_ends():
    results = run({"name": "gossip"}, stop={"samples": 1e6})
    assert results.runs["round"].tolist() == [1000]
    assert "spends nothing of the budget" in results.notes[0]


def steps_at_points(sweep, changes):
    entries = [{"name": name, "step_size": 0.1} for name in ("led", "dsgd")]
    scenario = Scenario(**small.tables(*entries, sweep=sweep)).with_values(changes)
    points = [point.scenario.tables["algorithm"] for point in scenario.points()]
    return [[entry["step_size"] for entry in entries] for entries in points]


@pytest.mark.parametrize(
    ("sweep", "key", "expected"),
    [
        ({"cases": [{"algorithm.led.step_size": 5}]}, "algorithm.led.step_size", [[9, 0.1]]),
        ({"cases": [{"algorithm": {"step_size": 5}}]}, "algorithm.led.step_size", [[9, 5]]),
        ({"cases": [{"algorithm.led.step_size": 5}, {}]}, "algorithm.step_size", [[9, 9]] * 2),
        ({"algorithm.step_size": [4, 5]}, "algorithm.0.step_size", [[9, 4], [9, 5]]),
        ({"algorithm.step_size": [4, 5]}, "algorithm.step_size", [[9, 9]]),
        ({"algorithm.led.step_size": [4, 5]}, "algorithm.step_size", [[9, 9]]),
    ],
)
def test_set_wins_over_a_sweep(sweep, key, expected):
    assert steps_at_points(sweep, {key: 9}) == expected


def test_set_wins_over_a_swept_table_and_a_case_can_clear_one():
    def dropped(sweep, **changes):
        tables = small.tables(faults={"drop": 0.5}, sweep=sweep)
        rounds = gossipnet.run(tables, "vector", set=changes).rounds
        return (rounds.groupby(next(iter(sweep)).removesuffix("s"))["dropped"].sum() > 0).to_dict()

    cases = {"cases": [{}, {"faults": {}}]}
    assert dropped(cases) == {"1": True, "2": False}
    assert dropped(cases, **{"faults.drop": 0.2}) == {"1": True, "2": True}
