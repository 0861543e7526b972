"""Modules and criteria as people write them, and what is counted and scored of them."""

import copy
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import small
from numpy.testing import assert_allclose
from pytest import approx
from torch_world import (
    ResNet,
    assert_same_module,
    backward,
    batch,
    flat,
    labelled,
    made,
    mlp,
    nn,
    run,
    scenario,
    tokens,
    torch,
)

import gossipnet
from gossipnet import InputError, Scenario
from gossipnet.agent import Sample
from gossipnet.study.inspection import inspect_scenario
from gossipnet.study.plan import make_plan

F = nn.functional
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
ROWS = labelled(20)
X, Y = ROWS


def network(model="mlp", source=ROWS, **table):
    plan = make_plan(Scenario(**scenario(model, source, agents=3, problem=table)))
    return plan.points[0].world.objective.problem


def sampled(problem, counter=0, size=8):
    return problem.gradient(0, np.tile(problem.x0, (3, 1)), Sample(5, counter, np.full(3, size)))


def stateful(features, outputs):
    spectral = nn.utils.parametrizations.spectral_norm(nn.Linear(12, outputs))
    return nn.Sequential(nn.Linear(features, 12), nn.BatchNorm1d(12), nn.Dropout(), spectral)


def linear(features, outputs):
    return nn.Linear(features, outputs, bias=False)


def zeros(features, outputs):
    module = linear(features, outputs)
    nn.init.zeros_(module.weight)
    return module


def half_square(outputs, labels):
    return ((outputs - labels) ** 2).mean() / 2


@pytest.mark.parametrize("traced", [True, False])
@pytest.mark.parametrize(
    ("name", "table"),
    [("softmax", {}), ("least-squares", {"criterion": half_square, "regression": True})],
)
def test_a_linear_module_equals_the_built_in_loss(name, table, traced):
    methods = [{"name": m, "step_size": 0.02, "batch_size": 3} for m in ("dsgd", "lmt", "d-nss")]
    methods += [{"name": "dsgt", "step_size": 0.02, "batch_size": "full"}]
    common = {"l2": 0.3, "noise": 1.0, "weighting": "rows"}
    data = {"source": (X.numpy(), Y.numpy()), "test_fraction": 0.2}
    world = {"data": data, "metric": "agent_loss", "topology": {"agents": 3}}
    built_in = small.run(*methods, problem={"loss": name} | common, **world)
    own = {"loss": "torch", "model": zeros, "traced": traced} | table | common
    found = small.run(*methods, problem=own, **world)
    for label, models in built_in.models.items():
        assert_allclose(found.models[label], models, atol=1e-5)
    for column in ["loss", "grad_norm_sq", "consensus_error", "agent_loss", "test_loss", "samples"]:
        assert_allclose(found.metrics[column], built_in.metrics[column], rtol=1e-3, atol=1e-9)


class Defaults(nn.Sequential):
    def __init__(self, hidden=7, depth=2):
        super().__init__(nn.Linear(20, hidden), nn.Linear(hidden, depth + 1))


class Sized(nn.Sequential):
    def __init__(self, num_classes, in_dim, hidden=5):
        super().__init__(nn.Linear(in_dim, hidden), nn.Linear(hidden, num_classes))


