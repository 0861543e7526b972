"""Files as people save them, and named sets from a folder or a local server."""

import bz2
import gzip
import hashlib
import io
import pickle
import struct
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from gossipnet.data import DataTable, load_dataset, named
from gossipnet.errors import InputError

CSV = "mass,site,kind\n1.5,north,cat\n2.5,south,dog\nNA,north,dog\n5,,cat\n"
ENCODED = [[1.5, 1, 0], [2.5, 0, 1], [3, 1, 0], [5, 0, 0]]
LIBSVM = b"+1 1:0.5 3:2 \n-1\n-1 2:1\n"
IMAGES = np.arange(1, 25, dtype=np.uint8).reshape(4, 2, 3)


@pytest.fixture
def load(tmp_path):
    def load(source, files=(), agents=1, task="multiclass", **keys):
        for name, content in dict(files).items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        table = DataTable.parse({"source": source, "partition": "contiguous", **keys})
        return load_dataset(table, agents=agents, seed=0, task=task, folder=tmp_path)

    return load


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def npz(**arrays):
    stream = io.BytesIO()
    np.savez(stream, **arrays)
    return stream.getvalue()


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize(
    ("name", "pack"), [("a", bytes), ("a.gz", gzip.compress), ("a.bz2", bz2.compress)]
)
def test_libsvm_as_scikit_learn_writes_it(load, zero_based, name, pack):
    random = np.random.default_rng(0)
    rows = random.normal(size=(60, 9)) * 1e-5 * (random.random((60, 9)) < 0.15)
    stream = io.BytesIO()
    dump_svmlight_file(rows, np.arange(60) % 3, stream, zero_based=zero_based, comment="a 1:2")
    data = load(name, {name: pack(stream.getvalue())})
    np.testing.assert_allclose(data.features.toarray(), rows, rtol=1e-15)
    assert np.array_equal(data.labels, np.arange(60) % 3)


@pytest.mark.parametrize("ending", ["\n", "\r"])
def test_query_ids_are_no_features(load, ending):
    text = "2 qid:7 1:0.5 3:1 # first\n0 qid:8 2:4\n"
    rows, _ = load_svmlight_file(io.BytesIO(text.encode()))
    data = load("a", {"a": "\ufeff" + text.replace("\n", ending)})
    assert np.array_equal(data.features, rows.toarray())


def test_parquet_equals_its_csv(load, tmp_path):
    pytest.importorskip("pyarrow")
    pd.read_csv(io.StringIO(CSV)).set_axis([9, 5, 7, 1]).to_parquet(tmp_path / "a.parquet")
    assert load("a.parquet").features.tolist() == ENCODED


def test_groups_may_name_labels_that_only_test_rows_have(load):
    files = {"a.csv": "1,no\n2,yes\n", "b.csv": "3,yes.\n4,no.\n5,yes.\n"}
    groups = [["no", "no."], ["yes", "yes."]]
    data = load("a.csv", files, task="binary", test="b.csv", classes=groups)
    assert (list(data.labels), list(data.test_labels)) == ([-1, 1], [1, -1, 1])
    with pytest.raises(InputError, match="only test rows have the label yes"):
        load("a.csv", test="b.csv", classes=["no", "yes."])


def test_libsvm_shards_share_base_and_width_and_sort_naturally(load):
    files = {"s10": "1 0:7\n", "s2": "0 2:3 1:4\n0\n", "held": "1 1:5\n"}
    data = load("s*", files, agents=2, partition="files", test="held")
    assert data.features.tolist() == [[0, 4, 3], [0, 0, 0], [7, 0, 0]]
    assert data.test_features.tolist() == [[0, 5, 0]]
    assert list(data.offsets) == [0, 2, 3]


def test_npz_images_are_flattened_and_its_test_set_can_be_declined(load):
    files = {"a.npz": npz(X=IMAGES, y=[b"b", b"a"] * 2, X_test=IMAGES[:1], y_test=["b"])}
    data = load("a.npz", files, task="binary")
    assert np.array_equal(data.features, IMAGES.reshape(4, 6))
    assert (list(data.labels), list(data.test_labels)) == ([1, -1, 1, -1], [1])
    assert load("a.npz", test=False).test_features is None


def test_idx_labels_are_found_or_named(load):
    labels = idx(np.uint8([7, 3, 3, 7]))
    files = {"a-images-idx3-ubyte.gz": gzip.compress(idx(IMAGES)), "a-labels-idx1-ubyte": labels}
    data = load("a-images-idx3-ubyte.gz", files)
    assert np.array_equal(data.features, IMAGES.reshape(4, 6))
    assert list(data.labels) == [1, 0, 0, 1]
    assert load("x", {"x": idx(IMAGES), "y": labels}, label="y").checksum == data.checksum


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.replace(",", "\t"),
        CSV.replace(",", ", "),
        CSV.replace(",,", ",?,").replace(",", "  "),
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace("1.5", '"1,5"').replace("2.5", '"2,5"'),
        "Animals of 2020\n\n" + CSV,
        "Animals,,\n,,\n" + CSV + ",,\n\n",
        CSV.replace("\n", "\n\n"),
        CSV.replace("\n", ",\n"),
        CSV.partition("\n")[2],
        CSV.replace("north,dog", " North ,DOG"),
        pd.read_csv(io.StringIO(CSV)).to_csv(),
    ],
)
def test_csv_variations_give_the_same_rows(load, text):
    data = load("a.csv", {"a.csv": text}, task="binary")
    assert data.features.tolist() == ENCODED
    assert list(data.labels) == [-1, 1, 1, -1]
    assert any("filled 2 missing cells" in note for note in data.notes)


