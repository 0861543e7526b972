"""python -m benchmarks.contenders.neural WORKLOAD CONTENDER: DSGD with a torch model on a ring."""

import itertools
import json
import sys
import time
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import gossipnet

STEP_SIZE, ROWS = 0.05, 16_384


def mlp(*widths):
    layers = [part for pair in itertools.pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *layers[:-1])


def cnn():
    layers = []
    for channels in ((1, 8), (8, 16)):
        layers += [nn.Conv2d(*channels, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * 7 * 7, 10))


class Workload(NamedTuple):
    model: object
    agents: int
    batch_size: int
    rounds: int


WORKLOADS = {
    "small MLPs": Workload(lambda: mlp(784, 64, 10), 64, 16, 2000),
    "CNN": Workload(cnn, 16, 32, 500),
    "large MLP": Workload(lambda: mlp(784, 2048, 2048, 10), 8, 32, 250),
}
HUGE = Workload(lambda: mlp(784, 3342, 3342, 3342, 10), 8, 32, 4)


def images():
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(10, (ROWS,), generator=generator)
    centres = 0.1 * torch.randn(10, 1, 28, 28, generator=generator)
    return centres[labels] + torch.randn(ROWS, 1, 28, 28, generator=generator), labels


def drawn_rows(workload):
    each = ROWS // workload.agents
    firsts = each * torch.arange(workload.agents)[:, None]
    return firsts + torch.randint(each, (workload.agents, workload.batch_size))


def mixer(n, d):
    """The faster of a dense and a sparse W, into a buffer."""
    eye = torch.eye(n)
    dense = eye * 2 / 3 + (eye.roll(1, 0) + eye.roll(-1, 0)) / 6
    X, out = torch.zeros(2, n, d)

    def by_rows(X, out):
        torch.add(X[:-2], X[2:], out=out[1:-1])
        torch.add(X[-1], X[1], out=out[0])
        torch.add(X[-2], X[0], out=out[-1])
        out.add_(X, alpha=4).div_(6)

    def seconds(mix):
        mix(X, out)
        began = time.perf_counter()
        mix(X, out)
        return time.perf_counter() - began

    return min(by_rows, lambda X, out: torch.mm(dense, X, out=out), key=seconds)


def by_hand(workload, inputs, labels, use_vmap):
    torch.manual_seed(0)
    module = workload.model()
    shapes = {name: p.shape for name, p in module.named_parameters()}
    X = nn.utils.parameters_to_vector(module.parameters()).detach().repeat(workload.agents, 1)
    spare, mix = torch.empty_like(X), mixer(*X.shape)

    def views(rows):
        parts = rows.split([shape.numel() for shape in shapes.values()], -1)
        return {n: p.unflatten(-1, s) for p, (n, s) in zip(parts, shapes.items(), strict=True)}

    def loss(named, batch, targets):
        return cross_entropy(torch.func.functional_call(module, named, batch), targets)

    gradients, parameters = torch.vmap(torch.func.grad(loss)), list(module.parameters())
    ends = []
    for _ in range(workload.rounds):
        rows = drawn_rows(workload)
        if use_vmap:
            named = views(X)
            for name, gradient in gradients(named, inputs[rows], labels[rows]).items():
                named[name].sub_(gradient, alpha=STEP_SIZE)
        else:
            for x, own in zip(X, rows, strict=True):
                nn.utils.vector_to_parameters(x, parameters)
                found = torch.autograd.grad(
                    cross_entropy(module(inputs[own]), labels[own]), parameters
                )
                for parameter, gradient in zip(parameters, found, strict=True):
                    parameter.data.sub_(gradient, alpha=STEP_SIZE)
        mix(X, spare)
        X, spare = spare, X
        ends.append(time.perf_counter())
    nn.utils.vector_to_parameters(X.mean(0), parameters)
    return module, np.diff(ends)


def ours(workload, inputs, labels, runtime, changes):
    scenario = {
        "rounds": workload.rounds,
        "data": {"source": (inputs, labels), "partition": "contiguous"},
        "problem": {"loss": "torch", "model": workload.model, "batch_size": workload.batch_size},
        "topology": {"graph": "ring", "agents": workload.agents},
        "algorithm": [{"name": "dsgd", "step_size": STEP_SIZE}],
    }
    return gossipnet.run(scenario, runtime, set=changes)


def main(name, contender):
    inputs, labels = images()
    if name not in WORKLOADS:  # A method's name: only its memory is of interest.
        method = {"name": name, "optimizer": "adamw", "step_size": 1e-4}
        method |= {"local_steps": 2} if name in ("diloco", "noloco", "fedavg") else {}
        # Rows are scored a few at a time, so fewer only save time.
        changes = {"algorithm": [method], "problem.evaluation_rows": 128}
        ours(HUGE, inputs, labels, contender, changes)
        return
    workload, began = WORKLOADS[name], time.perf_counter()
    if contender in ("loop", "vmap"):
        module, durations = by_hand(workload, inputs, labels, contender == "vmap")
        seconds = time.perf_counter() - began
    else:
        runtime, _, evaluated = contender.partition(", ")
        changes = {} if evaluated else {"evaluate_every": workload.rounds}
        results = ours(workload, inputs, labels, runtime, changes)
        seconds, module = time.perf_counter() - began, results.module("dsgd")
        durations = results.rounds["wall_s"]
    with torch.no_grad():
        loss = cross_entropy(module(inputs[::8]), labels[::8]).item()
    rates = {"rate": workload.rounds / seconds, "typical": 1 / np.median(durations)}
    print(json.dumps(rates | {"loss": loss}))


if __name__ == "__main__":
    main(*sys.argv[1:])
