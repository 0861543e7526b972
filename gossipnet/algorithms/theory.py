"""The hyperparameters, round counts and bounds that the theorems of D-NSS and LMT give."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gossipnet.agent import Array
from gossipnet.algorithms.allocation import batch_sizes
from gossipnet.algorithms.d_nss import DNSS
from gossipnet.algorithms.d_nss_vr import DNSSVR, theorem_sampling
from gossipnet.algorithms.pieces.mixing import loopless_momentum
from gossipnet.errors import InputError, unknown

C0 = 14
"""The constant of LMT's Lemma 2.1."""
C1 = 1 + 63 * C0
MOST_ROUNDS = 10**30


@dataclass(frozen=True)
class Constants:
    """What the theorems need to know about a problem and its graph."""

    n: int
    lam: float
    sigmas: Array
    """Each agent's standard deviation of a single-row gradient, shape (n,)."""
    smoothness: float
    """L, of f or of every f_i: see `Theorem`."""
    mean_squared_smoothness: float
    initial_gap: float
    """Delta = f(x0) - inf f, or a bound on it."""
    strong_convexity: float | None
    """mu, or the constant of the Polyak-Lojasiewicz condition."""
    gradient_norms_sq: float
    """The sum over agents of |grad f_i(x0)|^2."""
    rounds: int | None = None
    """The rounds that will be run, which LMT's step sizes depend on. None is the theorem's T."""


class Preset(NamedTuple):
    parameters: dict[str, Any]
    """Values for the method's fields."""
    rounds: int
    """The rounds after which the theorem promises the accuracy asked for."""
    terms: dict[str, float]
    """The terms of the theorem's bounds, by label."""


class Theorem(NamedTuple):
    derive: Callable[[Constants, float], Preset]
    smoothness_of_each_agent: bool
    """True if its L must hold for every f_i, and not for f alone."""


class SigmaMeans(NamedTuple):
    arithmetic: float
    quadratic: float
    two_thirds: float


def sigma_means(sigmas: ArrayLike) -> SigmaMeans:
    """The power means of order 1, 2 and 2/3 that appear in D-NSS's bounds."""
    values = np.asarray(sigmas, np.float64)
    return SigmaMeans(*(float(np.mean(values**p) ** (1 / p)) for p in (1, 2, 2 / 3)))


def find_theorem(name: str, preset_name: str) -> Theorem:
    if name not in PRESETS:
        raise InputError(f"{name!r} has no preset; these have: {', '.join(PRESETS)}")
    if preset_name not in PRESETS[name]:
        raise InputError(unknown(f"preset of {name}", preset_name, PRESETS[name]))
    return PRESETS[name][preset_name]


def preset(name: str, preset_name: str, constants: Constants, epsilon: float) -> Preset:
    """A method's settings for E|grad f|^2 <= epsilon^2 ("theory-pl": E f - f* <= epsilon)."""
    theorem = find_theorem(name, preset_name)
    _positive("epsilon", epsilon)
    _positive("the spectral gap", 1 - constants.lam)
    _positive("initial_gap", constants.initial_gap)
    _positive("smoothness", constants.smoothness)
    try:
        return theorem.derive(constants, epsilon)
    except (OverflowError, ZeroDivisionError):
        raise InputError(f"the preset's formulas overflow at epsilon = {epsilon:g}") from None


def _positive(what: str, value: float | None) -> float:
    if value is None or not 0 < value < math.inf:
        raise InputError(f"the preset needs {what} to be positive and finite, not {value}")
    return value


def _sampling_preset(
    c: Constants,
    parameters: dict[str, Any],
    rounds: int,
    shrinkages: tuple[float, float],
    terms: dict[str, float],
) -> Preset:
    """Add FastMix's rounds: enough to shrink squared disagreement by R_0's and R_t's factors."""
    scale = (2 + math.sqrt(2)) / (2 * math.sqrt(1 - c.lam))
    first, later = (math.ceil(scale * math.log(factor)) for factor in shrinkages)
    parameters |= {"allocation": "node-specific", "gossip_rounds": max(first, later)}
    return Preset(parameters, rounds, terms | {"gossip: R_0": first, "gossip: R_t": later})


