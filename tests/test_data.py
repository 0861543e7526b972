"""Classes, partitions, scaling and synthetic sets, against numpy and scikit-learn."""

import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import datasets, preprocessing

from gossipnet.data import DataTable, load_dataset
from gossipnet.errors import InputError

X = np.random.default_rng(0).normal(size=(40, 6))
Y = np.arange(40) % 4


def load(source="digits", agents=2, task="multiclass", seed=0, **keys):
    table = DataTable.parse({"source": source, **keys}, "data")
    return load_dataset(table, agents=agents, seed=seed, task=task, folder=Path())


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def numbered(labels):
    return np.arange(1.0, len(labels) + 1)[:, None], np.array(labels)


def test_default_is_scikit_learns_digits_in_halves():
    pixels, digits = datasets.load_digits(return_X_y=True)
    data = load(task="binary", partition="contiguous")
    assert np.array_equal(data.features, pixels)
    assert np.array_equal(data.labels, np.where(digits > 4, 1, -1))
    assert "0-4" in data.notes[0]


def test_default_data_imports_nothing_heavy():
    code = (
        "import sys; from gossipnet.data import *;"
        "load_dataset(DataTable(), agents=2, seed=0, task='binary', folder='.');"
        "assert not {'sklearn', 'pandas', 'scipy.sparse', 'requests'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.integers(0, 14), min_size=1, max_size=50),
    st.integers(1, 50),
    st.sampled_from([1e-300, 0.01, 1.0]),
)
def test_partitions_keep_every_row_and_leave_nobody_empty(labels, agents, alpha):
    agents, rows = min(agents, len(labels)), range(len(labels))
    expected = {"sorted": sorted(rows, key=labels.__getitem__), "contiguous": list(rows)}
    for partition in ("iid", "sorted", "contiguous", "dirichlet"):
        data = load(numbered(labels), agents, "regression", partition=partition, alpha=alpha)
        order, sizes = data.features[:, 0].astype(int) - 1, np.diff(data.offsets)
        assert sorted(order) == list(rows)
        assert list(order) == expected.get(partition, list(order))
        assert list(data.labels) == [labels[row] for row in order]
        assert len(sizes) == agents and sizes.min() > 0 and sizes.sum() == len(labels)
        if partition != "dirichlet":
            assert list(sizes) == [len(part) for part in np.array_split(rows, agents)]


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
def test_dirichlet_shares_have_the_distributions_variance(alpha):
    labels = np.arange(40_000) % 100
    data = load(numbered(labels), 4, partition="dirichlet", alpha=alpha)
    shards = np.split(data.labels.astype(int), data.offsets[1:-1])
    shares = np.array([np.bincount(shard, minlength=100) for shard in shards]) / 400
    assert shares.var() == pytest.approx(3 / 16 / (4 * alpha + 1), rel=0.25)


@pytest.mark.parametrize(
    ("classes", "task", "labels", "names"),
    [
        ([3, 1], "binary", [-1, 1], ("1", "3")),
        ([[3, 0], [1, 2]], "binary", [1, -1, -1, 1], ("1, 2", "0, 3")),
        (["3", 0, 2.0], "multiclass", [0, 1, 2], ("0", "2", "3")),
        ([1, 3], "regression", [1, 3], ()),
    ],
)
def test_classes(classes, task, labels, names):
    data = load(numbered([0, 1, 2, 3]), 1, task, classes=classes, partition="contiguous")
    assert (list(data.labels), data.classes) == (labels, names)


@pytest.mark.parametrize("density", [0.1, 1])
@pytest.mark.parametrize("store", [np.array, sparse.coo_matrix])
@pytest.mark.parametrize(
    ("scale", "scaler"),
    [
        ("unit-norm", preprocessing.Normalizer),
        ("standardize", preprocessing.StandardScaler),
        ("max-abs", preprocessing.MaxAbsScaler),
    ],
)
def test_scaling_is_fitted_on_the_chosen_training_rows(density, store, scale, scaler):
    train = X * (np.random.default_rng(1).random(X.shape) < density)
    train[0], train[:, 2] = 0, 0
    given = store(train)
    keys = {"scale": scale, "classes": [0, 1], "partition": "contiguous", "intercept": True}
    data = load((given, Y), test=(3 * X, Y), **keys)
    fitted = scaler().fit(train[Y < 2])
    for ours, rows in ((data.features, train), (data.test_features, 3 * X)):
        assert sparse.issparse(ours) == (density < 1 and scale != "standardize")
        assert ours.has_sorted_indices if sparse.issparse(ours) else ours.flags.c_contiguous
        expected = np.c_[fitted.transform(rows[Y < 2]), np.ones(20)]
        np.testing.assert_allclose(dense(ours), expected, atol=1e-12)
    assert np.array_equal(dense(given), train)


