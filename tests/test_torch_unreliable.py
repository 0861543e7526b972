"""Torch models under asynchronous methods, and among agents that leave, join or lie."""

import numpy as np
import pytest
from torch_world import (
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
    torch,
)

import gossipnet
from gossipnet.problems.neural import fitted
from gossipnet.testing import assert_same

DATA = labelled(20)
ADAM = {"step_size": 0.01, "optimizer": "adam"}
CHURN = {"leave": [{"agents": [1], "round": 5}], "join": [{"agents": [2], "round": 3}]}


def normed():
    return nn.Sequential(nn.Linear(20, 9), nn.BatchNorm1d(9), nn.Dropout(0.1), nn.Linear(9, 3))


def test_one_asynchronous_agent_trains_as_torch_does():
    def model():
        return nn.Sequential(nn.Linear(20, 9, bias=False), nn.BatchNorm1d(9), nn.Linear(9, 3))

    module = made(model)
    adam = torch.optim.Adam(module.parameters(), 0.01)
    for step in range(1, 6):
        backward(module, *batch(DATA, 0, 1, step))
        adam.step()
    found = run(model, DATA, {"name": "ad-psgd"} | ADAM).module("ad-psgd")
    assert np.allclose(flat(found), flat(module), atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("is_lean", [False, True])
def test_runtimes_and_resuming_agree(is_lean, tmp_path, monkeypatch):
    methods = [{"name": name} | ADAM for name in ("ad-psgd", "gossip-learning", "fedbuff", "dsgd")]
    methods += [{"name": name, "step_size": 0.05} for name in ("r-fast", "async-push-sum", "dsgt")]
    faults = CHURN | {"outage": 0.2, "byzantine": {"agents": [3], "attack": "label-flip"}}
    network = {"compute": {"uniform": ["10us", "80us"]}}
    tables = scenario(normed, DATA, *methods, agents=4, rounds=8, network=network, faults=faults)
    whole = gossipnet.run(tables, "vector")
    if is_lean:
        monkeypatch.setattr(fitted, "LARGE_MODEL_BYTES", 900)
        monkeypatch.setattr(fitted, "LARGE_MODELS_BYTES", 0)
    gossipnet.run(tables | {"rounds": 4}, "vector", out=tmp_path, report=False)
    resumed = gossipnet.run(tables, workers=2, out=tmp_path, resume=True, report=False)
    assert_same(whole, resumed)
    for label in whole.models:
        assert_same_module(resumed.module(label), whole.module(label), 0)
        assert whole.module(label)[1].running_mean.any()


def test_the_module_is_that_of_the_honest_agents_present():
    faults = CHURN | {"byzantine": {"agents": [3], "attack": "sign-flip"}}
    results = run(mlp, DATA, agents=4, rounds=6, faults=faults)
    module, judged = results.module("dsgd"), [0, 2]
    assert np.allclose(flat(module), results.models["dsgd"][judged].mean(0), atol=1e-7)
    rows = np.arange(48).reshape(4, 12)[judged].ravel()
    loss = nn.functional.cross_entropy(module(DATA[0][rows]), DATA[1][rows])
    assert results.metrics["loss"].iloc[-1] == pytest.approx(loss.item(), rel=1e-5)


def test_label_flip_mirrors_the_classes():
    inputs, labels = DATA
    flipped = torch.cat([2 - labels[:12], labels[12:]])
    faults = {"byzantine": {"agents": [0], "attack": "label-flip"}}
    found, expected = run(mlp, DATA, agents=4, faults=faults), run(mlp, (inputs, flipped), agents=4)
    assert np.array_equal(found.models["dsgd"], expected.models["dsgd"])
