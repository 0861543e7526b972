"""Training against loops in plain PyTorch, and against DistributedDataParallel."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import small
from matrix_world import World, pair_means
from matrix_world import run as run_least_squares
from numpy.testing import assert_allclose
from torch_world import (
    SEED,
    ResNet,
    TiedTransformer,
    assert_same_module,
    backward,
    batch,
    flat,
    labelled,
    made,
    mlp,
    nn,
    put,
    run,
    scenario,
    tokens,
    torch,
)

import gossipnet
from gossipnet import InputError
from gossipnet.testing import assert_same, check_algorithm

ADAMW = {"name": "adamw", "weight_decay": 0.1, "betas": [0.9, 0.95], "warmup_steps": 4}
ADAMW |= {"clip_norm": 0.5}
IMAGES, ROWS = labelled(2, 6, 6), labelled(20)


class Agents:
    """A module and an AdamW each, stepped as a training script would."""

    def __init__(self, model, data, n, rate=0.01):
        self.data, self.modules = data, [made(model) for _ in range(n)]
        self.optimizers = [
            torch.optim.AdamW(module.parameters(), rate, (0.9, 0.95), weight_decay=0.1)
            for module in self.modules
        ]
        self.schedules = [
            torch.optim.lr_scheduler.LambdaLR(own, lambda step: min(1, (step + 1) / 4))
            for own in self.optimizers
        ]

    def gradients(self, round, step=0):
        for agent, module in enumerate(self.modules):
            backward(module, *batch(self.data, agent, len(self.modules), round, step))

    def step(self):
        for module, optimizer, schedule in zip(
            self.modules, self.optimizers, self.schedules, strict=True
        ):
            nn.utils.clip_grad_norm_(module.parameters(), 0.5)
            optimizer.step()
            schedule.step()

    def local_steps(self, round, steps):
        for step in range(steps):
            self.gradients(round, step)
            self.step()

    @property
    def X(self):
        return np.array([flat(module) for module in self.modules])

    @X.setter
    def X(self, models):
        for module, x in zip(self.modules, np.broadcast_to(models, self.X.shape), strict=True):
            put(module, x)


def method(name, **keys):
    return {"name": name, "step_size": 0.01, "optimizer": ADAMW} | keys


@pytest.mark.parametrize(("model", "data"), [(ResNet, IMAGES), (TiedTransformer, tokens())])
def test_one_agent_trains_as_plain_pytorch_does(model, data):
    plain = Agents(model, data, 1)
    for round in range(1, 6):
        plain.local_steps(round, 4)
    results = run(model, data, method("local-dsgd", local_steps=4))
    module = results.module("local-dsgd")
    assert_same_module(module, plain.modules[0])
    assert not module.training
    loss = backward(plain.modules[0].eval(), *data).item()
    last = results.metrics.iloc[-1]
    assert last["loss"] == pytest.approx(loss, rel=1e-5) and last["samples"] == 20 * 32
    assert last["accuracy"] == pytest.approx(
        (module(data[0]).argmax(-1) == data[1]).double().mean()
    )
    norm_sq = sum(p.grad.square().sum() for p in plain.modules[0].parameters())
    assert last["grad_norm_sq"] == pytest.approx(norm_sq.item(), rel=1e-4)


def matrices_only(model, lr):
    matrices = [p for p in model.parameters() if p.ndim == 2]
    others = [p for p in model.parameters() if p.ndim < 2]
    groups = [{"params": matrices, "weight_decay": 0.3}, {"params": others, "lr": lr / 2}]
    return torch.optim.SGD(groups, lr, momentum=0.9)


OPTIMIZERS = ["Adadelta", "Adagrad", "Adam", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop"]


@pytest.mark.parametrize("name", [*OPTIMIZERS, "LBFGS", matrices_only])
def test_any_optimizer_keeps_its_state_across_rounds_and_checkpoints(name, tmp_path):
    module, calls = made(mlp), []
    settings = {"max_iter": 3} if name == "LBFGS" else {}
    if callable(name):
        optimizer = name(module, 0.01)
    else:
        optimizer = getattr(torch.optim, name)(module.parameters(), 0.01, **settings)
    for round in range(1, 6):
        rows = batch(ROWS, 0, 1, round)
        optimizer.step(lambda rows=rows: calls.append(1) or backward(module, *rows))
    tables = scenario(mlp, ROWS, method("dsgd", optimizer={"name": name} | settings))
    gossipnet.run(tables | {"rounds": 2}, "vector", out=tmp_path, report=False)
    results = gossipnet.run(tables, "vector", out=tmp_path, resume=True, report=False)
    assert_same_module(results.module("dsgd"), module)
    assert results.metrics["samples"].iloc[-1] == 32 * len(calls)


def test_diloco():
    plain = Agents(mlp, ROWS, 4)
    theta = nn.Parameter(torch.tensor(plain.X[0]))
    outer = torch.optim.SGD([theta], 0.7, momentum=0.9, nesterov=True)
    for round in range(1, 6):
        plain.local_steps(round, 3)
        theta.grad = theta.detach() - torch.tensor(plain.X.mean(0))
        outer.step()
        plain.X = theta.detach().numpy()
    results = run(mlp, ROWS, method("diloco", local_steps=3), agents=4)
    assert_allclose(results.models["diloco"], plain.X, atol=1e-5)


def test_noloco():
    plain = Agents(mlp, ROWS, 3)
    theta, M = plain.X, 0
    for round in range(1, 6):
        plain.local_steps(round, 3)
        pairs = pair_means(3, SEED, round)
        M = 0.5 * M + 0.7 * pairs @ (plain.X - theta) + 0.7 * (pairs @ theta - theta)
        plain.X = theta = theta + M
    results = run(mlp, ROWS, method("noloco", local_steps=3), agents=3)
    assert_allclose(results.models["noloco"], plain.X, atol=1e-5)
    assert results.metrics["messages"].iloc[-1] == 5 * 2


def test_decentralized_adam_hides_its_sending():
    plain = Agents(mlp, ROWS, 4)
    W = (4 * np.eye(4) + np.roll(np.eye(4), 1, 0) + np.roll(np.eye(4), -1, 0)) / 6
    for round in range(1, 6):
        plain.gradients(round)
        plain.X = W @ plain.X
        plain.step()
    network = {"transport": "ideal", "latency": "10s", "bandwidth": "unlimited", "compute": "1s"}
    results = run(mlp, ROWS, method("dadam"), agents=4, network=network)
    assert_allclose(results.models["dadam"], plain.X, atol=1e-5)
    assert results.metrics["emulated_s"].iloc[-1] == 5 * 32


def test_adam_also_steps_a_problem_that_is_not_torchs():
    w = World()
    X = M = V = w.zero
    for t in w.rounds(9):
        G = w.G(X)
        M, V = 0.9 * M + 0.1 * G, 0.999 * V + 0.001 * G**2
        X = w.W @ X - 0.05 * M / (1 - 0.9**t) / (np.sqrt(V / (1 - 0.999**t)) + 1e-8)
    results = run_least_squares({"dadam": {"step_size": 0.05, "batch_size": 2}}, 9)
    assert_allclose(results.models["dadam"], X, atol=1e-12)


def test_a_server_averages_batch_norms_statistics_and_pays_for_them():
    plain = Agents(ResNet, IMAGES, 2)
    for round in range(1, 4):
        plain.local_steps(round, 2)
        one, other = (module.state_dict() for module in plain.modules)
        mean = {name: (one[name] + other[name]) / 2 for name in one}
        for module in plain.modules:
            module.load_state_dict(mean)
    methods = method("fedavg", local_steps=2), method("local-dsgd", local_steps=2)
    results = run(ResNet, IMAGES, *methods, agents=2, rounds=3)
    assert_same_module(results.module("fedavg"), plain.modules[0], 1e-5)
    d, statistics = plain.X.shape[1], 3 * (4 + 4 + 1)

    def a_round(metrics):
        return (metrics.groupby("algorithm")["payload_bytes"].last() / 3).tolist()

    assert a_round(results.metrics) == [4 * 4 * (d + statistics), 2 * 4 * d]
    assert a_round(results.reprice({"parameters": 10**6})) == [16 * (10**6 + statistics), 8 * 10**6]


def test_gossip_leaves_statistics_local_and_judges_by_their_mean():
    plain = Agents(ResNet, IMAGES, 2)
    for round in range(1, 6):
        plain.local_steps(round, 1)
        plain.X = np.array([[0.75, 0.25], [0.25, 0.75]]) @ plain.X
    one, other = (module.state_dict() for module in plain.modules)
    plain.modules[0].load_state_dict({name: (one[name] + other[name]) / 2 for name in one})
    assert_same_module(
        run(ResNet, IMAGES, method("dsgd"), agents=2).module("dsgd"), plain.modules[0], 1e-5
    )


def test_powersgd_follows_its_paper():
    modules = [made(mlp) for _ in range(3)]
    first_q = gossipnet.draws.uniform(gossipnet.draws.stream(SEED, 0, "factors"), [0], 0, 40)
    Q, errors = torch.tensor(first_q - 0.5).float().view(20, 2), torch.zeros(3, 30, 20)
    for round in range(1, 6):
        for agent, module in enumerate(modules):
            backward(module, *batch(ROWS, agent, 3, round))
        large, *others = (
            torch.stack([p.grad for p in own])
            for own in zip(*(m.parameters() for m in modules), strict=True)
        )
        M = large + errors
        P = torch.linalg.qr((M @ Q).mean(0))[0]
        Q = (M.mT @ P).mean(0)
        errors = M - P @ Q.T
        step = torch.cat([(P @ Q.T).flatten(), *(g.mean(0).flatten() for g in others)]).numpy()
        for module in modules:
            put(module, flat(module) - 0.1 * step)
    table = {"name": "allreduce-sgd", "step_size": 0.1, "codec": {"name": "powersgd", "rank": 2}}
    results = run(mlp, ROWS, table, agents=3)
    assert_allclose(results.models["allreduce-sgd"][0], flat(modules[0]), atol=1e-6)
    assert results.rounds["payload_bytes"].iloc[-1] == 2 * 2 * 4 * (2 * 50 + 30 + 90 + 3)


DDP = """
import sys
from torch_world import *
rank, folder = int(sys.argv[1]), sys.argv[2]
torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=4)
module = nn.parallel.DistributedDataParallel(made(ResNet), broadcast_buffers=False)
optimizer = torch.optim.AdamW(module.parameters(), 0.01)
for round in range(1, 11):
    backward(module, *batch(labelled(2, 6, 6), rank, 4, round))
    nn.utils.clip_grad_norm_(module.parameters(), 0.5)
    optimizer.step()
