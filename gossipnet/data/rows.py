"""Rows as a source gives them, before classes, scaling and partition."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gossipnet.errors import InputError

Task = Literal["binary", "multiclass", "regression", "none"]
Matrix = Any
"""A numpy array or a scipy csr_array; naming the latter would import scipy."""

LARGEST_VALUE = 1e150
"""Squares of greater values overflow."""


@dataclass
class Rows:
    origin: str
    """The file's name, for messages."""
    features: Matrix
    """Numbers of any dtype, or a DataFrame whose columns are still to be encoded."""
    labels: np.ndarray | None
    """Numbers or texts."""
    disposable: bool = False
    """True if nobody else holds `features`, so that it may be overwritten."""
    open_width: bool = False
    """True for LIBSVM, where one file shows neither the width nor the first index."""
    labels_apart: bool = False
    """True for IDX, whose labels are in a file of their own."""
    label_column: str | None = None
    shape: tuple[int, ...] | None = None
    """Of one row, before it was flattened."""
    targets: np.ndarray | None = None
    """Numeric labels in their own shape and dtype. With several to a row there are no `labels`."""

    def __len__(self) -> int:
        return self.features.shape[0]

    @property
    def is_frame(self) -> bool:
        return hasattr(self.features, "columns")


def from_arrays(origin: str, features: Any, labels: Any, *, disposable: bool = False) -> Rows:
    """Check X and y. Rows shaped like images are flattened."""
    try:
        if hasattr(features, "tocsr"):
            from scipy.sparse import csr_array

            features = csr_array(features)
        else:
            features = np.asarray(features)
            if features.dtype.kind == "O":
                features = features.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{origin}: X is not a matrix of numbers ({error})") from None
    if features.dtype.kind not in "biuf":
        raise InputError(f"{origin}: X should hold real numbers, not {features.dtype}")
    if features.ndim == 0 or 0 in features.shape:
        raise InputError(f"{origin}: X is empty (shape {features.shape})")
    shape = features.shape[1:]
    if features.ndim != 2:
        features = features.reshape(features.shape[0], -1)
    require_finite(origin, "X", features)
    rows = Rows(origin, features, None, disposable, shape=shape)
    are_numbers = isinstance(labels, np.ndarray) and labels.dtype.kind in "biuf"
    if are_numbers and labels.shape[:1] == (len(rows),):
        require_finite(origin, "y", labels)
        rows.targets = labels
    if rows.targets is None or rows.targets.size <= len(rows):
        rows.labels = checked_labels(origin, labels, len(rows))
    return rows


def checked_labels(origin: str, labels: Any, count: int) -> np.ndarray | None:
    """A vector of `count` finite numbers or texts."""
    if labels is None:
        return None
    labels = np.asarray(labels, None if hasattr(labels, "dtype") else object)
    if labels.shape not in ((count,), (count, 1), (1, count)):
        raise InputError(
            f"{origin}: y should hold one label for each of the {count:,} rows of X, "
            f"and has shape {labels.shape}"
        )
    labels = labels.ravel()
    if labels.dtype.kind == "O":
        for row, label in enumerate(labels):
            if not isinstance(label, str | int | float | np.number | np.bool_) or label != label:
                raise InputError(f"{origin}: y has no label in row {row} (counting from 0)")
        labels = np.array(labels.tolist())
    if labels.dtype.kind in "US":
        return np.strings.strip(labels.astype(str))
    if labels.dtype.kind not in "biuf":
        raise InputError(f"{origin}: y should hold numbers or texts, not {labels.dtype}")
    require_finite(origin, "y", labels)
    return labels.astype(np.float64)


def require_finite(origin: str, name: str, matrix: Matrix) -> None:
    dense = isinstance(matrix, np.ndarray)
    values = matrix if dense else matrix.data
    if values.dtype.kind != "f" or values.size == 0:
        return
    # NaN passes through min and max, which need no mask of the data's size.
    if float(values.min()) >= -LARGEST_VALUE and float(values.max()) <= LARGEST_VALUE:
        return
    first = int(np.argmin(np.abs(values) <= np.float64(LARGEST_VALUE)))
    row = first // values[0].size if dense else np.searchsorted(matrix.indptr, first, "right") - 1
    raise InputError(
        f"{origin}: {name} holds {unusable(values.flat[first])} in row {row} (counting from 0)"
    )


def unusable(value: float) -> str:
    if np.isnan(value):
        return "NaN"
    return "an infinite value" if np.isinf(value) else f"a value too large to square ({value:g})"


def label_text(label: Any) -> str:
    """A label as people write it: 4, not 4.0."""
    return label if isinstance(label, str) else repr(float(label) + 0.0).removesuffix(".0")


def listing(items: Any, most: int = 12) -> str:
    """Some labels, on one line."""
    shown = ", ".join(repr(str(label_text(item))[:40])[1:-1] for item in items[:most])
    return shown + (", ..." if len(items) > most else "")
