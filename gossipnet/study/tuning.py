"""`gossipnet tune`: each method's best parameters under one budget."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gossipnet import verdict
from gossipnet.agent import Algorithm
from gossipnet.analysis.standings import Curves
from gossipnet.analysis.wording import listed, point_name, run_name
from gossipnet.errors import InputError, RunError, unknown
from gossipnet.packing import write_atomically
from gossipnet.problems.base import Plain
from gossipnet.store.records import RunRecord
from gossipnet.study.api import carry_out
from gossipnet.study.engines import Options
from gossipnet.study.plan import Point, blaming, is_swept, make_plan
from gossipnet.study.rewriting import as_toml
from gossipnet.study.scenario import AT, Scenario, SweepPoint, label_of, shown
from gossipnet.study.search import Attempt, Search, Values
from gossipnet.study.world import WorldBuilder

_ATTEMPTS, _ATTEMPTS_A_PARAMETER = 10, 20
_LEAST_GAIN = {True: 0.01, False: 1e-4}
"""For an error that falls to zero, and for a loss or an accuracy."""
_COMPUTING, _SENDING = {"samples", "emulated_s"}, {"wire_bytes", "emulated_s"}
_PAID_IN = {
    "batch_size": _COMPUTING,
    "small_batch_size": _COMPUTING,
    "local_steps": _COMPUTING,
    "refresh_every": _COMPUTING,
    "refresh_probability": _COMPUTING,
    "gossip_rounds": _SENDING,
    "gossip_probability": _SENDING,
}
"""Under any other budget these are free, and a search would move them without end."""


class Tuned(NamedTuple):
    scenario: Scenario
    winners: pd.DataFrame
    attempts: pd.DataFrame

    @property
    def notes(self) -> list[str]:
        """Where a best value lies at an edge, or nothing was tuned."""
        return self.winners.attrs["notes"]


def tune(
    scenario: Scenario | Mapping[str, Any] | str | Path,
    *,
    samples: float | None = None,
    bytes: str | float | None = None,
    time: str | None = None,
    out: str | Path | None = None,
    only: str | Sequence[str] | None = None,
    jobs: int | None = None,
    progress: bool = False,
) -> Tuned:
    """Search under the given budget, or else the scenario's [stop] or `rounds`.

    A candidate's score is the error that it holds over the last quarter of its run. With `out`,
    the scenario with the winners is written to that new file, or over the scenario's own. `only`
    names the labels to tune; the others stay as they are.
    """
    budget = {"stop.samples": samples, "stop.bytes": bytes, "stop.time": time}
    given = Scenario.of(scenario).with_values(
        {key: value for key, value in budget.items() if value is not None}
    )
    base = given if out is None else _to_write_into(Path(out), given)
    builder, options = WorldBuilder(), Options.parse({"runtime": "vector", "jobs": jobs})
    plan = make_plan(given, builder)
    labels = {label for point in plan.points for label in _entries(point)}
    chosen = {only} if isinstance(only, str) else set(only or labels)
    for label in chosen - labels:
        raise InputError(f"--only: {unknown('label', label, labels)}")
    found = [_search(point, chosen, builder, options, progress) for point in plan.points]
    tuned = _with_winners(base, plan.points, found)
    if out is not None:
        write_atomically(Path(out), [as_toml(tuned, Path(out)).encode()])

    def rows(best_only: bool) -> pd.DataFrame:
        return pd.DataFrame(
            point.values
            | {"algorithm": label, point.metric: verdict.as_error(point.metric, attempt.score)}
            | search.stated(attempt.values)
            for point, searches in zip(plan.points, found, strict=True)
            for label, search in searches.items()
            for attempt in ([search.best] if best_only else search.tried)
        )

    winners = rows(best_only=True)
    winners.attrs["notes"] = [
        f"{run_name(point.values, label)}: {note}"
        for point, searches in zip(plan.points, found, strict=True)
        for label, search in searches.items()
        for note in _notes(point, label, search)
    ]
    return Tuned(tuned, winners, rows(best_only=False))


def _to_write_into(out: Path, given: Scenario) -> Scenario:
    """A new file gets the budget and the changes too. The user's own gets nothing but winners."""
    as_toml(given, out)
    if not out.exists() and out.parent.is_dir():
        return given
    if not (out.is_file() and given.text and given.text == out.read_text("utf-8-sig", "replace")):
        raise InputError(f"{out} already exists, or its folder does not; choose another with --out")
    source = Scenario.load(out)
    for key in (source.tables | given.tables).keys() - {"stop", "tune", "rounds", "trials"}:
        if source.tables.get(key) != given.tables.get(key):
            raise InputError(f"{out} has another {key} than is tuned for; choose another --out")
    return source