np.save(f"{folder}/{rank}.npy", flat(module))
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_allreduce_sgd_equals_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", DDP, str(rank), tmp_path], cwd=Path(__file__).parent
        )
        for rank in range(4)
    ]
    assert [process.wait(200) for process in ranks] == [0] * 4
    table = method("allreduce-sgd", optimizer={"name": "adamw", "clip_norm": 0.5})
    results = run(ResNet, IMAGES, table, agents=4, rounds=10)
    expected = [np.load(tmp_path / f"{rank}.npy") for rank in range(4)]
    assert_allclose(results.models["allreduce-sgd"], expected, atol=5e-6)


def with_dropout():
    spectral = nn.utils.parametrizations.spectral_norm(nn.Linear(30, 3))
    return nn.Sequential(nn.Linear(20, 30), nn.BatchNorm1d(30), nn.Dropout(0.2), spectral)


@pytest.mark.slow
def test_runtimes_and_resuming_agree(tmp_path):
    streaming = {"fragments": 2, "overlap_steps": 1, "local_share": 0.5, "codec": "powersgd"}
    per_tensor = {"name": "top-k", "per_tensor": True}
    methods = [
        method("diloco", local_steps=4, **streaming),
        method("noloco", local_steps=2, codec="bfloat16"),
        method("dadam"),
        method("fedavg", local_steps=2, codec=per_tensor),
        method("choco-sgd", codec="powersgd"),
        {"name": "d-nss", "step_size": 0.01, "gossip_rounds": 1},
    ]
    tables = scenario(with_dropout, ROWS, *methods, agents=3, rounds=6, evaluate_every=2)
    whole = gossipnet.run(tables, "vector")
    gossipnet.run(tables | {"rounds": 3}, "actors", workers=2, out=tmp_path, report=False)
    assert_same(whole, gossipnet.run(tables, "vector", out=tmp_path, resume=True, report=False))


