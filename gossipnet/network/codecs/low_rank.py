"""PowerSGD: each weight matrix M as a product P Q' of low rank, by power iteration."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike
from pydantic import PositiveInt

from gossipnet.agent import Array
from gossipnet.network.codecs.base import Codec, Uniform, as_bytes, as_numbers, split_columns

_COLD_ITERATIONS = 2


class PowerSGD(Codec):
    """A tensor is a matrix with a row for each index of its first axis. Vectors, and matrices that
    would not shrink to half, travel whole: they are their own P, and have an empty Q.

    The methods after `decode` are the steps of one iteration, on one agent's numbers. An
    all-reduce averages P and Q between them, and begins with the Q of its last time.
    """

    rank: PositiveInt = 4

    def _sides(self, width: int) -> Iterator[tuple[int, int]]:
        """Each tensor's rows and columns. One that travels whole has no columns."""
        for shape in self.shapes_of(width):
            size = math.prod(shape)
            rows, columns = math.prod(shape[:1]), math.prod(shape[1:])
            shrinks = 2 * self.rank * (rows + columns) <= size
            yield (rows, columns) if shrinks else (size, 0)

    def factor_widths(self, width: int) -> tuple[list[int], list[int]]:
        """The numbers in each tensor's P, and in its Q."""
        sides = list(self._sides(width))
        left = [rows * self.rank if columns else rows for rows, columns in sides]
        return left, [columns * self.rank for _, columns in sides]

    def size(self, width: int, dtype: DTypeLike) -> int:
        return sum(map(sum, self.factor_widths(width))) * np.dtype(dtype).itemsize

    def planned_size(self, width: int, parameters: int, dtype: DTypeLike) -> int:
        """Factors grow as depth times width, and parameters as depth times width squared.

        So a model that gets deeper as it gets wider, as families of models do, has this power.
        """
        planned = round(self.size(width, dtype) * (parameters / width) ** (2 / 3))
        return min(planned, parameters * np.dtype(dtype).itemsize)

    @np.errstate(all="ignore")
    def encode(self, values: Array, uniform: Uniform) -> Array:
        width, encoded = values.shape[1], []
        for row, q in zip(values, self.first_q(width, uniform, values.dtype), strict=True):
            for _ in range(_COLD_ITERATIONS):
                p = self.orthonormal(self.left(row, q), width)
                q = self.right(row, p)
            encoded.append(np.concatenate([p, q]))
        return as_bytes(np.array(encoded).reshape(len(values), -1), values.dtype)

    @np.errstate(all="ignore")
    def decode(self, encoded: Array, width: int, dtype: DTypeLike) -> Array:
        split = sum(self.factor_widths(width)[0])
        rows = [self.product(row[:split], row[split:], width) for row in as_numbers(encoded, dtype)]
        return np.array(rows, dtype).reshape(len(encoded), width)

    def first_q(self, width: int, uniform: Uniform, dtype: DTypeLike) -> Array:
        return (uniform(sum(self.factor_widths(width)[1])) - 0.5).astype(dtype)

    def left(self, row: Array, q: Array) -> Array:
        """P = M Q."""
        pairs = zip(self._matrices(row), self._qs(q, len(row)), strict=True)
        return _joined([M @ Q if M.ndim == 2 else M for M, Q in pairs])

    def orthonormal(self, p: Array, width: int) -> Array:
        return _joined([np.linalg.qr(P)[0] if P.ndim == 2 else P for P in self._ps(p, width)])

    def right(self, row: Array, p: Array) -> Array:
        """Q = M' P."""
        pairs = zip(self._matrices(row), self._ps(p, len(row)), strict=True)
        return _joined([M.T @ P if M.ndim == 2 else M[:0] for M, P in pairs])

    def product(self, p: Array, q: Array, width: int) -> Array:
        """P Q'."""
        pairs = zip(self._ps(p, width), self._qs(q, width), strict=True)
        return _joined([P @ Q.T if P.ndim == 2 else P for P, Q in pairs])

    def _matrices(self, row: Array) -> list[Array]:
        sizes = [math.prod(shape) for shape in self.shapes_of(len(row))]
        pairs = zip(split_columns(row, sizes), self._sides(len(row)), strict=True)
        return [part.reshape(rows, columns) if columns else part for part, (rows, columns) in pairs]

    def _ps(self, p: Array, width: int) -> list[Array]:
        pairs = zip(split_columns(p, self.factor_widths(width)[0]), self._sides(width), strict=True)
        return [
            part.reshape(rows, self.rank) if columns else part for part, (rows, columns) in pairs
        ]

    def _qs(self, q: Array, width: int) -> list[Array]:
        parts = split_columns(q, self.factor_widths(width)[1])
        return [part.reshape(-1, self.rank) for part in parts]


def _joined(parts: list[Array]) -> Array:
    return np.concatenate([part.reshape(-1) for part in parts])
