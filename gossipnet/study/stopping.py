"""The rules that end a run before its `rounds`: divergence, a level that it holds, and budgets."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gossipnet import verdict
from gossipnet.agent import Array
from gossipnet.network.meter import Columns
from gossipnet.store.records import Status, StopMemory
from gossipnet.study.evaluation import BASIC_ERRORS

DIVERGED_GROWTH = 1e20
_IDLE_ROUNDS = 1000


class Goal(NamedTuple):
    rounds: int | None
    """None is as many as the budgets allow."""
    budgets: dict[str, float]
    metric: str
    error: float | None
    turnovers: Sequence[int] = ()
    """An error before the last of them says nothing of the agents that the run ends with."""


class Stop(NamedTuple):
    round: int
    status: Status
    note: str = ""


class StopRules:
    def __init__(self, goal: Goal, memory: StopMemory | None) -> None:
        self._goal = goal
        self.memory = memory.model_copy(deep=True) if memory else StopMemory()

    def first_stop(self, costs: Columns, totals: Columns, metrics: Columns) -> Stop | None:
        """Given each round's costs in a span, their running totals, and the evaluated rounds."""
        found = [self.divergence(metrics), self._level(metrics)]
        found += [self._budget(totals), self._idleness(costs)]
        if totals["round"][0] == 0:  # What the start could not afford counts for nothing.
            found.reverse()
        stops = [stop for stop in found if stop is not None]
        return min(stops, key=lambda stop: stop.round, default=None)

    def divergence(self, metrics: Columns) -> Stop | None:
        if not metrics:
            return None
        sizes = np.abs([metrics[key] for key in BASIC_ERRORS])
        if metrics["round"][0] == 0:
            self.memory.ceiling = DIVERGED_GROWTH * max(1.0, *sizes[:, 0].tolist())
        wild = metrics["round"][~(sizes < self.memory.ceiling).all(0)]
        return Stop(int(wild[0]), "diverged") if len(wild) else None

    def _level(self, metrics: Columns) -> Stop | None:
        metric, error = self._goal.metric, self._goal.error
        if error is None or metric not in metrics:
            return None
        rounds, values = self._history(metrics)
        level = verdict.as_error(metric, error)
        is_final = rounds >= max(self._goal.turnovers, default=0)
        meeting = np.flatnonzero((verdict.as_error(metric, values) <= level) & is_final)
        for row in meeting[meeting >= len(self.memory.rounds)]:
            curve = verdict.Curve.of(metric, rounds[: row + 1], values[: row + 1])
            if curve is not None and curve.surely_holds(level):
                return Stop(int(rounds[row]), "reached target")
        return None

    def _history(self, metrics: Columns) -> tuple[Array, Array]:
        values = metrics[self._goal.metric]
        known = np.isfinite(values)
        rounds = np.append(self.memory.rounds, metrics["round"][known]).astype(np.int64)
        values = np.append(self.memory.values, values[known])
        return rounds, verdict.upset_by(self._goal.turnovers, self._goal.metric, rounds, values)

    def _budget(self, totals: Columns) -> Stop | None:
        """A round's cost is known only afterwards, so the one that overspends is taken back."""
        over = np.zeros(len(totals["round"]), bool)
        for key, budget in self._goal.budgets.items():
            over |= totals[key] > budget * (1 + 1e-12)
        if not over.any():
            return None
        first = int(totals["round"][over][0])
        if first == 0:
            return Stop(0, "over budget", "its start alone costs more than the budget")
        note = "its first round alone costs more than the budget" if first == 1 else ""
        return Stop(first - 1, "spent budget", note)

    def _idleness(self, costs: Columns) -> Stop | None:
        """A run that only a budget could end is given up once it has long spent nothing of it."""
        if self._goal.rounds is not None:
            return None
        spending = self._last_spending(costs)
        idle = costs["round"][costs["round"] >= _IDLE_ROUNDS + 10 * spending]
        note = "spends nothing of the budget, so it was ended; give `rounds`"
        return Stop(int(idle[0]), "done", note) if len(idle) else None

    def _last_spending(self, costs: Columns) -> Array:
        spends = np.any([costs[key] > 0 for key in self._goal.budgets], axis=0)
        return np.maximum.accumulate(np.where(spends, costs["round"], self.memory.last_spending))

    def share_done(self, round: int, totals: dict[str, float]) -> float:
        shares = [totals[key] / budget for key, budget in self._goal.budgets.items()]
        return min(1.0, max([round / (self._goal.rounds or math.inf), *shares]))

    def is_nearly_spent(self, round: int, totals: dict[str, float]) -> bool:
        """Whether the round after the next may be over a budget, at the pace so far."""
        budgets = self._goal.budgets.items()
        return round > 0 and any(
            totals[key] * (round + 2.5) / round > most for key, most in budgets
        )

    def unspent(self, totals: Columns) -> str:
        """A note for a run that its `rounds` have ended well within its budgets."""
        share = self.share_done(0, {key: values[-1] for key, values in totals.items()})
        if not self._goal.budgets or share > 0.9:
            return ""
        return f"ended after its {self._goal.rounds:,} rounds with {share:.0%} of the budget spent"

    def remember(self, costs: Columns, metrics: Columns) -> None:
        """Of the rounds that count, and their regular evaluations."""
        if self._goal.budgets:
            self.memory.last_spending = int(self._last_spending(costs)[-1])
        if self._goal.error is not None and self._goal.metric in metrics:
            rounds, values = self._history(metrics)
            kept = verdict.standard_rows(rounds) if len(rounds) else rounds
            self.memory.rounds, self.memory.values = rounds[kept].tolist(), values[kept].tolist()
