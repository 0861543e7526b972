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

from gossipnet import limits, plugins
from gossipnet.agent import Algorithm
from gossipnet.algorithms import METHODS
from gossipnet.errors import InputError, unknown
from gossipnet.limits import MAX_FRAME_BYTES, MAX_RUNS, require_memory
from gossipnet.network.codecs import CODECS, Codec
from gossipnet.problems.base import Plain
from gossipnet.runtime.spec import Job, find_class
from gossipnet.study import pairing
from gossipnet.study.run import Brief
from gossipnet.study.scenario import ENTRY_KEYS, Scenario, label_of, shown
from gossipnet.study.tables import ScenarioTable
from gossipnet.study.world import Workshop, World, resolved


@dataclass(eq=False)
class Point:
    """A point of the sweep."""

    number: int
    values: Plain
    scenario: Scenario
    table: ScenarioTable
    world: World
    variants: list["Variant"] = field(default_factory=list)
    default_metric: str = "grad_norm_sq"

    @cached_property
    def estimates(self) -> Any:
        from gossipnet.study.constants import Estimates

        setting, objective = self.world.setting, self.world.objective
        return Estimates(setting, objective.problem, self.table.constants, objective.least_loss)

    @property
    def metric(self) -> str:
        return self.table.metric or self.default_metric

    def brief(self, realtime: bool, restarts: int) -> Brief:
        table, objective = self.table, self.world.objective
        goal = (table.stop.budgets(), self.metric, table.stop.error)
        reference = (objective.optimum, objective.least_loss)
        return Brief(table.rounds, table.evaluate_every, *goal, *reference, realtime, restarts)

    def record(self) -> Plain:
        algorithms = [variant.record() for variant in self.variants]
        scenario = resolved(self.table, self.world) | {
            "metric": self.metric,
            "algorithm": algorithms,
        }
        facts, notes = self.world.facts, list(self.world.notes)
        notes += [
            f"{v.label}: its preset's promise needs {v.preset.rounds:,} rounds, "
            f"but rounds = {self.table.rounds:,}"
            for v in self.variants
            if v.preset and v.preset.rounds > self.table.rounds
        ]
        return {"values": self.values, "scenario": scenario, "facts": facts, "notes": notes}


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
        return named | plugins.described(job.fields) | {"codec": codec}


@dataclass(eq=False)
class PlannedRun:
    id: str
    point: Point
    variant: Variant
    trial: int

    @property
    def job(self) -> Job:
        return self.variant.job._replace(trial=self.trial)

    def record(self) -> Plain:
        return {
            "run": self.id,
            "algorithm": self.variant.label,
            "trial": self.trial,
            "point": self.point.number,
            "unsupported": "; ".join(self.variant.unsupported),
        }


@dataclass
class Plan:
    scenario: Scenario
    points: list[Point]
    runs: list[PlannedRun]

    @property
    def is_sweep(self) -> bool:
        return len(self.points) > 1 or len(self.points[0].variants) > len(
            self.points[0].table.algorithm
        )

    def references(self) -> set[str]:
        """Everything of the user's own that the runs refer to."""
        jobs = [variant.job for point in self.points for variant in point.variants]
        problems = [point.world.setting.problem for point in self.points]
        named = {name for job in jobs for name in (job.method, job.codec) if name}
        named |= {spec["settings"]["loss"] for spec in problems if spec["kind"] == "custom"}
        fields = [[job.fields, job.codec_fields] for job in jobs]
        inner = plugins.references_in([fields, [spec["settings"] for spec in problems]])
        return (named - {*METHODS, *CODECS}) | inner


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}{error}") from None


