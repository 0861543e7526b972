"""Attacks and aggregators: by hand, as matrix forms, and against each other."""

import networkx as nx
import numpy as np
import pytest
import small
from matrix_forms import SETTINGS
from matrix_world import FEATURES, GRAPH, HESSIANS, OFFSETS, TARGETS, D, N, World, run
from numpy.testing import assert_allclose
from pytest import approx

import gossipnet
from gossipnet import Aggregator, Algorithm, Attack, Condition, InputError, RunError, State
from gossipnet.robust.aggregators import ClippedGossip, NearestNeighbors, TrimmedMean
from gossipnet.testing import assert_same, check_algorithm

OWN = np.array([1.0, 1.0])
VALUES = np.array([[4.0, 5.0], [1.0, 2.0], [0.0, 0.0], [-11.0, 6.0], [3.0, 1.0]])
"""At distances 5, 1, none, 13 and 2."""
WEIGHTS, ARRIVED = np.array([0.1, 0.2, 0.3, 0.13, 0.25]), np.array([1, 1, 0, 1, 1], bool)
DSGD = {"name": "dsgd", "step_size": 0.05}


@pytest.mark.parametrize(
    ("aggregator", "expected"),
    [
        (TrimmedMean(), [(1 + 1 + 3) / 3, (1 + 2 + 5) / 3]),
        (TrimmedMean(faulty=0), [-2 / 5, 3]),
        (TrimmedMean(faulty=3), OWN),
        (NearestNeighbors(), [9 / 4, 9 / 4]),
        (NearestNeighbors(faulty=2), [5 / 3, 4 / 3]),
        (NearestNeighbors(faulty=9), OWN),
        (ClippedGossip(), [1 + 0.3 - 0.6 + 0.5, 1 + 0.4 + 0.2 + 0.25]),
        (ClippedGossip(radius=1), [1 + 0.06 - 0.12 + 0.25, 1 + 0.08 + 0.2 + 0.05]),
        (ClippedGossip(faulty=4), OWN),
    ],
)
def test_an_aggregator_by_hand(aggregator, expected):
    assert_allclose(aggregator.combine(OWN, VALUES, WEIGHTS, ARRIVED), expected)


@pytest.mark.parametrize("aggregator", [TrimmedMean(), NearestNeighbors(), ClippedGossip()])
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf, 1e300])
def test_no_number_gets_through(aggregator, poison):
    values = VALUES.copy()
    values[3] = poison
    with np.errstate(all="ignore"):
        assert np.abs(aggregator.combine(OWN, values, WEIGHTS, ARRIVED)).max() < 6


def forged(attack, W, Z, i, liars):
    heard = np.flatnonzero(W[i])
    honest, lying = np.setdiff1d(heard, liars), np.intersect1d(heard, liars)
    seen = Z.copy()
    if i in liars or not len(lying):
        return seen
    if attack == "sign-flip":
        seen[lying] = -Z[lying]
    elif attack == "alie":
        seen[lying] = Z[honest].mean(0) - 1.5 * Z[honest].std(0)
    else:
        seen[lying] = Z[i] - W[i, honest] @ (Z[honest] - Z[i]) / W[i, lying].sum()
    return seen


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("attack", ["sign-flip", "alie", "dissensus"])
def test_dsgd_under_attack_equals_its_matrix_form(attack, robust):
    world, X, liars, honest = World(), np.zeros((N, D)), [1, 3], [0, 2, 4, 5]
    for _ in world.rounds(15):
        Z = X - 0.05 * world.G(X)
        for i in range(N):
            seen = forged(attack, world.W, Z, i, liars)
            heard = sorted(np.flatnonzero(world.W[i]), key=lambda j: np.linalg.norm(seen[j] - Z[i]))
            X[i] = seen[heard[:-1]].mean(0) if robust else world.W[i] @ seen
    table = {"step_size": 0.05, "batch_size": 2, "aggregator": "nna" if robust else None}
    results = run({"dsgd": table}, 15, faults={"byzantine": {"agents": liars, "attack": attack}})
    assert_allclose(results.models["dsgd"], X, atol=1e-12)
    optimum = np.linalg.solve(HESSIANS[honest].sum(0), OFFSETS[honest].sum(0))
    error = np.square(X[honest] - optimum).sum(1).mean()
    assert results.metrics["distance_sq"].iloc[-1] == approx(error)
    assert results.metrics["wire_bytes"].iloc[-1] == 15 * 2 * len(GRAPH.edges) * (32 + 8 * D)


