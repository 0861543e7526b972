"""`gossipnet inspect`: what is known of a scenario before it runs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gossipnet.algorithms.allocation import estimator_variance
from gossipnet.algorithms.theory import sigma_means
from gossipnet.analysis.wording import SHORT_NAMES, amount
from gossipnet.study.network_inspection import bottleneck_facts, network_facts
from gossipnet.study.plan import Point, Variant, blaming, make_plan, run_memory
from gossipnet.study.scenario import Scenario

Section = tuple[str, dict[str, Any]]
_MOST_POINTS = 12


def inspect_scenario(scenario: Scenario) -> Iterator[Section]:
    plan = make_plan(scenario)
    yield "Study", {"runs": len(plan.runs), "sweep points": len(plan.points)}
    for point in plan.points[:_MOST_POINTS]:
        at = "".join(f", {key} = {value}" for key, value in point.values.items())
        with blaming(scenario.origin):
            yield f"Graph{at}", _graph(point)
            yield f"Network{at}", network_facts(point.world.setting, point.table.network)
            yield f"Problem{at}", _problem(point)
            for variant in point.variants:
                yield f"Algorithm {variant.label}{at}", _algorithm(point, variant)
    if len(plan.points) > _MOST_POINTS:
        yield "Not shown", {"further points": len(plan.points) - _MOST_POINTS}


def _graph(point: Point) -> dict[str, Any]:
    topology, facts = point.world.setting.topology, point.world.facts
    degrees = np.diff(topology.backbone.starts) - 1
    return {
        "graph": point.table.topology.describe()["graph"],
        "agents": topology.n,
        "directed links": facts["links"],
        "degree": f"{degrees.min()} to {degrees.max()}",
        "weights": topology.weights,
        "spectral gap": facts["spectral_gap"],
        "smallest eigenvalue": facts["smallest_eigenvalue"],
    }


def _problem(point: Point) -> dict[str, Any]:
    facts, model = point.world.facts, point.world.objective.model
    data = point.world.objective.data.get("bytes", 0)
    shown = {
        "rows": facts["data_rows"],
        "dimension": facts["dimension"],
        "optimal loss": facts["optimal_loss"],
        "operations of a row's gradient": model.operations,
        "statistics beside x": model.statistics or None,
        # They take thousands of passes over the data, and no theorem here covers a network.
        **({} if model.operations else _constants(point)),
        "memory of data and one run": amount("bytes", data + run_memory(point)),
    }
    notes = {f"note {number}": note for number, note in enumerate(point.world.notes, 1)}
    return {name: value for name, value in shown.items() if value is not None} | notes


def _constants(point: Point) -> dict[str, Any]:
    estimates = point.estimates
    means, constants = sigma_means(estimates.sigmas), estimates.constants(False, None)
    return {
        "initial gap": constants.initial_gap,
        "smoothness of f": constants.smoothness,
        "smoothness of each f_i": estimates.constants(True, None).smoothness,
        "mean-squared smoothness": constants.mean_squared_smoothness,
        "strong convexity": constants.strong_convexity,
        "sigma, arithmetic mean": means.arithmetic,
        "sigma, quadratic mean": means.quadratic,
        "sigma, 2/3 mean": means.two_thirds,
        "sigma, largest": float(estimates.sigmas.max()),
        "node-specific saving": (means.quadratic / means.arithmetic) ** 2
        if means.arithmetic
        else None,
    }


def _algorithm(point: Point, variant: Variant) -> dict[str, Any]:
    dry = point.dry_run(variant, point.table.most_rounds)
    rounds = point.expected_rounds(variant)
    if paid_for := dry.rounds_within(point.table.stop.budgets()):
        rounds = min(rounds, paid_for)
    facts = {
        k: v for k, v in variant.record().items() if v is not None and k not in ("name", "label")
    }
    if dry.batch_sizes.min() > 0:
        facts["batches"] = f"{dry.batch_sizes.min():,} to {dry.batch_sizes.max():,} rows"
        if not point.world.objective.model.operations:
            variance = estimator_variance(point.estimates.sigmas, dry.batch_sizes)
            facts["variance of the agents' mean gradient"] = variance
    facts["expected rounds"] = rounds
    tried = f"its first {len(dry.costs['round']) - 1} rounds"
    silent = not dry.costs["messages"][1:].any()
    facts["estimated from"] = (
        tried + ", which sent nothing: later messages are not counted" * silent
    )
    if variant.job.asynchronous:
        facts["a round"] = f"{point.world.setting.n:,} updates, whoever makes them"
    else:
        facts["phases a round"] = dry.phases
    for column, name in SHORT_NAMES.items():
        if column == "round" or column not in dry.costs:
            continue
        start, each = float(dry.costs[column][0]), float(dry.costs[column][1:].mean())
        total = amount(column, start + each * rounds)
        facts[f"expected {name}"] = f"{amount(column, each)} a round, {total} in all"
    facts |= bottleneck_facts(point.world.setting, dry)
    if variant.preset is not None:
        facts |= {"the theorem's rounds": variant.preset.rounds} | variant.preset.terms
    return facts | ({"unsupported": "; ".join(variant.unsupported)} if variant.unsupported else {})