def test_data_frames_equal_their_file(load):
    frame = pd.read_csv(io.StringIO(CSV))
    checksum = load("a.csv", {"a.csv": CSV}).checksum
    assert load(frame.convert_dtypes()).checksum == checksum
    assert load(frame[["kind", "mass", "site"]], label="Kind").checksum == checksum
    assert load((frame[["mass", "site"]], frame["kind"])).checksum == checksum
    assert load([frame[:3], frame[3:]]).checksum == checksum


def test_test_rows_use_the_training_means_and_categories(load):
    files = {"a.csv": CSV, "b.csv": "Site,mass,kind\nwest,,dog\nsouth,100,cat\n"}
    data = load("a.csv", files, test="b.csv")
    assert data.features.tolist() == ENCODED
    assert data.test_features.tolist() == [[3, 0, 0], [100, 0, 1]]


@pytest.mark.parametrize(
    ("text", "keys", "rows"),
    [
        (CSV, {"missing": "drop"}, ENCODED[:2]),
        (CSV, {"ignore": "site"}, [[1.5], [2.5], [3], [5]]),
        ("a,y\n1,0\n2,\n3,1\n", {}, [[1], [3]]),
        ("a,y\n7,0\n9,1\n", {"categorical": ["a"]}, [[1, 0], [0, 1]]),
        ("Label,a,b\n1,5,0\n0,6,0\n", {}, [[5, 0], [6, 0]]),
        ("class,a\n1,5\n0,6\n", {}, [[5], [6]]),
        ("a,class,alive\n5,3,0\n6,2,1\n", {}, [[5, 3], [6, 2]]),
        ("PassengerId,a,y\n1,5,0\n2,6,1\n", {}, [[5], [6]]),
        ("shop_id,a,y\n1,5,0\n1,6,1\n", {}, [[1, 5], [1, 6]]),
        ("id,iq,y\n0.5,5,0\n0.7,6,1\n", {}, [[0.5, 5], [0.7, 6]]),
        ("0,5\n1,6\n", {"label": 1}, [[5], [6]]),
        ("1,2\n3,4\n", {"label": False, "task": "none"}, [[1, 2], [3, 4]]),
        ("a;y\n1,250;0\n2,500;1\n", {"decimal": ","}, [[1.25], [2.5]]),
        ("a;y\n1,250;0\n2,500;1\n", {"decimal": "."}, [[1250], [2500]]),
        ("a;y\n1.250,5;0\n2.500;1\n", {}, [[1250.5], [2500]]),
        ("0,1,2,3\n5,6,7,0\n8,9,1,1\n", {}, [[5, 6, 7], [8, 9, 1]]),
    ],
)
def test_column_keys(load, text, keys, rows):
    assert load("a.csv", {"a.csv": text}, **keys).features.tolist() == rows