def test_label_flip_equals_flipped_data():
    flipped = TARGETS.copy()
    flipped[2] = TARGETS.min() + TARGETS.max() - TARGETS[2]
    table, faults = {"dsgd": {"step_size": 0.05}}, {"agents": [2], "attack": "label-flip"}
    expected = run(table, 10, data={"source": (FEATURES.reshape(-1, D), flipped.ravel())})
    found = run(table, 10, faults={"byzantine": faults})
    assert_allclose(found.models["dsgd"], expected.models["dsgd"], atol=1e-12)


@pytest.mark.parametrize(("attack", "share"), [("sign-flip", 1), ("dissensus", 0)])
def test_a_server_is_deceived_too(attack, share):
    table = {"centralized-sgd": {"step_size": 0.1, "batch_size": "full"}}
    faults = {"byzantine": {"agents": [2], "attack": attack}}
    step = 0.1 * (OFFSETS.sum(0) - 2 * OFFSETS[2]) / N
    model = run(table, 1, noise=0.0, faults=faults).models["centralized-sgd"][0]
    assert_allclose(model, share * step, atol=1e-14)


@pytest.mark.parametrize("name", ["dsgt", "admm", "choco-sgd", "ad-psgd", "r-fast", "fedbuff"])
def test_any_method_feels_an_attack(name):
    def error(attack):
        faults = {"byzantine": {"agents": [0], "attack": attack}}
        table = SETTINGS.get(name, {"step_size": 0.02}) | {"batch_size": 12}
        return run({name: table}, 150, noise=0.0, faults=faults).metrics["distance_sq"].iloc[-1]

    assert not error({"name": "sign-flip", "strength": 8}) < 2 * error("none")


@pytest.mark.parametrize("aggregator", ["trimmed-mean", "clipped-gossip", "nna"])
def test_aggregators_withstand_what_ruins_the_mean(aggregator):
    methods = [
        DSGD | {"batch_size": 8},
        DSGD | {"batch_size": 8, "aggregator": aggregator, "label": "r"},
    ]
    faults = {"byzantine": {"agents": [0], "attack": {"name": "sign-flip", "strength": 10}}}
    data = {"source": "synthetic", "rows": 2000, "features": 6, "partition": "iid"}
    topology = {"graph": "complete", "agents": 8}
    results = small.run(*methods, rounds=400, faults=faults, topology=topology, data=data)
    plain, robust = results.summary()["final"]
    assert robust < 0.05 * results.metrics["distance_sq"][0] < 0.1 * plain


class Noise(Attack):
    scale: float = 1.0

    def forge(self, victim):
        return self.scale * np.random.default_rng(victim.seed).normal(size=victim.sent.shape)


class Median(Aggregator):
    def combine(self, own, values, weights, arrived):
        assert not values[~arrived].any()
        return np.median([own, *values[arrived]], axis=0)


class ByHand(Algorithm):
    tolerates = frozenset(Condition)

    async def step(self, agent, s):
        x = agent.descend(s.x, 0.05, 1)
        values, arrived = await agent.gather(x)
        assert len(values) == len(agent.neighbors)
        return State(x=np.median([x[0], *values[arrived]], axis=0)[None])


def test_gather_shows_what_an_aggregator_sees():
    faults = {"drop": 0.3, "byzantine": {"agents": [2], "attack": Noise(scale=3)}}
    models = small.run(ByHand, DSGD | {"aggregator": Median}, faults=faults).models
    assert_allclose(models["ByHand"], models["dsgd"], rtol=0, atol=0)


@pytest.mark.slow
def test_users_own_run_everywhere(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gossipnet\nclass Zero(gossipnet.Attack):\n"
        "    def forge(self, victim): return 0 * victim.own\n"
    )
    for attack in (Noise, f"{tmp_path}/mine.py:Zero"):
        faults = {"drop": 0.3, "byzantine": {"agents": [2], "attack": attack}}
        check_algorithm(DSGD | {"aggregator": Median(), "codec": "float32"}, faults=faults)


