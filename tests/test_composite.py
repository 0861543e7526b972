"""l1, constraints, the user's own prox, quadratics and starting points."""

import numpy as np
import pytest
import small
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.linear_model import Lasso

import gossipnet
from gossipnet import InputError
from gossipnet.problems.proximal import BuiltIn
from gossipnet.testing import check_algorithm

N, D, H, L1, ROUNDS = 5, 4, 0.1, 0.2, 9
RANDOM = np.random.default_rng(0)
ROOTS = RANDOM.normal(size=(N, D, D)) / 2
MATRICES = ROOTS @ ROOTS.transpose(0, 2, 1) + 0.3 * np.eye(D)
VECTORS = RANDOM.normal(size=(N, D))
STARTS = RANDOM.normal(size=(N, D))
QUADRATIC = {"loss": "quadratic", "matrices": MATRICES, "vectors": VECTORS}
W = (np.eye(N) + np.roll(np.eye(N), 1, 0) + np.roll(np.eye(N), -1, 0)) / 3
V = (np.eye(N) + W) / 2
RING = {"graph": "ring", "agents": N, "weights": "metropolis"}
EXACT = ["pg-extra", "nids", "exact-diffusion", "gt-sa"]


def run(name, problem, rounds=ROUNDS, step_size=H, **keys):
    method = {"name": name, "step_size": step_size, "batch_size": "full"} | keys
    tables = {"rounds": rounds, "problem": problem, "topology": RING, "algorithm": [method]}
    return gossipnet.run(tables, "vector")


def grad(X):
    return np.einsum("ijk,ik->ij", MATRICES, X) - VECTORS


def shrink(Z, step=H):
    return np.sign(Z) * np.maximum(np.abs(Z) - step * L1, 0)


def published(name):
    """The recursions in z, which the methods do not keep."""
    X = X_prev = STARTS
    Y = Z = 0 * X
    for t in range(ROUNDS):
        change = grad(X) - grad(X_prev) if t else grad(X)
        if name == "pg-extra":
            Z = Z + W @ X - V @ X_prev - H * change if t else W @ X - H * change
        elif name == "nids":
            Z = Z - X + V @ (2 * X - X_prev - H * change) if t else X - H * change
        elif name == "exact-diffusion":
            Z = V @ (Z + X - X_prev - H * change) if t else V @ (X - H * change)
        elif name == "dsgd":
            Z = W @ (X - H * grad(X))
        else:
            Y = W @ (Y + change)
            X, X_prev = W @ shrink(X - H * Y), X
            continue
        X, X_prev = shrink(Z), X
    return X


@pytest.mark.parametrize("name", [*EXACT, "dsgd", "gt-sr-o"])
def test_a_proximal_method_follows_its_paper(name):
    keys = {"gossip_rounds": 1} if name.startswith("gt-") else {}
    keys |= {"refresh_every": 1} if name == "gt-sr-o" else {}
    found = run(name, QUADRATIC | {"l1": L1, "start": STARTS}, **keys).models[name]
    np.testing.assert_allclose(found, published(name), atol=1e-13)


@pytest.mark.parametrize("name", EXACT)
def test_a_lasso_ends_where_scikit_learn_does(name):
    rows = np.random.default_rng(1).normal(size=(200, 12))
    labels = rows[:, :4] @ [2, -1, 0.5, 0.05] + np.random.default_rng(2).normal(size=200) / 3
    truth = Lasso(0.1, fit_intercept=False, tol=1e-14).fit(rows, labels).coef_
    results = small.run(
        {"name": name, "step_size": 0.15, "batch_size": "full"},
        rounds=600,
        data={"source": (rows, labels), "partition": "sorted"},
        problem={"loss": "least-squares", "l1": 0.1},
        topology=RING,
    )
    assert 0 < np.count_nonzero(truth) < 12
    assert np.abs(results.models[name] - truth).max() < 1e-8
    first, last = results.metrics.iloc[0], results.metrics.iloc[-1]
    least = np.mean((rows @ truth - labels) ** 2) / 2 + 0.1 * np.abs(truth).sum()
    assert first["distance_sq"] == pytest.approx(truth @ truth, rel=1e-9)
    assert last["loss"] == pytest.approx(least, rel=1e-10)
    assert last["grad_norm_sq"] < 1e-16