@pytest.mark.parametrize(
    ("name", "content", "keys", "message"),
    [
        ("a", "1 1:1\n\n0 2:x\n", {}, "line 3: expected index:value"),
        ("a", "1 1:1\n0 2:nan\n", {}, "NaN in row 1"),
        ("a", "1 1:1\n0 2:1 2:1\n", {}, "line 2: an index occurs twice"),
        ("a.gz", gzip.compress(LIBSVM)[:-9], {}, "cannot be read"),
        ("a", idx(IMAGES)[:-1], {}, "cut short"),
        ("a", idx(IMAGES), {}, "name their IDX file"),
        ("a.npz", npz(X=np.array([{}]), y=[1]), {}, "pickled"),
        ("a.npz", npz(A=IMAGES), {}, "should hold X and y, and holds A"),
        ("a.npz", "text", {}, "cannot be read"),
        ("a.txt", "% flowers\n@RELATION a\n@data\n1,2\n", {}, "ARFF"),
        ("a.csv", '{"a": 1, "y": 0}\n{"a": 2, "y": 1}\n', {}, "JSON"),
        ("a.csv", gzip.compress(CSV.encode()), {}, "compressed"),
        ("a.data", pickle.dumps([1, 2]), {}, "pickle"),
        ("a.xlsx", npz(X=IMAGES), {}, "spreadsheet"),
        ("a.csv", CSV.encode("utf-16"), {}, "not UTF-8"),
        ("a", "1 1:1\n0 99999999999999999999:1\n", {}, "cannot be read"),
        ("a.csv", "\n", {}, "empty"),
        ("a.csv", CSV.replace("cat", "é").encode("latin-1"), {}, "UTF-8"),
        ("a.csv", CSV + "1,cat\n", {}, "line 6: 2 cells"),
        ("a.csv", CSV + "1,a,b,cat\n", {}, "line 6: 4 cells"),
        ("a.csv", "Title\n" + CSV + "\n3 kg,north,cat\n", {}, "'mass', line 8: '3 kg'"),
        ("a.csv", CSV + "inf,north,cat\n", {}, "line 6: holds an infinite"),
        ("a.csv", "x1,2,0\n3,4,1\n5,6,0\n", {}, "line 1: 'x1' stands among numbers"),
        ("a.csv", "a;y\n1,250;0\n2,500;1\n", {}, "line 2: .*data.decimal"),
        ("a.csv", "id,y\n" + "".join(f"n{i},{i % 2}\n" for i in range(30)), {}, "data.ignore"),
        ("a.csv", CSV, {"missing": "error"}, "'mass', line 4: the cell is missing"),
        ("a.csv", CSV, {"label": "kinds"}, "did you mean 'kind'"),
        ("a.csv", CSV, {"task": "regression"}, "needs numbers as labels"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_bad_files(load, name, content, keys, message):
    with pytest.raises(InputError, match=message):
        load(name, {name: content}, **keys)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Point every named set at a local server, and give a function that puts files on it."""
    served = tmp_path / "served"
    served.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("GOSSIPNET_DATA", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("gossipnet.data.download.PAUSE_SECONDS", 0)
    url = f"http://127.0.0.1:{server.server_port}/"
    monkeypatch.setattr(named, "URLS", dict.fromkeys(named.URLS, url))

    def publish(name, *contents):
        files = dict(zip(named.FILES[name], contents, strict=True))
        for file, content in files.items():
            (served / file).write_bytes(content)
        digests = {file: hashlib.sha256(content).hexdigest() for file, content in files.items()}
        monkeypatch.setitem(named.FILES, name, digests)
        return [served / file for file in files]

    yield publish
    server.shutdown()
    server.server_close()


def test_a_named_set_is_downloaded_once(load, publish):
    served = publish("a9a", LIBSVM, b"+1 1:1\n")
    data = load("a9a")
    assert data.features.tolist() == [[0.5, 0, 2], [0, 0, 0], [0, 1, 0]]
    assert data.test_features.tolist() == [[1, 0, 0]]
    for path in served:
        path.unlink()
    assert load("a9a").checksum == data.checksum


def test_mnist_and_cifar_archives(load, publish):
    publish("mnist", *[gzip.compress(idx(x)) for x in (IMAGES, np.uint8([0, 1, 2, 1]))] * 2)
    assert np.array_equal(load("mnist", classes=[0, 2]).test_features, IMAGES[::2].reshape(2, 6))
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        for name, label in (("data_batch_2", 9), ("test_batch", 9), ("data_batch_1", 0)):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = 3073
            archive.addfile(member, io.BytesIO(bytes([label] + [label + 1] * 3072)))
    publish("cifar10", stream.getvalue())
    data = load("CIFAR-10")
    assert data.features.tolist() == [[1] * 3072, [10] * 3072]
    assert (data.classes, list(data.test_labels)) == (("0", "9"), [1])


def test_checksums_are_enforced(load, publish, tmp_path):
    publish("w8a", LIBSVM)[0].write_bytes(b"1 1:1\n")
    with pytest.raises(InputError, match="checksum differs"):
        load("w8a")
    assert not (tmp_path / "w8a").exists()
    with pytest.raises(InputError, match="not the published w8a"):
        load("w8a", {"w8a.bz2": bz2.compress(b"1 1:1\n")})
    assert load("w8a", {"w8a.bz2": bz2.compress(LIBSVM)}).features.shape == (3, 3)


def test_an_extract_serves_only_its_own_classes(load, publish, tmp_path):
    files = {"mnist-4-5.npz": npz(X=IMAGES, y=[4, 5, 5, 4])}
    assert load("mnist", files, classes=[5, 4]).classes == ("4", "5")
    for classes in ([4, 6], None):
        with pytest.raises(InputError, match=r"Put train-images-idx3-ubyte\.gz") as error:
            load("mnist", classes=classes)
        assert str(tmp_path) in str(error.value)


def test_row_numbers_of_two_saves_are_no_features(load):
    text = ",Unnamed: 0,a,y\n0,0,1.5,cat\n1,1,2.5,dog\n"
    assert load("t.csv", {"t.csv": text}).features.tolist() == [[1.5], [2.5]]


def test_a_named_index_in_parquet_is_a_column(load, tmp_path):
    pytest.importorskip("pyarrow")
    frame = pd.DataFrame({"mass": [3.5, 4.5], "a": [1.5, 2.5], "y": ["cat", "dog"]})
    frame.set_index("mass").to_parquet(tmp_path / "t.parquet")
    assert load("t.parquet").features.tolist() == [[3.5, 1.5], [4.5, 2.5]]