def _first_estimates_sq(c: Constants, sizes: Array) -> float:
    """The expectation of sum |y_i^0|^2."""
    return c.gradient_norms_sq + float(np.sum(np.square(c.sigmas) / sizes))


def _d_nss(c: Constants, epsilon: float) -> Preset:
    """Theorem 2.6, with R_0 and R_t from Appendix C."""
    parameters: dict[str, Any] = {"step_size": 1 / (2 * c.smoothness), "epsilon": epsilon}
    sizes = batch_sizes(DNSS(**parameters), c.sigmas)
    work = c.initial_gap * c.smoothness / epsilon**2
    rounds = math.ceil(32 * work)
    first = 1 + 112 * c.n * _first_estimates_sq(c, sizes) / (rounds * epsilon**2)
    later = 14 * max(9 * c.n**4, 70 * c.n**2, 6 * c.n**3)
    mean = sigma_means(c.sigmas).arithmetic
    terms = {
        "samples: Delta L sigma_AM^2 / epsilon^4": work * (mean / epsilon) ** 2,
        "samples: n Delta L / epsilon^2": c.n * work,
        "phases: Delta L / (sqrt(gap) epsilon^2)": work / math.sqrt(1 - c.lam),
        "batches: sum B_i": float(sizes.sum()),
    }
    return _sampling_preset(c, parameters, rounds, (first, later), terms)


def _d_nss_vr(c: Constants, epsilon: float) -> Preset:
    """Theorem 4.2 with 64 in B_i, and R_0 and R_t from Appendix E."""
    smoothness = _positive("mean_squared_smoothness", c.mean_squared_smoothness)
    parameters: dict[str, Any] = {"step_size": 1 / (48 * smoothness), "epsilon": epsilon}
    sizes = batch_sizes(DNSSVR(**parameters), c.sigmas)
    parameters |= theorem_sampling(c.n, float(sizes.sum()))
    work = c.initial_gap * smoothness / epsilon**2
    rounds = math.ceil(384 * work + 2 / parameters["refresh_probability"])
    expected_rows = parameters["small_batch_size"] * parameters["update_probability"]
    first = 1 + 16 * c.n * _first_estimates_sq(c, sizes) / (rounds * epsilon**2)
    later = 1344 * max(1 / expected_rows, 1) * c.n**2
    means = sigma_means(c.sigmas)
    root_gap = math.sqrt(1 - c.lam)
    noise = means.arithmetic / epsilon
    terms = {
        "samples: Delta L sigma_AM / epsilon^3": work * noise,
        "samples: sigma_AM^2 / epsilon^2": noise**2,
        "samples: sqrt(n) Delta L / epsilon^2": math.sqrt(c.n) * work,
        "samples: n": c.n,
        "lower bound: Delta L sigma_2/3 / epsilon^3": work * means.two_thirds / epsilon,
        "phases: Delta L / (sqrt(gap) epsilon^2)": work / root_gap,
        "phases: sigma_AM / (sqrt(gap) epsilon)": noise / root_gap,
        "batches: sum B_i": float(sizes.sum()),
    }
    return _sampling_preset(c, parameters, rounds, (first, later), terms)


StepSizeRule = Callable[[int], tuple[float, float, dict[str, float]]]
"""From a number of rounds to eta_a, eta_s and the terms that add up to the bound."""


def _lmt_preset(c: Constants, steps: int, beta: float, plan: StepSizeRule, target: float) -> Preset:
    """Find by bisection the fewest rounds whose bound meets the target."""
    low, high = 0, MOST_ROUNDS
    while high - low > 1:
        middle = (low + high) // 2
        _, _, terms = plan(middle)
        if sum(terms.values()) <= target:
            high = middle
        else:
            low = middle
    local, outer, terms = plan(c.rounds or high)
    parameters = {
        "step_size": local,
        "outer_step_size": outer,
        "local_steps": steps,
        "momentum": beta,
    }
    return Preset(parameters, high, terms)