def test_no_distance_is_measured_to_one_of_many_minimizers():
    rows = np.random.default_rng(1).normal(size=(70, 3))
    results = small.run(
        {"name": "nids", "step_size": 0.1, "batch_size": "full"},
        rounds=800,
        data={"source": (rows[:, [0, 0, 1, 2]], rows @ [2, 1, 0])},
        problem={"loss": "least-squares", "l1": 0.1},
    )
    assert "no single minimizer" in results.notes[0]
    assert "distance_sq" not in results.metrics
    assert abs(results.metrics["suboptimality"].iloc[-1]) < 1e-12


SETS = {
    "box": ({"box": [-0.1, 0.3]}, {"bounds": [(-0.1, 0.3)] * D}),
    "ball": ({"ball": 0.2}, {"constraints": {"type": "ineq", "fun": lambda x: 0.04 - x @ x}}),
    "simplex": (
        {"simplex": 2.0},
        {"bounds": [(0, None)] * D, "constraints": {"type": "eq", "fun": lambda x: x.sum() - 2}},
    ),
}


def by_scipy(function, within):
    return minimize(function, np.full(D, 0.05), method="SLSQP", tol=1e-14, **within).x


@pytest.mark.parametrize("kind", SETS)
def test_a_constrained_optimum_is_scipys(kind):
    constraint, within = SETS[kind]
    truth = by_scipy(lambda x: x @ MATRICES.mean(0) @ x / 2 - VECTORS.mean(0) @ x, within)
    results = run("pg-extra", QUADRATIC | {"constraint": constraint}, 800)
    np.testing.assert_allclose(results.models["pg-extra"][0], truth, atol=1e-6)
    assert results.metrics["distance_sq"].iloc[-1] < 1e-20


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(list(SETS)), st.integers(0, 10**6), st.sampled_from([0.0, 0.3]))
def test_no_feasible_point_beats_the_proximal_one(kind, seed, l1):
    term = BuiltIn.parse({"l1": l1, "constraint": SETS[kind][0]})
    random = np.random.default_rng(seed)
    x = random.normal(size=(1, D))
    best = term.of_rows(x, 0.5)
    others = term.constraint.project(best + random.normal(size=(200, D)) / 30)

    def cost(points):
        return 0.5 * l1 * np.abs(points).sum(1) + np.square(points - x).sum(1) / 2

    np.testing.assert_allclose(term.constraint.project(best), best, atol=1e-15)
    assert cost(best)[0] <= cost(others).min() + 1e-14


class Shrinking(gossipnet.Prox):
    weight: float

    def value(self, x):
        return self.weight * np.abs(x).sum()

    def prox(self, x, step):
        return np.sign(x) * np.maximum(np.abs(x) - step * self.weight, 0)


def test_ones_own_prox_gives_what_the_built_in_does():
    terms = {"prox": Shrinking(weight=L1)}, {"l1": L1}
    own, built_in = (run("nids", QUADRATIC | term).metrics for term in terms)
    for column in ("loss", "grad_norm_sq", "distance_sq"):
        np.testing.assert_allclose(own[column], built_in[column], rtol=1e-9)


class WithoutValue(gossipnet.Prox):
    def prox(self, x, step):
        return shrink(x, step)


class WithoutStep(Shrinking):
    def prox(self, x, step):
        return shrink(x)


@pytest.mark.parametrize("metric", ["loss", "agent_loss"])
def test_leaving_the_constraint_gains_nothing(metric):
    class Outside(gossipnet.Algorithm):
        proximal = True

        async def step(self, agent, s):
            return gossipnet.State(x=await agent.mix(s.x - H * agent.gradient(s.x)))

    results = small.run(
        Outside,
        {"name": "nids", "step_size": H},
        problem=QUADRATIC | {"constraint": {"ball": 0.1}},
        **{"data": {}, "topology": RING, "rounds": 300, "metric": metric},
    )
    outside, exact = results.metrics.query("round == 300")[metric]
    assert outside > exact


