"""What each method spent to reach a level, and which one won."""

import itertools
import json
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gossipnet import verdict
from gossipnet.agent import Array
from gossipnet.analysis.comparison import Comparison
from gossipnet.analysis.targets import Levels, automatic_levels
from gossipnet.errors import InputError
from gossipnet.store.records import MONEY, RunRecord
from gossipnet.verdict import Cost, Curve, Outcome

AXES = ("round", "samples", "wire_bytes", "emulated_s")
TIME = AXES.index("emulated_s")
_LEAST_GOSSIP = 0.01
_ACCURACIES = ("agent_test_accuracy", "test_accuracy", "agent_accuracy", "accuracy")


class Curves:
    """Every run's curve of one metric, and the runs of each method at each point."""

    def __init__(self, comparison: Comparison, metric: str | None = None) -> None:
        self.comparison, self.metric = comparison, metric or comparison.metric
        comparison.require_column(self.metric)
        table = comparison.metrics
        self._rows = table.groupby("run").indices
        self.axes = [*AXES, MONEY] if comparison.has_prices else list(AXES)
        """The kinds of cost."""
        self._rounds, self._spent = table["round"].to_numpy(), table[self.axes].to_numpy(float)
        values = table[self.metric].to_numpy(float)
        self.methods: dict[tuple[int, str], list[RunRecord]] = {}
        self.curves: dict[str, Curve] = {}
        """Those of the runs whose values can count."""
        self.too_short: dict[str, int] = {}
        """Runs that ended before their agents' last change, whose errors are thus of another
        problem, and the round of that change."""
        for run in comparison.records:
            self.methods.setdefault((run.point, run.algorithm), []).append(run)
            rows = self._rows.get(run.run)
            if rows is None or run.status in ("diverged", "over budget"):
                continue
            turnovers = comparison.origins[run.run].point.turnovers
            own = verdict.upset_by(turnovers, self.metric, self._rounds[rows], values[rows])
            if (since := max(turnovers, default=0)) > self._rounds[rows[-1]]:
                self.too_short[run.run] = since
            elif curve := Curve.of(self.metric, self._rounds[rows], own, since):
                self.curves[run.run] = curve

    def outcome(self, run: RunRecord, target: float) -> Outcome:
        if math.isnan(target):
            return verdict.NEVER
        if run.run in self.too_short:
            last = int(self._rounds[self._rows[run.run][-1]])
            return Outcome(False, (0, last, last), self.too_short[run.run] / max(last, 1) - 1)
        if run.run not in self.curves:
            return verdict.NEVER if run.finished else verdict.NEVER._replace(lengths_short=0.0)
        return self.curves[run.run].outcome(verdict.as_error(self.metric, target), run.finished)

    def never_mixes(self, runs: list[RunRecord]) -> bool:
        """Each agent then solves its own problem, which on like data can pass for learning."""
        if not all(run.finished and run.round > 0 and run.run in self._rows for run in runs):
            return False
        messages = self.comparison.metrics["messages"].to_numpy()
        silent = all(np.ptp(messages[self._rows[run.run]]) == 0 for run in runs)
        return silent or all(run.mixing_rate * run.round < _LEAST_GOSSIP for run in runs)

    def competing(self, methods: Sequence[tuple[int, str]]) -> list[bool]:
        apart = [self.never_mixes(self.methods[method]) for method in methods]
        return [all(apart) or not is_apart for is_apart in apart]

    def stated_target(self, asked: float | None) -> float | None:
        """The one that was asked for, or else the scenario's."""
        if asked is not None and not math.isfinite(asked):
            raise InputError(f"the target must be a finite number, not {asked}")
        return (
            next(iter(self.comparison.stated_targets(self.metric)), None)
            if asked is None
            else asked
        )

    def target(self, asked: float | None) -> float:
        """NaN if none is stated and nothing made progress."""
        if (stated := self.stated_target(asked)) is not None:
            return stated
        return verdict.as_error(self.metric, self.automatic.target) if self.automatic else math.nan

    def spent(self, run: RunRecord, outcome: Outcome) -> Array:
        """The run's totals on the `axes`, at each of the outcome's rounds."""
        if (rows := self._rows.get(run.run)) is None:
            return np.zeros((len(outcome.rounds), len(self.axes)))
        return self._spent[rows[np.searchsorted(self._rounds[rows], outcome.rounds)]]

    def last_values(self, runs: list[RunRecord], column: str) -> pd.Series:
        last = [self._rows[run.run][-1] for run in runs if run.run in self._rows]
        return self.comparison.metrics[column].iloc[last]

    @cached_property
    def automatic(self) -> Levels | None:
        """Points that differ only in their methods' settings are one contest."""
        contests: dict[str, list[list[Curve]]] = {}
        competing = self.competing(list(self.methods))
        for (point, _), runs in itertools.compress(self.methods.items(), competing):
            begun = [run for run in runs if run.run in self._rows]
            if begun and all(run.run in self.curves for run in begun):
                trials = [self.curves[run.run] for run in begun]
                contests.setdefault(self._conditions[point], []).append(trials)
        return automatic_levels(self.metric, list(contests.values()))

    @cached_property
    def _conditions(self) -> dict[int, str]:
        first_runs = {run.point: run for run in reversed(self.comparison.records)}
        return {
            point: json.dumps(self.comparison.origins[run.run].point.scenario | {"algorithm": None})
            for point, run in first_runs.items()
        }


