"""The standings in words, and as the cells of a table for any medium."""

import math
from collections import Counter
from typing import NamedTuple

from gossipnet import verdict
from gossipnet.analysis.comparison import Comparison
from gossipnet.analysis.standings import TIME, Curves, Standing, Standings
from gossipnet.analysis.targets import LEAST_PROGRESS
from gossipnet.analysis.wording import amount, in_words, listed, with_spread
from gossipnet.store.records import MONEY

_FAR_APART = 1.5
_OFTEN = 0.2


class Cell(NamedTuple):
    text: str
    number: bool = False
    best: bool = False


class Answer:
    def __init__(self, comparison: Comparison, target: float | None, metric: str | None) -> None:
        self.comparison, self.curves = comparison, Curves(comparison, metric)
        self.metric, self.target = self.curves.metric, self.curves.target(target)
        self.metric_name = in_words(self.metric) if comparison.is_formal else self.metric
        self.automatic = self.curves.stated_target(target) is None
        self.standings = Standings(self.curves, self.target)
        self.accuracy = next(iter(self.standings.accuracies), None)
        """The column that stands beside the error."""

    @property
    def has_target(self) -> bool:
        return not math.isnan(self.target)

    def goal(self, target: float | None = None) -> str:
        sign = "≥" if verdict.higher_is_better(self.metric) else "≤"
        return f"{self.metric_name} {sign} {self.target if target is None else target:.8g}"

    def sentence(self) -> str:
        runs = self.comparison.records
        if self.has_target:
            text = self._outcome(self.standings)
        elif self.curves.too_short:
            text = "There is no winner."
        else:
            text = (
                f"No method made real progress: none improved {self.metric_name} by "
                f"{LEAST_PROGRESS:.0%} and kept that. There is no winner."
            )
        text += self._unsteady() + self._cheapest()
        if silent := [row for row in self.standings.rows if not row.competes]:
            text += f" Left out of the race, for never mixing: {self._names(silent)}."
        if short := [r for r in self.standings.rows if self._is_too_short(r)]:
            text += (
                f" Not judged, for ending before agents leave or join in round "
                f"{max(self.curves.too_short.values()):,}: {self._names(short)}."
            )
        if unfinished := sum(not run.finished for run in runs):
            text += f" {unfinished} of {len(runs)} runs did not finish."
        if differences := list(self.comparison.differences):
            text += f" This is not like for like: the folders differ in {listed(differences)}."
        return text

    def _unsteady(self) -> str:
        """A sentence on each leader whose typical error meets the target while many do not."""
        text = ""
        for row in self.standings.rows if len(self.standings.contests) == 1 else ():
            if row.first[TIME] and (share := self._missed_share(row)) > _OFTEN:
                text += (
                    f" {self._names([row])} does not stay there: {share:.0%} of its later "
                    "evaluations miss the target, and only its typical error meets it."
                )
        return text

    def _missed_share(self, row: Standing) -> float:
        level = verdict.as_error(self.metric, self.target)
        pairs = zip(row.runs, row.outcomes, strict=True)
        shares = [self.curves.curves[run.run].missed_share(level, own) for run, own in pairs]
        return sum(shares) / len(shares)

    def _is_too_short(self, row: Standing) -> bool:
        return any(run.run in self.curves.too_short for run in row.runs)

    def _cheapest(self) -> str:
        """A sentence on money, if traffic has a price and there is one contest with a winner."""
        if not self.comparison.has_prices or len(self.standings.contests) > 1:
            return ""
        place = self.curves.axes.index(MONEY)
        rows = [row for row in self.standings.rows if row.wins[place]]
        if not rows or len(self.standings.rows) == 1:
            return ""
        least = amount(MONEY, min(float(row.cost.mean[place]) for row in rows))
        return f" The traffic costs least with {self._names(rows)}: {least}."

    def other_levels(self) -> list[str]:
        """Sentences on a looser and a tighter level than an automatic one, if others win there."""
        if not self.automatic or (levels := self.curves.automatic) is None:
            return []
        sentences = []
        for word, level in (("looser", levels.looser), ("tighter", levels.tighter)):
            other = Standings(self.curves, verdict.as_error(self.metric, level))
            pairs = zip(other.winners(), self.standings.winners(), strict=True)
            reads_alike = len(other.contests) > 1 and (
                _across_points(other, "") == _across_points(self.standings, "")
            )
            if any(theirs and theirs != ours for theirs, ours in pairs) and not reads_alike:
                sentences.append(f"At a {word} level the answer differs. {self._outcome(other)}")
        return sentences

    def _outcome(self, standings: Standings) -> str:
        goal, rows = self.goal(standings.target), [row for row in standings.rows if row.competes]
        finishers = [row for row in rows if row.finisher]
        if not finishers:
            qualifier = " in every trial" if any(row.reached for row in rows) else ""
            text = f"No method reaches {goal}{qualifier}."
            if unknown := [row for row in rows if standings.verdict_of(row) == "unknown"]:
                text += f" For {self._names(unknown)} it is unknown: cut short on the way there."
            return text
        if not any(row.cost.mean[0] for row in finishers):
            return f"{goal} already holds at the start, so no method needs a round."
        if len(standings.contests) > 1:
            return _across_points(standings, goal)
        return self._in_one_contest(rows, goal)

    def _in_one_contest(self, rows: list[Standing], goal: str) -> str:
        ranked = sorted((row for row in rows if row.finisher), key=lambda row: row.cost.mean[TIME])
        leader, tied = ranked[0], [row for row in ranked if row.first[TIME]]
        time = with_spread("emulated_s", leader.cost.mean[TIME], leader.cost.deviation[TIME])
        name = self._names([leader])
        if rivals := [row for row in rows if row.could_win[TIME]]:
            return (
                f"The winner is unknown. {name} reaches {goal} in {time} of emulated time, but "
                f"{self._names(rivals)} could still be sooner, and needs a longer run to tell."
            )
        if len(tied) > 1:
            slowest = tied[-1].cost.mean[TIME]
            between = [r for r in ranked if not r.first[TIME] and r.cost.mean[TIME] < slowest]
            beaten = f" {name} is surely sooner than {self._names(between)}." if between else ""
            times = [amount("emulated_s", row.cost.mean[TIME]) for row in (tied[0], tied[-1])]
            span = " to ".join(dict.fromkeys(times))
            if slowest > _FAR_APART * leader.cost.mean[TIME]:
                return (
                    f"{self._names(tied)} cannot be told apart. They reach {goal} in {span} of "
                    "emulated time, but too near their noise or too seldom evaluated to be sure: "
                    f"take more trials or a looser target.{beaten}"
                )
            return (
                f"{self._names(tied)} tie: they reach {goal} in {span} of emulated time, "
                f"which is within the resolution, the noise or the trials' spread.{beaten}"
            )
        if len(ranked) == 1:
            alone = "Only " if len(rows) > 1 else ""
            return f"{alone}{name} reaches {goal}, in {time} of emulated time."
        later = amount("emulated_s", ranked[1].cost.mean[TIME])
        return (
            f"{name} reaches {goal} first, in {time} of emulated time; "
            f"{self._names(ranked[1:2])} needs {later}."
        )

    def _names(self, rows: list[Standing]) -> str:
        return listed([self.comparison.name_of(row.point, row.label) for row in rows])

    def rows(self) -> list[list[Cell]]:
        """Names, the costs, the final error, the accuracy if there is one, verdict and status."""
        rivalry = {id(row): len(own) > 1 for own in self.standings.contests for row in own}
        summary = self.standings.summary.to_dict("records")
        rows = []
        for standing, numbers in zip(self.standings.rows, summary, strict=True):
            values = self.comparison.points[standing.point].values()
            cells = [
                Cell(self.comparison.shown(standing.label)),
                *(Cell("-" if v is None else str(v)) for v in values),
            ]
            for place, axis in enumerate(self.curves.axes):
                best = rivalry[id(standing)] and bool(standing.wins[place])
                cells.append(Cell(_cost(standing, place, axis), True, best))
            cells.append(
                Cell(with_spread(self.metric, numbers["final"], numbers["final_std"]), True)
            )
            if self.accuracy:
                cells.append(Cell(amount(self.accuracy, numbers[self.accuracy]), True))
            rows.append([*cells, Cell(self._verdict(standing)), Cell(standing.status)])
        return rows

    def _verdict(self, standing: Standing) -> str:
        text = self.standings.verdict_of(standing) if self.has_target else "-"
        if standing.reached and not standing.finisher:
            return f"{text} (only {standing.reached} of {len(standing.runs)} trials did)"
        return text


def _cost(standing: Standing, place: int, axis: str) -> str:
    if standing.could_win[place] and not standing.reached:
        return "?"
    return with_spread(axis, standing.cost.mean[place], standing.cost.deviation[place])


def _across_points(standings: Standings, goal: str) -> str:
    wins: Counter[str] = Counter()
    undecided: Counter[str] = Counter()
    for rows in standings.contests:
        winners = [standings.curves.comparison.shown(row.label) for row in rows if row.wins[TIME]]
        if any(row.could_win[TIME] for row in rows):
            undecided["the winner is unknown"] += 1
        elif len(winners) == 1:
            wins[winners[0]] += 1
        else:
            undecided["there is a tie" if winners else "no method gets there"] += 1
    parts = [f"{label} is first at {count}" for label, count in wins.most_common()]
    parts += [f"{case} at {count}" for case, count in undecided.most_common()]
    points = len(standings.contests)
    return f"In emulated time to {goal}, of the sweep's {points} points: {listed(parts, 7)}."