@pytest.mark.parametrize(
    ("table", "size"),
    [
        ({}, 21 * 64 + 65 * 3),
        ({"hidden": [5, 4]}, 21 * 5 + 6 * 4 + 5 * 3),
        ({"hidden": 5, "criterion": "mse"}, 21 * 5 + 6),
        ({"model": "cnn", "source": labelled(16)}, 10 * 8 + 73 * 16 + 17 * 3),
        ({"model": "cnn", "source": labelled(75), "hidden": 2}, 28 * 2 + 19 * 3),
        ({"model": "cnn", "source": labelled(2, 1, 8), "hidden": 2}, 19 * 2 + 9 * 3),
        ({"model": "cnn", "shape": [2, 1, 10], "hidden": 2}, 19 * 2 + 11 * 3),
        ({"model": lambda: nn.LazyLinear(3), "criterion": nn.MultiMarginLoss}, 21 * 3),
        ({"model": Defaults}, 21 * 7 + 8 * 3),
        ({"model": Defaults, "arguments": {"hidden": 2}}, 21 * 2 + 3 * 3),
        ({"model": Sized}, 21 * 5 + 6 * 3),
        ({"model": lambda a, b: linear(a, b)}, 60),
        ({"model": lambda outputs=9, features=9: linear(features, outputs)}, 60),
    ],
)
def test_models_have_their_hand_counted_size_and_the_gradient_of_their_loss(table, size):
    problem = network(**table)
    assert problem.x0.shape == (size,) and problem.x0.dtype == np.float32
    gradient = problem.objective(problem.x0[None])[1][0]
    step = 2e-3 * gradient / np.linalg.norm(gradient)
    above, below = problem.objective(np.array([problem.x0 + step, problem.x0 - step]))[0]
    assert above - below == approx(2 * step @ gradient, rel=0.03)


def test_the_start_is_seeded_and_the_callers_torch_is_left_alone():
    before = torch.get_rng_state(), torch.get_num_threads(), np.random.get_state()[1].copy()
    results = run(stateful, ROWS, problem={"init_seed": 4}, rounds=0)
    run(stateful, ROWS, agents=2)
    assert torch.equal(torch.get_rng_state(), before[0]) and torch.get_num_threads() == before[1]
    assert (np.random.get_state()[1] == before[2]).all()
    torch.manual_seed(4)
    assert results.models["dsgd"][0].tolist() == flat(stateful(20, 3)).tolist()


@pytest.mark.parametrize("handed", [lambda module: module, lambda module: lambda: module])
def test_an_instance_keeps_its_weights_and_frozen_ones_stay_out_of_x(handed):
    module = nn.Sequential(nn.Linear(20, 4).requires_grad_(False), linear(4, 3))
    weights = flat(module)
    results = run(handed(module), ROWS, agents=2)
    assert results.models["dsgd"].shape == (2, 12)
    assert (flat(results.module("dsgd")) != weights).tolist() == [False] * 84 + [True] * 12
    assert (flat(module) == weights).all()


def test_dropout_has_a_mask_for_each_sample_in_any_order_or_thread():
    problem = network(stateful)
    expected = [sampled(network(stateful), counter) for counter in range(3)]
    with problem.working(), ThreadPoolExecutor(2) as threads:
        found = list(threads.map(lambda counter: sampled(problem, counter), [2, 1, 0] * 5))
    np.testing.assert_array_equal(found, expected[::-1] * 5)
    dropped = [sampled(problem, counter, size=1)[:, 240:252] == 0 for counter in range(20)]
    assert np.mean(dropped) == approx(0.5, abs=0.08)
    assert len(np.unique(np.concatenate(dropped), axis=0)) > 55


def test_batch_norm_can_be_frozen():
    module = run(ResNet, labelled(2, 6, 6), problem={"batch_norm": "frozen"}).module("dsgd")
    assert not module.stem[1].running_mean.any() and module.stem[1].bias.any()


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (2 if x[0, 0] > 0 else 1)


class Masking(nn.Linear):
    def forward(self, x):
        return super().forward(x) + x[x > 0].mean()


class ThroughNumpy(nn.Linear):
    def forward(self, x):
        return super().forward(torch.tensor(np.tanh(x.numpy())))


class Annealing(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) * (1 + 1e-9 * self.calls)


@pytest.mark.parametrize("kind", [nn.Linear, Branching, Masking, ThroughNumpy, Annealing])
def test_only_what_a_graph_repeats_is_traced(kind):
    assert (network(lambda: kind(20, 3)).traced(8) is not None) == (kind is nn.Linear)


