"""A scenario compiled into runs. Everything that can be refused is refused here."""

import contextlib
import itertools
import math
import re
import typing
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gossipnet import choices, limits, plugins
from gossipnet.agent import Algorithm, RobustAlgorithm
from gossipnet.algorithms import METHODS, theory
from gossipnet.algorithms.allocation import needs_probe
from gossipnet.asynchronous import AsyncAlgorithm
from gossipnet.errors import InputError, RunError, unknown
from gossipnet.limits import MAX_FRAME_BYTES, MAX_RUNS, require_memory
from gossipnet.network.codecs import CODECS, Codec
from gossipnet.network.sizing import Sizing
from gossipnet.network.values import notes_beyond_the_graph
from gossipnet.problems.base import Plain
from gossipnet.robust.aggregators import AGGREGATORS, Aggregator
from gossipnet.runtime.spec import Job
from gossipnet.store.records import PointRecord, RunRecord
from gossipnet.study import pairing
from gossipnet.study.code_records import OWN_CODE, CodeRecords
from gossipnet.study.cohorts import membership_notes, outnumbered_notes
from gossipnet.study.constants import Estimates
from gossipnet.study.dry_run import DryRun, dry_run
from gossipnet.study.evaluation import Evaluation, pace_of
from gossipnet.study.run import RunSettings
from gossipnet.study.scenario import Scenario, hyperparameters, label_of, shown
from gossipnet.study.stopping import Goal
from gossipnet.study.tables import DEFAULT_ROUNDS, ScenarioTable
from gossipnet.study.variation import unvaried_notes
from gossipnet.study.world import World, WorldBuilder, resolved
from gossipnet.tables import chosen_keys


@dataclass(eq=False)
class Point:
    """A point of the sweep."""

    number: int
    values: Plain
    scenario: Scenario
    table: ScenarioTable
    world: World
    fingerprints: CodeRecords
    variants: list["Variant"] = field(default_factory=list)
    default_metric: str = ""
    notes: tuple[str, ...] = ()
    draw: int = 0
    redrawn: list["Point"] = field(default_factory=list)
    """Under `vary`, the point once more for each trial after the first."""

    def of_trial(self, trial: int) -> "Point":
        return self.redrawn[trial - 1] if trial and self.redrawn else self

    @cached_property
    def estimates(self) -> Estimates:
        setting, objective = self.world.setting, self.world.objective
        return Estimates(setting, objective.problem, self.table.constants, objective.least_loss)

    @property
    def metric(self) -> str:
        return self.table.metric or self.default_metric

    def record(self) -> PointRecord:
        rounds, notes = self.table.most_rounds, [*self.world.notes, *self.notes]
        scenario = resolved(self.table, self.world) | {
            "rounds": rounds,
            "metric": self.metric,
            "algorithm": [variant.record() for variant in self.variants],
        }
        notes += [
            f"{v.label}: its preset's promise needs {v.preset.rounds:,} rounds, "
            f"but rounds = {rounds:,}"
            for v in self.variants
            if v.preset and rounds is not None and v.preset.rounds > rounds
        ]
        network = self.world.setting.network
        has_server = any(variant.algorithm.has_server() for variant in self.variants)
        notes += network.server_notes if has_server else []
        notes += membership_notes(self.world.setting, rounds)
        notes += unvaried_notes(self.table.vary, [p.world for p in (self, *self.redrawn)])
        for variant in self.variants:
            if variant.job.asynchronous and self.world.setting.faults.deadline:
                notes.append(f"{variant.label}: it waits for no phase, so it has no deadline")
            if isinstance(variant.algorithm, RobustAlgorithm) and variant.algorithm.aggregator:
                faulty = variant.algorithm.aggregator.get("faulty")
                notes += outnumbered_notes(self.world.setting, variant.label, faulty)
        if has_server or network.any_pairs:
            notes += notes_beyond_the_graph(self.table.network, network)
        return PointRecord(
            values=self.values,
            scenario=scenario,
            facts=self.world.facts,
            notes=notes,
            code=self.fingerprints.shared(self.world.setting),
            method_code={
                v.label: own for v in self.variants if (own := self.fingerprints.of(v.job))
            },
        )

    def chosen_keys(self) -> set[str]:
        """The keys of the record that are not at their defaults."""
        keys = chosen_keys(self.table)
        for variant in self.variants:
            keys |= chosen_keys(variant.algorithm, f"algorithm.{variant.label}.")
        return keys

    def dry_run(self, variant: "Variant", most_rounds: int | None = None) -> DryRun:
        setting = self.world.setting
        sigmas = self.estimates.sigmas if needs_probe(variant.algorithm) else np.ones(setting.n)
        return dry_run(setting, self.world.objective.problem, sigmas, variant.job, most_rounds)

    def expected_rounds(self, variant: "Variant") -> int:
        """`rounds`, or without them about as many as the budgets pay for."""
        if self.table.most_rounds is not None:
            return self.table.most_rounds
        return self.dry_run(variant).rounds_within(self.table.stop.budgets()) or DEFAULT_ROUNDS