def make_plan(scenario: Scenario, workshop: Workshop | None = None) -> Plan:
    workshop, points, runs = workshop or Workshop(), [], []
    with blaming(scenario.origin):
        swept = scenario.points()
        tables = [point.scenario.table() for point in swept]
        listed = [_entries(point.scenario) for point in swept]
        if sum(len(e) * table.trials for e, table in zip(listed, tables, strict=True)) > MAX_RUNS:
            raise InputError(f"the scenario has more than {MAX_RUNS:,} runs")
        for number, (values, _, one) in enumerate(swept):
            with blaming("".join(f"at {key} = {value}: " for key, value in values.items())):
                point = Point(
                    number, values, one, tables[number], workshop.world(tables[number], one.folder)
                )
                _check_point(point)
                for label, entry in listed[number]:
                    with blaming(f"algorithm {label}: "):
                        point.variants.append(_variant(point, label, entry))
                _check_metric(point)
            points.append(point)
    # One default for the whole sweep: its points share `stop.error`, a target and a table.
    if all(point.world.objective.optimum is not None for point in points):
        for point in points:
            point.default_metric = "distance_sq"
    variants = [(point, variant) for point in points for variant in point.variants]
    for number, (point, variant) in enumerate(variants):
        slug = re.sub(r"[^A-Za-z0-9]+", "-", variant.label).strip("-")[:60]
        ids = [f"{number}-{slug}-trial{trial}" for trial in range(point.table.trials)]
        runs += [PlannedRun(id, point, variant, trial) for trial, id in enumerate(ids)]
    return Plan(scenario, points, runs)


def run_memory(point: Point) -> int:
    return limits.ARRAYS_PER_AGENT * point.world.setting.n * point.world.objective.problem.x0.nbytes


def _check_point(point: Point) -> None:
    n, x0 = point.world.setting.n, point.world.objective.problem.x0
    data = 8 * point.world.objective.data.get("values", 0)
    gathered = limits.GATHERED_PER_AGENT * n * x0.nbytes  # The agents' hosts check the rest.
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
            if "preset" not in entry:  # Typing errors are found before any data is read.
                with blaming(f"algorithm {label}: "):
                    method.parse({k: v for k, v in (entry | chosen).items() if k not in ENTRY_KEYS})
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


def _variant(point: Point, label: str, entry: Plain) -> Variant:
    folder, setting, table = point.scenario.folder, point.world.setting, point.table
    method, reference = point.scenario.method_of(entry), plugins.refer(entry["name"], folder)
    given, preset = {key: value for key, value in entry.items() if key not in ENTRY_KEYS}, None
    if "preset" in entry:
        from gossipnet.algorithms import theory

        if not isinstance(epsilon := given.pop("epsilon", None), int | float):
            raise InputError("a preset needs epsilon, the accuracy wanted")
        constants = point.estimates.constants(reference == "lmt", table.rounds or None)
        preset = theory.preset(reference, str(entry["preset"]), constants, epsilon)
        given = preset.parameters | given
    given |= method.parse(given).derived(setting.n, setting.topology.lam, table.rounds)
    algorithm = method.parse(given)
    codec_name, codec_fields = _codec(algorithm.codec, point)
    fields = plugins.portable(dict(algorithm) | {"codec": None}, folder)
    job = Job(reference, fields, codec_name, codec_fields, 0)
    codec = job.build_codec()
    if (reasons := pairing.unmet(algorithm, setting, codec)) and not table.allow_unsupported:
        raise pairing.refusal(reasons, setting, codec)
    if algorithm.allocation == "time-aware" and setting.network.measured_compute:
        raise InputError('time-aware batches need compute times, not compute = "measured"')
    return Variant(label, job, algorithm, reasons, preset)


def _codec(given: Any, point: Point) -> tuple[str | None, Plain]:
    if isinstance(given, Codec):
        given = dict(given) | {"name": type(given)}
    fields = dict(given) if isinstance(given, dict) else {"name": given}
    if "name" not in fields:
        raise InputError("codec: needs a name")
    if (name := fields.pop("name")) in (None, "none"):
        return None, {}
    reference = plugins.refer(name, point.scenario.folder)
    codec = find_class(reference, Codec, "codec", CODECS).parse(fields, "codec")
    return reference, plugins.portable(codec, point.scenario.folder)