def _search(
    point: Point, only: set[str], builder: WorldBuilder, options: Options, progress: bool
) -> dict[str, Search]:
    with blaming(point.scenario.origin):
        _check_names(point)
    entries = _entries(point)
    searches = {label: _begin(point, label) for label in entries if label in only}
    trials = point.table.tune.trials or (point.table.trials if point.table.vary else 1)
    base = point.scenario.replacing(trials=trials, metric=point.metric, agent_errors=False)
    base.tables.get("stop", {}).pop("error", None)
    while asked := [(label, values) for label in searches for values in searches[label].propose()]:
        candidates, counts = [], Counter({label: len(searches[label].tried) for label in searches})
        for label, values in asked:
            counts[label] += 1
            name = f"{label}, attempt {counts[label]} of up to {searches[label].budget}"
            candidates.append(entries[label] | searches[label].stated(values) | {"label": name})
        plan = make_plan(base.replacing(algorithm=candidates, allow_unsupported=True), builder)
        try:
            results = carry_out(plan, options, None, progress=progress)
        except RunError as error:
            raise RunError(f"while tuning: {error}") from None
        curves = Curves(results.comparison, point.metric)
        for (label, values), runs in zip(asked, curves.methods.values(), strict=True):
            attempt = _attempt(values, runs, curves)
            if runs[0].unsupported and not point.table.allow_unsupported:
                attempt = attempt._replace(score=math.inf)  # `run` would refuse these values.
            searches[label].tried.append(attempt)
    return searches


def _attempt(values: Values, runs: list[RunRecord], curves: Curves) -> Attempt:
    affordable = all(run.round > 0 or "budget" not in run.status for run in runs)
    if not affordable or any(run.run not in curves.curves for run in runs):
        return Attempt(values, math.inf, affordable=affordable)
    trials = [curves.curves[run.run] for run in runs]
    score = float(np.mean([curve.late for curve in trials]))
    return Attempt(values, score, float(np.mean([curve.start for curve in trials])))


def _entries(point: Point) -> dict[str, Plain]:
    return {label_of(entry): entry for entry in point.scenario.tables["algorithm"]}


def _check_names(point: Point) -> None:
    entries = point.scenario.tables["algorithm"]
    known = {key for entry in entries for key in point.scenario.method_of(entry).model_fields}
    for key in set(point.table.tune.parameters or ()) - known:
        raise InputError(f"tune.parameters: {unknown('parameter', key, known)}")
    if len(_entries(point)) < len(entries):
        raise InputError("algorithm: tuning needs a different `label` for each")


def _begin(point: Point, label: str) -> Search:
    entry = _entries(point)[label]
    method = point.scenario.method_of(entry)
    grid = {key: value for key, value in entry.items() if is_swept(method, key, value)}
    first_label = " ".join([label, *(f"{key}={shown(row[0])}" for key, row in grid.items())])
    first, *later = (
        next(v.algorithm for v in own.variants if v.label == first_label)
        for own in (point, *point.redrawn)
    )
    shares = {key for key in method.model_fields if _is_share(method, key)}
    start = {}
    for key in _free_keys(point, label, first):
        value = getattr(first, key)
        if key not in grid and type(value) in (int, float) and (value > 0 or key in shares):
            start[key] = value

    def valid(values: Values) -> bool:
        try:
            method.parse(dict(first) | values)
        except InputError:
            return False
        return True

    budget = _ATTEMPTS + _ATTEMPTS_A_PARAMETER * len(start | grid)
    margin = _LEAST_GAIN[verdict.falls_to_zero(point.metric)]
    search = Search(start, grid, valid, budget, margin, shares)
    search.budget = point.table.tune.evaluations or budget * len(search.starts())
    search.derived = [key for key in start if any(getattr(o, key) != start[key] for o in later)]
    return search


