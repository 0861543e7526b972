"""Whether a run reached a level, at what cost, and who won.

The closing table, the report, `tune`, `[stop]`, re-pricing and the winner map all ask this module.
A run has reached a level from the round on which its *typical* error, a running median, meets the
level for good. On a curve that only falls, that is the first evaluation that meets it.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from gossipnet.agent import Array
from gossipnet.limits import MAX_ROUNDS

WINDOW = 0.15
"""The running median covers this share of a round's number on either side."""
TAIL = 0.25
"""The last share of a run, which says where it ended."""
LEAST_DIFFERENCE = 0.01
"""Costs that are closer than this are ties, however exactly they are known."""
Values = TypeVar("Values", float, Array)
_DOUBT = 0.5
"""The running median's own error, as a share of the noise."""
_FEWEST_NEIGHBOURS = 2
_FEWEST_ROUNDS_FOR_A_TREND = 50
_POSSIBLE_SPEED_UP = 2
_FEWEST_TO_CONFIRM = 10
_STEADY = 1.2


@cache
def standard_rounds() -> Array:
    """The rounds evaluated by default: all up to 40, then at most 5% apart, and from 500 on 2%."""
    rounds = [0]
    while (last := rounds[-1]) < MAX_ROUNDS:
        rounds.append(last + max(1, min(last // 20, 10), last // 50))
    return np.array(rounds)


def standard_rows(rounds: Array) -> Array:
    """The places of the first of `rounds` at or after each standard round, and of the last.

    Only these decide whether a level is held, so evaluating more often cannot change that.
    """
    places = np.searchsorted(rounds, standard_rounds())
    return np.unique(places.clip(max=len(rounds) - 1))


def higher_is_better(metric: str) -> bool:
    return metric.endswith("accuracy")


def falls_to_zero(metric: str) -> bool:
    """Such an error is judged by its ratios, and a loss or an accuracy by its differences."""
    return not metric.endswith(("loss", "accuracy"))


def as_error(metric: str, values: Values) -> Values:
    """Values of which lower is better. This is its own inverse."""
    return -values if higher_is_better(metric) else values


def upset_by(turnovers: Sequence[int], metric: str, rounds: Array, values: Array) -> Array:
    """No better, before agents leave or join, than just afterwards.

    A level that this loses was held for other agents. The median would take the loss for noise.
    """
    errors = as_error(metric, values).copy()
    for row in np.searchsorted(rounds, turnovers):
        if row < len(errors) and not np.isnan(errors[row]):
            errors[:row] = np.maximum(errors[:row], errors[row])
    return as_error(metric, errors)


class Outcome(NamedTuple):
    """One run against one level."""

    reached: bool
    rounds: tuple[int, int, int]
    """If reached: the earliest that it may have been, the round that counts, and the latest.
    Otherwise the first evaluated round, and the last twice."""
    lengths_short: float = 0.0
    """If not reached: how many times as long again the run would have to go on, at the least."""


NEVER = Outcome(False, (0, 0, 0), math.inf)


class Curve:
    """One run's errors, of which lower is better, at its evaluated rounds."""

    def __init__(self, rounds: Array, errors: Array, by_ratio: bool, since: int = 0) -> None:
        """`since` is the round in which its agents last changed. Its pace counts from there."""
        self._since = since
        self._all_rounds, self._all_errors = rounds, errors
        self._rows = standard_rows(rounds)
        self._rounds, self._errors = rounds[self._rows], errors[self._rows]
        # Rounding leaves errors a little below zero; anything more is a signed quantity.
        largest = self._errors.max()
        self.by_ratio = by_ratio and largest > 0 and self._errors.min() > -1e-6 * largest
        self._floor = self._errors.min(where=self._errors > 0, initial=math.inf)
        self._tail = min(self._row_at(1 - TAIL), max(0, len(self._rows) - 5))

    @classmethod
    def of(cls, metric: str, rounds: Array, values: Array, since: int = 0) -> "Curve | None":
        """None if the run has no value of this metric, or ends on an infinite one."""
        known = np.isfinite(values)
        if not known.any() or np.isinf(values[-1]):
            return None
        return cls(rounds[known], as_error(metric, values[known]), falls_to_zero(metric), since)

    @property
    def start(self) -> float:
        return float(self._errors[0])

    @property
    def settled(self) -> float:
        """The level that the run ends on, clear of its noise."""
        noise = 2 * self._noise[self._tail :].mean()
        return float(self.lowest * np.exp(noise) if self.by_ratio else self.lowest + noise)

    @property
    def lowest(self) -> float:
        """The tightest level that the run has reached."""
        return float(self._typical[-1])

    @property
    def late(self) -> float:
        """The mean of the levels held over the run's tail: the geometric one, if by ratio."""
        held = np.maximum.accumulate(self._typical[::-1])[::-1][self._row_at(1 - TAIL) :]
        if self.by_ratio and held.min() > 0:
            return float(np.exp(np.log(held).mean()))
        return float(held.mean())

    def surely_holds(self, level: float) -> bool:
        """Whether the run may stop here. Unless its fall is steady, it must have stayed a while."""
        if self._errors[-1] > level or self._shifted(+1)[-1] > level:
            return False
        if len(self._errors) == 1 or self._falls_steadily():
            return True
        first = min(self._row_at(0.5), max(0, len(self._errors) - _FEWEST_TO_CONFIRM))
        recent = self._errors[first:]
        return bool(np.quantile(recent, 0.9, method="higher") <= level)

    def _falls_steadily(self) -> bool:
        """Noise would not keep one slope over four steps, and an oscillation gathers speed."""
        slopes = np.diff(self._scaled(self._errors)) / np.diff(self._rounds)
        if len(slopes) < 4:
            return False
        latest, half_way = slopes[-4:], slopes[min(self._row_at(0.5), len(slopes) - 4)]
        return bool(_STEADY * max(latest.max(), half_way) <= latest.min() < 0)

    def outcome(self, level: float, finished: bool = True) -> Outcome:
        held = _holds_from(self._typical, level)
        if held is None:
            ends = int(self._rounds[0]), int(self._rounds[-1]), int(self._rounds[-1])
            return Outcome(False, ends, self._lengths_short(level) if finished else 0.0)
        counted = self._first_meeting(held, level)
        optimistic = self._first_meeting(_holds_from(self._shifted(-_DOUBT), level) or 0, level)
        earliest = min(optimistic, counted)
        if earliest and self._all_rounds[earliest] > self._all_rounds[earliest - 1] + 1:
            earliest -= 1
        cautious = _holds_from(self._shifted(+_DOUBT), level)
        latest = self._rows[-1] if cautious is None else self._first_meeting(cautious, level)
        low, middle, high = self._all_rounds[[earliest, counted, max(latest, counted)]].tolist()
        return Outcome(True, (low, middle, high))

    def missed_share(self, level: float, outcome: Outcome) -> float:
        """Of the evaluations in the later half of the rounds since the level was reached."""
        later = self._all_errors[self._all_rounds >= (outcome.rounds[1] + self._rounds[-1]) / 2]
        return float((later > level).mean()) if len(later) >= _FEWEST_TO_CONFIRM else 0.0

    def _first_meeting(self, row: int, level: float) -> int:
        """Among all evaluations, where the streak begins that meets the level at or after `row`."""
        meeting = np.flatnonzero(self._errors[row:] <= level)
        row += int(meeting[0]) if len(meeting) else 0
        after_previous = self._rows[row - 1] + 1 if row else 0
        streak = _holds_from(self._all_errors[after_previous : self._rows[row] + 1], level)
        return int(self._rows[row] if streak is None else after_previous + streak)

    def _lengths_short(self, level: float) -> float:
        """Convergence slows down rather than speeds up, so the recent pace bounds what is to come.

        A run that is too short to tell, or is still gathering speed, could get there at any time.
        """
        last = self._rounds[-1]
        length = last - self._since
        half, quarter = np.searchsorted(self._rounds, self._since + np.array([0.5, 0.75]) * length)
        if length < _FEWEST_ROUNDS_FOR_A_TREND or not half < quarter < len(self._rounds) - 1:
            return 0.0
        heights, noise = self._scaled(self._typical), self._noise

        def pace(first: int, second: int, doubt: float) -> float:
            fall = heights[first] - heights[second] + doubt * (noise[first] + noise[second])
            return float(fall * last / (self._rounds[second] - self._rounds[first]))

        if self.by_ratio and level <= 0:
            return math.inf
        left = heights[-1] - noise[-1] - (math.log(level) if self.by_ratio else level)
        if left <= 0 or pace(quarter, -1, -1) > max(1.5 * pace(half, quarter, +1), 1e-3 * left):
            return 0.0
        has_stalled = pace(half, -1, -_DOUBT) <= 0 < pace(0, half, -1) and left > noise[-1]
        fastest = _POSSIBLE_SPEED_UP * min(pace(half, -1, +1), pace(quarter, -1, +2))
        return math.inf if has_stalled or fastest <= 0 else float(left / fastest)

    def _row_at(self, share: float) -> int:
        return int(np.searchsorted(self._rounds, share * self._rounds[-1]))

    def _scaled(self, errors: Array) -> Array:
        return np.log(np.maximum(errors, self._floor)) if self.by_ratio else errors

    def _shifted(self, noises: float) -> Array:
        shift = noises * self._noise
        return self._typical * np.exp(shift) if self.by_ratio else self._typical + shift

    @cached_property
    def _reach(self) -> Array:
        """How many rows each one's window would take in on either side."""
        rounds = self._rounds
        earlier = np.arange(len(rounds)) - np.searchsorted(rounds, (1 - WINDOW) * rounds)
        return np.maximum(earlier, _FEWEST_NEIGHBOURS)

    @cached_property
    def _typical(self) -> Array:
        """Windows are centred, so a curve without noise is its own median."""
        rows, errors = np.arange(len(self._errors)), self._errors
        reach = np.minimum(self._reach, np.minimum(rows, rows[::-1]))
        typical = np.sort(_windows(errors, reach), axis=1)[rows, reach]
        rises = np.diff(errors[self._tail :]) > 0
        # A fall after a rise is noise, whereas a curve that falls and then only rises has turned.
        if (rises[:-1] & ~rises[1:]).any():
            # At the end a window has no right half, and a lucky last value must not count.
            cut_short = (rows[::-1] < self._reach) & (rows >= self._tail)
            typical[cut_short] = self._trend()[cut_short[self._tail :]]
        return typical

    def _trend(self) -> Array:
        """Theil and Sen's line through the tail, within the range of its values."""
        rounds, errors = self._rounds[self._tail :], self._errors[self._tail :]
        heights = self._scaled(errors)
        first, second = np.triu_indices(len(rounds), 1)
        slope = np.median((heights[second] - heights[first]) / (rounds[second] - rounds[first]))
        line = slope * rounds + np.median(heights - slope * rounds)
        return np.clip(np.exp(line) if self.by_ratio else line, errors.min(), errors.max())

    @cached_property
    def _noise(self) -> Array:
        """How far the errors around each row stray from their typical values."""
        strays = np.abs(self._scaled(self._errors) - self._scaled(self._typical))
        return np.nanmean(_windows(strays, self._reach), axis=1)


def _windows(values: Array, reach: Array) -> Array:
    """A row for each value, with it and its neighbours within `reach`, padded with NaN."""
    offsets = np.arange(-reach.max(), reach.max() + 1)
    places = np.arange(len(values))[:, None] + offsets
    inside = (np.abs(offsets) <= reach[:, None]) & (places >= 0) & (places < len(values))
    return np.where(inside, values[places.clip(0, len(values) - 1)], np.nan)


def _holds_from(errors: Array, level: float) -> int | None:
    """The first place from which all the errors meet the level."""
    misses = np.flatnonzero(errors > level)
    first = int(misses[-1]) + 1 if len(misses) else 0
    return first if first < len(errors) else None


class Cost(NamedTuple):
    """What a method spent on a level: one kind of cost, or an array of several."""

    mean: Array
    deviation: Array
    """Over the trials that reached it."""
    low: Array
    high: Array
    """Bounds from noise, evaluations and trials. Unless all reached it, `high` is infinite."""


def cost_of(outcomes: Sequence[Outcome], spent: Array) -> Cost:
    """`spent` has the totals of each trial at its outcome's rounds: shape (trials, 3, costs)."""
    reached = np.array([outcome.reached for outcome in outcomes])
    counted, missing = spent[reached, 1], np.full(spent.shape[2], np.nan)
    mean = counted.mean(0) if len(counted) else missing
    # From the first trial, so that equal costs have a deviation of exactly 0.
    deviation = (counted - counted[0]).std(0, ddof=1) if len(counted) > 1 else missing
    soonest = spent[:, 0].copy()
    for trial in np.flatnonzero(~reached).tolist():
        start, _, end = spent[trial]
        _, (first, _, last), short = outcomes[trial]
        short = max(short, 1 / (last - first) if last > first else 0)  # A round more at the least.
        soonest[trial] = math.inf if short == math.inf else end + short * (end - start)
    if not reached.all():
        return Cost(mean, deviation, soonest.mean(0), np.full(len(mean), math.inf))
    spread = np.nan_to_num(deviation)
    return Cost(mean, deviation, soonest.mean(0) - spread, spent[:, 2].mean(0) + spread)


class Ranking(NamedTuple):
    """Flags with a row per method and a column per kind of cost."""

    first: Array
    """The cheapest of those that reached the level in every trial, and those that tie with it."""
    could_win: Array
    """Those that were cut short before they had spent as much, and were still on their way."""

    @property
    def winners(self) -> Array:
        return self.first & ~self.could_win.any(0)


def rank(costs: Sequence[Cost], competing: Sequence[bool] | None = None) -> Ranking:
    means, _, lows, highs = (np.array(column) for column in zip(*costs, strict=True))
    if competing is not None:
        lows[~np.array(competing)] = highs[~np.array(competing)] = math.inf
    finished = np.isfinite(highs)
    leader = np.where(finished, means, math.inf).argmin(0), np.arange(means.shape[1])
    first = finished & (lows <= (1 + LEAST_DIFFERENCE) * highs[leader])
    return Ranking(first, ~finished & finished.any(0) & (lows < means[leader]))