@dataclass(eq=False)
class Variant:
    """One algorithm with one value for each hyperparameter."""

    label: str
    job: Job
    algorithm: Algorithm
    unsupported: list[str]
    preset: Any = None

    def record(self) -> Plain:
        job = self.job
        codec = job.codec and {"name": plugins.describe(job.codec)} | plugins.described(
            job.codec_fields
        )
        named = {"name": plugins.describe(job.method), "label": self.label}
        return named | plugins.described(job.fields) | named | {"codec": codec}


@dataclass(eq=False)
class PlannedRun:
    id: str
    point: Point
    variant: Variant
    trial: int
    redrawn: Plain = field(default_factory=dict)

    @property
    def job(self) -> Job:
        return self.variant.job._replace(trial=self.trial)

    def record(self) -> RunRecord:
        return RunRecord(
            run=self.id,
            algorithm=self.variant.label,
            trial=self.trial,
            point=self.point.number,
            unsupported="; ".join(self.variant.unsupported),
            mixing_rate=self.variant.algorithm.mixing_rate(),
            sizing=list(self.job.sizing or []) or None,
            in_pairs=self.job.in_pairs,
            asynchronous=self.job.asynchronous,
            draw=self.point.draw,
            redrawn=self.redrawn,
            other_arrays=self.variant.algorithm.other_arrays,
        )

    def settings(self, realtime: bool, restarts: int) -> RunSettings:
        point, table, objective = self.point, self.point.table, self.point.world.objective
        turnovers = point.world.setting.faults.turnovers_within(table.most_rounds)
        goal = Goal(
            table.most_rounds, table.stop.budgets(), point.metric, table.stop.error, turnovers
        )
        own_models = point.metric.startswith("agent_")
        reference = objective.optimum, objective.least_loss
        pace = pace_of(objective.problem, self.variant.algorithm, own_models)
        evaluation = Evaluation(table.evaluate_every, *reference, own_models, pace)
        evaluation = evaluation._replace(cohorts=point.world.cohorts, each_agent=table.agent_errors)
        outputs = list(self.variant.algorithm.saved_arrays)
        return RunSettings(goal, evaluation, outputs, realtime, restarts)


@dataclass
class Plan:
    scenario: Scenario
    points: list[Point]
    runs: list[PlannedRun]
    defaults: Plain = field(default_factory=dict)
    """See `Header.defaults`."""

    @property
    def is_sweep(self) -> bool:
        return len(self.points) > 1 or len(self.points[0].variants) > len(
            self.points[0].table.algorithm
        )

    def rough_rounds(self) -> int:
        """Of all runs together, for sharing out the work. A budget usually buys many."""
        lengths = (run.point.table.most_rounds for run in self.runs)
        return sum(10 * DEFAULT_ROUNDS if rounds is None else rounds for rounds in lengths)

    def references(self) -> set[str]:
        """Everything of the user's own that the runs refer to."""
        jobs = [variant.job for point in self.points for variant in point.variants]
        problems = [point.world.setting.problem for point in self.points]
        named = {name for job in jobs for name in (job.method, job.codec) if name}
        named |= {spec["settings"]["loss"] for spec in problems if spec["kind"] in OWN_CODE}
        fields = [[job.fields, job.codec_fields] for job in jobs]
        attacks = [point.world.setting.faults.attack for point in self.points]
        inner = plugins.references_in([fields, attacks, [spec["settings"] for spec in problems]])
        return (named - {*METHODS, *CODECS}) | inner


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}{error}") from None


