"""Linear problems against scikit-learn, plain numpy and closed forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

import gossipnet
from gossipnet import draws
from gossipnet.agent import Sample
from gossipnet.problems import build_problem, shard
from gossipnet.problems.optimum import reference_optimum
from gossipnet.problems.shards import Shards
from gossipnet.problems.table import ProblemTable

OFFSETS = np.array([0, 5, 17, 30])
LOSSES = ["logistic", "softmax", "least-squares", "average"]


def data(loss, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(30, 4)) * (rng.random((30, 4)) < 0.6)
    features[3] = 0
    labels = {"logistic": rng.choice([-1.0, 1.0], 30), "softmax": rng.integers(3, size=30)}
    return features, labels.get(loss, rng.normal(size=30))


def spec_of(loss, features, labels, noise=0.0, **keys):
    table = ProblemTable.parse({"loss": loss, "noise": noise} | keys)
    rows = list(Shards.of(features, labels, OFFSETS, table.dtype))
    return {"kind": "linear", "settings": dict(table), "noise": table.sigmas(3)} | {
        "rows": rows,
        "classes": 3,
        "weights": np.ones(3),
    }


def row_losses(loss, x, features, labels):
    if loss == "logistic":
        return np.logaddexp(0, -labels * (features @ x))
    if loss == "least-squares":
        return (features @ x - labels) ** 2 / 2
    if loss == "average":
        return np.square(features - x).sum(1) / 2
    scores = features @ x.reshape(3, -1).T
    return logsumexp(scores, 1) - scores[np.arange(len(labels)), labels]


def penalized(value, x):
    return value + 0.3 / 2 * x @ x + 0.2 * (x**2 / (1 + x**2)).sum()


def numerical_gradient(function, x):
    return np.array([(function(x + h) - function(x - h)) / 2e-6 for h in 1e-6 * np.eye(len(x))])


@pytest.mark.parametrize("loss", LOSSES)
@settings(max_examples=8, deadline=None, derandomize=True)
@given(seed=st.integers(0, 99), as_sparse=st.booleans(), size=st.integers(1, 20))
def test_values_and_gradients_match_the_definition(loss, seed, as_sparse, size):
    features, labels = data(loss, seed)
    stored = sparse.csr_array(features) if as_sparse else features
    problem = build_problem(spec_of(loss, stored, labels, l2=0.3, nonconvex=0.2))
    x = np.random.default_rng(seed).normal(size=problem.x0.size)

    def f(x):
        shards = np.split(row_losses(loss, x, features, labels), OFFSETS[1:-1])
        return penalized(np.mean([shard.mean() for shard in shards]), x)

    values, gradients, _ = problem.objective(x[None])
    assert values[0] == pytest.approx(f(x), rel=1e-12)
    np.testing.assert_allclose(gradients[0], numerical_gradient(f, x), atol=1e-7)

    rows = 5 + draws.row_numbers(7, 1, 9, size, 12)
    batch = numerical_gradient(
        lambda x: penalized(row_losses(loss, x, features[rows], labels[rows]).mean(), x), x
    )
    found = problem.gradient(1, x[None], Sample(7, 9, np.array([size])))
    np.testing.assert_allclose(found[0], batch, atol=1e-7)


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_fused_steps_are_single_steps_and_a_shard_gives_the_same_bits(steps):
    spec = spec_of("logistic", *data("logistic"), noise=0.5, l2=0.1, nonconvex=0.1)
    problem, sample = build_problem(spec), Sample(1, 10, np.array([2, 0, 3]))
    x, correction = np.random.default_rng(0).normal(size=(2, 3, 4))
    fused, expected = problem.descend(0, x, sample, 0.1, steps, correction), x
    for step in range(steps):
        gradient = problem.gradient(0, expected, sample._replace(counter=10 + step))
        expected = expected - 0.1 * (gradient + correction)
    assert not gradient[1].any()
    np.testing.assert_allclose(fused, expected, atol=1e-14)
    last = build_problem(shard(spec, range(2, 3)))
    alone = last.descend(2, x[2:], sample._replace(sizes=np.array([3])), 0.1, steps, correction[2:])
    assert np.array_equal(alone, fused[2:])


def test_injected_noise_has_total_variance_sigma_squared_over_the_batch():
    problem = build_problem(
        spec_of("least-squares", np.zeros((30, 50)), np.zeros(30), [1.0, 4.0, 9.0])
    )
    sizes, x = np.array([1, 8, -1]), np.zeros((3, 50))
    noise = np.array([problem.gradient(0, x, Sample(3, k, sizes)) for k in range(400)])
    assert np.square(noise).sum(2).mean(0) == pytest.approx([1, 2, 0], rel=0.04)
    assert stats.kstest(noise[:, 0].ravel() * 50**0.5, "norm").pvalue > 0.01


def test_draws_are_uniform_and_differ_by_every_part_of_their_key():
    values = draws.uniform(draws.stream(0, 0, "own"), np.arange(2000), 0, 2)
    assert stats.kstest(values.ravel(), "uniform").pvalue > 0.01
    assert abs(np.corrcoef(values[:-1, 0], values[1:, 0])[0, 1]) < 0.07
    keys = [(0, 0, "own", 0, 0), (1, 0, "own", 0, 0), (0, 1, "own", 0, 0), (0, 0, "common", 0, 0)]
    keys += [(0, 0, "own", 1, 0), (0, 0, "own", 0, 1)]
    firsts = {
        draws.uniform(draws.stream(*key[:3]), [0], draws.counter(*key[3:])).item() for key in keys
    }
    assert len(firsts) == len(keys)


def test_the_reference_optimum_is_scikit_learns_and_the_normal_equations():
    weights = np.repeat(1 / (3 * np.diff(OFFSETS)), np.diff(OFFSETS))
    features, labels = data("logistic")
    found = reference_optimum(build_problem(spec_of("logistic", features, labels, l2=1e-3)), 120)
    model = LogisticRegression(C=1e3, fit_intercept=False, solver="newton-cholesky", tol=1e-14)
    np.testing.assert_allclose(found, model.fit(features, labels, weights).coef_[0], atol=1e-9)

    features, labels = data("least-squares")
    features *= [1, 10, 0.1, 0]
    found = reference_optimum(build_problem(spec_of("least-squares", features, labels)), 120)
    exact = np.linalg.lstsq(features * weights[:, None] ** 0.5, labels * weights**0.5)[0]
    np.testing.assert_allclose(found, exact, atol=1e-10)


def test_metrics_are_those_of_the_final_models():
    (features, labels), (test, test_labels) = data("logistic"), data("logistic", 1)
    results = gossipnet.run(
        {
            "rounds": 7,
            "data": {
                "source": (features, labels),
                "test": (test, test_labels),
                "partition": "contiguous",
            },
            "problem": {"l2": 0.1},
            "topology": {"agents": 3, "graph": "path"},
            "algorithm": [{"name": "dsgd", "step_size": 0.5}],
        },
        "vector",
    )
    last, x = results.metrics.iloc[-1], results.models["dsgd"]
    mean = x.mean(0)
    optimum = (
        LogisticRegression(C=1 / 3, fit_intercept=False, tol=1e-12).fit(features, labels).coef_
    )
    expected = {
        "loss": row_losses("logistic", mean, features, labels).mean() + 0.05 * mean @ mean,
        "consensus_error": np.square(x - mean).sum(1).mean(),
        "distance_sq": np.square(x - optimum).sum(1).mean(),
        "worst_distance_sq": np.square(x - optimum).sum(1).max(),
        "accuracy": np.mean((features @ mean > 0) == (labels > 0)),
        "test_accuracy": np.mean((test @ mean > 0) == (test_labels > 0)),
        "test_loss": row_losses("logistic", mean, test, test_labels).mean(),
    }
    assert last[list(expected)].to_dict() == pytest.approx(expected, rel=1e-5)