def test_a_constant_column_standardizes_to_zero():
    assert not load((np.full((40, 1), 0.1), Y), scale="standardize").features.any()


def test_a_split_is_seeded_and_loses_no_row(tmp_path):
    np.savez(tmp_path / "rows.npz", X=X, y=Y)
    data = load(tmp_path / "rows.npz", test_fraction=0.25)
    assert len(data.test_labels) == 10
    both = np.c_[np.r_[data.features, data.test_features], np.r_[data.labels, data.test_labels]]
    assert sorted(both.tolist()) == sorted(np.c_[X, Y].tolist())
    assert data.checksum == load((X, Y), test_fraction=0.25).checksum
    assert data.checksum != load((X, Y), test_fraction=0.25, seed=1).checksum


def test_a_list_gives_each_agent_its_part_unless_a_partition_is_named():
    parts = [(X[:5], Y[:5]), (sparse.csr_array(X[5:]), Y[5:])]
    assert list(load(parts).offsets) == [0, 5, 40]
    assert np.array_equal(load(parts).features, X)
    assert load(parts, 4, partition="iid").checksum == load((X, Y), 4).checksum


@pytest.mark.parametrize("density", [1, 0.2])
def test_synthetic_labels_are_planted(density):
    keys = {"noise": 0, "density": density, "class_count": 3}
    data = load("synthetic", task="regression", **keys)
    rows = dense(data.features)
    assert (rows != 0).mean() == pytest.approx(density, rel=0.05)
    np.testing.assert_allclose(rows @ np.linalg.lstsq(rows, data.labels)[0], data.labels, atol=1e-9)
    assert np.array_equal(load("synthetic", task="binary", **keys).labels > 0, data.labels > 0)
    data = load("synthetic", **keys)
    rows, classes = dense(data.features), data.labels
    scores = rows @ np.linalg.lstsq(rows, np.eye(3)[classes.astype(int)])[0]
    assert (scores.argmax(axis=1) == classes).mean() > 0.85


@pytest.mark.parametrize(
    ("keys", "most_bytes"),
    [
        ({"rows": 20_000, "features": 50_000, "density": 0.001, "intercept": True}, 100e6),
        ({"rows": 2000, "features": 1000}, 1.2 * 16e6),
    ],
)
def test_memory_stays_near_what_is_stored(keys, most_bytes):
    tracemalloc.start()
    try:
        load("synthetic", task="binary", scale="unit-norm", partition="sorted", **keys)
        assert tracemalloc.get_traced_memory()[1] < most_bytes
    finally:
        tracemalloc.stop()


def test_describe_is_json_and_can_be_parsed_again():
    assert "40 x 6" in json.dumps(DataTable(source=(X, Y), classes=np.arange(2)).describe())
    table = DataTable(source="part*.csv", ignore="id")
    assert table.describe()["partition"] == "files"
    assert DataTable.parse(json.loads(json.dumps(table.describe()))) == table


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"source": (X, Y), "task": "binary"}, r"two classes, and there are 4 \(0, 1, 2, 3\)"),
        ({"source": (X, Y * 0)}, "only one class"),
        ({"source": (X, X[:, 0])}, "too many for classes"),
        ({"source": (X, Y), "agents": 41}, r"more agents \(41\) than training rows \(40\)"),
        ({"source": (np.where(Y[:, None] == 3, np.nan, X), Y)}, "NaN in row 3"),
        ({"source": (sparse.csr_array([[0], [0], [np.inf]]), Y[:3])}, "infinite value in row 2"),
        ({"source": (X, Y[1:])}, "one label for each of the 40 rows"),
        ({"source": X}, "no labels"),
        ({"source": (X[:2], [[1], [1, 2]])}, "no label in row 0"),
        ({"source": (X, Y), "test": (X[:, :2], Y)}, "data.test has 2 features"),
        ({"source": (X, Y), "test": (X, Y + 1)}, "labels 4 are not among"),
        ({"source": [(X, Y)] * 3}, "3 for 2 agents"),
        ({"source": "minst"}, "did you mean 'mnist'"),
        ({"source": "absent*.csv"}, "no file matches"),
        ({"source": 3}, "data.source: should be"),
        ({"classes": [4, 11]}, "no label 11"),
        ({"classes": [[1, 2], [2]]}, "given twice"),
        ({"alpha": 0.1}, "needs partition"),
        ({"rows": 10}, "only to source"),
        ({"label": "x"}, "applies to CSV"),
        ({"test": "a.csv", "test_fraction": 0.1}, "not both"),
        ({"source": "synthetic", "rows": 10**9, "features": 10**6}, "GiB of memory"),
        (
            {"source": (sparse.eye(40, 10**7), Y), "scale": "standardize"},
            "would make 40 x 10,000,000 sparse rows dense",
        ),
    ],
)
def test_bad_input(keys, message):
    with pytest.raises(InputError, match=message):
        load(**keys)