@pytest.mark.slow
@pytest.mark.parametrize("features", [6, 9000])
def test_runtimes_agree(features):
    names = ["lmt", "admm", "sgp", "beer", "scaffold"]
    methods = [DSGD | {"aggregator": "clipped-gossip"}, *({"name": n} | SETTINGS[n] for n in names)]
    faults = {
        "byzantine": {"agents": [0, 3], "attack": "alie"},
        "join": [{"agents": [5], "round": 3}],
    }
    data = {"source": "synthetic", "rows": 21, "features": features}
    tables = small.tables(*methods, rounds=5, faults=faults, data=data, allow_unsupported=True)
    assert_same(gossipnet.run(tables, "vector"), gossipnet.run(tables, "actors", workers=3))


def test_a_changed_attack_is_not_resumed(tmp_path):
    def study(strength):
        attack = {"name": "alie", "strength": strength}
        tables = small.tables(faults={"byzantine": {"agents": [0], "attack": attack}})
        return gossipnet.run(tables, "vector", out=tmp_path, resume=True, report=False)

    study(1)
    with pytest.raises(InputError, match=r"attack\.strength was 1"):
        study(2)


class Averaging(gossipnet.RobustAlgorithm):
    async def step(self, agent, s):
        return State(x=await agent.average(s.x))


def test_notes_on_a_hopeless_defence():
    faults = {"byzantine": {"agents": [0, 2], "attack": "alie"}}
    notes = " ".join(small.run(DSGD | {"aggregator": "nna"}, faults=faults).notes)
    assert "the honest agents' graph falls into 2 parts" in notes
    assert "faulty = 1, but agent 1 has 2 Byzantine neighbours" in notes


def test_an_attack_that_defeats_all_does_not_set_the_target():
    sweep = {"faults.byzantine.attack": ["none", "sign-flip"]}
    tables = {"dsgd": {"step_size": 0.02, "batch_size": "full"}}
    results = run(tables, 600, noise=0.0, evaluate_every=5, sweep=sweep, **liar("alie"))
    start, summary = results.metrics["distance_sq"][0], results.summary()
    assert 0.6 * start < summary["final"][1] < 0.95 * start
    assert summary["verdict"].tolist() == ["reached", "not reached"]


def test_a_parameter_of_a_named_attack_can_be_swept():
    sweep = {"faults.byzantine.attack.strength": [1, 2], "algorithm.dsgd.aggregator.faulty": [0, 1]}
    results = small.run(DSGD | {"aggregator": "nna"}, sweep=sweep, **liar("alie"))
    assert results.summary()["final"].nunique() == 4


def liar(attack):
    return {"faults": {"byzantine": {"agents": [0], "attack": attack}}}


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        (
            DSGD | {"aggregator": "trimmed-mean"},
            {},
            "fewer than 3 .* hears at most 2. Lower `faulty`",
        ),
        (
            DSGD | {"aggregator": "nna"},
            {"topology": {"graph": nx.star_graph(6)}},
            "agent 1 hears at most 1",
        ),
        (DSGD | {"aggregator": "trimed-mean"}, {}, "did you mean 'trimmed-mean'"),
        (DSGD | {"aggregator": {"name": "nna", "fauly": 1}}, {}, "did you mean 'faulty'"),
        (DSGD | {"name": "dsgt", "aggregator": "nna"}, {}, "takes no aggregator"),
        (DSGD | {"name": "allreduce-sgd"}, liar("alie"), "no attack but label-flip"),
        (
            DSGD | {"aggregator": "trimmed-mean"},
            {"topology": {"graph": "complete", "agents": 6}, "faults": {"participation": 0.5}},
            "hears at most 2",
        ),
        ({"name": Averaging, "aggregator": "nna"}, {}, "replaces only agent.mix"),
        (DSGD, liar("signflip"), "faults.byzantine: .*did you mean 'sign-flip'"),
        (DSGD, liar("label-flip") | {"problem": {"loss": "average"}}, "needs labels"),
    ],
)
def test_refusals(method, changes, message):
    with pytest.raises(InputError, match=message):
        small.run(method, **changes)


def test_a_wrong_shape_is_named():
    class Short(Attack):
        def forge(self, victim):
            return 0.0

    with pytest.raises(RunError, match=r"Short.forge must give shape \(1, 6\)"):
        small.run(**liar(Short))
