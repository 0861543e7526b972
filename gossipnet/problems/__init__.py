"""Objectives: a [problem] table becomes a plain spec, and a spec becomes a `Problem`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet import plugins
from gossipnet.errors import InputError
from gossipnet.problems.base import Plain, Problem
from gossipnet.problems.shards import Shards
from gossipnet.problems.table import LINEAR_TASKS, ZERO_CHAINS, ProblemTable
from gossipnet.tables import Table

LOSS_CLASSES = {"torch": "gossipnet.problems.neural:TorchLoss"}


def specify(table: ProblemTable, n: int, folder: Path, load: Callable[[Any], Any]) -> Plain:
    """The spec for n agents. `load(task)` gives the data set, if the loss needs one."""
    loss, options = table.loss, table.options
    if isinstance(loss, Table):
        options, loss = dict(loss) | options, type(loss)
    name = plugins.refer(loss, folder)
    settings = plugins.portable(dict(table) | {"loss": None, "options": options}, folder)
    spec: Plain = {"settings": settings | {"loss": name}, "noise": table.sigmas(n)}
    spec["weights"] = np.ones(n)
    if name in ZERO_CHAINS:
        return spec | {"kind": "zero-chain"}
    if name in LINEAR_TASKS:
        spec["kind"], task = "linear", LINEAR_TASKS[name]
    else:
        own = _own_loss(spec["settings"])
        spec["kind"], task = "custom", own.task
        spec["settings"]["dtype"] = getattr(own, "dtype", None) or table.dtype
    data, dtype = load(task), spec["settings"]["dtype"]
    spec["rows"] = list(Shards.of(data.features, data.labels, data.offsets, dtype))
    if table.weighting == "rows":
        spec["weights"] = n * np.diff(data.offsets) / len(data.labels)
    if data.test_features is not None:
        spec["test"] = list(Shards.of(data.test_features, data.test_labels, None, dtype))
    return spec | {"classes": len(data.classes)}


def shard(spec: Plain, agents: range) -> Plain:
    """The spec with only what these agents need."""
    if "rows" not in spec:
        return spec
    rows = Shards(*spec["rows"]).of_agents(agents.start, agents.stop)
    return spec | {"rows": list(rows), "test": None}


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
    from gossipnet.problems.custom import CustomProblem

    return CustomProblem(spec, _own_loss(spec["settings"]))


def _own_loss(settings: Plain) -> Any:
    from gossipnet.problems.custom import Loss

    names = dict.fromkeys([*LINEAR_TASKS, *ZERO_CHAINS]) | LOSS_CLASSES
    found = plugins.resolve(settings["loss"], "loss", names)
    if not (isinstance(found, type) and issubclass(found, Loss)):
        raise InputError(f"problem.loss: {plugins.name_of(found)} is not a gossipnet.Loss class")
    return found.parse(plugins.restored(settings["options"]), "problem")
