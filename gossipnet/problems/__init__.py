"""Objectives: a [problem] table becomes a plain spec, and a spec becomes a `Problem`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet import plugins
from gossipnet.agent import Algorithm, Array
from gossipnet.errors import InputError
from gossipnet.problems.base import Learner, Plain, Problem
from gossipnet.problems.shards import Shards
from gossipnet.problems.table import LINEAR_TASKS, ZERO_CHAINS, ProblemTable
from gossipnet.tables import Table

LOSS_CLASSES = {"torch": "gossipnet.problems.neural.table:TorchLoss"}


def is_torch(loss: Any, folder: Path) -> bool:
    if isinstance(loss, str) and (loss in LINEAR_TASKS or loss in ZERO_CHAINS):
        return False
    if isinstance(loss, str):
        loss = _find_loss(plugins.refer(loss, folder))
    return hasattr(loss, "is_a_module")


def specify(
    table: ProblemTable, data: Any, n: int, folder: Path, load: Callable[..., Any]
) -> Plain:
    """The spec for n agents. `load(task, data)` reads the [data] table, if the loss needs that."""
    loss, options = table.loss, table.options
    if isinstance(loss, Table):
        given = loss.model_fields_set if is_torch(loss, folder) else type(loss).model_fields
        options, loss = {key: value for key, value in loss if key in given} | options, type(loss)
    name = plugins.refer(loss, folder)
    settings = plugins.portable(dict(table) | {"loss": None, "options": options}, folder)
    settings["loss"] = name
    spec: Plain = {"settings": settings, "noise": table.sigmas(n), "weights": np.ones(n)}
    if name in ZERO_CHAINS:
        return spec | {"kind": "zero-chain"}
    if name in LINEAR_TASKS:
        spec |= {"kind": "linear"} | _rows(load(LINEAR_TASKS[name], data), table.dtype)
    else:
        own = _own_loss(settings)
        settings["dtype"] = getattr(own, "dtype", None) or table.dtype
        if is_torch(own, folder):
            from gossipnet.problems.neural import fitting

            spec |= {"kind": "neural"} | fitting.specify(own, data, folder, load)
            settings["datasets"] = spec.pop("datasets")
        else:
            spec |= {"kind": "custom"} | _rows(load(own.task, data), settings["dtype"])
    if table.weighting == "rows":
        offsets = Shards(*spec["rows"]).offsets
        spec["weights"] = n * np.diff(offsets) / offsets[-1]
    return spec


def _rows(data: Any, dtype: str) -> Plain:
    part: Plain = {"rows": list(Shards.of(data.features, data.labels, data.offsets, dtype))}
    if data.test_features is not None:
        part["test"] = list(Shards.of(data.test_features, data.test_labels, None, dtype))
    return part | {"classes": len(data.classes)}


def shard(spec: Plain, agents: range) -> Plain:
    """The spec with only what these agents need."""
    if "rows" not in spec:
        return spec
    rows = Shards(*spec["rows"]).of_agents(agents.start, agents.stop)
    return spec | {"rows": list(rows), "test": None}


def among(spec: Plain, agents: Array) -> Plain:
    """The problem of these agents alone, who are numbered anew."""
    weights = spec["weights"][agents]
    own = {"rows": list(Shards(*spec["rows"]).only(agents)), "noise": spec["noise"][agents]}
    return spec | own | {"weights": weights / weights.mean()}


def with_labels_flipped(spec: Plain, agents: list[int]) -> Plain:
    rows, form = Shards(*spec["rows"]), spec.get("fit", {}).get("form", {})
    is_averaging = spec["settings"]["loss"] == "average"
    if (
        spec["settings"].get("datasets")
        or form.get("context")
        or is_averaging
        or not rows.labels.size
    ):
        raise InputError(
            "faults.byzantine: label-flip needs labels in a file, arrays or tensors, "
            "which a Dataset, a text and plain averaging do not give"
        )
    labels = rows.labels.copy()
    are_classes = form.get("label_dtype") == "int64"  # A negative one is then to be ignored.
    counts = labels >= 0 if are_classes else np.ones(labels.shape, bool)
    low, high = labels[counts].min(), labels[counts].max()
    for agent in agents:
        own = slice(*rows.offsets[agent : agent + 2])
        flipped = ~labels[own] if labels.dtype == bool else high - (labels[own] - low)
        labels[own] = np.where(counts[own], flipped, labels[own])
    return spec | {"rows": list(rows._replace(labels=labels))}


def build_problem(spec: Plain) -> Problem:
    if spec["kind"] == "linear":
        from gossipnet.problems.linear import LinearProblem

        return LinearProblem(spec)
    if spec["kind"] == "noise-only":
        from gossipnet.problems.noise_only import NoiseOnly

        return NoiseOnly(spec)
    if spec["kind"] == "zero-chain":
        from gossipnet.problems.zero_chain import ZeroChain

        return ZeroChain(spec)
    if spec["kind"] == "neural":
        from gossipnet.problems.neural.problem import NeuralProblem

        return NeuralProblem(spec, _own_loss(spec["settings"]))
    from gossipnet.problems.custom import CustomProblem

    return CustomProblem(spec, _own_loss(spec["settings"]))


def build_learner(spec: Plain, problem: Any, agents: range, algorithm: Algorithm) -> Learner | None:
    """None if the agents' steps are the problem's own `gradient` and `descend`."""
    optimizer = algorithm.local_optimizer()
    if spec["kind"] == "neural":
        from gossipnet.problems.neural.module_learner import ModuleLearner

        return ModuleLearner(problem, agents, optimizer, algorithm.batch_size)
    if optimizer is None or spec["kind"] == "noise-only":
        return None
    from gossipnet.problems.neural.learner import VectorLearner

    return VectorLearner(problem, agents, optimizer)


def _find_loss(reference: str) -> Any:
    names = dict.fromkeys([*LINEAR_TASKS, *ZERO_CHAINS]) | LOSS_CLASSES
    return plugins.resolve(reference, "loss", names)


def _own_loss(settings: Plain) -> Any:
    from gossipnet.problems.custom import Loss

    found = _find_loss(settings["loss"])
    if not (isinstance(found, type) and issubclass(found, Loss)):
        raise InputError(f"problem.loss: {plugins.name_of(found)} is not a gossipnet.Loss class")
    return found.parse(plugins.restored(settings["options"]), "problem")