def gives_pair():
    module = mlp()
    module.register_forward_hook(lambda _, __, out: (out, out.square().mean()))
    return module


class OwnLoss(nn.Linear):
    def forward(self, x, y=None):
        logits = super().forward(x)
        return logits, F.cross_entropy(logits, y)


def sigmoid():
    return nn.Sequential(nn.Linear(20, 1), nn.Sigmoid())


WEIGHTS, SOFT, BINARY = torch.tensor([1.0, 5, 0.2]), X[:, :3].softmax(1), (X[:, 0] > 0).long()
CRITERIA = {
    "class weights": (
        mlp,
        Y,
        nn.CrossEntropyLoss(WEIGHTS.double()),
        lambda o, y: F.cross_entropy(o, y, WEIGHTS),
    ),
    "ignored labels": (
        mlp,
        Y - 1,
        nn.CrossEntropyLoss(ignore_index=-1),
        lambda o, y: F.cross_entropy(o, y, ignore_index=-1),
    ),
    "a large ignored label": (
        mlp,
        Y + 253 * (Y == 2),
        *[nn.CrossEntropyLoss(ignore_index=255)] * 2,
    ),
    "own, of ratings": (mlp, Y + 1, *[lambda o, y: (o.sum(1) - y).square().mean()] * 2),
    "soft labels": (mlp, SOFT, None, F.cross_entropy),
    "a column of labels": (
        mlp,
        Y[:, None],
        F.cross_entropy,
        lambda o, y: F.cross_entropy(o, y[:, 0]),
    ),
    "unused classes": (lambda: nn.Linear(20, 9), 4 * Y, None, F.cross_entropy),
    "renumbered classes": (mlp, 4 + Y, None, lambda o, y: F.cross_entropy(o, y - 4)),
    "bce": (
        linear,
        BINARY,
        nn.BCEWithLogitsLoss(),
        lambda o, y: F.binary_cross_entropy_with_logits(o[:, 0], 1.0 * y),
    ),
    "bce of signs": (
        sigmoid,
        2 * BINARY - 1,
        nn.BCELoss,
        lambda o, y: F.binary_cross_entropy(o[:, 0], (y + 1) / 2),
    ),
    "many labels": (
        mlp,
        X[:, :3] > 0,
        "bce",
        lambda o, y: F.binary_cross_entropy_with_logits(o, 1.0 * y),
    ),
    "many numbers": (mlp, X[:, :3].double(), nn.L1Loss(), lambda o, y: F.l1_loss(o, y.float())),
    "own, of a pair": (gives_pair, Y, *[lambda o, y: F.cross_entropy(o[0], y) + o[1]] * 2),
    "own, of floats": (
        sigmoid,
        1.0 * BINARY,
        *[lambda o, y: F.binary_cross_entropy(o[:, 0], y)] * 2,
    ),
}


@pytest.mark.parametrize("case", CRITERIA)
def test_a_criterion_trains_as_it_would_in_a_script(case):
    model, labels, criterion, by_hand = CRITERIA[case]
    module = made(lambda: linear(20, 1) if model is linear else model())
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for round in range(1, 6):
        inputs, targets = batch((X, labels), 0, 1, round)
        optimizer.zero_grad()
        by_hand(module(inputs), targets).backward()
        optimizer.step()
    results = run(model, (X, labels), problem={"criterion": criterion})
    assert_same_module(results.module("dsgd"), module)
    last = results.metrics.iloc[-1]
    assert last["loss"] == approx(by_hand(module(X), labels).item(), rel=1e-5)
    if case.startswith("bce"):
        predicted = module(X)[:, 0] > (0.5 if model is sigmoid else 0)
        assert last["accuracy"] == approx((predicted == BINARY).double().mean())


def test_a_module_may_compute_its_own_loss():
    own = run(lambda: OwnLoss(20, 3), ROWS, problem={"criterion": "model"})
    assert_allclose(own.models["dsgd"], run(lambda: nn.Linear(20, 3), ROWS).models["dsgd"])


