from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from test_custom_loss import assert_same_problem, spec_of

import gossipnet
from gossipnet.agent import Sample
from gossipnet.errors import InputError
from gossipnet.problems import build_problem

torch = pytest.importorskip("torch")
nn = torch.nn


def network(**table):
    return build_problem(spec_of(loss="torch", **table))


def sampled(problem, counter=0, size=8):
    return problem.gradient(0, np.tile(problem.x0, (3, 1)), Sample(5, counter, np.full(3, size)))


def stateful(features, outputs):
    spectral = nn.utils.parametrizations.spectral_norm(nn.Linear(12, outputs))
    return nn.Sequential(nn.Linear(features, 12), nn.BatchNorm1d(12), nn.Dropout(), spectral)


def linear(features, outputs):
    return nn.Linear(features, outputs, bias=False)


def half_square(outputs, labels):
    return ((outputs - labels) ** 2).mean() / 2


@pytest.mark.parametrize(
    ("name", "table"),
    [("softmax", {}), ("least-squares", {"criterion": half_square, "regression": True})],
)
def test_a_linear_module_equals_the_built_in_loss(name, table):
    common = {"l2": 0.3, "noise": 1.0}
    built_in = build_problem(spec_of(loss=name, dtype="float32", **common))
    assert_same_problem(network(model=linear, **table, **common), built_in, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("table", "size"),
    [
        ({}, 17 * 64 + 65 * 3),
        ({"hidden": [5, 4]}, 17 * 5 + 6 * 4 + 5 * 3),
        ({"hidden": 5, "criterion": "mse"}, 17 * 5 + 6),
        ({"model": "cnn"}, 10 * 8 + 73 * 16 + 17 * 3),
        ({"model": "cnn", "width": 75, "hidden": 2}, 28 * 2 + 19 * 3),
        ({"model": "cnn", "shape": [2, 1, 8], "hidden": 2}, 19 * 2 + 9 * 3),
        ({"model": lambda: nn.LazyLinear(3), "criterion": nn.MultiMarginLoss}, 17 * 3),
    ],
)
def test_models_have_their_hand_counted_size_and_the_gradient_of_their_loss(table, size):
    problem = network(**table)
    assert problem.x0.shape == (size,) and problem.x0.dtype == np.float32
    gradient = problem.objective(problem.x0[None])[1][0]
    step = 2e-3 * gradient / np.linalg.norm(gradient)
    above, below = problem.objective(np.array([problem.x0 + step, problem.x0 - step]))[0]
    assert above - below == pytest.approx(2 * step @ gradient, rel=0.03)


def test_the_start_is_seeded_and_the_callers_torch_is_left_alone():
    before = torch.get_rng_state(), torch.get_num_threads()
    problem = network(model=stateful, init_seed=4)
    sampled(problem)
    assert torch.equal(torch.get_rng_state(), before[0]) and torch.get_num_threads() == before[1]
    torch.manual_seed(4)
    expected = nn.utils.parameters_to_vector(stateful(16, 3).parameters())
    assert problem.x0.tolist() == expected.tolist()


def test_an_instance_keeps_its_weights_and_frozen_ones_stay_out_of_x():
    module = nn.Sequential(nn.Linear(16, 4).requires_grad_(False), linear(4, 3)).double()
    weights = module[1].weight.tolist()
    problem = network(model=module)
    problem.objective(np.ones((1, 12)))
    assert problem.x0.reshape(3, 4).tolist() == weights == module[1].weight.tolist()


def test_dropout_and_buffers_leave_no_trace_in_any_order_or_thread():
    problem = network(model=stateful)
    expected = [sampled(network(model=stateful), counter) for counter in range(4)]
    loss, gradient, _ = problem.objective(problem.x0[None])
    assert "BatchNorm1d keeps its initial statistics" in problem.doubt
    with ThreadPoolExecutor(2) as threads:
        found = list(threads.map(lambda counter: sampled(problem, counter), [3, 2, 1, 0] * 10))
    np.testing.assert_array_equal(found, expected[::-1] * 10)
    assert problem.objective(problem.x0[None])[0] == loss
    np.testing.assert_allclose(sampled(problem, size=-1).mean(0), gradient[0], atol=1e-6)


def test_dropout_acts_on_samples_with_a_mask_for_each():
    problem = network(model=stateful)
    dropped = [sampled(problem, counter, size=1)[:, 192:204] == 0 for counter in range(20)]
    assert np.mean(dropped) == pytest.approx(0.5, abs=0.08)
    assert len(np.unique(np.concatenate(dropped), axis=0)) > 55


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"model": "mpl"}, "did you mean 'mlp'"),
        ({"criterion": "crossentropy"}, "did you mean 'cross-entropy'"),
        ({"hiden": 3}, "did you mean 'hidden'"),
        ({"hidden": [10**7, 10**7]}, "GiB of memory"),
        ({"model": linear, "hidden": 3}, "hidden belongs to"),
        ({"model": "cnn", "width": 15}, r"needs \[channels, height, width\]"),
        ({"shape": [3, 5]}, "does not hold 16 features"),
        ({"model": lambda features, outputs: None}, "must make a torch.nn.Module"),
        ({"model": nn.ReLU()}, "no trainable parameters"),
        ({"model": nn.Linear(15, 3)}, "shapes cannot be multiplied"),
        ({"model": nn.Linear(16, 2)}, r"outputs of shape \(7, 3\), not \(7, 2\)"),
        ({"criterion": nn.CrossEntropyLoss(reduction="sum")}, "the mean over the rows"),
        ({"criterion": nn.CrossEntropyLoss(reduction="none")}, "the mean over the rows"),
    ],
)
def test_mistakes_are_named_before_the_run(table, message):
    with pytest.raises(InputError, match=message):
        network(**table)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:BatchNorm1d")
def test_a_stateful_network_learns_alike_in_both_runtimes():
    def model(features, outputs):
        layers = nn.Linear(features, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.1)
        return nn.Sequential(*layers, nn.Linear(32, outputs))

    scenario = {
        "rounds": 40,
        "evaluate_every": 20,
        "data": {"source": "digits", "scale": "max-abs", "test_fraction": 0.2},
        "problem": {"loss": "torch", "model": model},
        "topology": {"graph": "ring", "agents": 4},
        "algorithm": [{"name": "local-dsgd", "step_size": 0.2, "local_steps": 4, "batch_size": 8}],
    }
    vector = gossipnet.run(scenario, runtime="vector").metrics
    actors = gossipnet.run(scenario, runtime="actors", workers=2).metrics
    np.testing.assert_allclose(actors["loss"], vector["loss"], rtol=1e-5)
    assert actors["test_accuracy"].iloc[-1] > 0.85
    assert actors["payload_bytes"].iloc[-1] == 40 * 8 * 4 * (67 * 32 + 33 * 10)
