"""Tensors, Datasets and texts reach the module as they are."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from torch_world import TiedTransformer, labelled, mlp, nn, run, scenario, tokens, torch

import gossipnet
from gossipnet import InputError
from gossipnet.testing import assert_same

ROWS = labelled(20)
X, Y = ROWS
Dataset = torch.utils.data.Dataset


class Pairs(Dataset):
    def __init__(self, inputs=X, labels=Y, noise=0.0):
        self.inputs, self.labels, self.noise = inputs, labels, noise

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, at):
        shake = torch.randn(20) + np.random.normal() + random.random()
        return self.inputs[at].double() + self.noise * shake, int(self.labels[at])


class Watching(nn.Linear):
    """Fails unless its rows come in one shape and dtype."""

    def __init__(self, shape, dtype):
        super().__init__(int(np.prod(shape)), 3)
        self.wanted = shape, dtype

    def forward(self, x):
        assert (x.shape[1:], x.dtype) == self.wanted
        return super().forward(
            x.flatten(1).abs().float() if x.is_complex() else x.flatten(1).float()
        )


@pytest.mark.parametrize(
    ("inputs", "dtype"),
    [
        (X.view(48, 2, 2, 5).double(), torch.float32),
        (X.bfloat16().requires_grad_(), torch.float32),
        (X.view(48, 4, 5).abs().byte(), torch.uint8),
        (X.abs().int().numpy(), torch.int64),
        (X > 0, torch.bool),
        (X.cfloat(), torch.complex64),
    ],
)
def test_rows_keep_their_shape_and_kind(inputs, dtype):
    results = run(lambda: Watching(inputs.shape[1:], dtype), (inputs, Y), rounds=1)
    assert results.runs["status"].tolist() == ["done"]


class Scaling(nn.Linear):
    def forward(self, x):
        return super().forward(x / 255 if x.dtype == torch.uint8 else x)


class Centring(nn.Linear):
    def forward(self, x):
        return super().forward((x - 128) / 128)


@pytest.mark.parametrize("given", [torch.clone, torch.Tensor.numpy])
def test_pixels_keep_their_type_for_a_module_that_converts_them(given):
    pixels = (50 * X.abs()).byte()
    found, expected = (run(lambda: Scaling(20, 3), (x, Y)) for x in (given(pixels), pixels / 255))
    assert_allclose(found.metrics["loss"], expected.metrics["loss"], rtol=1e-6)


def test_an_arrays_pixels_never_wrap_around():
    pixels = (50 * X.abs()).byte()
    found, expected = (run(lambda: Centring(20, 3), (x, Y)) for x in (pixels.numpy(), 1.0 * pixels))
    assert_allclose(found.metrics["loss"], expected.metrics["loss"], rtol=1e-6)


def test_a_list_of_items_is_a_dataset():
    items = [{"input": x, "label": y} for x, y in zip(X, Y, strict=True)]
    tables = [scenario(mlp, None, agents=2) | {"data": {"source": s}} for s in (Pairs(), items)]
    assert_same(*(gossipnet.run(own, "vector") for own in tables))


def test_a_module_for_flat_rows_gets_them():
    assert_same(run(mlp, ROWS), run(mlp, (X.view(48, 4, 5).numpy(), Y.tolist())))


def test_sequence_labels_come_from_a_file_too(tmp_path):
    np.savez(tmp_path / "tokens.npz", X=tokens()[0].short(), y=tokens()[1].short())
    assert_same(run(TiedTransformer, tokens()), run(TiedTransformer, str(tmp_path / "tokens.npz")))


@pytest.mark.parametrize("partition", ["iid", "dirichlet"])
def test_a_dataset_trains_as_its_tensors_do(partition):
    data = {"partition": partition, "test_fraction": 0.25}
    keys = {"agents": 3, "data": data, "problem": {"traced": False}}
    assert_same(run("mlp", ROWS, **keys), run("mlp", Pairs(), **keys))


def test_each_agent_may_have_its_own_dataset():
    tables = scenario(mlp, [Pairs(X[:10], Y[:10]), Pairs(X[10:], Y[10:])], agents=2)
    del tables["data"]["partition"]
    tables["data"]["test"] = torch.utils.data.TensorDataset(X, Y)
    results = gossipnet.run(tables, "vector")
    losses = (
        nn.functional.cross_entropy(results.module("dsgd")(X), Y, reduction="none").detach().numpy()
    )
    last = results.metrics.iloc[-1]
    assert last["loss"] == pytest.approx((losses[:10].mean() + losses[10:].mean()) / 2, rel=1e-5)
    assert last["test_loss"] == pytest.approx(losses.mean(), rel=1e-5)


DATA_FILE = """
import torch
from test_torch_data import Pairs
def halves():
    return torch.utils.data.random_split(Pairs(noise=0.3), [0.5, 0.5])
