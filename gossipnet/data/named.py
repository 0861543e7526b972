"""Data sets known by name: found on this machine, or downloaded once and checked."""

import hashlib
import importlib.util
import os
import tarfile
from pathlib import Path

import numpy as np

from gossipnet.data.readers import npz_classes, read_file, read_idx
from gossipnet.data.rows import Rows, from_arrays, label_text
from gossipnet.data.table import DataTable
from gossipnet.errors import InputError
from gossipnet.files import open_bytes, reading

_LIBSVM = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary/"
URLS = {
    "a9a": _LIBSVM,
    "w8a": _LIBSVM,
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "cifar10": "https://www.cs.toronto.edu/~kriz/",
}
FILES = {
    "a9a": {
        "a9a": "f5d5ffd8d865ff41328e7ee043e4b020816914ff6843ff15b98905ddbedce906",
        "a9a.t": "1f448a153f0320399a7e40836eb207655b0bde0f21fc941cc472193daa9f5de9",
    },
    # w8a.t has no published checksum, so it is not fetched.
    "w8a": {"w8a": "6a9fa8fd5f524303240a5db07d4b3d4a51e8b7b4b20a914105d8e3e8c81640f2"},
    "mnist": {
        "train-images-idx3-ubyte.gz": (
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"
        ),
        "train-labels-idx1-ubyte.gz": (
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"
        ),
        "t10k-images-idx3-ubyte.gz": (
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"
        ),
        "t10k-labels-idx1-ubyte.gz": (
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"
        ),
    },
    "cifar10": {
        "cifar-10-binary.tar.gz": (
            "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
        )
    },
}
"""Each set's files with their SHA-256, training files first."""


def read_digits() -> Rows:
    # Importing scikit-learn would take a second; finding its folder does not import it.
    spec = importlib.util.find_spec("sklearn")
    assert spec is not None and spec.origin is not None
    path = Path(spec.origin).parent / "datasets" / "data" / "digits.csv.gz"
    cells = np.loadtxt(path, delimiter=",", dtype=np.uint8)
    return from_arrays("digits", cells[:, :-1], cells[:, -1])


def read_named(name: str, table: DataTable, with_test: bool) -> tuple[Rows, Rows | None, list[str]]:
    files = list(FILES[name])
    if _local(files[0]) is None and (extract := _extract(name, table)):
        train, test, _ = read_file(extract, table)
        return train, test, [f"{name} was read from {extract.name}"]
    if name == "cifar10":
        return *_read_cifar(_fetch(name, files[0])), []
    step = 2 if name == "mnist" else 1
    parts = []
    for first in range(0, len(files) if with_test else step, step):
        paths = [_fetch(name, file) for file in files[first : first + step]]
        parts.append(read_idx(*paths) if name == "mnist" else read_file(paths[0], table)[0])
    return parts[0], parts[1] if len(parts) > 1 else None, []


def _folders() -> list[Path]:
    """Where to look, in order."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gossipnet"
    chosen = os.environ.get("GOSSIPNET_DATA")
    return [Path(chosen).expanduser(), cache] if chosen else [cache]


def _local(file: str) -> Path | None:
    copies = (folder / (file + end) for folder in _folders() for end in ("", ".bz2", ".gz", ".xz"))
    return next((path for path in copies if path.is_file()), None)


def _extract(name: str, table: DataTable) -> Path | None:
    """A file NAME*.npz that holds every class asked for."""
    every = range(10) if name in ("mnist", "cifar10") else (-1, 1)
    chosen = [label for group in table.groups for label in group]
    wanted = set(map(label_text, chosen or every))
    for folder in _folders():
        for path in sorted(folder.glob(f"{name}*.npz")):
            # cifar100.npz is another set.
            if not path.name[len(name)].isdigit() and wanted <= npz_classes(path):
                return path
    return None


def _fetch(name: str, file: str) -> Path:
    path = _local(file)
    if path is None:
        return _download(name, file)
    with reading(path), path.open("rb") if path.name == file else open_bytes(path) as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]
    if digest != FILES[name][file]:
        raise InputError(
            f"{path} is not the published {file}: its checksum differs. "
            "Remove it to download the original, or give its path as data.source"
        )
    return path


def _download(name: str, file: str) -> Path:
    from gossipnet.data.download import download

    folders = _folders()
    read_only = folders[0].exists() and not os.access(folders[0], os.W_OK)
    path = (folders[-1] if read_only else folders[0]) / file
    url = URLS[name] + file
    try:
        download(url, path, FILES[name][file])
    except OSError as error:
        absent = ", ".join(other for other in FILES[name] if _local(other) is None)
        raise InputError(
            f"data.source: could not download {url} to {path.parent} "
            f"({error.strerror or error}). Put {absent} from {URLS[name]} in {folders[0]}, "
            "or set GOSSIPNET_DATA to a folder that holds the same"
        ) from None
    return path


def _read_cifar(path: Path) -> tuple[Rows, Rows]:
    batches = {}
    with tarfile.open(path) as archive:
        for member in archive:
            if member.name.endswith(".bin") and (stream := archive.extractfile(member)):
                records = np.frombuffer(stream.read(), np.uint8).reshape(-1, 1 + 3072)
                batches[Path(member.name).stem] = records
    test = batches.pop("test_batch")
    train = np.concatenate([batches[key] for key in sorted(batches)])
    return (
        from_arrays("cifar10", train[:, 1:], train[:, 0]),
        from_arrays("cifar10 (test)", test[:, 1:], test[:, 0]),
    )
