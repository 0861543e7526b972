"""f_i(x) = x'A_i x/2 - b_i'x, from given matrices or with a chosen condition and heterogeneity."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet.agent import Array, Sample
from gossipnet.draws import add_normal, key_of
from gossipnet.errors import InputError
from gossipnet.kernels import cached_njit
from gossipnet.limits import require_memory
from gossipnet.problems.base import Plain, Problem
from gossipnet.problems.given_arrays import read_array

DEFAULTS = {
    "dimension": 10,
    "condition_number": 10.0,
    "heterogeneity": 1.0,
    "curvature_spread": 0.5,
}
_ROUNDING = 1e-14


def specify(table: Any, n: int, seed: int, folder: Path) -> Plain:
    if table.matrices is None:
        given = {key: getattr(table, key) for key in DEFAULTS if getattr(table, key) is not None}
        matrices, vectors = _drawn(n, np.random.default_rng([seed, 2]), **DEFAULTS | given)
    else:
        matrices, vectors = (
            read_array(getattr(table, key), key, folder) for key in ("matrices", "vectors")
        )
        matrices = _checked(matrices, vectors, n)
    matrices = matrices + table.l2 * np.eye(vectors.shape[1])
    return {"matrices": matrices.astype(table.dtype), "vectors": vectors.astype(table.dtype)}


def _drawn(
    n: int,
    random: Any,
    dimension: Any,
    condition_number: float,
    heterogeneity: float,
    curvature_spread: float,
) -> tuple[Array, Array]:
    """The mean of the A_i has eigenvalues from 1 down to 1/condition_number, and |x*| is 1."""
    require_memory(24 * n * dimension**2, f"{n:,} matrices of {dimension:,} by {dimension:,}")
    axes = np.linalg.qr(random.normal(size=(dimension, dimension)))[0]
    optimum = random.normal(size=dimension)
    optimum /= np.linalg.norm(optimum)
    deviations, slopes = (
        own - own.mean(0)
        for own in (random.uniform(-1, 1, (n, dimension)), random.normal(size=(n, dimension)))
    )
    if n > 1:
        deviations *= curvature_spread / np.abs(deviations).max()
        slopes *= heterogeneity / np.sqrt(np.square(slopes).sum(1).mean())
    curvatures = np.geomspace(1, 1 / condition_number, dimension) * (1 + deviations)
    matrices = (axes * curvatures[:, None, :]) @ axes.T
    matrices = (matrices + matrices.transpose(0, 2, 1)) / 2
    return matrices, matrices @ optimum - slopes


def _checked(matrices: Array, vectors: Array, n: int) -> Array:
    if vectors.ndim != 2 or len(vectors) != n:
        raise InputError(
            f"problem.vectors: needs shape ({n}, d) for {n} agents, not {vectors.shape}"
        )
    shape = (n, vectors.shape[1], vectors.shape[1])
    if matrices.shape not in (shape, shape[1:]):
        raise InputError(
            f"problem.matrices: needs shape {shape} or {shape[1:]}, not {matrices.shape}"
        )
    matrices = np.broadcast_to(matrices, shape)
    if np.abs(matrices - matrices.transpose(0, 2, 1)).max() > 1e-6 * np.abs(matrices).max():
        raise InputError("problem.matrices: each must be symmetric")
    return (matrices + matrices.transpose(0, 2, 1)) / 2


@cached_njit(nogil=True)
def _gradients(
    matrices: Array, vectors: Array, noise: Array, first: int, sample: Sample, x: Array
) -> Array:
    """One agent at a time, and without BLAS, so that no bit depends on the block."""
    out, d = np.zeros_like(x), x.shape[1]
    for row in np.flatnonzero(sample.sizes):
        agent, size, gradient = first + row, sample.sizes[row], out[row]
        for j in range(d):
            for k in range(d):
                gradient[k] += x[row, j] * matrices[agent, j, k]
        gradient -= vectors[agent]
        if size > 0 and noise[agent]:
            key = key_of(sample.stream, agent, sample.counter)
            add_normal(key, noise[agent] / math.sqrt(d * size), gradient)
    return out


class Quadratic(Problem):
    without_minimizer = "the matrices' mean is not positive definite: f has no minimizer, or many"

    def __init__(self, spec: Plain) -> None:
        self._matrices, self._vectors = spec["matrices"], spec["vectors"]
        self._noise = spec["noise"]
        self.x0 = np.zeros_like(self._vectors[0])
        self.shard_sizes = np.ones(len(self._vectors), np.int64)
        self._A, self._b = self._matrices.mean(0, float), self._vectors.mean(0, float)

    @functools.cached_property
    def _least_curvature(self) -> float:
        """As a share of the greatest."""
        eigenvalues = np.linalg.eigvalsh(self._A)
        return float(eigenvalues[0] / (np.abs(eigenvalues).max() or 1))

    @property
    def is_convex(self) -> bool:  # type: ignore[override]
        return self._least_curvature > -_ROUNDING

    @property
    def has_minimizer(self) -> bool:  # type: ignore[override]
        return self._least_curvature > _ROUNDING

    def closed_form(self) -> Array | None:
        return np.linalg.solve(self._A, self._b)

    def gradient(self, first: int, x: Array, sample: Sample) -> Array:
        return _gradients(self._matrices, self._vectors, self._noise, first, sample, x)

    def objective(self, models: Array) -> tuple[Array, Array, dict[str, Array]]:
        gradients = np.array([(self._A * x).sum(1) for x in models]) - self._b
        return ((gradients - self._b) * models).sum(1) / 2, gradients, {}
