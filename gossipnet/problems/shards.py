"""Labelled rows, dense or sparse, in one flat form that kernels and sockets both take."""

from typing import Any, NamedTuple

import numpy as np

from gossipnet.agent import Array
from gossipnet.kernels import cached_njit


class Shards(NamedTuple):
    """Row r is values[starts[r]:starts[r + 1]]; agent i owns rows offsets[i]:offsets[i + 1]."""

    values: Array
    columns: Array
    """The column of each value; empty when rows are dense."""
    starts: Array
    labels: Array
    offsets: Array
    width: int

    @classmethod
    def of(
        cls,
        features: Any,
        labels: Array,
        offsets: Array | None,
        dtype: Any,
        label_type: Any = np.float64,
    ) -> "Shards":
        count, width = features.shape
        if isinstance(features, np.ndarray):
            values, columns = features.reshape(-1), np.empty(0)
            starts = np.arange(count + 1) * width
        else:
            values, columns, starts = features.data, features.indices, features.indptr
        return cls(
            np.ascontiguousarray(values, dtype),
            np.ascontiguousarray(columns, np.uint32),
            np.ascontiguousarray(starts, np.int64),
            np.ascontiguousarray(labels, label_type),
            np.ascontiguousarray([0, count] if offsets is None else offsets, np.int64),
            width,
        )

    def of_agents(self, first: int, stop: int) -> "Shards":
        """The rows of agents first..stop-1 alone. Agents keep their numbers."""
        low, high = self.offsets[first], self.offsets[stop]
        begin, end = self.starts[low], self.starts[high]
        return Shards(
            self.values[begin:end],
            self.columns[begin:end],
            self.starts[low : high + 1] - begin,
            self.labels[low:high],
            np.clip(self.offsets, low, high) - low,
            self.width,
        )

    def only(self, agents: Array) -> "Shards":
        """A copy of these agents' rows. The agents are numbered anew."""
        sizes = np.diff(self.offsets)
        picked = np.flatnonzero(np.repeat(np.isin(np.arange(len(sizes)), agents), sizes))
        offsets, labels = np.append(0, np.cumsum(sizes[agents])), self.labels[picked]
        return Shards.of(self.matrix()[picked], labels, offsets, self.values.dtype, labels.dtype)

    def dense(self, picked: Array) -> Array:
        """A copy of these rows."""
        if len(self.columns) != len(self.values):
            return self.matrix()[picked]
        rows = np.zeros((len(picked), self.width), self.values.dtype)
        _scatter(self.values, self.columns, self.starts, picked, rows)
        return rows

    def take(self, picked: Array) -> "Shards":
        rows = self.dense(picked)
        return Shards.of(rows, self.labels[picked], None, rows.dtype, self.labels.dtype)

    def matrix(self) -> Any:
        """A numpy or scipy view of all rows."""
        shape = (len(self.labels), self.width)
        if len(self.columns) != len(self.values):
            return self.values.reshape(shape)
        from scipy.sparse import csr_array

        return csr_array((self.values, self.columns.astype(np.int32), self.starts), shape)


@cached_njit()
def _scatter(values: Array, columns: Array, starts: Array, picked: Array, out: Array) -> None:
    for place, row in enumerate(picked):
        for entry in range(starts[row], starts[row + 1]):
            out[place, columns[entry]] += values[entry]
