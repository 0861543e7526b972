"""A sweep point's tables, built: its setting, its problem and what is known about them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

from gossipnet import draws, packing, plugins, problems
from gossipnet.agent import Array
from gossipnet.data import load_dataset
from gossipnet.errors import InputError, noting_warnings, warning_texts
from gossipnet.limits import require_memory
from gossipnet.network.faults import Faults
from gossipnet.network.sizing import ModelSize, planning_notes
from gossipnet.network.values import build_network
from gossipnet.problems.base import Plain, Problem
from gossipnet.problems.optimum import Reference, find_reference
from gossipnet.problems.proximal import regularizer_of
from gossipnet.runtime.spec import Setting
from gossipnet.store.records import Surroundings
from gossipnet.study.cohorts import Cohort
from gossipnet.study.evaluation import Evaluation, evaluate
from gossipnet.study.tables import ScenarioTable
from gossipnet.topology import build_topology

_UNEQUAL_SHARDS = 3


@dataclass(eq=False)
class Objective:
    spec: Plain
    problem: Problem
    data: Plain
    """Facts about the data set, if there is one."""
    notes: list[str]
    wants_reference: bool

    @cached_property
    def model(self) -> ModelSize:
        x0, operations = self.problem.x0, self.spec.get("fit", {}).get("operations")
        statistics = self.problem.statistics0.size
        return ModelSize(x0.size, x0.dtype.name, self.problem.shapes, statistics, operations)

    @cached_property
    def _reference(self) -> Reference:
        reference = find_reference(self.problem, self.wants_reference, self.data.get("values", 0))
        self.notes += filter(None, [reference.note])
        return reference

    @property
    def optimum(self) -> Array | None:
        return self._reference.optimum

    @property
    def least_loss(self) -> float | None:
        return self._reference.least_loss

    @cached_property
    def metrics(self) -> list[str]:
        everything = Evaluation(None, self.optimum, self.least_loss, own_models=True)
        x0, statistics = self.problem.x0, self.problem.statistics0
        start = np.append(x0, statistics.astype(x0.dtype))
        return list(evaluate(self.problem, start[None, None], everything))

    @cached_property
    def doubts(self) -> list[str]:
        """What the problem, and the user's code in it, warn of when it is first evaluated."""
        with noting_warnings() as caught:
            if self.spec["kind"] == "custom":
                self.problem.objective(self.problem.x0[None])
        return [*filter(None, [self.problem.doubt]), *warning_texts(caught)]


@dataclass(eq=False)
class World:
    setting: Setting
    objective: Objective

    @property
    def notes(self) -> list[str]:
        setting, objective = self.setting, self.objective
        _ = objective.optimum  # Looking for it may add a note.
        notes = objective.notes + objective.doubts + setting.topology.notes + setting.network.notes
        network = setting.network
        return notes + planning_notes(network.parameters, objective.model, network.counted_compute)

    @cached_property
    def cohorts(self) -> list[Cohort]:
        """Empty if all agents count in every round."""
        faults, whole = self.setting.faults, self.objective
        if not (faults.absences or faults.byzantine):
            return []
        optima: dict[bytes, tuple[Array | None, float | None]] = {}
        cohorts = []
        for round in (0, *faults.turnovers):
            agents = np.flatnonzero(faults.judged(round))
            if agents.tobytes() not in optima:
                spec = problems.among(whole.spec, agents)
                own = Objective(spec, problems.build_problem(spec), whole.data, whole.notes, True)
                has_one = whole.least_loss is not None
                optima[agents.tobytes()] = (own.optimum, own.least_loss) if has_one else (None,) * 2
            cohorts.append(Cohort(round, agents, *optima[agents.tobytes()]))
        if any(cohort.optimum is None for cohort in cohorts):  # A column is in all rows or none.
            cohorts = [cohort._replace(optimum=None) for cohort in cohorts]
        if any(cohort.least_loss is None for cohort in cohorts):
            cohorts = [cohort._replace(least_loss=None) for cohort in cohorts]
        return cohorts

    @property
    def has_optimum(self) -> bool:
        return (self.cohorts[-1] if self.cohorts else self.objective).optimum is not None

    def surroundings(self) -> Surroundings:
        plain = self.setting.to_plain()
        return Surroundings(**{part: plain[part] for part in Surroundings.model_fields})

    @cached_property
    def facts(self) -> Plain:
        topology, digest = self.setting.topology, hashlib.sha256()
        network = self.setting.network.identity()
        graphs = [vars(graph) for graph in topology.period]
        structure = [[graph[key] for key in ("starts", "senders", "weights")] for graph in graphs]
        for part in packing.pack([structure, network]):
            digest.update(part)
        spec, own = self.objective.spec, {}
        if spec["kind"] == "neural":
            own["module"] = cast(Any, self.objective.problem).record(spec["settings"]["options"])
        return own | {
            "agents": topology.n,
            "links": int(topology.backbone.is_link.sum()),
            "lambda": topology.lam,
            "spectral_gap": 1 - topology.lam,
            "smallest_eigenvalue": topology.smallest_eigenvalue,
            "dimension": self.objective.problem.x0.size,
            "optimal_loss": (self.cohorts[-1] if self.cohorts else self.objective).least_loss,
            "data_rows": self.objective.data.get("rows"),
            "data_checksum": self.objective.data.get("checksum"),
            "network_checksum": digest.hexdigest()[:16],
        }