def make_plan(scenario: Scenario, builder: WorldBuilder | None = None) -> Plan:
    builder = builder or WorldBuilder()
    points, runs, fingerprints = [], [], CodeRecords(scenario.folder)
    with blaming(scenario.origin):
        swept = scenario.points()
        tables = [point.scenario.table() for point in swept]
        listed = [_entries(point.scenario) for point in swept]
        if sum(len(e) * table.trials for e, table in zip(listed, tables, strict=True)) > MAX_RUNS:
            raise InputError(f"the scenario has more than {MAX_RUNS:,} runs")
        for number, (values, _, one, notes) in enumerate(swept):
            with blaming("".join(f"at {key} = {value}: " for key, value in values.items())):
                methods = [one.method_of(entry) for _, entry in listed[number]]
                any_pairs = any(m.in_random_pairs or m.needs_everyone for m in methods)
                table, draws = tables[number], []
                for trial in range(table.trials if table.vary else 1):
                    with blaming(f"in trial {trial}: " * bool(trial)):
                        world = builder.world(table, one.folder, any_pairs, trial)
                        draws.append(
                            Point(number, values, one, table, world, fingerprints, draw=trial)
                        )
                        _fill(draws[-1], listed[number])
            draws[0].redrawn, draws[0].notes = draws[1:], notes
            points.append(draws[0])
    every = [draw for point in points for draw in (point, *point.redrawn)]
    default_metric = _default_metric([point.world for point in every])
    for point in every:
        point.default_metric = default_metric
    variants = [(point, place) for point in points for place in range(len(point.variants))]
    for number, (point, place) in enumerate(variants):
        slug = re.sub(r"[^A-Za-z0-9]+", "-", point.variants[place].label).strip("-")[:60]
        for trial in range(point.table.trials):
            own = point.of_trial(trial)
            id, redrawn = f"{number}-{slug}-trial{trial}", _redrawn_facts(point, own, place)
            runs.append(PlannedRun(id, own, own.variants[place], trial, redrawn))
    return Plan(scenario, points, runs)


def _fill(point: Point, entries: list[tuple[str, Plain]]) -> None:
    _check_point(point)
    for label, entry in entries:
        with blaming(f"algorithm {label}: "):
            point.variants.append(_variant(point, label, entry))
    _check_metric(point)


def _redrawn_facts(first: Point, own: Point, place: int) -> Plain:
    """Under `vary`, a trial's spectral gap, and the method's defaults that follow its graph."""
    if not first.redrawn:
        return {}
    records = [point.variants[place].record() for point in (first, *first.redrawn)]
    varying = [key for key, value in records[0].items() if any(r[key] != value for r in records)]
    facts = (
        {"spectral_gap": 1 - own.world.setting.topology.lam} if "graph" in own.table.vary else {}
    )
    return facts | {key: records[own.draw][key] for key in varying}


def _default_metric(worlds: list[World]) -> str:
    """One for the whole sweep: its points share `stop.error`, a target and a table."""
    if all(world.has_optimum for world in worlds):
        return "distance_sq"
    return "agent_loss"


def run_memory(point: Point) -> int:
    return limits.agent_memory(point.world.setting.n, point.world.objective.problem)


def _check_point(point: Point) -> None:
    n, x0 = point.world.setting.n, point.world.objective.problem.x0
    data = point.world.objective.data.get("bytes", 0)
    held = 2 if point.world.objective.problem.is_large else n
    gathered = limits.GATHERED_PER_AGENT * held * x0.nbytes  # The agents' hosts check the rest.
    require_memory(gathered + data, f"a run of {n:,} agents with {x0.size:,} parameters")
    if 2 * x0.nbytes > MAX_FRAME_BYTES:
        raise InputError(f"a model of {x0.size:,} parameters is too large for a 1 GiB message")


