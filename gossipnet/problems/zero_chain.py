"""The hard instances behind D-NSS's lower bounds (its Appendices D and F).

Agent i owns a stretch of the coordinates, on which f_i(x) = slope_i unit_i F(x / unit_i). F is
Carmon et al.'s chain: its gradient reveals one new coordinate at a time, and a sample passes that
coordinate on only with chance p_i.
"""

import math

import numpy as np

from gossipnet.agent import Array, Sample
from gossipnet.draws import key_of, uniform_at
from gossipnet.errors import InputError
from gossipnet.kernels import cached_njit
from gossipnet.limits import require_memory
from gossipnet.problems.base import Plain, Problem

MAX_DIMENSION = 10_000_000
# The constants of Lemmas D.1, D.2 and F.1: Delta_0, l_1, l_2 and a.
GAP_PER_LINK = 12
SMOOTHNESS = 152
MEAN_SQUARE_SMOOTHNESS = 328
LARGEST_PARTIAL = 23


class ZeroChain(Problem):
    def __init__(self, spec: Plain) -> None:
        settings, sigmas = spec["settings"], np.asarray(spec["noise"], float)
        agents = len(sigmas)
        self.smooth = settings["loss"] == "smooth-zero-chain"
        if sigmas.any() and not sigmas.all():
            raise InputError("problem.noise: a zero chain needs noise at every agent or at none")

        # Agent i holds weights[i] / n of |grad f|^2. The proofs pick c_i against one algorithm's
        # allocation; c_i = weights[i] / n makes every agent's part equally dear, whatever it is.
        weights = sigmas ** (2 / 3 if self.smooth else 1) if sigmas.any() else np.ones(agents)
        weights = weights / weights.mean()
        with np.errstate(all="ignore"):
            self.slopes = 2 * settings["epsilon"] * np.sqrt(agents * weights)
            rarity = np.hypot(1, sigmas / (LARGEST_PARTIAL * self.slopes))  # 1 / sqrt(p_i)
            self.chances = np.maximum(rarity**-2, np.finfo(float).tiny)
            stretch = (
                MEAN_SQUARE_SMOOTHNESS * rarity / math.sqrt(agents)
                if self.smooth
                else SMOOTHNESS / agents
            )
            self.units = self.slopes * stretch / settings["smoothness"]
            heights = self.slopes * self.units
            lengths = np.floor(settings["initial_gap"] * weights / (GAP_PER_LINK * heights))
        _check_lengths(lengths)

        self.bounds = np.concatenate([[0], lengths.astype(np.int64).cumsum()])
        self.x0 = np.zeros(self.bounds[-1])
        self.shard_sizes = np.ones(agents, np.int64)

    def gradient(self, first: int, x: Array, sample: Sample) -> Array:
        gradients = np.zeros(x.shape)
        for row in np.flatnonzero(sample.sizes):
            agent, size = first + row, sample.sizes[row]
            own = slice(*self.bounds[agent : agent + 2])
            point = x[row, own] / self.units[agent]
            _, partials = chain(point)
            chance = self.chances[agent]
            if size > 0 and chance < 1:
                hits = _hits(sample.stream, agent, sample.counter, size, chance)
                hidden = _fading(point) if self.smooth else np.arange(point.size) >= _reach(point)
                partials *= 1 + hidden * (hits / (size * chance) - 1)
            gradients[row, own] = self.slopes[agent] * partials
        return gradients

    def objective(self, models: Array) -> tuple[Array, Array, dict[str, Array]]:
        agents = len(self.units)
        values, reached = np.zeros((2, len(models)))
        gradients = np.empty(models.shape)
        for row, agent in np.ndindex(len(models), agents):
            own = slice(*self.bounds[agent : agent + 2])
            point = models[row, own] / self.units[agent]
            value, partials = chain(point)
            values[row] += self.slopes[agent] * self.units[agent] * value / agents
            gradients[row, own] = self.slopes[agent] * partials / agents
            reached[row] += _reach(point)
        return values, gradients, {"chain_progress": reached / self.x0.size}


def _check_lengths(lengths: Array) -> None:
    if not lengths.sum() <= MAX_DIMENSION:
        raise InputError(
            f"problem: the chains would have more than {MAX_DIMENSION:,} coordinates; "
            "raise epsilon, or lower smoothness or initial_gap"
        )
    if lengths.min() < 1:
        raise InputError(
            f"problem: the chain of agent {lengths.argmin()} would be empty; "
            "lower epsilon, or raise smoothness or initial_gap"
        )
    require_memory(8 * lengths.sum() * len(lengths), "a copy of the chains at every agent")


@cached_njit(nogil=True)
def chain(x: Array) -> tuple[float, Array]:
    """F and its gradient."""
    value, partials = 0.0, np.zeros(x.size)
    for link in range(x.size):
        before = x[link - 1] if link else 1.0
        excess = 2 * abs(before) - 1
        if excess <= 0:
            continue
        # Of psi(t) and psi(-t), only the one with the sign of t is not zero.
        sign = math.copysign(1.0, before)
        psi = math.exp(1 - excess**-2)
        phi = math.sqrt(math.e * math.pi / 2) * math.erfc(-sign * x[link] / math.sqrt(2))
        value -= sign * psi * phi
        partials[link] = -psi * math.exp((1 - x[link] ** 2) / 2)
        if link:
            partials[link - 1] -= 4 * psi * excess**-3 * phi
    return value, partials


@cached_njit(nogil=True)
def _hits(stream: int, agent: int, counter: int, size: int, chance: float) -> int:
    """A binomial draw, by jumping from one success to the next: batches can be huge."""
    key, log_miss = key_of(stream, agent, counter), math.log1p(-chance)
    hits, tried = -1, 0.0
    while tried <= size:
        hits += 1
        tried += 1 + np.floor(math.log1p(-uniform_at(key, hits)) / log_miss)
    return hits


def _reach(x: Array) -> int:
    """prog_0: the number of coordinates up to the last that is not zero."""
    return int(np.flatnonzero(x).max(initial=-1)) + 1


_KNOTS = np.linspace(1 / 4, 1 / 2, 4097)
_MIDPOINTS = (_KNOTS[1:] + _KNOTS[:-1]) / 2
_AREAS = np.append(0, np.exp(-1 / (100 * (_MIDPOINTS - 1 / 4) * (1 / 2 - _MIDPOINTS))).cumsum())
_RISE = _AREAS / _AREAS[-1]


def _fading(x: Array) -> Array:
    """Theta: a smooth version of "this coordinate and all later ones are still small"."""
    large = np.interp(np.abs(x), _KNOTS, _RISE)
    return np.interp(1 - np.sqrt((large[::-1] ** 2).cumsum()[::-1]), _KNOTS, _RISE)