class MaxNorm(nn.Linear):
    def forward(self, x):
        self.weight.data = torch.renorm(self.weight.data, 2, 0, 0.5)
        return super().forward(x)


class Clamped(nn.Linear):
    def forward(self, x):
        self.weight.data.clamp_(-0.24, 0.24)
        return super().forward(x)


def pruned(features, outputs):
    module = nn.Linear(features, outputs)
    module.weight.register_hook(lambda gradient: gradient * (torch.arange(20) % 2))
    return module


class WithTeacher(nn.Module):
    def __init__(self, features, outputs):
        super().__init__()
        self.student = nn.Linear(features, outputs)
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)
        self.centre = torch.zeros(features)

    def forward(self, x):
        if self.training:
            self.teacher.weight.data.lerp_(self.student.weight.data, 0.5)
            self.centre = 0.9 * self.centre + 0.1 * x.mean(0)
        return self.student(x - self.centre) + self.teacher(x)


class Checkpointed(nn.Sequential):
    def __init__(self, features, outputs):
        super().__init__(nn.Linear(features, 5), nn.Linear(5, outputs))

    def forward(self, x):
        return checkpoint(self[1], self[0](x), use_reentrant=True)


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("is_instance", [False, True])
@pytest.mark.parametrize("kind", [MaxNorm, Clamped, pruned, WithTeacher, Checkpointed])
def test_a_module_that_reaches_around_autograd_trains_as_in_a_script(kind, is_instance):
    module, model = made(lambda: kind(20, 3)), lambda: kind(20, 3)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for round in range(1, 6):
        backward(module, *batch(ROWS, 0, 1, round))
        optimizer.step()
    results = run(made(model) if is_instance else model, ROWS)
    trained = results.module("dsgd")
    assert_same_module(trained, module)
    expected = F.cross_entropy(module.eval()(X), Y).item()
    assert results.metrics["loss"].iloc[-1] == approx(expected, rel=1e-5)
    assert F.cross_entropy(trained(X), Y).item() == approx(expected, rel=1e-5)


class Detector(nn.Linear):
    def forward(self, x, targets=None):
        scores = super().forward(x)
        if not self.training:
            return scores
        return {"fit": F.cross_entropy(scores, targets), "size": scores.square().mean()}


@pytest.mark.parametrize("size", [32, "full"])
def test_a_module_may_give_its_loss_only_while_it_trains(size):
    problem = {"criterion": "model", "batch_size": size}
    results = run(lambda: Detector(20, 3), ROWS, problem=problem)
    expected = sum(results.module("dsgd").train()(X, Y).values()).item()
    assert results.metrics["loss"].iloc[0] > results.metrics["loss"].iloc[-1] == approx(expected)


def test_a_summed_loss_takes_its_larger_steps_and_is_reported_per_row():
    problem = {"criterion": nn.CrossEntropyLoss(reduction="sum")}
    summed = run(mlp, ROWS, {"name": "dsgd", "step_size": 0.1 / 32}, problem=problem)
    assert_allclose(summed.metrics["loss"], run(mlp, ROWS).metrics["loss"], rtol=1e-5)
    assert "the loss is a sum" in " ".join(summed.notes)


def test_what_is_changed_on_the_way_in_is_noted():
    notes = " ".join(run(lambda: mlp().double(), (X, Y + 4)).notes)
    assert "are the labels 4, 5, 6" in notes and "trained and returned in float32" in notes


