"""Objectives: a [problem] table becomes a plain spec, and a spec becomes a `Problem`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet import choices, plugins
from gossipnet.agent import Algorithm, Array
from gossipnet.errors import InputError
from gossipnet.kernels import read_only
from gossipnet.problems.base import Learner, Plain, Problem
from gossipnet.problems.given_arrays import Spread, described, read_array, starts_of
from gossipnet.problems.proximal import Prox, regularizer_of
from gossipnet.problems.shards import Shards
from gossipnet.problems.table import (
    BUILT_IN_LOSSES,
    LINEAR_TASKS,
    ZERO_CHAINS,
    CommonKeys,
    ProblemTable,
)
from gossipnet.tables import Table

LOSS_CLASSES = {"torch": "gossipnet.problems.neural.table:TorchLoss"}


def is_torch(loss: Any, folder: Path) -> bool:
    if isinstance(loss, str) and loss in BUILT_IN_LOSSES:
        return False
    if isinstance(loss, str):
        loss = _find_loss(plugins.refer(loss, folder))
    return hasattr(loss, "is_a_module")


def specify(
    table: ProblemTable, data: Any, n: int, folder: Path, load: Callable[..., Any], seed: int = 0
) -> Plain:
    """The spec for n agents. `load(task, data)` reads the [data] table, if the loss needs that."""
    loss, options = table.loss, table.options
    if isinstance(loss, Table):
        given = loss.model_fields_set if is_torch(loss, folder) else type(loss).model_fields
        options, loss = {key: value for key, value in loss if key in given} | options, type(loss)
    name = plugins.refer(loss, folder)
    common = CommonKeys.model_construct(
        **{key: getattr(table, key) for key in CommonKeys.model_fields}
    )
    if name not in BUILT_IN_LOSSES:
        keys = CommonKeys.model_fields.keys() - getattr(_find_loss(name), "model_fields", {}).keys()
        common = CommonKeys.parse({k: v for k, v in options.items() if k in keys}, "problem")
        options = {key: value for key, value in options.items() if key not in keys}
    apart = dict.fromkeys(["loss", "matrices", "vectors", *CommonKeys.model_fields])
    settings = plugins.portable(dict(table) | apart | {"options": options}, folder)
    settings["loss"] = name
    spec: Plain = {
        "settings": settings,
        "noise": table.sigmas(n),
        "weights": np.ones(n),
        "seed": seed,
    }
    _add_common_keys(spec, common, folder)
    if name in ZERO_CHAINS:
        spec |= {"kind": "zero-chain"}
    elif name == "quadratic":
        from gossipnet.problems import quadratic

        spec |= {"kind": "quadratic"} | quadratic.specify(table, n, seed, folder)
        if table.matrices is not None:
            settings |= {key: described(spec[key]) for key in ("matrices", "vectors")}
    elif name in LINEAR_TASKS:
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
    in_use = [
        key
        for key in CommonKeys.model_fields
        if settings[key] not in (None, 0.0) or spec.get(key) is not None
    ]
    if in_use and spec["kind"] in ("neural", "zero-chain"):
        raise InputError(f"problem.{in_use[0]}: is not for torch models and zero chains")
    if table.weighting == "rows" and "rows" in spec:
        offsets = Shards(*spec["rows"]).offsets
        spec["weights"] = n * np.diff(offsets) / offsets[-1]
    return spec


def _add_common_keys(spec: Plain, common: CommonKeys, folder: Path) -> None:
    settings = spec["settings"]
    if common.prox is not None and (common.l1 or common.constraint):
        raise InputError("problem.prox: is all of r, so l1 and constraint belong within it")
    try:
        prox = choices.spelled_out(common.prox, Prox, "prox", {}, folder)
    except InputError as error:
        raise InputError(f"problem.prox: {error}") from None
    settings |= plugins.portable(
        {"l1": common.l1, "constraint": common.constraint, "prox": prox}, folder
    )
    if isinstance(common.start, dict):
        spec["start"] = settings["start"] = dict(Spread.parse(common.start, "problem.start"))
    for key in ("start", "optimum"):
        if (given := getattr(common, key)) is not None and key not in spec:
            spec[key] = read_array(given, key, folder)
            settings[key] = described(spec[key])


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
    own: Plain = {key: spec[key][agents] for key in ("noise", "matrices", "vectors") if key in spec}
    if "rows" in spec:
        own["rows"] = list(Shards(*spec["rows"]).only(agents))
    own["start"] = None
    return spec | own | {"weights": weights / weights.mean()}


def with_labels_flipped(spec: Plain, agents: list[int]) -> Plain:
    if "rows" not in spec:
        raise InputError("faults.byzantine: label-flip needs labels, and a quadratic has none")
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
    problem = _smooth_part(spec)
    problem.regularizer = regularizer = regularizer_of(spec.get("settings", {}))
    x0, starts = problem.x0, problem.x0[None]
    if spec.get("start") is not None:
        starts = starts_of(spec["start"], x0, len(spec["weights"]), spec["seed"])
    if regularizer or spec.get("start") is not None:
        starts = np.array(starts, x0.dtype, order="C")
        if regularizer:  # A start must lie within a constraint.
            starts = regularizer.confined(starts)
        is_common = (starts == starts[0]).all()
        problem.x0 = starts[0] if is_common else starts.mean(0)
        problem.starts = None if is_common else read_only(starts)
    if (optimum := spec.get("optimum")) is not None:
        if optimum.size != x0.size:
            raise InputError(f"problem.optimum: has {optimum.size:,} numbers, and x {x0.size:,}")
        problem.given_optimum = optimum.reshape(-1)
    return problem


def _smooth_part(spec: Plain) -> Problem:
    if spec["kind"] == "quadratic":
        from gossipnet.problems.quadratic import Quadratic

        return Quadratic(spec)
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
    names = dict.fromkeys(BUILT_IN_LOSSES) | LOSS_CLASSES
    return plugins.resolve(reference, "loss", names)


def _own_loss(settings: Plain) -> Any:
    from gossipnet.problems.custom import Loss

    found = _find_loss(settings["loss"])
    if not (isinstance(found, type) and issubclass(found, Loss)):
        raise InputError(f"problem.loss: {plugins.name_of(found)} is not a gossipnet.Loss class")
    return found.parse(plugins.restored(settings["options"]), "problem")