unseeded = Pairs(torch.tensor(__import__("numpy").random.default_rng().random((48, 20))))
"""


@pytest.mark.slow
def test_augmentation_is_seeded_alike_everywhere(tmp_path):
    (tmp_path / "mine.py").write_text(DATA_FILE)
    for source in (Pairs(noise=0.3), f"{tmp_path}/mine.py:halves"):
        tables = scenario(mlp, source, agents=2, trials=2)
        results = gossipnet.run(tables, "vector")
        assert_same(results, gossipnet.run(tables, "actors", workers=2))
        assert results.metrics.groupby("trial")["loss"].last().nunique() == 2
    with pytest.raises(InputError, match="has other items in a process"):
        gossipnet.run(scenario(mlp, f"{tmp_path}/mine.py:unseeded"), "actors", workers=1)


def test_a_changed_dataset_is_not_resumed(tmp_path):
    gossipnet.run(scenario(mlp, Pairs()), "vector", out=tmp_path, report=False)
    with pytest.raises(InputError, match="the data's content changed"):
        gossipnet.run(scenario(mlp, Pairs(2 * X)), "vector", out=tmp_path, resume=True)


class Private(Pairs):
    generator = np.random.default_rng()

    def __getitem__(self, at):
        return self.inputs[at] + self.generator.normal(), self.labels[at]


def test_a_generator_that_cannot_be_seeded_is_noted():
    assert "runs will not repeat" in " ".join(run(mlp, Private()).notes)


class Sentences(Dataset):
    def __len__(self):
        return 20

    def __getitem__(self, at):
        return torch.arange(1, 3 + at % 5)


def padded(items):
    ids = nn.utils.rnn.pad_sequence(items, batch_first=True)
    return {"input_ids": ids, "labels": ids.masked_fill(ids == 0, -100)}


class Shifting(nn.Embedding):
    def forward(self, input_ids, labels=None):
        logits = super().forward(input_ids)
        loss = nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        return {"loss": loss, "logits": logits}


def test_a_module_that_asks_for_its_labels_computes_the_loss():
    table = {"name": "dsgd", "step_size": 5.0}
    results = run(
        lambda: Shifting(8, 8), Sentences(), table, rounds=30, problem={"collate": padded}
    )
    assert results.module("dsgd").weight[1:6].argmax(1).tolist() == [2, 3, 4, 5, 6]


def test_a_text_teaches_its_next_character(tmp_path):
    (tmp_path / "story.txt").write_text("\ufeff" + "añb, c\r\n" * 200, newline="")
    data = {"context": 5, "test_fraction": 0.1}
    table = {"name": "dsgd", "step_size": 5.0}

    def bigrams(vocab_size):
        return nn.Embedding(vocab_size, vocab_size)

    results = run(bigrams, str(tmp_path / "story.txt"), table, rounds=30, data=data)
    characters = results.info["points"][0]["facts"]["module"]["characters"]
    assert characters == "\n ,abcñ"
    following = [characters[at] for at in results.module("dsgd").weight.argmax(1)]
    assert dict(zip(characters, following, strict=True)) == dict(
        zip("añb, c\n", "ñb, c\na", strict=True)
    )
    assert results.metrics["test_accuracy"].iloc[-1] == pytest.approx(1)


def test_the_built_in_transformer_does_not_see_ahead():
    results = run(
        "transformer", "pydoc", rounds=1, problem={"evaluation_rows": 8}, data={"context": 6}
    )
    outputs = results.module("dsgd")(torch.tensor([[1, 2, 3, 4], [1, 2, 3, 9]])).detach()
    assert_allclose(outputs[0, :3], outputs[1, :3], atol=1e-6)
    assert (outputs[0, 3] != outputs[1, 3]).all()


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(X)

    def __len__(self):
        return 48


@pytest.mark.parametrize(
    ("source", "data", "message"),
    [
        (Stream(), {}, "an IterableDataset will not do"),
        (torch.utils.data.DataLoader(Pairs()), {}, "a Dataset with a length"),
        (Pairs(), {"scale": "max-abs"}, "data.scale does not apply to a Dataset"),
        (Pairs(), {"test": ROWS}, "all sources must be Datasets"),
        (tokens(), {"partition": "sorted"}, "one label for each of the 48 rows"),
        ("pydoc", {"partition": "dirichlet"}, "does not apply to a text"),
        ("pydoc", {"context": 10**6}, "needs twice that"),
        (ROWS, {"context": 4}, "should name text files"),
    ],
)
def test_mistakes_are_named(source, data, message):
    with pytest.raises(InputError, match=message):
        run(mlp, source, data=data)


@pytest.mark.parametrize("source", [Pairs(), "pydoc"])
def test_other_losses_refuse_them(source):
    with pytest.raises(InputError, match=r'needs problem\.loss = "torch"'):
        gossipnet.run(scenario(mlp, source) | {"problem": {}}, "vector")
