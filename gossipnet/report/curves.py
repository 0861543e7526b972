"""From the rows of several trials to the lines that are drawn."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gossipnet.agent import Array


class Series(NamedTuple):
    x: Array
    y: Array
    band: tuple[Array, Array] | None = None


def mean_of(trials: Sequence[Series], logarithmic: bool) -> Series:
    """The mean and one deviation either way, at equal cost, as far as every trial got.

    Going further would average only the trials that lasted. On a logarithmic axis the band ends
    at the lowest trial, since the mean less the deviation may be negative.
    """
    if len(trials) == 1:
        return trials[0]
    x = min((trial.x for trial in trials), key=lambda own: (own[-1], len(own)))
    x = x[x >= max(trial.x[0] for trial in trials)]
    values = np.array([_at(x, trial, logarithmic) for trial in trials])
    mean, deviation = values.mean(0), values.std(0, ddof=1)
    low = np.maximum(mean - deviation, values.min(0)) if logarithmic else mean - deviation
    return Series(x, mean, (low, mean + deviation))


def _at(x: Array, trial: Series, logarithmic: bool) -> Array:
    """The trial's values at `x`, on the straight lines that would be drawn between its rows."""
    if np.array_equal(trial.x[: len(x)], x):  # Also right where a cost stands still.
        return trial.y[: len(x)]
    if logarithmic and (trial.y > 0).all():
        return np.exp(np.interp(x, trial.x, np.log(trial.y)))
    return np.interp(x, trial.x, trial.y)


def thinned(curve: Series, stretches: int, log_x: bool = False) -> Series:
    """The ends, and the lowest and highest point of each stretch, so that no spike is lost."""
    count = len(curve.x)
    if count <= 2 * stretches:
        return curve
    edges = (np.geomspace if log_x else np.linspace)(1, count, stretches).astype(int)
    kept = {0, count - 1}
    for start, stop in pairwise(np.unique(edges)):
        kept |= {start + curve.y[start:stop].argmin(), start + curve.y[start:stop].argmax()}
    rows = sorted(kept)
    band = curve.band and (curve.band[0][rows], curve.band[1][rows])
    return Series(curve.x[rows], curve.y[rows], band)
