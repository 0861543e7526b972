"""Data files: a reader for each format."""

import io
import itertools
import math
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet.data.rows import Rows, from_arrays, label_text, listing
from gossipnet.data.table import DataTable
from gossipnet.delimited import LineError
from gossipnet.errors import InputError
from gossipnet.files import file_format, first_bytes, open_bytes, open_text, reading
from gossipnet.limits import require_memory

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_LIBSVM_START = re.compile(rb"(?:^|\r)[ \t]*[^\s#]+[ \t]+(?:qid|-?\d+):[^\s:,;]+(?:\s|$)", re.M)


def read_file(path: Path, table: DataTable) -> tuple[Rows, Rows | None, list[str]]:
    """A file's rows, the test rows that it also holds, and notes on how it was read."""
    with reading(path):
        kind = file_format(path, ("text", "npz", "IDX", "Parquet"))
        if kind == "npz":
            return *read_npz(path), []
        if kind == "IDX":
            return read_idx(path, _idx_labels(path, table.label)), None, []
        named_csv = {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes[-2:]}
        if kind == "text" and not named_csv and _LIBSVM_START.search(first_bytes(path)):
            return read_libsvm(path), None, []
        from gossipnet.data import tabular  # Deferred, as it imports pandas.

        read = tabular.read_parquet if kind == "Parquet" else tabular.read_csv
        rows, notes = read(path, table)
        return rows, None, notes


def read_npz(path: Path) -> tuple[Rows, Rows | None]:
    with zipfile.ZipFile(path) as archive:
        require_memory(sum(member.file_size for member in archive.infolist()), f"reading {path}")
    with np.load(path, allow_pickle=False) as archive:
        keys = _npz_keys(archive)
        if "x" not in keys:
            raise InputError(f"{path}: should hold X and y, and holds {listing(archive.files)}")
        try:
            x, y, x_test, y_test = (
                archive.get(keys.get(name)) for name in ("x", "y", "x_test", "y_test")
            )
        except ValueError as error:
            if "pickle" not in str(error):
                raise
            raise InputError(f"{path}: pickled objects are never loaded; save numbers") from None
    train = from_arrays(str(path), x, y, disposable=True)
    if x_test is None:
        return train, None
    return train, from_arrays(f"{path} (X_test, y_test)", x_test, y_test, disposable=True)


def npz_classes(path: Path) -> set[str]:
    """The labels in an npz file, without reading its features."""
    with reading(path), np.load(path, allow_pickle=False) as archive:
        key = _npz_keys(archive).get("y")
        return {label_text(label) for label in np.unique(archive[key])} if key else set()


def _npz_keys(archive: Any) -> dict[str, str]:
    return {key.lower().removesuffix("_train"): key for key in archive.files}


def read_idx(path: Path, labels: Path | None) -> Rows:
    images = _idx_array(path)
    if images.ndim < 2:
        raise InputError(f"{path}: this IDX file holds labels; name the file of images")
    rows = from_arrays(str(path), images, _idx_array(labels) if labels else None)
    return replace(rows, labels_apart=True)


def _idx_labels(images: Path, label: Any) -> Path | None:
    """The file beside the images that `label` names, or that is named like them."""
    if isinstance(label, str):
        if not (images.parent / label).is_file():
            raise InputError(f"data.label: no file of labels {images.parent / label}")
        return images.parent / label
    twin = images.name.replace("images", "labels").replace("idx3", "idx1").removesuffix(".gz")
    candidates = (images.with_name(name) for name in (twin, f"{twin}.gz"))
    return next((path for path in candidates if path != images and path.is_file()), None)


def _idx_array(path: Path) -> np.ndarray:
    with reading(path), open_bytes(path) as stream:
        file_format(path, ["IDX"])
        magic = stream.read(4)
        dtype = np.dtype(_IDX_TYPES[magic[2]])
        shape = np.frombuffer(stream.read(4 * magic[3]), ">u4").tolist()
        size = math.prod(shape) * dtype.itemsize
        require_memory(size, f"reading {path}")
        content = stream.read(size + 1)
    if len(content) != size:
        raise InputError(f"{path}: cut short or damaged; its header promises {size:,} bytes")
    return np.frombuffer(content, dtype).reshape(shape)


def read_libsvm(path: Path) -> Rows:
    """Columns are numbered as in the file; `sources` settles the first index and the width."""
    from sklearn.datasets import load_svmlight_file

    with open_text(path) as stream:
        content = b"".join(map(str.encode, stream))
    try:
        features, labels = load_svmlight_file(io.BytesIO(content), zero_based=True)
    except ValueError:  # scikit-learn names no line, and refuses indices that are out of order.
        content = b"\n".join(map(_sorted_line, content.split(b"\n"), itertools.count(1)))
        features, labels = load_svmlight_file(io.BytesIO(content), zero_based=True)
    return replace(from_arrays(str(path), features, labels), open_width=True)


def _sorted_line(line: bytes, number: int) -> bytes:
    if not (cells := line.partition(b"#")[0].split()):
        return b""
    pairs = [cell.split(b":") for cell in cells[1:] if not cell.startswith(b"qid:")]
    try:
        label = float(cells[0])
        values = {int(index): float(value) for index, value in pairs}
    except ValueError as error:
        raise LineError(f"line {number}: expected index:value after a label ({error})") from None
    if len(values) < len(pairs):
        raise LineError(f"line {number}: an index occurs twice")
    return b"%r " % label + b" ".join(b"%d:%r" % pair for pair in sorted(values.items()))