def _is_share(method: type[Algorithm], key: str) -> bool:
    below_one = any(getattr(bound, "lt", None) == 1 for bound in method.model_fields[key].metadata)
    return below_one or key.endswith(("momentum", "probability"))


def _declared(method: type[Algorithm]) -> list[str]:
    lists = (vars(base).get("tunable", ()) for base in reversed(method.__mro__))
    names = [name for own in lists for name in ([own] if isinstance(own, str) else own)]
    for name in set(names) - {*Algorithm.tunable, *method.model_fields}:
        raise InputError(
            f"{method.__name__}.tunable: {unknown('field', name, method.model_fields)}"
        )
    return list(dict.fromkeys(names))


def _free_keys(point: Point, label: str, first: Algorithm) -> list[str]:
    """Those asked for, or else those declared that the budget charges for; never a swept one."""
    keys, budgets = point.table.tune.parameters, set(point.table.stop.budgets())
    if keys is None:
        keys = [
            key for key in _declared(type(first)) if key not in _PAID_IN or _PAID_IN[key] & budgets
        ]
    fixed = {"batch_size"} if first.sampling().epsilon is not None else set()
    for axis in point.values:
        fixed |= {axis.removeprefix("algorithm."), axis.removeprefix(f"algorithm.{label}.")}
    return [key for key in keys if key in type(first).model_fields and key not in fixed]


def _notes(point: Point, label: str, search: Search) -> Iterator[str]:
    method = point.scenario.method_of(_entries(point)[label])
    moved = search.start | search.grid
    if not moved:
        yield "nothing was tuned"
    elif not search.best.made_progress:
        turnovers = point.world.setting.faults.turnovers_within(point.table.most_rounds)
        also = (
            f" and got to the agents' last change, in round {turnovers[-1]:,}" if turnovers else ""
        )
        yield f"no attempt made real progress{also}, so its values mean little"
    elif search.ran_out:
        yield f"the search was not over after {len(search.tried)} attempts; raise tune.evaluations"
    own = [
        key
        for key, field in method.model_fields.items()
        if field.annotation is float and key not in [*moved, *_declared(method)]
    ]
    if own and point.table.tune.parameters is None and "step_size" not in method.model_fields:
        yield f"{listed(own)} stayed as given; name what may move in `tunable` or tune.parameters"
    for key, edge in search.edges().items():
        if key not in search.winners:
            continue
        where = "was not tuned" if edge == "only" else "lies at an edge"
        yield f"{key} = {search.best.values[key]} {where}: it is the {edge} value tried"


def _with_winners(given: Scenario, points: list[Point], found: list[dict[str, Search]]) -> Scenario:
    """Without a sweep they replace the methods' keys, and with one they become their `at`."""
    if not points[0].values:
        return given.with_values(
            {
                f"algorithm.{label}.{key}": value
                for label, search in found[0].items()
                for key, value in search.winners.items()
            }
        )
    tuned = given.replacing()
    if any(_sets_methods(point) for point in given.points()):
        return _with_winners_in_cases(given, found)
    for place, entry in enumerate(tuned.tables["algorithm"]):
        winners = []
        for point, searches in zip(points, found, strict=True):
            own = point.scenario.tables["algorithm"][place]
            if (search := searches.get(label_of(own))) and search.winners:
                # What an earlier `at` gave, and is not tuned now, must stay.
                earlier = {key for table in entry.get(AT, []) for key in table} & own.keys()
                kept = {key: own[key] for key in own if key in earlier}
                winners.append({"where": point.values} | kept | search.winners)
        entry |= {AT: winners} if winners else {}
    return tuned


def _sets_methods(point: SweepPoint) -> bool:
    return any(
        key == "algorithm" or key.endswith((".name", ".label"))
        for key in point.changes
        if key.startswith("algorithm")
    )


def _with_winners_in_cases(given: Scenario, found: list[dict[str, Search]]) -> Scenario:
    """Where the points have methods of their own, each becomes a case."""
    cases = []
    for point, searches in zip(given.points(), found, strict=True):
        winners = {
            f"algorithm.{label}.{key}": value
            for label, search in searches.items()
            for key, value in search.winners.items()
        }
        others = {key: value for key, value in point.changes.items() if key not in winners}
        cases.append({"name": point_name(point.values)} | others | winners)  # Keys apply in order.
    return given.replacing(sweep={"cases": cases})
