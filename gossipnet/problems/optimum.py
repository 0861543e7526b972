"""The reference optimum of a convex problem."""

from typing import NamedTuple

import numpy as np

from gossipnet.agent import Array
from gossipnet.problems.base import Problem

_MOST_GRADIENTS = 4000
_MOST_WORK = 6e10
_MEMORY = 30
_MOST_PROXIMAL_GRADIENTS = 30_000


class Reference(NamedTuple):
    optimum: Array | None = None
    least_loss: float | None = None
    """It may be known where the optimum is not the only one."""
    note: str = ""


def find_reference(problem: Problem, is_wanted: bool, values: int) -> Reference:
    """`values` is the data's size."""
    regularizer, note = problem.regularizer, ""
    if regularizer:
        regularizer.check(problem.x0.size)
    if (found := problem.given_optimum) is not None:
        note = _doubt(problem, found)
    elif not is_wanted:
        return Reference()
    elif regularizer and problem.is_convex and regularizer.convex:
        found = proximal_optimum(problem, problem.x0, values)
    elif problem.has_minimizer and not regularizer:
        found = problem.closed_form()
        found = reference_optimum(problem, values) if found is None else found
    else:
        return Reference(note="" if regularizer else problem.without_minimizer)
    if found is None:
        cause = "too ill-conditioned" + ", or there is none" * (not problem.has_minimizer)
        return Reference(note=f"no reference optimum: {cause}; try data.scale or more l2")
    least_loss = float(problem.composite(found[None].astype(problem.x0.dtype))[0][0])
    if (
        regularizer
        and problem.given_optimum is None
        and not _is_the_only_one(problem, found, values)
    ):
        note = (
            "there is no single minimizer, so no distance to it is measured; "
            'metric = "suboptimality" gives an error that falls to 0'
        )
        return Reference(None, least_loss, note)
    return Reference(found, least_loss, note)


def _doubt(problem: Problem, optimum: Array) -> str:
    points = np.array([problem.x0, optimum], problem.x0.dtype)
    at_start, there = np.linalg.norm(problem.composite(points)[1], axis=1)
    if there <= 1e-4 * max(at_start, 1e-4):
        return ""
    return (
        f"problem.optimum is no stationary point: its gradient has length {there:.2g}, against "
        f"{at_start:.2g} at the start. Distances are to it all the same"
    )


def _is_the_only_one(problem: Problem, optimum: Array, values: int) -> bool:
    """Where columns depend on each other, a search from elsewhere ends elsewhere."""
    size = float(np.linalg.norm(optimum)) or 1.0
    offset = np.random.default_rng(0).normal(size=optimum.size) * size / np.sqrt(optimum.size)
    other = proximal_optimum(problem, optimum + 0.1 * offset, values)
    tolerance = np.finfo(problem.x0.dtype).eps ** 0.4 * size
    return other is not None and bool(np.linalg.norm(other - optimum) <= tolerance)


@np.errstate(all="ignore")
def proximal_optimum(problem: Problem, start: Array, values: int) -> Array | None:
    """A minimizer of f + r to rounding error, or None if it is not found within a bounded effort.

    This is FISTA, restarted whenever its momentum points uphill. The step follows the curvature
    that the gradients show, since values of f cannot tell points apart below 1e-8.
    """
    regularizer, precision = problem.regularizer, np.finfo(problem.x0.dtype).eps
    assert regularizer is not None

    def slope(x: Array) -> Array:
        return problem.objective(x[None].astype(problem.x0.dtype))[1][0].astype(float)

    x = y = best = regularizer.confined(start.astype(float)[None])[0]
    g, step, t = slope(y), 1.0, 1.0
    scale, least, idle = _dot(g, g) ** 0.5, np.inf, 0
    for _ in range(int(np.clip(_MOST_WORK / max(values, 1), 200, _MOST_PROXIMAL_GRADIENTS)) // 2):
        new = regularizer.of_rows((y - step * g)[None], step)[0]
        move, new_g = new - y, slope(new)
        length = _dot(move, move) ** 0.5
        is_resolved = length > 100 * precision * _dot(y, y) ** 0.5
        if is_resolved and not step * _dot(move, new_g - g) <= length**2:
            step /= 2
            continue
        scale, idle = max(scale, _dot(new_g, new_g) ** 0.5), idle + 1
        if length / step < least:
            best, least, idle = new, length / step, 0
        if least <= precision * scale or (idle > 100 and least < precision**0.75 * scale):
            break
        t = 1.0 if _dot(move, new - x) < 0 else t
        next_t = (1 + (1 + 4 * t * t) ** 0.5) / 2
        x, y, t = new, new + (t - 1) / next_t * (new - x), next_t
        g, step = slope(y), step * (1.02 if is_resolved else 1)
    return best if least <= precision**0.6 * scale else None


def reference_optimum(problem: Problem, values: int) -> Array | None:
    """The minimizer to rounding error, or None if it is not found within a bounded effort.

    This is L-BFGS with a line search on the gradient alone. Library solvers compare values of f
    and so stop near 1e-8, above the errors that exact methods reach. `values` is the data's size.
    """
    budget = int(min(_MOST_GRADIENTS, max(200, _MOST_WORK / max(values, 1))))
    precision = np.finfo(problem.x0.dtype).eps

    def slope(x: Array) -> Array:
        nonlocal budget
        budget -= 1
        return problem.objective(x[None].astype(problem.x0.dtype))[1][0].astype(float)

    with np.errstate(all="ignore"):
        x = problem.x0.astype(float)
        g = slope(x)
        best, least = x, _dot(g, g) ** 0.5
        initial, idle = least, 0
        history: list[tuple[Array, Array]] = []
        while budget > 0 and least > 4 * precision * initial:
            direction = _quasi_newton_direction(g, history)
            low, high, length = 0.0, np.inf, 1.0
            for _ in range(60):
                new_g = slope(x + length * direction)
                remaining = _dot(new_g, direction) / _dot(g, direction)
                if -0.5 <= remaining <= 0.9:
                    break
                low, high = (length, high) if remaining > 0 else (low, length)
                length = 4 * length if high == np.inf else (low + high) / 2 if low else high / 4
            else:
                break
            history = [*history[-_MEMORY:], (length * direction, new_g - g)]
            x, g, idle = x + length * direction, new_g, idle + 1
            if _dot(g, g) ** 0.5 < least:
                best, least, idle = x, _dot(g, g) ** 0.5, 0
            if idle > 5 and least < 1e3 * precision * initial:
                break
    return best if least <= precision**0.6 * initial else None


def _quasi_newton_direction(g: Array, history: list[tuple[Array, Array]]) -> Array:
    direction, shares = -g, []
    for step, change in reversed(history):
        shares.append(_dot(step, direction) / _dot(step, change))
        direction = direction - shares[-1] * change
    if history:
        step, change = history[-1]
        direction = direction * (_dot(step, change) / _dot(change, change))
    for (step, change), share in zip(history, reversed(shares), strict=True):
        direction = direction + (share - _dot(change, direction) / _dot(step, change)) * step
    return direction


def _dot(one: Array, other: Array) -> np.float64:
    """Not BLAS's, whose last bit depends on its threads and on the processor."""
    return (one * other).sum()