def _lmt_symbols(c: Constants) -> tuple[float, float, float, float]:
    """L, Delta, sigma^2 (the theorems take one bound for all agents) and beta."""
    variance = float(np.max(c.sigmas)) ** 2
    return c.smoothness, c.initial_gap, variance, math.sqrt(loopless_momentum(c.lam))


def _lmt(c: Constants, epsilon: float) -> Preset:
    """Theorem 4.1: schedule (38), Remark 4.1's Q, and bound (37) for a common x0."""
    L, delta, variance, beta = _lmt_symbols(c)
    Q = max(1, math.ceil(math.sqrt(1 - c.lam) * variance / (c.n * epsilon**2)))

    def plan(T: int) -> tuple[float, float, dict[str, float]]:
        noise = 3 * L * variance * T / (8 * delta)
        eta = 1 / (math.sqrt(noise / (c.n * Q)) + 30 * math.sqrt(3 * C0 * C1) * L / (1 - beta))
        local = 1 / (math.sqrt(noise * Q) + 15 * math.sqrt(2 * C1) * Q * L)
        drift = (local * L) ** 2 * Q * variance
        terms = {
            "bound: initial gap": 4 * delta / (eta * T),
            "bound: initial gradients": 4 * c.gradient_norms_sq / (c.n * (1 - beta) * T),
            "bound: initial noise": 672 * drift * (1 - beta) / T,
            "bound: noise": 3 * eta * L * variance / (2 * c.n * Q),
            "bound: momentum noise": 99 * (eta * L) ** 2 * variance / (c.n * Q * (1 - beta)),
            "bound: local drift": 129 * C1 * drift,
        }
        return local, eta / (local * Q), terms

    return _lmt_preset(c, Q, beta, plan, epsilon**2)


def _lmt_pl(c: Constants, epsilon: float) -> Preset:
    """Theorem 4.2: Remark 4.3's Q, the largest eta_s allowed, and bound (45) for a common x0.

    The theorem leaves eta_a = O(1/(Q mu T)) open. The factor here makes the initial gap's term
    epsilon/2. The cap on eta_a has L, as in the proof, where the statement has mu.
    """
    L, delta, variance, beta = _lmt_symbols(c)
    mu = _positive("strong_convexity", c.strong_convexity)
    gap = 1 - c.lam
    noise = variance / (mu * epsilon * max(1, math.log(1 / epsilon)))
    Q = max(1, math.ceil((math.sqrt(gap) / c.n + gap) * noise))
    outer = (1 - beta) / math.sqrt(15 * C0)
    decay = 3 * max(1, math.log(6 * delta / epsilon))
    h0 = 2 * c.gradient_norms_sq + c.n * (1 - beta) * (8 * variance / Q + L * delta)

    def plan(T: int) -> tuple[float, float, dict[str, float]]:
        local = min(1 / (15 * math.sqrt(2 * C1) * Q * L), decay / (outer * Q * mu * T))
        eta = local * outer * Q
        drift = (local * L) ** 2 * Q * variance
        # The Lyapunov function at round 0, bounded as in the first terms of (37).
        l0 = delta + eta * (c.gradient_norms_sq / (c.n * (1 - beta)) + 168 * drift * (1 - beta))
        terms = {
            "bound: initial gradients": ((4 + beta) / 5) ** T * L * h0 / (2 * c.n),
            "bound: initial gap": 3 * math.exp(T * math.log1p(-eta * mu / 3)) * l0,
            "bound: noise": 4 * eta * L * variance / (c.n * mu * Q),
            "bound: momentum noise": 220 * (eta * L) ** 2 * variance / (c.n * mu * Q * (1 - beta)),
            "bound: local drift": 520 * C1 * drift / mu,
        }
        return local, outer, terms

    return _lmt_preset(c, Q, beta, plan, epsilon)


PRESETS = {
    "d-nss": {"theory": Theorem(_d_nss, smoothness_of_each_agent=False)},
    "d-nss-vr": {"theory": Theorem(_d_nss_vr, smoothness_of_each_agent=False)},
    "lmt": {
        "theory": Theorem(_lmt, smoothness_of_each_agent=True),
        "theory-pl": Theorem(_lmt_pl, smoothness_of_each_agent=True),
    },
}
