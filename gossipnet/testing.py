"""A check for the authors of algorithms, to call from their own tests."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet.agent import Algorithm
from gossipnet.results import Results
from gossipnet.study.api import run

_SMALL = {
    "evaluate_every": 2,
    "data": {"source": "synthetic", "rows": 120, "features": 6, "partition": "sorted"},
    "problem": {"l2": 0.1, "noise": 0.1},
    "topology": {"graph": "path", "agents": 5},
}


def check_algorithm(algorithm: Algorithm | dict[str, Any], rounds: int = 12, **tables: Any) -> None:
    """Assert that an algorithm gives the same numbers in each runtime, and after resuming.

    `algorithm` is an instance or an [[algorithm]] table. `tables` replace those of a small
    logistic problem on a path of five agents.
    """
    scenario = _SMALL | tables | {"rounds": rounds, "algorithm": [algorithm]}
    whole = run(scenario, "vector")
    assert_same(
        whole, run(scenario, "actors", workers=2), "on two workers than in the vector runtime"
    )
    with tempfile.TemporaryDirectory() as folder:
        run(scenario | {"rounds": rounds // 2 + 1}, "actors", out=Path(folder), report=False)
        resumed = run(scenario, "vector", out=Path(folder), resume=True, report=False)
        assert_same(whole, resumed, "after resuming; is all that lasts between rounds in State?")


def assert_same(expected: Results, found: Results, where: str = "") -> None:
    """Assert equal metrics, wall time aside, and equal final models."""
    for column in expected.metrics.columns.drop("wall_s"):
        if not expected.metrics[column].equals(found.metrics.get(column)):
            raise AssertionError(f"{column} is different {where}")
    for label, models in expected.models.items():
        if not np.array_equal(models, found.models[label], equal_nan=True):
            raise AssertionError(f"the models of {label} are different {where}")
