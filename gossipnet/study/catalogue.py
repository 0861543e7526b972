"""`gossipnet list` and the manual's table of methods, both read off the code."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gossipnet import plugins
from gossipnet.agent import Algorithm, Condition
from gossipnet.algorithms import METHODS, find_method
from gossipnet.asynchronous import AsyncAlgorithm
from gossipnet.network.codecs import CODECS
from gossipnet.network.table import PROFILES
from gossipnet.problems import LOSS_CLASSES
from gossipnet.problems.table import LINEAR_TASKS, ZERO_CHAINS
from gossipnet.robust.aggregators import AGGREGATORS
from gossipnet.robust.attacks import ATTACKS
from gossipnet.study.dry_run import dry_run
from gossipnet.study.plan import make_plan
from gossipnet.study.scenario import Scenario, bundled_scenarios
from gossipnet.topology import GENERATORS

_WIDTH = 200
_SCHEDULE_KEYS = ("schedule", "decay_rounds", "decay_factor")
_COLUMNS = ("Method", "Paper", "Parameters", "Vectors, phases a round", "Tolerates")


def _traffic(name: str, suffix: str, **fields: Any) -> str:
    """Vectors to each neighbour and phases, per round, as metered on a path of three agents."""
    if issubclass(find_method(name), AsyncAlgorithm):
        return "asynchronous"
    known = find_method(name).model_fields
    wanted = {"step_size": 0.01, "codec": "none", "optimizer": "none"} | fields
    entry = {"name": name} | {key: value for key, value in wanted.items() if key in known}
    scenario = Scenario(
        data={"source": "synthetic", "features": _WIDTH, "rows": 12},
        topology={"graph": "path", "agents": 3},
        algorithm=[entry],
    )
    (run,) = make_plan(scenario).runs
    world = run.point.world
    dry = dry_run(world.setting, world.objective.problem, np.ones(3), run.job)
    if dry.all_reduces:
        return "2(n - 1)/n, 2(n - 1)"
    counts = round(dry.payload_bytes / (8 * _WIDTH), 1), round(dry.phases)
    return ", ".join(f"{count:g}{suffix}".replace("1R", "R") for count in counts)


def _with_default(key: str, field: Any) -> str:
    if field.is_required() or field.default is None:
        return key
    return f"{key} = {getattr(field.default, 'name', field.default)}"


def _method_rows() -> Iterator[tuple[str, ...]]:
    for name in METHODS:
        method = find_method(name)
        fields = method.model_fields
        coins = [key for key in fields if key.endswith("probability")]
        sure = dict.fromkeys(coins, 1.0)
        suffix = "R" if "gossip_rounds" in fields else ""
        traffic = _traffic(name, suffix, gossip_rounds=1, **sure)
        parameters = [
            _with_default(key, field)
            for key, field in fields.items()
            if key not in Algorithm.model_fields and key not in _SCHEDULE_KEYS
        ]
        tolerated = [str(condition) for condition in Condition if condition in method.tolerates]
        if method.balanced_digraphs and Condition.DIRECTED not in method.tolerates:
            tolerated.append("doubly stochastic digraphs")
        extras = ["schedule"] if "schedule" in fields else []
        needs = "; needs a tree" * method.needs_tree + "; no faults" * method.needs_everyone
        if method.on_turnover and not method.needs_everyone:
            tolerated.append(f"leaving and joining ({method.on_turnover}s)")
        yield (
            name,
            method.paper,
            ", ".join(parameters + extras),
            traffic,
            ", ".join(tolerated) + needs,
        )


def methods_markdown() -> str:
    rows = [
        _COLUMNS,
        ["---"] * len(_COLUMNS),
        *((f"`{name}`", *rest) for name, *rest in _method_rows()),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def everything() -> Iterator[tuple[str, dict[str, Any]]]:
    for name, *facts in _method_rows():
        yield (
            name,
            {title.lower(): fact for title, fact in zip(_COLUMNS[1:], facts, strict=True) if fact},
        )
    names = {
        "all methods take": list(Algorithm.model_fields),
        "installed methods": list(plugins.entry_points("algorithm")),
        "codecs": [*CODECS, *plugins.entry_points("codec")],
        "losses": [*LINEAR_TASKS, *ZERO_CHAINS, *LOSS_CLASSES, *plugins.entry_points("loss")],
        "aggregators": [*AGGREGATORS, *plugins.entry_points("aggregator")],
        "attacks": [*ATTACKS, *plugins.entry_points("attack")],
        "graphs": list(GENERATORS),
        "network profiles": list(PROFILES),
        "scenarios": list(bundled_scenarios()),
    }
    yield "Names", {kind: ", ".join(listed) for kind, listed in names.items() if listed}