class WorldBuilder:
    """Builds worlds, and shares between them whatever their tables have in common."""

    def __init__(self) -> None:
        self._built: dict[Any, tuple[Any, Any]] = {}
        self._data_bytes = 0

    def _once(self, inputs: tuple[Any, ...], build: Callable[[], Any]) -> Any:
        key = _identity(inputs)
        if key not in self._built:
            self._built[key] = (build(), inputs)  # Keeping the inputs keeps their ids unique.
        return self._built[key][0]

    def world(
        self, table: ScenarioTable, folder: Path, any_pairs: bool = False, trial: int = 0
    ) -> World:
        """The first trial has the world that all would have without `vary`."""
        seed, varied = table.seed, table.vary if trial else []
        redrawn: dict[str, int] = {part: draws.stream(seed, trial, part) for part in varied}
        graph_seed, dealing, values = (redrawn.get(k) for k in ("graph", "partition", "network"))
        topology = self._once(
            (table.topology, seed, graph_seed),
            lambda: build_topology(table.topology, seed=graph_seed or seed, folder=folder),
        )
        faults = self._once(
            (table.faults, topology), lambda: Faults.of(table.faults, topology, folder)
        )
        objective = self._once(
            (table.problem, table.data, topology.n, seed, dealing),
            lambda: self._objective(table, topology.n, folder, dealing),
        )
        model = objective.model
        network = self._once(
            (table.network, topology, model.operations and model, any_pairs, values),
            lambda: build_network(
                table.network, topology, seed, folder, None, model, any_pairs, values
            ),
        )
        return self._once(
            (objective, network, faults),
            lambda: World(
                Setting(_under(faults, objective.spec), topology, network, faults), objective
            ),
        )

    def _objective(
        self, table: ScenarioTable, n: int, folder: Path, dealing: int | None
    ) -> Objective:
        facts: Plain = {}
        notes: list[str] = []

        def read(task: Any, source: Any, as_given: bool) -> Any:
            data = load_dataset(
                source,
                agents=n,
                seed=table.seed,
                task=task,
                folder=folder,
                as_given=as_given,
                dealing_seed=dealing,
            )
            self._data_bytes += _bytes_of(data)
            require_memory(self._data_bytes, "the data of all points of the sweep")
            return data

        def load(task: Any, source: Any, as_given: bool = False) -> Any:
            key = source, n, table.seed, task, as_given, dealing
            data = self._once(key, lambda: read(task, source, as_given))
            facts.update(bytes=_bytes_of(data))
            facts.update(rows=len(data.labels), values=data.features.size, checksum=data.checksum)
            notes.extend(data.notes)
            return data

        with noting_warnings() as caught:
            spec = problems.specify(table.problem, table.data, n, folder, load, table.seed)
            problem = problems.build_problem(spec)
        notes += warning_texts(caught)
        if spec["kind"] == "neural":
            facts["checksum"] += spec["fit"]["checksum"]
            notes += cast(Any, problem).scorer.notes
        fewest, most = problem.shard_sizes.min(), problem.shard_sizes.max()
        if most >= _UNEQUAL_SHARDS * fewest and "weighting" not in table.problem.model_fields_set:
            notes.append(
                f"agents hold from {fewest:,} to {most:,} rows, yet each weighs the same in the "
                'objective; problem.weighting = "rows" makes every row count alike'
            )
        return Objective(spec, problem, facts, notes, table.problem.reference)


def _under(faults: Faults, spec: Plain) -> Plain:
    """The problem as the agents get it."""
    if faults.absences or faults.byzantine:
        if spec["kind"] == "zero-chain":
            raise InputError("faults: in a zero chain no agent can leave, join or lie")
        if spec["weights"].std() > 0 and regularizer_of(spec["settings"]):
            raise InputError(
                'problem.weighting = "rows" does not go with l1, constraint or prox while agents '
                "leave, join or lie: the others' gradients would be out of scale with that term"
            )
        if spec.get("optimum") is not None:
            raise InputError("problem.optimum is that of all agents, but some leave, join or lie")
    return problems.with_labels_flipped(spec, faults.byzantine) if faults.flips_labels else spec


def _bytes_of(data: Any) -> int:
    return data.features.size * data.features.dtype.itemsize


def _identity(value: Any) -> Any:
    """A key that is equal for equal tables, and for the very same arrays and objects."""
    if hasattr(type(value), "model_fields"):
        return type(value), _identity(dict(value)), frozenset(value.model_fields_set)
    if isinstance(value, dict):
        return tuple((key, _identity(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_identity, value))
    return value if isinstance(value, str | int | float | Path | None) else ("object", id(value))


def resolved(table: ScenarioTable, world: World) -> Plain:
    """The point's tables for the record, with every default filled in."""
    apart: Any = dict.fromkeys(("data", "topology", "problem", "algorithm", "sweep"), True)
    plain = table.model_dump(mode="json", exclude=apart | {"faults": {"byzantine": {"attack"}}})
    if table.faults.byzantine:
        plain["faults"]["byzantine"]["attack"] = plugins.described(world.setting.faults.attack)
    problem = plugins.described(world.setting.problem["settings"])
    if not problem.get("datasets"):
        problem.pop("datasets", None)
    return plain | {
        "data": table.data.describe(),
        "problem": problem | {"loss": plugins.describe(problem["loss"])},
        "topology": table.topology.describe() | {"agents": world.setting.n},
    }