@pytest.mark.parametrize(
    ("labels", "criterion", "counted"),
    [
        (Y + 253 * (Y == 2), lambda o, y: F.cross_entropy(o, y, ignore_index=255), Y < 2),
        (Y, lambda o, y: F.cross_entropy(o, y, ignore_index=0), Y > 0),
        (Y + 1, lambda o, y: F.cross_entropy(o, y - 1), Y >= 0),
        (Y, lambda o, y: F.cross_entropy(-o, y), None),
    ],
)
def test_accuracy_follows_what_a_function_makes_of_its_labels(labels, criterion, counted):
    results = run(mlp, (X, labels), problem={"criterion": criterion})
    if counted is None:
        assert "accuracy" not in results.metrics
    else:
        right = results.module("dsgd")(X).argmax(1) == Y
        assert results.metrics["accuracy"].iloc[-1] == approx(right[counted].double().mean().item())


def test_a_long_run_of_ignored_labels_spoils_no_score():
    inputs, labels = labelled(20, rows=1400)
    labels[:600] = -100
    results = run(mlp, (inputs, labels))
    outputs, last = results.module("dsgd")(inputs), results.metrics.iloc[-1]
    assert last["loss"] == approx(F.cross_entropy(outputs, labels).item(), rel=1e-3)
    assert last["accuracy"] == approx((outputs.argmax(1) == labels).sum().item() / 800, abs=1e-3)


def test_a_counter_that_the_scored_module_lacks_is_noted():
    assert "changes the module's calls" in " ".join(run(lambda: Annealing(20, 3), ROWS).notes)


class WithLambda(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(20, 3)
        self.forward = lambda x: self.layer(x)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"model": "mpl"}, "did you mean 'mlp'"),
        ({"criterion": "crossentropy"}, "did you mean 'cross-entropy'"),
        ({"hiden": 3}, "did you mean 'hidden'"),
        ({"hidden": [10**7, 10**7]}, "GiB of memory"),
        ({"model": linear, "hidden": 3}, "hidden belongs to"),
        ({"model": "cnn"}, r"needs \[channels, height, width\]"),
        ({"shape": [3, 5]}, "does not hold 20 features"),
        ({"model": lambda features, outputs: None}, "must make a torch.nn.Module"),
        ({"model": lambda hidden, depth: mlp()}, "needs hidden, which the data does not tell"),
        ({"model": nn.ReLU()}, "no trainable parameters"),
        ({"model": nn.Linear(15, 3)}, r"rows of shape \(20,\) .*shapes cannot be multiplied"),
        ({"model": nn.Linear(20, 2)}, "scores 2 classes, and the labels go from 0 to 2"),
        ({"model": nn.Linear(20, 1), "source": (X, BINARY)}, 'use criterion = "bce"'),
        ({"model": nn.Linear(20, 1), "criterion": "bce"}, "needs two classes"),
        ({"model": nn.Linear(20, 2), "criterion": "mse"}, "need as many outputs"),
        ({"model": nn.Embedding(6, 6), "source": tokens()[0] % 6}, "no labels"),
        ({"model": nn.Embedding(6, 6), "source": tuple(p % 6 for p in tokens())}, "which axis"),
        ({"model": WithLambda()}, "still uses the original's parameters"),
        ({"criterion": nn.CrossEntropyLoss(reduction="none")}, "must give one number"),
        ({"model": stateful, "batch_size": 1}, "cannot train on a batch_size of 1"),
        ({"device": "gpu"}, 'should be "cpu", "cuda"'),
        ({"device": "cuda:99"}, "cuda:99 cannot be used"),
    ],
)
def test_mistakes_are_named_before_the_run(table, message):
    with pytest.raises(InputError, match=message):
        network(**table)