def _check_metric(point: Point) -> None:
    """A user's algorithm may record a metric of any name."""
    built_in = all(variant.job.method in METHODS for variant in point.variants)
    if built_in and point.table.metric and point.metric not in point.world.objective.metrics:
        raise InputError(
            f"metric: {unknown('metric', point.metric, point.world.objective.metrics)}"
        )


def _entries(scenario: Scenario) -> list[tuple[str, Plain]]:
    """The [[algorithm]] tables by label, with a list for a hyperparameter spelled out."""
    entries = []
    for entry in scenario.tables["algorithm"]:
        method = scenario.method_of(entry)
        lists = {key: value for key, value in entry.items() if is_swept(method, key, value)}
        if not 0 < math.prod(map(len, lists.values())) <= MAX_RUNS:
            raise InputError(f"algorithm {label_of(entry)}: its lists give no run, or too many")
        for combination in itertools.product(*lists.values()):
            chosen = dict(zip(lists, combination, strict=True))
            label = " ".join([label_of(entry), *(f"{k}={shown(v)}" for k, v in chosen.items())])
            if not label.strip() or not label.isprintable():
                raise InputError(f"algorithm: the label {label!r} must be one line of text")
            if "optimizer" in entry and "optimizer" not in method.model_fields:
                raise InputError(f"algorithm {label}: {pairing.takes_no_optimizer()}")
            if "aggregator" in entry and "aggregator" not in method.model_fields:
                raise InputError(f"algorithm {label}: {pairing.takes_no_aggregator()}")
            if not _has_preset(method, entry):  # Typing errors are found before any data is read.
                with blaming(f"algorithm {label}: "):
                    method.parse(hyperparameters(method, entry | chosen))
            entries.append((label, entry | chosen))
    labels = sorted(label for label, _ in entries)
    for label, following in itertools.pairwise(labels):
        if label == following:
            raise InputError(f"algorithm: two are called {label!r}; give each its own `label`")
    return entries


def is_swept(method: type[Algorithm], key: str, value: Any) -> bool:
    """A list is a sweep unless the field itself is a list."""
    if not isinstance(value, list) or key not in method.model_fields:
        return False
    annotation = method.model_fields[key].annotation
    kinds = [typing.get_origin(kind) or kind for kind in (annotation, *typing.get_args(annotation))]
    return not {list, tuple} & set(kinds) or (bool(value) and isinstance(value[0], list))


def _has_preset(method: type[Algorithm], entry: Plain) -> bool:
    return "preset" in entry and "preset" not in method.model_fields


def _variant(point: Point, label: str, entry: Plain) -> Variant:
    setting, table = point.world.setting, point.table
    rounds = DEFAULT_ROUNDS if table.most_rounds is None else table.most_rounds
    variant = _variant_for(rounds, point, label, entry)
    if table.most_rounds is None:
        longer = _variant_for(2 * rounds, point, label, entry)
        if longer.record() != variant.record():  # A schedule or a preset follows the run's length.
            variant = _variant_for(point.expected_rounds(variant), point, label, entry)
    codec = variant.job.build_codec()
    pairing.check_learner(variant.job, setting, point.world.objective.problem)
    if variant.job.asynchronous:
        pairing.check_compute_times(setting)
    pairing.check_shapes(codec, point.world.objective.model.shapes)
    if variant.job.sizing and variant.job.method not in METHODS:
        with contextlib.suppress(RunError):  # As in `_starved_phase`.
            point.dry_run(variant)  # It refuses messages whose planned size would be a guess.
    variant.unsupported = pairing.unmet(variant.job.build_algorithm(), setting, codec)
    if not variant.unsupported and setting.faults.spoil_allreduce and _all_reduces(point, variant):
        variant.unsupported.append(pairing.needs_everyone(setting))
    if variant.unsupported and not table.allow_unsupported:
        is_base = table.topology.generator == "base"
        raise pairing.refusal(variant.unsupported, setting, codec, is_base)
    if variant.algorithm.sampling().allocation == "time-aware" and setting.network.measured_compute:
        raise InputError('time-aware batches need compute times, not compute = "measured"')
    if setting.faults_of(variant.job).deadline and (phase := _starved_phase(point, variant)):
        reason = f"gets no message of its phase {phase} through before faults.deadline"
        remedy = ", which must cover a phase's computing and transfer. Lengthen it"
        _object(point, variant, reason, remedy)
    if starved := pairing.starved_aggregator(variant.job.build_algorithm(), setting, variant.job):
        _object(point, variant, starved, ". Lower `faulty` or take a denser graph")
    if _ignores_its_aggregator(point, variant):
        raise InputError("has an aggregator, which replaces only agent.mix, and does not call that")
    return variant


