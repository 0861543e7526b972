import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse, special

import gossipnet
from gossipnet.agent import Sample
from gossipnet.errors import InputError
from gossipnet.problems import build_problem, custom, shard, specify
from gossipnet.problems.custom import Loss
from gossipnet.problems.table import ProblemTable

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Logistic(Loss):
    task = "binary"
    convex = True

    def value(self, x, rows, labels):
        return np.logaddexp(0, -labels * (rows @ x)).mean()

    def gradient(self, x, rows, labels):
        return -(labels * special.expit(-labels * (rows @ x))) @ rows / len(rows)

    def predict(self, x, rows):
        return np.where(rows @ x > 0, 1, -1)


class Softmax(Loss):
    task = "multiclass"

    def value(self, x, rows, labels):
        return -special.log_softmax(self.scores(x, rows), 1)[range(len(rows)), labels].mean()

    def gradient(self, x, rows, labels):
        errors = special.softmax(self.scores(x, rows), 1) - np.eye(3)[labels]
        return (errors.T @ rows).ravel() / len(rows)

    def predict(self, x, rows):
        return self.scores(x, rows).argmax(1)

    def scores(self, x, rows):
        return rows @ x.reshape(3, -1).T


def spec_of(form=np.asarray, width=16, **table):
    """Three unequal shards of random rows, and test rows."""

    def load(task, data):
        rng = np.random.default_rng(0)
        rows = rng.normal(size=(60, width)) * (rng.random((60, width)) < 0.6)
        classes = [-1, 1] if task == "binary" else [0, 1, 2]
        labels = rng.choice(classes, 60)
        return SimpleNamespace(
            features=form(rows[:45]),
            labels=labels[:45],
            offsets=np.array([0, 10, 22, 45]),
            test_features=form(rows[45:]),
            test_labels=labels[45:],
            classes=classes,
        )

    return specify(ProblemTable.parse(table, "problem"), None, 3, Path(), load)


def assert_same_problem(own, built_in, **tolerance):
    x = np.random.default_rng(1).normal(size=(3, own.x0.size)).astype(own.x0.dtype)

    def results(problem):
        value, gradient, metrics = problem.objective(x)
        sizes = [1, 19, 5], [0, -1, 3]
        sampled = [problem.gradient(0, x, Sample(5, 9, np.array(size))) for size in sizes]
        found = {"value": value, "gradient": gradient, "sampled": sampled}
        return found | metrics | problem.test_metrics(x)

    found, expected = results(own), results(built_in)
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], err_msg=name, **tolerance)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("part_rows", [4, 1024])
@pytest.mark.parametrize(("loss", "name"), [(Logistic, "logistic"), (Softmax, "softmax")])
def test_a_rewritten_loss_equals_the_built_in_one(loss, name, part_rows, form, monkeypatch):
    monkeypatch.setattr(custom, "PART_ROWS", part_rows)
    table = {"l2": 0.3, "nonconvex": 0.2, "noise": [1.0, 2.0, 0.0]}
    own, built_in = (build_problem(spec_of(form, loss=which, **table)) for which in (loss, name))
    assert_same_problem(own, built_in, atol=1e-12)


@pytest.mark.parametrize("loss", ["logistic", "softmax", Logistic])
@pytest.mark.parametrize("scored_rows", [60, 4096], ids=["own rows", "all rows"])
def test_the_agents_own_scores_have_the_same_bits_in_any_batch(loss, scored_rows):
    problem = build_problem(spec_of(loss=loss, l2=0.3, nonconvex=0.2))
    problem.scored_rows = scored_rows
    models = np.random.default_rng(0).normal(size=(9, 3, problem.x0.size))
    means = models.mean(1)
    together = problem.agents_less_mean(models, means)
    assert list(together) == ["loss", "accuracy", "test_accuracy"]
    for row in range(len(models)):
        alone = problem.agents_less_mean(models[[row]], means[[row]])
        assert all(alone[name][0] == together[name][row] for name in together)


@pytest.mark.parametrize("loss", ["logistic", "softmax", Logistic])
def test_on_small_data_the_agents_own_scores_are_exact(loss):
    problem = build_problem(spec_of(loss=loss, l2=0.3, nonconvex=0.2, weighting="rows"))
    models = np.random.default_rng(0).normal(size=(1, 3, problem.x0.size))
    means = models.mean(1)
    found = problem.agents_less_mean(models, means)
    own, common = problem.objective(models[0]), problem.objective(means)
    assert found["loss"] == pytest.approx(own[0].mean() - common[0])
    assert found["accuracy"] == pytest.approx(own[2]["accuracy"].mean() - common[2]["accuracy"])


