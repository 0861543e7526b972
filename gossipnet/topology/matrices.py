"""Adjacency, weight and latency matrices."""

from typing import Any

import numpy as np

from gossipnet import units
from gossipnet.errors import InputError
from gossipnet.topology.attributes import latency_unit
from gossipnet.topology.sketch import Sketch, require_size
from gossipnet.topology.table import TopologyTable
from gossipnet.topology.weights import TOLERANCE


def from_matrix(
    matrix: Any, names: list[str] | None, table: TopologyTable, timed: bool, caption: str = ""
) -> Sketch:
    """Entry (i, j) is a link from i to j; in a given W it is i's weight on j, as in Wx."""
    from scipy.sparse import coo_array, issparse

    matrix = matrix if issparse(matrix) else np.asarray(matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind not in "biuf":
        raise InputError(f"should be a square real matrix, not {matrix.dtype} {matrix.shape}")
    n = matrix.shape[0]
    require_size(n, (matrix.nnz if issparse(matrix) else np.count_nonzero(matrix)) - n)
    entries = coo_array(matrix.astype(float))
    entries.sum_duplicates()
    if timed:
        entries.data[np.isnan(entries.data) | np.isposinf(entries.data)] = 0
    elif table.weights != "given":
        entries.data[entries.row == entries.col] = 0  # often left blank
    entries.eliminate_zeros()
    rows, columns, values = entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data
    sketch = Sketch(n, rows, columns, bool(table.directed), names)
    given = table.weights == "given"
    if (wrong := ~np.isfinite(values) | (values < -TOLERANCE * given)).any():
        at = wrong.argmax()
        raise InputError(
            f"row {sketch.name(rows[at])}, column {sketch.name(columns[at])} "
            f"should be a number of at least 0, not {values[at]:g}"
        )
    if timed:
        if given:
            raise InputError("one matrix cannot hold both W and latencies; use topology.latencies")
        unit, share = latency_unit(caption, table, sketch.notes)
        sketch.latency = values * units.seconds(f"1{unit}") * share
        return sketch
    if table.directed is None:
        compared = entries if given else entries.sign()
        sketch.directed = bool(abs(compared - compared.T).max() > TOLERANCE)
    if given:
        bare = np.setdiff1d(np.arange(n), rows[rows == columns])  # their zero is a stated weight
        sketch.senders, sketch.receivers = np.r_[columns, bare], np.r_[rows, bare]
        sketch.weights = np.r_[values, np.zeros(len(bare))]
    elif (values != 1).any():
        if not table.chose_weights:
            raise InputError(
                'has entries other than 0 and 1. If it is W, set weights = "given"; if it holds '
                'latencies, set latency_unit; for its links alone, set weights = "lazy-metropolis"'
            )
        sketch.notes.append(
            'only the pattern of the matrix is used; weights = "given" would take it as W, '
            "and latency_unit as latencies"
        )
    return sketch
