import math
from itertools import pairwise

import pytest

import gossipnet
from gossipnet.errors import InputError
from gossipnet.study.search import Attempt, Search
from gossipnet.study.tuning import tune


def searched(score, start, grid=None, budget=40, valid=lambda values: True, margin=0.0):
    search = Search(start, grid or {}, valid, budget, margin, shares={"momentum"})
    while asked := search.propose():
        for values in asked:
            affordable = values.get("batch_size", 1) < 2000
            found = score(**values) if affordable else math.inf
            search.tried.append(Attempt(values, found, affordable=affordable))
    return search


def away(value, best):
    return math.log(value / best) ** 2


@pytest.mark.parametrize("best", [1e-5, 0.03, 700.0])
def test_finds_a_distant_step_in_few_evaluations(best):
    search = searched(lambda step_size: away(step_size, best), {"step_size": 0.1}, budget=16)
    assert search.best[0]["step_size"] == pytest.approx(best, rel=0.2)


@pytest.mark.parametrize(("key", "power"), [("batch_size", 1), ("local_steps", -1)])
def test_follows_a_diagonal_valley(key, power):
    def score(step_size, **count):
        return 50 * away(step_size, (count[key] / 4) ** power) + away(count[key], 256)

    assert searched(score, {"step_size": 1.0, key: 4}, budget=24).best[0][key] == 256


@pytest.mark.parametrize(("start", "best"), [(0.1, 0.005), (0.5, 0.99), (0.0, 0.9)])
def test_momentum_is_searched_finely_near_both_ends(start, best):
    def score(momentum):
        return away(momentum / (1 - momentum), best / (1 - best)) if momentum else 100

    found = searched(score, {"momentum": start}).best[0]["momentum"]
    assert found / (1 - found) == pytest.approx(best / (1 - best), rel=0.15)


def test_keeps_to_its_budget_and_to_valid_values_and_never_repeats():
    search = searched(
        lambda step_size, codec: -step_size - len(codec),
        {"step_size": 0.1},
        {"codec": ["sign", "top-k"]},
        budget=9,
        valid=lambda values: values["step_size"] <= 1,
    )
    tried = [tuple(values.values()) for values, *_ in search.tried]
    assert len(tried) == len(set(tried)) == 9
    assert 0.7 < search.best[0]["step_size"] <= 1
    assert search.best[0]["codec"] == "top-k"


def test_a_value_that_differs_only_by_rounding_is_not_tried_again():
    search = searched(lambda momentum: away(momentum, 0.007), {"momentum": 0.1})
    tried = sorted(values["momentum"] for values, *_ in search.tried)
    assert min(high / low for low, high in pairwise(tried)) > 1.05


def test_retreats_from_a_start_that_diverges_and_overspends():
    def score(step_size, batch_size):
        return math.inf if step_size > 0.01 else 1.0

    assert searched(score, {"step_size": 100.0, "batch_size": 4000}).best[1] == 1


def test_a_negligible_gain_is_not_chased():
    search = searched(
        lambda gossip_rounds: 1 + 0.5**gossip_rounds, {"gossip_rounds": 2}, margin=0.01
    )
    assert search.best[0] == {"gossip_rounds": 8}


def averaging(**tables):
    """Exact gradients of |x - a|^2/2, for which a step of 1 lands on the optimum."""
    return {
        "rounds": 5,
        "evaluate_every": 1,
        "data": {"source": "synthetic", "rows": 40, "features": 3},
        "problem": {"loss": "average"},
        "topology": {"agents": 4},
        "tune": {"evaluations": 8},
        "algorithm": [{"name": "centralized-sgd", "step_size": 16.0, "batch_size": "full"}],
    } | tables


def test_finds_the_known_best_step_and_writes_a_scenario_that_runs(tmp_path):
    tuned = tune(averaging(), out=tmp_path / "best.toml", jobs=1)
    assert tuned.winners["step_size"].tolist() == [1.0]
    assert len(tuned.attempts) == 8
    metrics = gossipnet.run(tmp_path / "best.toml", "vector").metrics
    assert metrics["distance_sq"].iloc[-1] < 1e-20
    with pytest.raises(InputError, match="already exists"):
        tune(averaging(), out=tmp_path / "best.toml")


@pytest.mark.parametrize(
    ("budget", "free"),
    [
        ({}, set()),
        ({"samples": 200}, {"batch_size"}),
        ({"bytes": "20kB"}, {"gossip_rounds"}),
        ({"time": "1s"}, {"batch_size", "gossip_rounds"}),
    ],
)
def test_tunes_only_what_the_budget_charges_for(budget, free):
    method = {"name": "gt-sa", "step_size": 0.5, "batch_size": 2, "gossip_rounds": 1}
    tuned = tune(averaging(algorithm=[method], tune={"evaluations": 1}), jobs=1, **budget)
    assert set(tuned.winners) == {"algorithm", "distance_sq", "step_size"} | free