@pytest.mark.slow
def test_runtimes_and_resuming_agree_on_composite_quadratics():
    problem = {"loss": "quadratic", "noise": 0.5, "start": {"spread": 1.0}}
    problem["prox"] = Shrinking(weight=0.05)
    check_algorithm({"name": "nids", "step_size": 0.1}, problem=problem, data={})


def test_a_drawn_quadratic_is_as_it_was_asked_for():
    class Probe(gossipnet.Algorithm):
        rowwise = True
        at: list[float]

        async def step(self, agent, s):
            return gossipnet.State(x=s.x, g=agent.gradient(0 * s.x + self.at))

    problem = {"loss": "quadratic", "dimension": D, "condition_number": 50, "heterogeneity": 3}

    def slopes(x):
        tables = {"rounds": 1, "problem": problem, "algorithm": [Probe(at=list(x))]}
        return gossipnet.run(tables, "vector").state("Probe")["g"]

    at_zero = slopes(np.zeros(D)).mean(0)
    hessian = np.array([slopes(axis).mean(0) - at_zero for axis in np.eye(D)])
    optimum = np.linalg.solve(hessian, -at_zero)
    np.testing.assert_allclose(np.linalg.eigvalsh(hessian)[[0, -1]], [1 / 50, 1])
    assert np.linalg.norm(optimum) == pytest.approx(1)
    assert np.square(slopes(optimum)).sum(1).mean() == pytest.approx(9)


def test_each_agents_error_is_kept_on_request_and_against_a_given_optimum():
    optimum = np.linalg.solve(MATRICES.mean(0), VECTORS.mean(0))
    problem = QUADRATIC | {"start": STARTS, "optimum": optimum}
    results = small.run(problem=problem, data={}, topology=RING, agent_errors=True)
    errors = results.agent_errors.groupby("round")["distance_sq"]
    for round, models in ((0, STARTS), (12, results.models["dsgd"])):
        np.testing.assert_allclose(errors.get_group(round), np.square(models - optimum).sum(1))
    np.testing.assert_allclose(errors.mean(), results.metrics["distance_sq"])
    assert results.notes == []
    assert "no stationary point" in run("dsgd", QUADRATIC | {"optimum": optimum + 1}).notes[0]


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("lmt", {"l1": 0.1}, "has no proximal step"),
        ("ad-psgd", {"constraint": {"ball": 1}}, "has no proximal step"),
        ("allreduce-sgd", {"start": STARTS}, "start from the same point"),
        ("nids", {"constraint": {"box": [1, 0]}}, "is empty"),
        ("nids", {"constraint": {"ball": 1, "simplex": 1}}, "takes one of"),
        ("nids", {"prox": Shrinking(weight=1), "l1": 1}, "is all of r"),
        ("nids", {"prox": WithoutValue()}, "is its `value` missing"),
        ("nids", {"prox": WithoutStep(weight=L1)}, "when its step is tiny"),
        ("nids", {"vectors": VECTORS[1:]}, "for 5 agents"),
        ("nids", {"matrices": ROOTS}, "symmetric"),
        ("nids", {"dimension": 3}, "go together"),
        ("nids", {"start": [1.0, 2.0]}, "problem.start"),
        ("nids", {"optimum": "missing.npy"}, "No such file"),
    ],
)
def test_what_cannot_work_is_refused(name, keys, message):
    with pytest.raises(InputError, match=message):
        run(name, QUADRATIC | keys)


def test_a_departure_that_would_rescale_the_penalty_is_refused():
    uneven = {"graph": "ring", "agents": 6}
    faults = {"leave": [{"agents": [0], "round": 5}]}
    with pytest.raises(InputError, match="out of scale"):
        small.run(problem={"l1": 0.1, "weighting": "rows"}, topology=uneven, faults=faults)


def test_a_quadratic_without_a_minimizer_gets_a_note():
    flat = QUADRATIC | {"matrices": np.diag([1.0, 1, 1, 0])}
    assert "no minimizer" in run("nids", flat).notes[0]
