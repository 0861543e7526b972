"""The one definition of reaching a level, on curves whose answer is known."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gossipnet import verdict
from gossipnet.analysis.targets import automatic_levels
from gossipnet.verdict import Curve, Outcome

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def curve(values, rounds=None, metric="distance_sq"):
    rounds = np.arange(len(values)) if rounds is None else rounds
    return Curve.of(metric, rounds, np.asarray(values, float)[rounds])


def by_default(values, metric="distance_sq"):
    standard = verdict.standard_rounds()
    rounds = np.union1d(standard[standard < len(values)], [len(values) - 1])
    return curve(values, rounds, metric)


def noisy(seed, trend, size=0.5):
    return trend * np.exp(size * np.random.default_rng(seed).normal(size=len(trend)))


def test_the_standard_rounds_are_few_and_at_most_five_percent_apart():
    rounds = verdict.standard_rounds()
    assert rounds[:41].tolist() == list(range(41))
    assert (rounds[41:] <= 1.05 * rounds[40:-1]).all()
    assert (rounds <= 1000).sum() < 150 and (rounds <= 10**6).sum() < 500


@seeded
@given(st.integers(0, 10**6), st.integers(1, 3000), st.floats(0, 1))
def test_a_falling_curve_reaches_a_level_where_it_first_meets_it(seed, length, where):
    values = np.exp(-np.random.default_rng(seed).exponential(0.05, length + 1).cumsum())
    first = int(where * length)
    assert curve(values).outcome(values[first]) == Outcome(True, (first,) * 3)
    low, counted, high = by_default(values).outcome(values[first]).rounds
    assert low <= first <= counted == high <= 1.05 * first
    assert not curve(values).outcome(0.999 * values[-1]).reached


@seeded
@given(st.integers(0, 10**6), st.floats(1e-3, 1e-1))
def test_evaluating_every_round_changes_no_verdict_and_no_cost_by_more_than_a_gap(seed, level):
    values = noisy(seed, 0.97 ** np.arange(700) + 0.005)
    dense, sparse = curve(values).outcome(level), by_default(values).outcome(level)
    assert dense.reached == sparse.reached
    assert dense.rounds[1] <= sparse.rounds[1] <= 1.05 * dense.rounds[1]


@pytest.mark.parametrize("seed", range(20))
def test_noise_that_touches_a_level_has_not_reached_it(seed):
    values = noisy(seed, 0.9 ** np.arange(1001) + 0.01)
    values[[500, 1000]] = 1e-4
    assert not by_default(values).outcome(0.004).reached
    assert not by_default(values).surely_holds(0.004)
    assert 25 <= by_default(values).outcome(0.04).rounds[1] <= 45  # 0.9^33 + 0.01 = 0.04


def test_a_level_that_is_lost_counts_only_once_it_is_won_back():
    values = np.full(1001, 0.01)
    values[:10] = values[300:600] = 1
    assert 600 <= by_default(values).outcome(0.1).rounds[1] <= 612
    assert not by_default(values[:500]).outcome(0.1).reached


def test_one_spike_does_not_lose_a_level():
    values = 0.9 ** np.arange(200)
    values[150] = 1
    assert curve(values).outcome(0.1).rounds[1] == 22


def test_an_accuracy_is_reached_from_below():
    accuracy = curve(1 - 0.9 ** np.arange(50), metric="test_accuracy")
    assert accuracy.outcome(verdict.as_error("test_accuracy", 0.9)).rounds[1] == 22


def test_a_run_on_its_way_may_get_there_and_a_stalled_one_does_not():
    rounds = np.arange(401)
    falling = by_default(0.99**rounds).outcome(0.99**1200)
    assert 0.5 < falling.lengths_short <= 2  # In truth it needs twice its length again.
    assert by_default(noisy(0, 0.9**rounds + 0.1, 0.1)).outcome(1e-3).lengths_short == math.inf
    gathering_speed = by_default(np.exp(-((rounds / 400) ** 4)))
    assert gathering_speed.outcome(1e-9).lengths_short == 0


def cost(*trials, short=0.0):
    """Each trial is the (earliest, counted, latest) cost, or a number for where it ended."""
    outcomes = [Outcome(isinstance(trial, tuple), (0, 0, 0), short) for trial in trials]
    spent = [trial if isinstance(trial, tuple) else (0, trial, trial) for trial in trials]
    return verdict.cost_of(outcomes, np.array(spent, float)[:, :, None])


def exactly(*values):
    return cost(*((value,) * 3 for value in values))


@pytest.mark.parametrize(
    ("costs", "first", "could_win"),
    [
        ([exactly(10), exactly(11)], [1, 0], [0, 0]),
        ([exactly(10), exactly(10.05)], [1, 1], [0, 0]),
        ([exactly(10), cost((9.5, 11, 11))], [1, 1], [0, 0]),
        ([exactly(8, 12), exactly(13, 15)], [1, 1], [0, 0]),
        ([exactly(8, 12), exactly(18, 20)], [1, 0], [0, 0]),
        ([exactly(10), cost(4, short=1.0)], [1, 0], [0, 1]),
        ([exactly(10), cost(4, short=2.0)], [1, 0], [0, 0]),
        ([exactly(10, 10), cost((1, 1, 1), 4, short=math.inf)], [1, 0], [0, 0]),
        ([cost(3), cost(4)], [0, 0], [0, 0]),
    ],
)
def test_ties_and_runs_cut_short(costs, first, could_win):
    ranking = verdict.rank(costs)
    assert (ranking.first[:, 0].tolist(), ranking.could_win[:, 0].tolist()) == (first, could_win)
    assert ranking.winners.any() == (any(first) and not any(could_win))


@seeded
@given(st.integers(0, 10**6), st.sampled_from(["distance_sq", "agent_loss"]))
def test_the_automatic_levels_are_the_best_methods_alone(seed, metric):
    rounds = np.arange(500)
    best, *poor = (
        [by_default(noisy(seed, 0.9**rounds + floor, 0.05), metric)]
        for floor in (0.01, 0.1, 0.5, 9)
    )
    levels = automatic_levels(metric, [[best]])
    assert automatic_levels(metric, [[*poor, best]]) == levels
    assert levels.tighter <= levels.target <= levels.looser < best[0].start
    assert all(best[0].outcome(level).reached for level in levels)
    assert automatic_levels(metric, [[[by_default(1 - rounds / 1e5, metric)]]]) is None


def test_a_curve_that_turns_and_leaves_a_level_has_not_reached_it():
    turning = Curve.of(
        "distance_sq", np.arange(0, 50, 10), np.array([0.16, 0.1, 0.072, 0.081, 0.093])
    )
    assert not turning.outcome(0.09).reached


@pytest.mark.parametrize("seed", range(20))
def test_a_run_does_not_stop_on_a_dip_below_its_noise_floor(seed):
    """A third of the evaluations meet the level."""
    values = noisy(seed, 0.8 ** np.arange(120) + 0.025)
    assert not any(by_default(values[:end]).surely_holds(0.02) for end in range(2, 120))
    assert any(by_default(values[:end]).surely_holds(0.1) for end in range(2, 40))


@pytest.mark.parametrize("level", [0.3, 0.1, 0.03])
def test_a_fall_that_gathers_speed_does_not_stop_the_run_at_once(level):
    """It may be the first trough of an oscillation."""
    rounds = np.arange(400)
    values = np.exp(-rounds / 100) * (np.cos(rounds / 28) ** 2 + 0.005)
    first = int(np.argmax(values <= level))
    assert not any(
        by_default(values[:end]).surely_holds(level) for end in range(2, int(1.6 * first))
    )
