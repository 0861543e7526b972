"""How fast a graph mixes, and whether it is connected. Matrices are scipy sparse arrays."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from gossipnet.agent import Array
from gossipnet.topology.sketch import Sketch

DENSE_AGENTS = 400
NARROW_BAND = 200
FEW_CYCLES = 1000
MAX_STEPS = 10_000
ROUNDING = 1e-13


def largest_component(sketch: Sketch) -> Array:
    """Which nodes are in the largest (strongly) connected part."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    links = (np.ones(len(sketch.senders)), (sketch.senders, sketch.receivers))
    matrix = csr_array(links, shape=(sketch.n, sketch.n))
    _, parts = connected_components(matrix, directed=sketch.directed, connection="strong")
    return parts == np.bincount(parts).argmax()


def stranded_node(sketch: Sketch) -> int | None:
    inside = largest_component(sketch)
    return None if inside.all() else int(inside.argmin())


def symmetric_spectrum(w: Any) -> tuple[float, float]:
    """|W - 11'/n| and the smallest eigenvalue, of a symmetric stochastic W."""
    n = w.shape[0]
    with _one_thread():
        if n <= DENSE_AGENTS:
            values = np.linalg.eigvalsh(w.toarray())
            lowest, lam = values[0], abs(values[:-1]).max(initial=0)
        else:
            bound = smallest_eigenvalue_bound(w.diagonal())
            if _factors_cheaply(w):
                lam = _lam_by_inversion(w)
                lowest = bound if bound >= 0 else _lanczos(w.dot, n, steps=400)[0]
            else:
                lowest, highest = _lanczos(w.dot, n, both_ends=bound < 0)
                lowest, lam = (bound if bound >= 0 else lowest), max(highest, -lowest)
    return _tidy(min(lam, 1.0)), _tidy(lowest)


def smallest_eigenvalue_bound(diagonal: Array) -> float:
    """Gershgorin's lower bound for a stochastic matrix."""
    return _tidy(2 * diagonal.min() - 1)


def mean_square_lam(matrices: Sequence[Any]) -> float:
    """sqrt |mean(W'W) - 11'/n| over doubly stochastic matrices; for one, |W - 11'/n|."""
    n = matrices[0].shape[0]
    if n <= DENSE_AGENTS or _factors_cheaply(sum(matrices)):
        total: Any = sum(w.T @ w for w in matrices)
        square = symmetric_spectrum(total.tocsr() / len(matrices))[0]
    else:  # W'W could be dense
        with _one_thread():
            _, total = _lanczos(lambda x: np.asarray(sum(w.T @ (w @ x) for w in matrices)), n)
        square = _tidy(total / len(matrices))
    return math.sqrt(square)


def second_modulus(w: Any) -> float:
    """The second largest eigenvalue modulus of a small stochastic matrix."""
    with _one_thread():
        return _tidy(np.sort(abs(np.linalg.eigvals(w.toarray())))[:-1].max(initial=0))


def _tidy(value: float) -> float:
    return 0.0 if abs(value) < ROUNDING else float(value)


@cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  (only libraries that are already loaded get limited)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _one_thread() -> Any:
    """The order of BLAS's sums, and so the last bit, depends on its thread count."""
    return _thread_pools().limit(limits=1, user_api="blas")


def _factors_cheaply(w: Any) -> bool:
    """Long, thin graphs defeat Lanczos's method, but their LU factors stay sparse."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    n = w.shape[0]
    if np.diff(w.indptr).max() > 2 * NARROW_BAND:
        return False
    links = (w + w.T).tocsr()
    if np.bincount(links.indices).max() <= NARROW_BAND and links.nnz <= 3 * n + 2 * FEW_CYCLES:
        return True
    place = np.argsort(reverse_cuthill_mckee(links, symmetric_mode=True))
    rows, columns = links.nonzero()
    return bool(abs(place[rows] - place[columns]).max() <= NARROW_BAND)


def _lam_by_inversion(w: Any) -> float:
    """(s^2 - W^2)^-1, for s just above 1, spreads out the eigenvalues that crowd near 1 and -1."""
    from scipy.sparse import eye_array
    from scipy.sparse.linalg import splu

    n, shift = w.shape[0], 1 + 1e-12
    minus, plus = (
        splu(
            (shift * eye_array(n) + sign * w).tocsc(),
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            options={"SymmetricMode": True},
        )
        for sign in (-1, 1)
    )
    _, highest = _lanczos(lambda x: plus.solve(minus.solve(x)), n)
    return math.sqrt(max(0.0, shift**2 - 1 / highest))


def _lanczos(
    apply: Callable[[Array], Array], n: int, both_ends: bool = False, steps: int = MAX_STEPS
) -> tuple[float, float]:
    """The extreme eigenvalues of a symmetric operator, on vectors that sum to zero.

    Extremes need no stored basis and no restart. At 100,000 agents this takes 0.3 to 0.5 s, and
    scipy's eigsh 2 to 3 s.
    """
    from scipy.linalg import eigvalsh_tridiagonal

    vector = np.random.default_rng(0).random(n)
    vector -= vector.mean()
    vector /= np.linalg.norm(vector)
    previous, norm = np.zeros(n), 0.0
    diagonal: list[float] = []
    beside: list[float] = []
    low = high = math.nan
    check_at = 8
    for step in range(1, steps + 1):
        image = apply(vector)
        diagonal.append(float(image @ vector))
        image -= diagonal[-1] * vector
        image -= norm * previous
        image -= image.mean()
        norm = float(np.linalg.norm(image))
        exhausted = norm < 1e-11 * max(1, abs(diagonal[0]))
        if exhausted or step in (check_at, steps):
            check_at += max(8, step // 8)
            last_low, last_high = low, high
            low, high = (
                eigvalsh_tridiagonal(diagonal, beside, select="i", select_range=(end, end))[0]
                for end in (0, step - 1)
            )
            moved = abs(high - last_high) + both_ends * abs(low - last_low)
            if exhausted or moved < 1e-11 * max(1, high):
                break
        beside.append(norm)
        previous, vector = vector, image / norm
    return low, high
