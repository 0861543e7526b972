"""The level to compare at, when nobody has named one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gossipnet.verdict import Curve, falls_to_zero, higher_is_better

LEAST_PROGRESS = 0.05
"""A method has made real progress if its error fell by this share."""
_DEFEAT = 0.5
"""A contest is lost by all if its best method made less than this share of another's progress."""
_LEAST_RATIO = 1e-12
"""Further below the start, rounding decides more than the methods do."""
_SHARES_OF_THE_WAY = {True: (0.4, 0.8), False: (0.9, 0.998)}
"""To the best method's level, for the looser level and the target: by ratio, and by difference."""


class Levels(NamedTuple):
    """As errors, of which lower is better."""

    looser: float
    target: float
    tighter: float


def automatic_levels(metric: str, contests: Sequence[Sequence[Sequence[Curve]]]) -> Levels | None:
    """From the best method of each contest, given as the curves of each method's trials.

    No other method has a say, so adding poor ones changes nothing. Of several contests the one
    with the loosest target counts, so that each has a finisher; but not one in which all methods
    were defeated, whose target any would reach at once. None if nothing made progress.
    """
    bests = []
    for methods in contests:
        if progressing := [trials for trials in methods if _made_progress(metric, trials)]:
            bests.append(min(progressing, key=_settled))
    furthest = max((_progress(metric, trials) for trials in bests), default=0)
    undefeated = [trials for trials in bests if _progress(metric, trials) >= _DEFEAT * furthest]
    found = [_levels_of(metric, trials) for trials in undefeated]
    return max(found, key=lambda levels: levels.target, default=None)


def _settled(trials: Sequence[Curve]) -> float:
    return max(curve.settled for curve in trials)


def _progress(metric: str, trials: Sequence[Curve]) -> float:
    """The share of the first error that is gone."""
    start = min(curve.start for curve in trials)
    size = 1 + start if higher_is_better(metric) else abs(start)  # The share that is wrong.
    gain = start - max(curve.lowest for curve in trials)
    return gain / size if size else float(gain > 0)


def _made_progress(metric: str, trials: Sequence[Curve]) -> bool:
    return _progress(metric, trials) > LEAST_PROGRESS


def _levels_of(metric: str, trials: Sequence[Curve]) -> Levels:
    start = min(curve.start for curve in trials)
    lowest = max(curve.lowest for curve in trials)
    sure = min(_settled(trials), (start + lowest) / 2)
    by_ratio = falls_to_zero(metric) and start > 0 and all(curve.by_ratio for curve in trials)
    if by_ratio:
        lowest = max(lowest, _LEAST_RATIO * start)
        looser, target = (start * (lowest / start) ** s for s in _SHARES_OF_THE_WAY[True])
    else:
        looser, target = (start + (lowest - start) * s for s in _SHARES_OF_THE_WAY[False])
    target = max(target, sure)
    levels = max(looser, target), target, max(sure, lowest)
    return Levels(*(_rounded_up(level, start, by_ratio) for level in levels))


def _rounded_up(level: float, start: float, by_ratio: bool) -> float:
    """To the fewest digits that give away next to nothing of the way from the start."""
    for digits in range(1, 9):
        unit = 10.0 ** (math.floor(math.log10(abs(level) or 1)) - digits + 1)
        rounded = float(f"{math.ceil(level / unit) * unit:.{digits}g}")
        if by_ratio:
            close = rounded / level <= (start / level) ** 0.1
        else:
            close = rounded - level <= 0.0005 * (start - level)
        if close and rounded >= level:
            return rounded
    return level