def test_each_point_is_tuned_and_keeps_its_swept_value():
    method = {"name": "fedavg", "step_size": 0.25, "batch_size": "full"}
    given = averaging(algorithm=[method], sweep={"algorithm.local_steps": [1, 3]})
    points = tune(given, samples=1000, jobs=1).scenario.points()
    entries = [point.scenario.tables["algorithm"][0] for point in points]
    assert [(e["local_steps"], e["step_size"]) for e in entries] == [(1, 1.0), (3, 1.0)]


def test_winners_override_the_values_of_a_case():
    case = {"algorithm.centralized-sgd.step_size": 4.0, "algorithm.step_size": 0.25}
    (point,) = tune(averaging(sweep={"cases": [case]}), jobs=1).scenario.points()
    assert point.scenario.tables["algorithm"][0]["step_size"] == 1.0


def test_an_unknown_parameter_is_refused():
    with pytest.raises(InputError, match=r"tune\.parameters.*step_size"):
        tune(averaging(tune={"parameters": ["stepsize"]}))


def logistic(*algorithms, **tables):
    return {
        "rounds": 100,
        "data": {"source": "synthetic", "rows": 120, "features": 5, "scale": "unit-norm"},
        "problem": {"l2": 0.02},
        "topology": {"agents": 6},
        "algorithm": list(algorithms),
    } | tables


@pytest.mark.parametrize("problem", [{"l2": 0.02}, {"nonconvex": 0.01}])
def test_a_start_that_is_a_million_times_off_finds_the_same_step(problem):
    near = tune(logistic({"name": "dsgd", "step_size": 0.3}, problem=problem), jobs=1)
    (best,) = near.winners["step_size"]
    entries = [
        {"name": "dsgd", "label": str(factor), "step_size": best * factor} for factor in (1e-6, 1e6)
    ]
    far = tune(logistic(*entries, problem=problem), jobs=1)
    assert far.winners["step_size"].tolist() == pytest.approx([best] * 2, rel=0.1)
    assert far.notes == near.notes == []


@pytest.mark.parametrize(
    ("entry", "key"),
    [({"name": "beer", "codec": "sign"}, "consensus_step_size"), ({"name": "admm"}, "penalty")],
)
def test_a_methods_own_parameters_move(entry, key):
    entry = entry | {"step_size": 0.5, "batch_size": "full", key: 1e-7}
    data = logistic()["data"] | {"partition": "sorted"}
    everything = tune(logistic(entry, data=data), jobs=1).winners.iloc[0]
    step_alone = tune(logistic(entry, data=data, tune={"parameters": ["step_size"]}), jobs=1)
    assert everything[key] > 1e-3
    assert everything["distance_sq"] < step_alone.winners["distance_sq"][0] / 100


class Undeclared(gossipnet.Algorithm):
    eta: float

    async def step(self, agent, s):
        return gossipnet.State(x=await agent.average(s.x - self.eta * agent.gradient(s.x)))


class Declared(Undeclared):
    tunable = ("eta",)


def test_a_users_method_declares_what_moves_or_is_told_that_nothing_did():
    entries = [method(eta=1e-4, batch_size="full") for method in (Undeclared, Declared)]
    tuned = tune(averaging(algorithm=entries, tune={}), jobs=1)
    assert tuned.winners["eta"][1] == 1
    assert tuned.notes[0] == "Undeclared: nothing was tuned"
    assert "Undeclared: eta stayed as given" in tuned.notes[1] and len(tuned.notes) == 2


def test_a_best_value_at_an_edge_and_a_search_cut_short_are_noted():
    entry = {"name": "centralized-sgd", "step_size": [0.1, 0.3], "batch_size": "full"}
    assert tune(averaging(algorithm=[entry]), jobs=1).notes == [
        "centralized-sgd: step_size = 0.3 lies at an edge: it is the largest value tried"
    ]
    hasty = averaging(algorithm=[entry | {"step_size": 0.01}], tune={"evaluations": 2})
    assert "not over after 2 attempts" in tune(hasty, jobs=1).notes[0]


@pytest.mark.parametrize("start", [1e-8, 1.0, 1e6])
def test_crosses_a_plateau_of_a_parameter_that_divides_the_step(start):
    def score(step_size, epsilon):
        shape = min(away(epsilon, 0.5), 1 + 1e-3 * away(epsilon, 0.5))
        return 1 + away(step_size / (0.1 + epsilon), 0.3) + shape

    search = searched(score, {"step_size": 0.1, "epsilon": start}, budget=100, margin=0.01)
    assert search.best.score < 1.2


def test_a_scale_that_diverges_when_small_is_searched_upwards():
    search = searched(
        lambda rho: 1 + away(rho, 0.15) if rho > 0.01 else math.inf, {"rho": 1e-8}, budget=60
    )
    assert search.best.values["rho"] == pytest.approx(0.15, rel=0.2)
