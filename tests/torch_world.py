"""Modules as people write them, and a loop in plain PyTorch that draws gossipnet's batches."""

import numpy as np
import pytest

import gossipnet
from gossipnet import draws

torch = pytest.importorskip("torch")
nn = torch.nn
SEED = 2


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.second = (
            nn.Sequential(
                nn.Conv2d(channels, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels)
            )
            for _ in range(2)
        )

    def forward(self, x):
        return torch.relu(x + self.second(torch.relu(self.first(x))))


class ResNet(nn.Module):
    def __init__(self, channels=4, classes=3):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, channels, 3, bias=False), nn.BatchNorm2d(channels))
        self.block, self.head = Residual(channels), nn.Linear(channels, classes)

    def forward(self, x):
        return self.head(self.block(self.stem(x)).mean((2, 3)))


class TiedTransformer(nn.Module):
    def __init__(self, vocabulary=11, width=8):
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.layer = nn.TransformerEncoderLayer(width, 2, 16, 0.0, batch_first=True, bias=False)
        self.head = nn.Linear(width, vocabulary, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        return self.head(self.layer(self.embed(tokens), mask))


def mlp():
    return nn.Sequential(nn.Linear(20, 30), nn.Tanh(), nn.Linear(30, 3))


def labelled(*shape, rows=48):
    inputs = torch.randn(rows, *shape, generator=torch.Generator().manual_seed(1))
    return inputs, inputs.flatten(1)[:, :3].argmax(1)


def tokens():
    rows = torch.randint(11, (48, 7), generator=torch.Generator().manual_seed(1))
    return rows[:, :-1], rows[:, 1:]


def scenario(model, source, *algorithms, agents=1, rounds=5, problem=(), data=(), **tables):
    return {
        "seed": SEED,
        "rounds": rounds,
        "evaluate_every": 1000,
        "data": {"source": source, "partition": "contiguous"} | dict(data),
        "problem": {"loss": "torch", "model": model} | dict(problem),
        "topology": {"graph": "ring", "agents": agents},
        "algorithm": list(algorithms) or [{"name": "dsgd", "step_size": 0.1}],
    } | tables


def run(*given, **keys):
    return gossipnet.run(scenario(*given, **keys), "vector")


def made(model):
    torch.manual_seed(0)
    return model()


def batch(data, agent, agents, round, step=0, size=32):
    each = len(data[0]) // agents
    stream, counter = draws.stream(SEED, 0, "sample"), draws.counter(round, step)
    rows = agent * each + draws.row_numbers(stream, agent, counter, size, each)
    return data[0][rows], data[1][rows]


def backward(module, inputs, labels):
    module.zero_grad()
    loss = nn.functional.cross_entropy(module(inputs).flatten(0, -2), labels.flatten())
    loss.backward()
    return loss


def flat(module):
    return nn.utils.parameters_to_vector(module.parameters()).detach().numpy().copy()


def put(module, x):
    nn.utils.vector_to_parameters(torch.tensor(np.asarray(x, np.float32)), module.parameters())


def assert_same_module(found, expected, tolerance=2e-6):
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), atol=tolerance, rtol=1e-5)