def test_a_workers_shard_gives_the_same_bits():
    spec = spec_of(loss=Logistic, noise=1.0, dtype="float32")
    x = np.ones((3, 16), np.float32)
    whole = build_problem(spec).gradient(0, x, Sample(5, 9, np.array([4, 4, 4])))
    worker = build_problem(shard(spec, range(1, 2)))
    alone = worker.gradient(1, x[1:2], Sample(5, 9, np.array([4])))
    assert alone.dtype == np.float32 and alone.tobytes() == whole[1].tobytes()


def test_only_a_strongly_convex_loss_claims_a_minimizer():
    tables = {"l2": 0.1}, {}, {"l2": 0.1, "nonconvex": 0.1}, {"l2": 0.1, "loss": Softmax}
    claims = [build_problem(spec_of(**{"loss": Logistic} | t)).has_minimizer for t in tables]
    assert claims == [True, False, False, False]


def variant(**members):
    return type("Mine", (Logistic,), members | {"__module__": __name__})


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"gradient": lambda _, x, a, b: x[:, None]}, r"Mine.gradient .* \(16,\), not .*\(16, 1\)"),
        ({"gradient": lambda _, x, a, b: 0.0}, r"Mine.gradient must return shape \(16,\)"),
        ({"gradient": lambda _, x, a, b: None}, "must return numbers, not None"),
        ({"gradient": Loss.gradient}, r"Mine needs gradient\(x, rows, labels\)"),
        ({"gradient": lambda _, x, a, b: x.fill(1)}, "read-only"),
        ({"value": lambda _, x, a, b: a @ x}, "Mine.value must return one number"),
        ({"value": lambda _, x, a, b: 1 / 0}, "ZeroDivisionError"),
        ({"predict": lambda _, x, a: a}, r"Mine.predict must return shape \(7,\)"),
        ({"start": lambda _, f, o: np.zeros((f, o))}, r"Mine.start must return shape \(16,\)"),
        ({"start": lambda _, f, o: np.random.default_rng().random(f)}, "seed it"),
        ({"task": "binery"}, "did you mean 'binary'"),
    ],
)
def test_mistakes_are_named_before_the_run(members, message):
    with pytest.raises(InputError, match=message):
        build_problem(spec_of(loss=variant(**members)))


def test_a_sum_in_place_of_the_mean_is_pointed_out():
    summed = variant(gradient=lambda self, x, a, b: Logistic.gradient(self, x, a, b) * len(a))
    problem = build_problem(spec_of(loss=summed))
    problem.objective(problem.x0[None])
    assert "not the gradient of its value: the slopes' ratio is 7" in problem.doubt


def test_missing_torch_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "gossipnet.problems.neural", raising=False)
    with pytest.raises(InputError, match=r"gossipnet\[torch\]"):
        spec_of(loss="torch")


def documented(page, folder):
    """The Python example of a docs page, saved as a user would."""
    text = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
    path = folder / "example.py"
    path.write_text(
        text.split("## Your own")[1].split("```python\n")[1].split("```")[0], encoding="utf-8"
    )
    return path


@pytest.mark.slow
def test_the_documented_loss_and_codec_run_from_files_in_both_runtimes(tmp_path_factory):
    loss = documented("problems.md", tmp_path_factory.mktemp("loss"))
    codec = documented("compression.md", tmp_path_factory.mktemp("codec"))
    algorithm = {"name": "choco-sgd", "step_size": 0.02, "codec": f"{codec}:EveryOther"}
    scenario = {
        "rounds": 30,
        "data": {"source": "synthetic", "rows": 80, "features": 5},
        "problem": {"loss": f"{loss}:Huber", "delta": 1e9, "l2": 0.1},
        "topology": {"graph": "ring", "agents": 4},
        "algorithm": [algorithm],
    }
    actors = gossipnet.run(scenario, runtime="actors", workers=2).metrics
    # With so wide a quadratic part, Huber's loss is least squares.
    scenario["problem"] = {"loss": "least-squares", "l2": 0.1}
    vector = gossipnet.run(scenario, runtime="vector").metrics
    np.testing.assert_allclose(actors["loss"], vector["loss"], rtol=1e-10)
    assert actors["loss"].iloc[-1] < actors["loss"].iloc[0]
    assert actors["payload_bytes"].iloc[-1] == 30 * 8 * (1 + 3 * 8)
