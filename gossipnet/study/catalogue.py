"""`gossipnet list` and the manual's table of methods, both read off the code."""

import inspect
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gossipnet import plugins
from gossipnet.agent import Algorithm, Condition
from gossipnet.algorithms import METHODS, find_method
from gossipnet.asynchronous import AsyncAlgorithm
from gossipnet.errors import InputError, unknown
from gossipnet.network.codecs import CODECS
from gossipnet.network.table import PROFILES
from gossipnet.problems import LOSS_CLASSES
from gossipnet.problems.table import BUILT_IN_LOSSES
from gossipnet.robust.aggregators import AGGREGATORS
from gossipnet.robust.attacks import ATTACKS
from gossipnet.study.dry_run import dry_run
from gossipnet.study.plan import make_plan
from gossipnet.study.scenario import Scenario, bundled_scenarios
from gossipnet.study.schema import field_meanings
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


def _method_row(name: str) -> tuple[str, ...]:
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
    tolerated += ["l1 and constraints"] * method.proximal
    if method.on_turnover and not method.needs_everyone:
        tolerated.append(f"leaving and joining ({method.on_turnover}s)")
    return (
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
        *((f"`{name}`", *rest) for name, *rest in map(_method_row, METHODS)),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


_TABLES: dict[str, Mapping[str, Any]] = {
    "codecs": CODECS,
    "aggregators": AGGREGATORS,
    "attacks": ATTACKS,
}
_PAGES = {"losses": "problems", "graphs": "topology"}


def names() -> dict[str, list[str]]:
    def installed(kind: str) -> list[str]:
        return list(plugins.entry_points(kind))

    return {
        "methods": [*METHODS, *installed("algorithm")],
        **{kind: [*own, *installed(kind.removesuffix("s"))] for kind, own in _TABLES.items()},
        "losses": [*BUILT_IN_LOSSES, *LOSS_CLASSES, *installed("loss")],
        "graphs": list(GENERATORS),
        "profiles": list(PROFILES),
        "scenarios": list(bundled_scenarios()),
    }


def details(name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    listed, name = names(), name.lower() if name.lower() in METHODS else name
    if not (kinds := [kind for kind, own in listed.items() if name in own]):
        raise InputError(unknown("name", name, itertools.chain(*listed.values())))
    for kind in kinds:
        yield f"{name}, of the {kind}", _facts(kind, name)


def _facts(kind: str, name: str) -> dict[str, Any]:
    if kind == "profiles":
        return PROFILES[name]
    if kind == "scenarios":
        lines = bundled_scenarios()[name].read_text("utf-8").splitlines()
        about = (
            line.lstrip("# ") for line in itertools.takewhile(lambda own: own[:1] == "#", lines)
        )
        return {"about": " ".join(about), "to edit a copy": f"gossipnet new --like {name}"}
    if kind in _PAGES:
        return {"see": f"docs/{_PAGES[kind]}.md"}
    if kind != "methods":
        return _of_class(plugins.resolve(name, kind.removesuffix("s"), _TABLES[kind]))
    facts = _of_class(find_method(name))
    if name not in METHODS:
        return facts
    _, paper, _, traffic, tolerated = _method_row(name)
    return {"paper": paper} | facts | {"vectors, phases a round": traffic, "tolerates": tolerated}


def _of_class(table: Any) -> dict[str, str]:
    facts = {"what it does": inspect.cleandoc(table.__doc__)} if table.__doc__ else {}
    meanings = field_meanings(table)
    for key, field in table.model_fields.items():
        title = f"{key} (required)" if field.is_required() else _with_default(key, field)
        facts[title] = meanings.get(key, "")
    return facts
