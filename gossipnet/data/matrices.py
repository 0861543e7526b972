"""The final feature matrices: storage, row order, scaling and intercept, with one copy."""

import numpy as np

from gossipnet.data.rows import Matrix, Rows
from gossipnet.data.table import DataTable
from gossipnet.errors import InputError
from gossipnet.limits import require_memory

SPARSE_BELOW = 0.25
"""The density under which rows are stored sparse."""
MOST_CELLS_TO_CENTRE = 2**26
"""Centring fills in every zero, so greater sparse sets are refused."""
_CHUNK_CELLS = 2**18


def prepare(
    picks: list[tuple[Rows, np.ndarray]], table: DataTable, notes: list[str]
) -> list[Matrix]:
    """A float64 matrix for each (source, row numbers). The first is the training set."""
    source = picks[0][0]
    count, width = sum(len(order) for _, order in picks), source.features.shape[1]
    stored_dense = isinstance(source.features, np.ndarray)
    filled = np.count_nonzero(source.features if stored_dense else source.features.data)
    density = filled / (len(source) * width)
    sparse = density < SPARSE_BELOW
    if sparse and table.scale == "standardize":
        sparse = False
        if not stored_dense:
            growth = f"{count:,} x {width:,} sparse rows dense ({count * width / 2**17:,.1f} MiB)"
            if count * width > MOST_CELLS_TO_CENTRE:
                raise InputError(
                    f'data.scale: "standardize" would make {growth}; use "max-abs" or '
                    '"unit-norm", which keep zeros'
                )
            notes.append(f"standardizing made {growth}")
    require_memory(
        count * width * (24 * density if sparse else 8) + 16 * width,
        f"{source.origin}, with {count:,} rows of {width:,} features,",
    )
    if sparse:
        matrices = [_sparse_rows(rows.features, order) for rows, order in picks]
        _scale_sparse(matrices, table.scale)
        return [_finish_sparse(matrix, table.intercept) for matrix in matrices]
    if len(picks) == 1 and table.scale == "none" and not table.intercept and _is_ready(*picks[0]):
        return [source.features]
    # Training rows go last, since they may overwrite the array that a split's test rows are in.
    matrices = [
        _dense_rows(rows, order, table.intercept, reuse=index == 0 or rows is not source)
        for index, (rows, order) in reversed(list(enumerate(picks)))
    ][::-1]
    _scale_dense([matrix[:, :width] for matrix in matrices], table.scale)
    return matrices


def _is_ready(rows: Rows, order: np.ndarray) -> bool:
    """Whether the source can be used as it is, without a copy. Nothing writes to it."""
    source = rows.features
    plain = type(source) is np.ndarray and source.dtype == np.float64 and source.flags.c_contiguous
    return plain and source.flags.aligned and np.array_equal(order, np.arange(len(source)))


def _dense_rows(rows: Rows, order: np.ndarray, intercept: bool, reuse: bool) -> np.ndarray:
    source, width = rows.features, rows.features.shape[1]
    dense = isinstance(source, np.ndarray)
    reusable = dense and rows.disposable and source.dtype == np.float64 and source.flags.carray
    if reuse and reusable and not intercept and 2 * len(order) > len(source):
        step = max(8, width // 16)
        for first in range(0, width, step):
            source[: len(order), first : first + step] = source[order, first : first + step]
        return source[: len(order)]
    matrix = np.empty((len(order), width + intercept))
    matrix[:, width:] = 1
    step = max(1, _CHUNK_CELLS // width)
    for first in range(0, len(order), step):
        chunk = source[order[first : first + step]]
        matrix[first : first + step, :width] = chunk if dense else chunk.toarray()
    return matrix


def _sparse_rows(source: Matrix, order: np.ndarray) -> Matrix:
    from scipy.sparse import csr_array

    picked = source[order]
    if isinstance(picked, np.ndarray):
        # scipy has no float16 and no big-endian types.
        filled = picked != 0
        starts = np.concatenate([[0], np.cumsum(filled.sum(axis=1))])
        columns = np.flatnonzero(filled) % picked.shape[1]
        return csr_array((picked[filled].astype(np.float64), columns, starts), picked.shape)
    matrix = picked.astype(np.float64, copy=False)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _finish_sparse(matrix: Matrix, intercept: bool) -> Matrix:
    from scipy.sparse import csr_array, hstack

    if intercept:
        matrix = hstack([matrix, csr_array(np.ones((matrix.shape[0], 1)))], format="csr")
    # One index type whatever the source, so that checksums agree and kernels compile once.
    index_type = np.int32 if max(matrix.nnz, *matrix.shape) < 2**31 else np.int64
    matrix.indices = matrix.indices.astype(index_type, copy=False)
    matrix.indptr = matrix.indptr.astype(index_type, copy=False)
    return matrix


def _divisor(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes > 0, sizes, 1.0)


def _scale_dense(matrices: list[np.ndarray], scale: str) -> None:
    """scikit-learn's scalers take 0.6 s to import, and other last bits would change checksums."""
    train = matrices[0]
    if scale == "unit-norm":
        for matrix in matrices:
            matrix /= _divisor(np.sqrt(np.einsum("ij,ij->i", matrix, matrix)))[:, None]
    elif scale != "none":
        low, high = train.min(axis=0), train.max(axis=0)
        size = np.maximum(-low, high)
        if scale == "standardize":
            # The mean of a constant column can be off by a bit, which scaling would blow up.
            centre = np.where(low == high, low, train.mean(axis=0))
            for matrix in matrices:
                matrix -= centre
            size = np.sqrt(np.einsum("ij,ij->j", train, train) / len(train))
        for matrix in matrices:
            matrix /= _divisor(size)


def _scale_sparse(matrices: list[Matrix], scale: str) -> None:
    if scale == "unit-norm":
        for matrix in matrices:
            norms = np.sqrt(matrix.power(2).sum(axis=1))
            matrix.data /= np.repeat(_divisor(norms), np.diff(matrix.indptr))
    elif scale == "max-abs":
        size = np.zeros(matrices[0].shape[1])
        np.maximum.at(size, matrices[0].indices, np.abs(matrices[0].data))
        for matrix in matrices:
            matrix.data /= _divisor(size[matrix.indices])
