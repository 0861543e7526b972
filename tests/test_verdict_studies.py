"""Default verdicts of random studies, against plain readings of their every-round curves."""

import os

import numpy as np
import pytest

import gossipnet

CHANGING_W = ["dsgd", "dsgt", "local-dsgd", "k-gt", "qg-dsgdm", "fedavg", "scaffold", "gt-hsgd"]
FIXED_W = ["lmt", "led", "extra", "exact-diffusion", "d-nss", "d-nss-vr", "proxskip", "beer"]
FAULTS = [
    {"outage": 0.2, "burst": 3},
    {"participation": 0.6},
    {"partition": [{"agents": [0, 1], "first_round": 30, "last_round": 70}]},
]
BUDGETS = {"samples": (3e3, "samples"), "bytes": (2e5, "wire_bytes"), "time": (1.0, "emulated_s")}


def study(seed):
    random = np.random.default_rng(seed)

    def pick(choices):
        return choices[random.integers(len(choices))]

    faults = pick([{}, {}, {}, *FAULTS])
    names = random.choice(CHANGING_W + ([] if faults else FIXED_W), 3, replace=False)
    scenario = {
        "seed": seed,
        "trials": pick([1, 1, 1, 2]),
        "data": {"source": "synthetic", "rows": 120, "features": 5, "scale": "unit-norm"}
        | {"partition": pick(["iid", "sorted"])},
        "problem": pick([{"l2": 0.1}, {"loss": "least-squares"}, {"nonconvex": 0.02}])
        | {"noise": pick([0, 0, 0.3])},
        "topology": {"graph": pick(["ring", "complete", "path", "star"]), "agents": pick([4, 6])},
        "network": {"latency": pick(["100us", "5ms"]), "compute": pick(["10us", "100us"])},
        "faults": faults,
        "algorithm": [
            {"name": str(name), "step_size": 10 ** random.uniform(-1.7, 0.6)}
            | {"batch_size": pick([1, 8, "full"])}
            for name in names
        ],
    }
    budget = pick([None, None, *BUDGETS])
    if budget is None:
        return scenario | {"rounds": pick([30, 150, 400])}, None
    amount, column = BUDGETS[budget]
    written = {"samples": amount, "bytes": f"{amount}B", "time": f"{amount}s"}[budget]
    return scenario | {"stop": {budget: written}, "rounds": 600}, (column, amount)


def reading(rows, status, metric, level):
    """Whether a run plainly has the level or plainly lacks it, and between what times it came."""
    errors, times = rows[metric].to_numpy(), rows["emulated_s"].to_numpy()
    meets = errors <= level
    last_tenth = meets[-max(len(meets) // 10, 3) :]
    has = status != "diverged" and meets[-max(len(meets) // 5, 5) :].all()
    lacks = status == "diverged" or (last_tenth.mean() < 0.25 and not meets[-1])
    first_touch = times[meets.argmax()] if meets.any() else np.inf
    for_good = times[np.flatnonzero(~meets).max(initial=-1) + 1] if meets[-1] else np.inf
    return has, lacks, first_touch, for_good


def readings(results, metric, level):
    """By label: the same over all trials, with mean times."""
    found = {}
    for run in results.runs.itertuples():
        rows = results.metrics[results.metrics["run"] == run.run]
        found.setdefault(run.algorithm, []).append(reading(rows, run.status, metric, level))
    columns = {label: np.array(trials, float).T for label, trials in found.items()}
    return {k: (c[0].all(), c[1].any(), c[2].mean(), c[3].mean()) for k, c in columns.items()}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("GOSSIPNET_STUDIES", 20))))
def test_the_default_verdict_never_contradicts_the_curves(seed):
    scenario, budget = study(seed)
    results = gossipnet.run(scenario, "vector", jobs=1)
    summary = results.summary().set_index("algorithm")
    metric, level = summary.attrs["metric"], summary.attrs["target"]
    dense = gossipnet.run(scenario | {"evaluate_every": 1}, "vector", jobs=1)
    if budget:
        stepped = dense.metrics[dense.metrics["run"].isin(dense.runs.query("round > 0")["run"])]
        assert (stepped[budget[0]] <= budget[1] * (1 + 1e-9)).all()
    if np.isnan(level):
        assert not summary["winner"].any()
        start = dense.metrics[metric].iloc[0]
        assert not any(has for has, *_ in readings(dense, metric, 0.8 * start).values())
        return

    truth = readings(dense, metric, level)
    for label, (has, lacks, first_touch, for_good) in truth.items():
        row = summary.loc[label]
        assert row["verdict"] == "reached" or not has, label
        assert row["verdict"] != "reached" or not lacks, label
        if row["verdict"] == "reached":
            assert first_touch * (1 - 1e-9) <= row["emulated_s"] <= 1.1 * for_good, label
    assert (summary["verdict"] == "reached").any()

    winners = summary.index[summary["winner"]]
    if not len(winners):
        assert (summary["verdict"] == "unknown").any()
        return
    soonest = min(truth[label][2] for label in winners)
    for label in summary.index.difference(winners):
        has, _, _, for_good = truth[label]
        assert not (has and for_good < soonest), label

    # A run that ended before the winner got there, and is not unknown, must not win if it goes on.
    ends = dense.metrics.groupby("algorithm")["emulated_s"].max()
    hasty = summary.index[(summary["verdict"] == "not reached") & (ends < soonest)[summary.index]]
    if len(hasty):
        entries = [entry for entry in scenario["algorithm"] if entry["name"] in hasty]
        longer = {"algorithm": entries, "stop": {"time": f"{1.3 * soonest}s"}, "rounds": 20_000}
        again = gossipnet.run(scenario | longer | {"evaluate_every": 1}, "vector", jobs=1)
        for label, (has, _, _, for_good) in readings(again, metric, level).items():
            assert not (has and for_good < soonest), label