def _object(point: Point, variant: Variant, reason: str, remedy: str) -> None:
    if not point.table.allow_unsupported:
        raise InputError(
            f"{reason}{remedy}, or to study this all the same, set allow_unsupported = true"
        )
    variant.unsupported.append(reason)


def _ignores_its_aggregator(point: Point, variant: Variant) -> bool:
    is_robust = isinstance(variant.algorithm, RobustAlgorithm) and variant.algorithm.aggregator
    with contextlib.suppress(RunError):  # As in `_starved_phase`.
        if is_robust and variant.job.method not in METHODS:
            dry = point.dry_run(variant)
            return bool(dry.costs["messages"][1:].any()) and not dry.aggregates
    return False


def _all_reduces(point: Point, variant: Variant) -> bool:
    """A user's method need not have said that it `needs_everyone`."""
    with contextlib.suppress(RunError):  # As in `_starved_phase`.
        is_known = variant.job.method in METHODS or variant.job.asynchronous
        return not is_known and point.dry_run(variant).all_reduces
    return False


def _starved_phase(point: Point, variant: Variant) -> int | None:
    try:
        return point.dry_run(variant).starved_phase
    except RunError:  # It may fail only on noise. If not, the run itself will say how.
        return None


def _variant_for(rounds: int, point: Point, label: str, entry: Plain) -> Variant:
    folder, topology = point.scenario.folder, point.world.setting.topology
    method, reference = point.scenario.method_of(entry), plugins.refer(entry["name"], folder)
    given, preset = hyperparameters(method, entry), None
    if method.other_arrays not in (None, "pieces", "statistics"):
        raise InputError(
            f'other_arrays is "pieces" or "statistics", not {method.other_arrays!r:.40}'
        )
    if method.on_turnover not in (None, "continue", "restart"):
        raise InputError(f'on_turnover is "continue" or "restart", not {method.on_turnover!r:.40}')
    if _has_preset(method, entry):
        if not isinstance(epsilon := given.pop("epsilon", None), int | float):
            raise InputError("a preset needs epsilon, the accuracy wanted")
        theorem = theory.find_theorem(reference, str(entry["preset"]))
        constants = point.estimates.constants(theorem.smoothness_of_each_agent, rounds or None)
        preset = theory.preset(reference, str(entry["preset"]), constants, epsilon)
        given = preset.parameters | given
    if loss := getattr(point.world.objective.problem, "loss", None):
        is_open = "batch_size" not in given and method.model_fields["batch_size"].default == 1
        given |= {"batch_size": loss.batch_size} if is_open else {}
    given |= method.parse(given).derived(topology.n, topology.lam, rounds)
    if issubclass(method, RobustAlgorithm):
        chosen = method.parse(given).aggregator
        given["aggregator"] = choices.spelled_out(
            chosen, Aggregator, "aggregator", AGGREGATORS, folder
        )
    algorithm = method.parse(given)
    codec_name, codec_fields = _codec(algorithm.codec, point)
    fields = plugins.portable(dict(algorithm) | {"codec": None}, folder)
    job = Job(reference, fields, codec_name, codec_fields, 0, in_pairs=algorithm.in_random_pairs)
    job = job._replace(asynchronous=isinstance(algorithm, AsyncAlgorithm))
    if parameters := point.table.network.parameters:
        model = point.world.objective.model
        sizing = Sizing.of(job.build_codec(), model, parameters, algorithm.other_arrays)
        job = job._replace(sizing=sizing)
    return Variant(label, job, algorithm, [], preset)


def _codec(given: Any, point: Point) -> tuple[str | None, Plain]:
    folder = point.scenario.folder
    if (fields := choices.spelled_out(given, Codec, "codec", CODECS, folder)) is None:
        return None, {}
    return plugins.refer(fields.pop("name"), folder), plugins.portable(fields, folder)
