"""A search over hyperparameters on a logarithmic scale. It runs nothing itself.

Each scale, such as a step size, is first tried at powers of ten until its best one is found, so the
start hardly matters. A pattern search over all parameters then looks closer.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Collection, Generator
from typing import Any, NamedTuple

from gossipnet.analysis.targets import LEAST_PROGRESS

Values = dict[str, Any]
Steps = Generator[list[Values], None, None]
"""Yields the values to score, and is resumed when they are in `Search.tried`."""
_FIRST_FACTOR = 4.0
_LEAST_FACTOR = 1.05
_MOST_DECADES = 14
_INERT = 1e-4
"""An attempt that changes the error by less than this share has done nothing."""
_STEP_FOLLOWS = {"batch_size": 1, "small_batch_size": 1, "local_steps": -1, "outer_step_size": -1}
"""Good values lie along diagonals: when one of these grows, the step grows or shrinks with it."""


class Attempt(NamedTuple):
    values: Values
    score: float
    """Lower is better, and infinite for a run that diverged."""
    untrained: float = math.inf
    """The score of not moving at all."""
    affordable: bool = True
    """False if the budget did not pay for one round."""

    @property
    def made_progress(self) -> bool:
        if self.untrained == math.inf:
            return self.score < math.inf
        return self.score < self.untrained - LEAST_PROGRESS * abs(self.untrained)

    @property
    def inert(self) -> bool:
        return math.isclose(self.score, self.untrained, rel_tol=_INERT) and self.score < math.inf

    @property
    def harmful(self) -> bool:
        return self.score >= self.untrained and not self.inert


class Search:
    def __init__(
        self,
        start: Values,
        grid: dict[str, list[Any]],
        valid: Callable[[Values], bool],
        budget: int,
        margin: float = 0.0,
        shares: Collection[str] = (),
    ) -> None:
        """Keys of `start` move freely, and those of `grid` take the listed values.

        A gain of the share `margin` or less is not worth a move. `shares` lie between 0 and 1.
        """
        self.start, self.grid = start, grid
        self.budget = budget
        self._valid, self._margin, self._shares = valid, margin, shares
        self.tried: list[Attempt] = []
        self._visited: list[Attempt] = []
        self.ran_out = False
        self.derived: Collection[str] = ()
        """Keys whose start stands for a value that each trial derives for itself."""
        self._steps = self._search()

    @property
    def best(self) -> Attempt:
        return self._best_of(self.tried)

    def stated(self, attempt: Values) -> Values:
        """Those that the scenario is to give."""
        unmoved = [key for key in self.derived if attempt[key] == self.start[key]]
        return {key: value for key, value in attempt.items() if key not in unmoved}

    @property
    def winners(self) -> Values:
        return self.stated(self.best.values)

    @property
    def _centre(self) -> Attempt:
        """The best since the latest start."""
        return self._best_of(self._visited)

    def _best_of(self, attempts: list[Attempt]) -> Attempt:
        best = attempts[0]
        for attempt in attempts:
            if self._is_better(attempt, best):
                best = attempt
        return best

    def _is_better(self, one: Attempt, other: Attempt) -> bool:
        if other.score == math.inf:
            return one.score < math.inf or one.affordable > other.affordable
        return one.score < other.score - self._margin * abs(other.score)

    def propose(self) -> list[Values]:
        """The next values to score; none when the search is over."""
        for candidates in self._steps:
            fresh: list[Values] = []
            for values in filter(self._valid, candidates):
                known = [*fresh, *(attempt.values for attempt in self.tried)]
                if not any(self._alike(values, other) for other in known):
                    fresh.append(values)
            room = self.budget - len(self.tried) if self.tried else len(fresh)
            if fresh and room <= 0:
                self.ran_out = True
                self._steps.close()
            elif fresh:
                return fresh[:room]
        return []

    def _find(self, values: Values) -> Attempt | None:
        return next((one for one in self.tried if self._alike(values, one.values)), None)

    def _alike(self, one: Values, other: Values) -> bool:
        """Values are rounded, so a step there and back can miss its start by a little."""
        for key in self.start:
            low, high = (self._scaled(key, one[key], factor) for factor in (0.97, 1.03))
            if one[key] != other[key] and not low <= other[key] <= high:
                return False
        return all(one[key] == other[key] for key in self.grid)

    def starts(self) -> list[Values]:
        """A scale like 1e-8 may be flat for many decades, so the search begins once more at 1."""
        far = {key: 1.0 for key in self._unknown_scales() if not 0.03 < self.start[key] < 30}
        if far and self._valid(self.start | far):
            return [self.start, self.start | far]
        return [self.start]

    def _search(self) -> Steps:
        for start in self.starts():
            self._visited = []
            for candidates in self._search_from(start):
                yield candidates
                self._visited += filter(None, map(self._find, candidates))

    def _search_from(self, start: Values) -> Steps:
        listed = itertools.product(*self.grid.values())
        yield [start | dict(zip(self.grid, row, strict=True)) for row in listed]
        yield from self._cheaper_rounds()
        for key in self._scales():
            yield from self._decades(key)
        yield from self._pattern()

    def _unknown_scales(self) -> list[str]:
        """Those that may be tied to the step size, although `_STEP_FOLLOWS` does not say how."""
        known = ("step_size", *_STEP_FOLLOWS)
        return [key for key in self._scales() if key not in known]

    def _scales(self) -> list[str]:
        floats = [key for key, value in self.start.items() if isinstance(value, float)]
        return [key for key in floats if key not in self._shares]

    def _cheaper_rounds(self) -> Steps:
        values = self._centre.values
        while not self._centre.affordable:
            counts = {key: values[key] for key in self.start if isinstance(values[key], int)}
            if set(counts.values()) <= {1}:
                return
            values = values | {key: self._scaled(key, count, 0.1) for key, count in counts.items()}
            yield [values]

    def _decades(self, key: str) -> Steps:
        centre = self._centre.values
        nearest = round(math.log10(centre[key]))
        rungs: dict[int, Attempt] = {}

        def climb(power: int) -> Generator[list[Values], None, bool]:
            """Whether that power of ten is allowed."""
            values = centre | {key: float(f"1e{power}")}
            if abs(power - nearest) <= _MOST_DECADES:
                yield [values]
                if attempt := self._find(values):
                    rungs[power] = attempt
            return power in rungs

        if not (yield from climb(nearest)):
            return
        # Nothing works yet: down until a step does nothing, then up until it does harm.
        while not self._centre.made_progress and not rungs[min(rungs)].inert:
            if not (yield from climb(min(rungs) - 1)):
                break
        harms_when_small = rungs[min(rungs)].harmful  # Then it divides the step.
        while not self._centre.made_progress and (
            harms_when_small or not rungs[max(rungs)].harmful
        ):
            if not (yield from climb(max(rungs) + 1)):
                break
        for direction in (1, -1):
            power, last_gain = min(rungs, key=lambda power: rungs[power].score), 0.0
            while (yield from climb(power + direction)):
                here, there = rungs[power], rungs[power + direction]
                # Far below its best, a value gains little from a step up, but more each time.
                if not self._is_better(there, here) and not here.score - there.score > last_gain:
                    break
                power, last_gain = power + direction, here.score - there.score

    def _pattern(self) -> Steps:
        """Follow a line while it improves, then the next; when no line improves, look closer."""
        lines = deque({key: 1} for key in [*self.start, *self.grid])
        if "step_size" in self.start:
            lines += [{k: 1, "step_size": s} for k, s in _STEP_FOLLOWS.items() if k in self.start]
            lines += [
                {key: 1, "step_size": sign} for key in self._unknown_scales() for sign in (1, -1)
            ]
        factor, idle = _FIRST_FACTOR, 0
        while lines and factor > _LEAST_FACTOR:
            centre = self._centre
            yield self._along(centre.values, lines[0], factor)
            if self._centre is not centre:
                idle = 0
                continue
            lines.rotate(-1)
            idle += 1
            if idle == len(lines):
                factor, idle = math.sqrt(factor), 0

    def _along(self, centre: Values, line: dict[str, int], factor: float) -> list[Values]:
        if (first := next(iter(line))) in self.grid:
            return [centre | {first: value} for value in self.grid[first]]
        return [
            centre | {key: self._scaled(key, centre[key], by**sign) for key, sign in line.items()}
            for by in (1 / factor, factor)
        ]

    def _scaled(self, key: str, value: Any, factor: float) -> Any:
        if isinstance(value, int):
            return max(1, round(value * factor))
        if key in self._shares:
            # Scaling the odds gives fine steps near both 0 and 1.
            share = value if 0 < value < 1 else abs(value - 0.05)
            return float(f"{share * factor / (share * factor + 1 - share):.5g}")
        return float(f"{value * factor:.3g}")

    def edges(self) -> dict[str, str]:
        """The keys whose best value is the "smallest", "largest" or "only" one that was tried."""
        found = {}
        for key in [*self.start, *self.grid]:
            tried, best = [one.values[key] for one in self.tried], self.best.values[key]
            if not all(type(value) in (int, float) for value in tried):
                continue
            if min(tried) == max(tried):
                found[key] = "only"
            elif best in (min(tried), max(tried)):
                found[key] = "smallest" if best == min(tried) else "largest"
        return found
