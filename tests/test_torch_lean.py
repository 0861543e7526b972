"""Runs that keep no copy of their agents' states give what ordinary ones give."""

import os
import signal

import numpy as np
import pytest
from torch_world import assert_same_module, labelled, nn, scenario

import gossipnet
from gossipnet import InputError
from gossipnet.problems.neural import fitted
from gossipnet.testing import assert_same

ADAM = {"step_size": 0.01, "optimizer": "adam"}


def model():
    return nn.Sequential(nn.Linear(20, 9), nn.BatchNorm1d(9), nn.Linear(9, 3))


def tables(*methods, **keys):
    return scenario(model, labelled(20), *methods, agents=3, **{"evaluate_every": 2} | keys)


@pytest.fixture
def be_lean(monkeypatch):
    def begin():
        monkeypatch.setattr(fitted, "LARGE_MODEL_BYTES", 900)
        monkeypatch.setattr(fitted, "LARGE_MODELS_BYTES", 0)

    return begin


ENDINGS = {
    "rounds": {},
    "budget": {"rounds": None, "stop": {"samples": 96 * 6.5}},
    "a budget below one round": {"stop": {"samples": 5}},
    "level": {"rounds": 99, "stop": {"error": 0.8}},
    "faults": {"faults": {"deadline": "1s", "pause": 0.5}, "stop": {"samples": 200}},
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_however_a_run_ends(ending, be_lean):
    given = tables(
        {"name": "dsgd"} | ADAM, {"name": "fedavg", "local_steps": 1} | ADAM, **ENDINGS[ending]
    )
    ordinary = gossipnet.run(given, "vector")
    be_lean()
    lean = gossipnet.run(given, "vector")
    assert len(list(lean.folder.glob("checkpoints/*.state"))) == 2
    assert_same(ordinary, lean)
    assert lean.runs.equals(ordinary.runs)
    for label in lean.models:
        assert_same_module(lean.module(label), ordinary.module(label), 0)
        assert lean.state(label).keys() == ordinary.state(label).keys()
        file = f"models/{lean.run_id(label)}.npz"
        assert np.allclose(
            np.load(lean.folder / file)["mean"], np.load(ordinary.folder / file)["mean"], atol=1e-6
        )


class Spurts(gossipnet.Algorithm):
    """Its fifth round overspends without warning."""

    async def step(self, agent, state):
        return gossipnet.State(x=agent.descend(state.x, 0.1, 30 if agent.round == 5 else 1))


def test_an_unforeseen_end_is_reached_by_way_of_the_checkpoint(be_lean):
    given = tables(Spurts(), rounds=9, stop={"samples": 2000}, problem={"traced": False})
    ordinary = gossipnet.run(given, "vector")
    be_lean()
    assert_same(ordinary, gossipnet.run(given, "vector"))


class Dies(gossipnet.Algorithm):
    marker: str
    optimizer: gossipnet.Optimizer = gossipnet.Optimizer(name="adam")

    async def step(self, agent, state):
        if agent.round == 5 and agent.ids[0] == 0 and os.path.exists(self.marker):
            os.remove(self.marker)
            os.kill(os.getpid(), signal.SIGKILL)
        return gossipnet.State(x=await agent.mix(agent.descend(state.x, 0.01, 1)))


@pytest.mark.slow
def test_workers_resume_and_recover_from_the_file(be_lean, tmp_path):
    given, out = tables(Dies(marker=str(tmp_path / "die")), rounds=7), tmp_path / "out"
    ordinary = gossipnet.run(given, "vector")
    be_lean()
    keys = {"out": out, "resume": True, "report": False}
    gossipnet.run(given | {"rounds": 3}, "vector", **keys)
    (tmp_path / "die").touch()
    resumed = gossipnet.run(given, "actors", workers=2, **keys)
    assert "went on from round" in " ".join(resumed.notes)
    assert_same(ordinary, resumed)

    (state,) = out.glob("checkpoints/*.state")
    state.write_bytes(state.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"\.state is damaged"):
        gossipnet.run(given | {"rounds": 9}, "vector", **keys)