class Standing(NamedTuple):
    """A method at a point of the sweep. Its arrays have an entry for each kind of cost."""

    point: int
    label: str
    runs: list[RunRecord]
    outcomes: list[Outcome]
    cost: Cost
    first: Array
    could_win: Array
    wins: Array
    """See `verdict.Ranking`."""
    competes: bool

    @property
    def reached(self) -> int:
        return sum(outcome.reached for outcome in self.outcomes)

    @property
    def finisher(self) -> bool:
        return self.reached == len(self.runs)

    @property
    def status(self) -> str:
        return ", ".join(dict.fromkeys(run.status for run in self.runs))

    def verdicts(self, budget: float | None) -> Array:
        """It is unknown while the run could still win, or get there within this budget."""
        if self.finisher:
            return np.full(len(self.first), "reached")
        unfinished = not all(run.finished for run in self.runs)
        limit = math.inf if unfinished else budget or 0
        return np.where(self.could_win | (self.cost.low < limit), "unknown", "not reached")


def contest(
    curves: Curves, methods: Sequence[tuple[int, str]], target: float, spent: Any
) -> list[Standing]:
    """These methods against each other. `spent(run, outcome)` is like `Curves.spent`."""
    entries = []
    for method in methods:
        runs = curves.methods[method]
        outcomes = [curves.outcome(run, target) for run in runs]
        totals = np.array([spent(*pair) for pair in zip(runs, outcomes, strict=True)])
        entries.append((*method, runs, outcomes, verdict.cost_of(outcomes, totals)))
    competing = curves.competing(methods)
    ranking = verdict.rank([entry[-1] for entry in entries], competing)
    flags = zip(ranking.first, ranking.could_win, ranking.winners, competing, strict=True)
    return [Standing(*entry, *own) for entry, own in zip(entries, flags, strict=True)]


def by_point(curves: Curves) -> dict[int, list[tuple[int, str]]]:
    points: dict[int, list[tuple[int, str]]] = {}
    for method in curves.methods:
        points.setdefault(method[0], []).append(method)
    return points


def time_budget(curves: Curves, standing: Standing) -> float | None:
    return curves.comparison.origins[standing.runs[0].run].point.time_budget


class Standings:
    """Methods compete at each point of a sweep. If there is only one, the points compete."""

    def __init__(self, curves: Curves, target: float) -> None:
        self.curves, self.target = curves, target
        alone = len({label for _, label in curves.methods}) == 1
        groups = [list(curves.methods)] if alone else by_point(curves).values()
        self.contests = [contest(curves, methods, target, curves.spent) for methods in groups]
        self.rows = [standing for standings in self.contests for standing in standings]
        columns = curves.comparison.metrics.columns
        self.accuracies = [
            name for name in _ACCURACIES if name in columns and name != curves.metric
        ]
        """The columns to show beside the error, the most telling first."""

    def verdict_of(self, standing: Standing) -> str:
        return str(standing.verdicts(time_budget(self.curves, standing))[TIME])

    def winners(self) -> list[set[tuple[int, str]]]:
        """The methods that win in time, in each contest."""
        return [{(row.point, row.label) for row in own if row.wins[TIME]} for own in self.contests]

    def reaching_rounds(self) -> dict[str, int]:
        """By the id of each run that reached the target."""
        pairs = (pair for row in self.rows for pair in zip(row.runs, row.outcomes, strict=True))
        return {run.run: outcome.rounds[1] for run, outcome in pairs if outcome.reached}

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Costs are means and deviations over the trials that `reached` the target."""
        summary = pd.DataFrame(map(self._summary_row, self.rows))
        summary.attrs = {"metric": self.curves.metric, "target": self.target}
        return summary

    @np.errstate(all="ignore")
    def _summary_row(self, standing: Standing) -> dict[str, Any]:
        finals = self.curves.last_values(standing.runs, self.curves.metric)
        row = {"point": standing.point, "algorithm": standing.label}
        row |= self.curves.comparison.points[standing.point]
        row |= {"status": standing.status, "trials": len(standing.runs)}
        row |= {"reached": standing.reached, "final": finals.mean(), "final_std": finals.std()}
        for place, axis in enumerate(self.curves.axes):
            row[axis] = standing.cost.mean[place]
            row[f"{axis}_std"] = standing.cost.deviation[place]
        row |= {"verdict": self.verdict_of(standing), "winner": bool(standing.wins[TIME])}
        return row | {
            name: self.curves.last_values(standing.runs, name).mean() for name in self.accuracies
        }
