"""Tables drawn from one scenario's results."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gossipnet.analysis.standings import AXES
from gossipnet.problems.table import ProblemTable
from gossipnet.results import Results

Tables = Iterator[tuple[str, pd.DataFrame]]


def by_case(results: Results, rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """A column's mean, with a row per case and a column per algorithm."""
    rows = rows if "case" in rows else rows.assign(case=results.info["name"])
    return rows.pivot_table(column, "case", "algorithm", sort=False, dropna=False)


def last_rows(results: Results) -> pd.DataFrame:
    return results.metrics.drop_duplicates("run", keep="last")


def last_quarter(results: Results) -> pd.DataFrame:
    rows = results.metrics
    return rows[rows["round"] > 0.75 * rows.groupby("run")["round"].transform("max")]


def comparison(results: Results) -> Tables:
    """Final errors, the cost of the whole run, and the cost of the scenario's target."""
    rows = last_quarter(results)
    for metric in dict.fromkeys([results.metric, "grad_norm_sq", "consensus_error", "loss"]):
        yield f"{metric}, mean over the last quarter", by_case(results, rows, metric)
    trials = rows.groupby([*results.swept, "algorithm", "trial"], sort=False)[results.metric].mean()
    spread = trials.groupby([*results.swept, "algorithm"], sort=False).std().reset_index()
    yield f"deviation of {results.metric} over trials", by_case(results, spread, results.metric)
    for cost in AXES:
        yield f"{cost} in all", by_case(results, last_rows(results), cost)
    summary = results.summary()
    for cost in AXES:
        summary[cost] = summary[cost].where(summary["reached"] == summary["trials"])
        yield f"{cost} to {summary.attrs['target']:g}", by_case(results, summary, cost)


def allocation(results: Results) -> Tables:
    """What each policy spends on the same number of rounds, relative to uniform batches."""
    ends = last_rows(results)
    tables = {cost: by_case(results, ends, cost) for cost in ("samples", "emulated_s")}
    tables["error"] = by_case(results, last_quarter(results), results.metric)
    for name, table in tables.items():
        yield f"{name} / uniform's", table.div(table["uniform"], axis=0)


def saving(results: Results) -> Tables:
    yield from allocation(results)
    ratios = {}
    for point in results.info["points"]:
        sigmas = ProblemTable.parse(point["scenario"]["problem"]).sigmas(point["facts"]["agents"])
        ratios[point["values"]["case"]] = np.mean(sigmas) ** 2 / np.mean(sigmas**2)
    yield "(arithmetic / quadratic mean)^2 of the injected sigmas", pd.Series(ratios).to_frame("")


def rounds_by_gap(results: Results) -> pd.DataFrame:
    """Rounds to the target, with a row per spectral gap and a column per method and step."""
    summary = results.summary()
    gaps = [point["facts"]["spectral_gap"] for point in results.info["points"]]
    summary["gap"] = [gaps[point] for point in summary["point"]]
    rounds = summary.pivot_table("round", "gap", ["algorithm", "algorithm.step_size"], dropna=False)
    for name in summary["algorithm"].unique():
        rounds[name, "best"] = rounds[name].min(axis=1)
    return rounds


def gap(results: Results) -> Tables:
    rounds = rounds_by_gap(results)
    yield "rounds to the target", rounds.T
    worst = rounds.sort_index().head(3).dropna(axis=1)
    slopes = np.polyfit(-np.log(worst.index), np.log(worst), 1)[0]
    yield "p in rounds ~ 1/gap^p, three largest rings", pd.DataFrame({"p": slopes}, worst.columns)


def final_errors(results: Results) -> Tables:
    """Each trial's typical error in its last half second, by the stragglers' slowdown."""
    late = results.metrics[results.metrics["emulated_s"] >= 2.5]
    keys = ["network.stragglers.slowdown", "algorithm"]
    for partition, rows in late.groupby("data.partition"):
        trials = rows.groupby([*keys, "trial"], sort=False)["distance_sq"].median()
        errors = trials.groupby(keys, sort=False).agg(["mean", "std"])
        yield f"{partition} data", errors.unstack("algorithm", sort=False)