def test_compute_time_follows_the_counted_operations():
    # Forward, then the weights' gradients, then that of the second layer's input.
    operations = 2 * (2 * (20 * 30 + 30 * 3) + 30 * 3)
    results = run(mlp, ROWS, agents=2)
    assert results.rounds["compute_s"].iloc[-1] == approx(32 * operations / 1e13)
    free = {"latency": 0, "bandwidth": "unlimited"}

    def seconds(**network):
        return results.reprice(free | network)["emulated_s"].iloc[-1] / (5 * 32 * operations)

    assert seconds(flops=1e6) == approx(1e-6)
    assert seconds(flops=1e6, parameters=7230) == approx(1e-5)
    mobile = run(mlp, ROWS, agents=2, network={"profile": "mobile"})
    assert mobile.rounds["compute_s"].iloc[-1] == approx(32 * operations / 1e11)
    assert results.reprice({"profile": "mobile"})["emulated_s"].equals(mobile.metrics["emulated_s"])
    facts = dict(inspect_scenario(Scenario(**scenario(mlp, ROWS, agents=2))))["Problem"]
    assert facts["operations of a row's gradient"] == operations
    with pytest.raises(InputError, match="needs a torch model"):
        small.run(network={"compute": "counted"})


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0][:, -1]


def test_fused_layers_are_counted_too():
    problem = network(lambda: Recurrent(4, 3, batch_first=True), labelled(5, 4))
    forward = 5 * 2 * 4 * 3 * (4 + 3)
    assert 2 * forward <= problem.fit["operations"] <= 3 * forward


def test_a_depthwise_convolution_is_counted_by_its_groups():
    def depthwise():
        layers = [nn.Conv2d(6, 6, 3, padding=1, groups=6) for _ in range(2)]
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())

    assert network(depthwise, labelled(6, 4, 4)).fit["operations"] == (2 + 3) * 2 * 6 * 16 * 9


def test_large_data_is_scored_on_a_sample_and_less_often():
    data = labelled(20, rows=30_000)
    keys = {"agents": 2, "rounds": 60, "evaluate_every": None}
    wide = {"hidden": [400, 400]}
    sample, exact = (
        run("mlp", data, problem=wide | own, **keys) for own in ({}, {"evaluation_rows": "all"})
    )
    assert "fixed sample of 2,048 of the 30,000 rows" in " ".join(sample.notes)
    loss = F.cross_entropy(exact.module("dsgd")(data[0]), data[1]).item()
    assert exact.metrics["loss"].iloc[-1] == approx(loss, rel=1e-5)
    assert sample.metrics["loss"].iloc[-1] == approx(loss, rel=0.05)
    assert len(exact.metrics) < 6 < len(sample.metrics) < 30


class Interrupts(gossipnet.Algorithm):
    async def step(self, agent, state):
        if agent.round == 3:
            signal.raise_signal(signal.SIGINT)
        return gossipnet.State(x=agent.descend(state.x, 0.1, 1))


def test_ctrl_c_leaves_the_module_of_the_last_round():
    with pytest.raises(KeyboardInterrupt) as caught:
        run(stateful, ROWS, Interrupts(), rounds=10**6)
    results = caught.value.results
    (reached,) = results.runs["round"]
    assert reached >= 3 and results.info["status"] == "interrupted"
    expected = run(stateful, ROWS, rounds=reached).module("dsgd")
    assert_same_module(results.module("Interrupts"), expected, 0)


def test_a_stored_module_needs_its_code_unchanged_or_a_stand_in(tmp_path):
    code = tmp_path / "net.py"
    code.write_text("import torch\ndef net():\n    return torch.nn.LazyLinear(3)\n")
    tables = scenario(f"{code}:net", ROWS)
    trained = gossipnet.run(tables, "vector", out=tmp_path / "out", report=False).models["dsgd"][0]
    results = gossipnet.load(tmp_path / "out")
    assert (flat(results.module("dsgd")) == trained).all()
    code.write_text("raise SystemExit")
    with pytest.raises(InputError, match="has changed or is not at hand"):
        results.module("dsgd")
    assert (flat(results.module("dsgd", model=nn.Linear(20, 3))) == trained).all()
    with pytest.raises(InputError, match="not the module that was trained"):
        results.module("dsgd", model=nn.Linear(20, 4))
    with pytest.raises(InputError, match="not of problem"):
        small.run().module("dsgd")
