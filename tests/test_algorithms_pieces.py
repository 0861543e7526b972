"""Fused formulas against numpy, and what a method tells the runtimes and the planner."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gossipnet.algorithms import find_method
from gossipnet.algorithms.lmt import before_gossip
from gossipnet.algorithms.theory import PRESETS


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rows", [1, 7])
def test_a_fused_formula_gives_numpys_bits_in_the_arrays_own_type(dtype, rows):
    arrays = np.random.default_rng(0).normal(size=(4, rows, 37)).astype(dtype)
    numbers = (10, 0.3, 0.7, 0.9)
    expected = before_gossip.__wrapped__(*arrays.astype(np.float64), *numbers)
    for result, wide in zip(before_gossip(*arrays, *numbers), expected, strict=True):
        assert_array_equal(result, wide.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("name", "fields", "workload"),
    [
        ("dsgd", {"batch_size": "full"}, ("full", 1, 1)),
        ("flexgt", {"batch_size": 8, "local_steps": 5, "gossip_rounds": 3}, (8, 5, 3)),
    ],
)
def test_a_workload_counts_local_steps_and_gossip_rounds(name, fields, workload):
    assert find_method(name).parse({"step_size": 0.1} | fields).workload() == workload


def test_only_lmts_theorems_need_the_smoothness_of_each_agent():
    for name, theorems in PRESETS.items():
        for theorem in theorems.values():
            assert theorem.smoothness_of_each_agent == (name == "lmt")