@pytest.mark.slow
def test_traced_steps_agree_in_all_runtimes_also_under_faults():
    tables = scenario(mlp, ROWS, agents=4, faults={"pause": 0.3}, evaluate_every=2)
    del tables["rounds"], tables["algorithm"]
    check_algorithm({"name": "local-dsgd", "step_size": 0.1, "local_steps": 2}, **tables)


def test_a_budget_takes_back_the_optimizers_last_steps_too():
    table = method("dsgd")
    stopped = run(with_dropout, ROWS, table, agents=2, rounds=None, stop={"samples": 64 * 9.5})
    assert_same(run(with_dropout, ROWS, table, agents=2, rounds=9), stopped)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (method("lmt"), "takes no optimizer. These do: dsgd, local-dsgd"),
        (method("dsgd", optimizer="adamm"), "did you mean 'adam'"),
        (method("dsgd", optimizer={"name": "adam", "lr": 1}), "leave out lr"),
        (method("dsgd", optimizer={"name": "adam", "beta": 1}), "optimizer: .*'beta'"),
        (method("dadam", optimizer="lbfgs"), "searches along the loss"),
        (method("diloco", local_steps=4, fragments=2, overlap_steps=2), "overlap_steps must be"),
        (method("diloco", codec={"name": "powersgd", "rank": 20}), "would compress nothing"),
    ],
)
def test_what_cannot_work_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        run(mlp, ROWS, table, agents=2)


def test_a_local_optimizer_cannot_weigh_agents_by_their_rows():
    with pytest.raises(InputError, match="which an optimizer can undo"):
        small.run(method("dsgd"), problem={"weighting": "rows"}, topology={"agents": 3})


def test_a_named_device_gives_the_same_training():
    """Only "cpu" itself shares memory with numpy. Any other name takes the way of a GPU."""
    device = "cuda" if torch.cuda.is_available() else "cpu:0"
    methods = method("fedavg", local_steps=2), method("dadam"), {"name": "lmt", "step_size": 0.01}
    here, there = (
        run(ResNet, IMAGES, *methods, agents=2, problem={"l2": 0.01} | own)
        for own in ({}, {"device": device})
    )
    assert_allclose(there.metrics["agent_loss"], here.metrics["agent_loss"], rtol=1e-3)
    assert_same_module(there.module("fedavg"), here.module("fedavg"), 1e-3)
