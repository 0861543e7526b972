"""Settings under which two methods coincide, and the sums that the methods keep."""

from functools import cache

import numpy as np
import pytest
from matrix_forms import SETTINGS, A, Q, S
from matrix_world import DIGRAPH, GRAPH, N, World, run
from numpy.testing import assert_allclose

T = 25
TOPOLOGIES = {
    "irregular": {"graph": GRAPH},
    "A = W": {"graph": "ring", "agents": N, "weights": "metropolis"},
    "W = J": {"graph": "complete", "agents": N, "weights": "metropolis"},
}
EXACT = {"batch_size": "full", "small_batch_size": "full"}
ONE_STEP = {"local_steps": 1}
PLAIN_LMT = {"momentum": 0, "gossip_momentum": 0}
UNCOMPRESSED = {"codec": "none", "consensus_step_size": 1}
FULL = {"batch_size": "full"}  # for pairs that draw their samples in different rounds
ONE_GOSSIP = {"gossip_rounds": 1}

# The topology, and two methods with their departures from SETTINGS.
IDENTITIES = [
    ("irregular", "local-dsgd", ONE_STEP, "dsgd", {}),
    ("irregular", "qg-dsgdm", {"momentum": 0}, "dsgd", {}),
    ("irregular", "pd-sgdm", {"momentum": 0}, "local-dsgd", {}),
    ("irregular", "choco-sgd", UNCOMPRESSED, "dsgd", {}),
    ("irregular", "mg-dsgd", ONE_GOSSIP | {"accelerated": False}, "dsgd", {}),
    ("irregular", "lmt", PLAIN_LMT, "k-gt", {}),
    ("irregular", "k-gt", ONE_STEP | FULL, "dsgt", FULL | {"step_size": S * A}),
    ("irregular", "lsgt", ONE_STEP, "dsgt", {}),
    ("irregular", "proxskip", {"gossip_probability": 1}, "exact-diffusion", {}),
    ("irregular", "d-spider-sfo", {"refresh_every": 1}, "led", ONE_STEP),
    ("irregular", "gt-sr-o", {"refresh_every": 1}, "gt-sa", {}),
    ("irregular", "gt-sr-o", EXACT, "gt-sa", FULL),
    ("irregular", "gt-hsgd", {"momentum": 1, "small_batch_size": 2}, "gt-sa", ONE_GOSSIP),
    ("irregular", "gt-hsgd", {"momentum": 0}, "gt-sr-o", ONE_GOSSIP | {"refresh_every": 99}),
    (
        "irregular",
        "d-nss",
        {"allocation": "uniform", "batch_size": 2},
        "gt-sa",
        {"accelerated": True},
    ),
    ("irregular", "d-nss-vr", {"refresh_probability": 1}, "d-nss", {}),
    ("irregular", "fedavg", ONE_STEP, "centralized-sgd", {"step_size": S * A}),
    ("irregular", "scaffold", ONE_STEP, "centralized-sgd", {"step_size": S * A}),
    ("A = W", "sgp", {}, "dsgd", {}),
    ("A = W", "push-diging", {}, "dsgt", {}),
    ("A = W", "push-pull", {}, "dsgt", {}),
    ("W = J", "dsgd", {}, "centralized-sgd", {}),
    ("W = J", "dsgt", FULL, "centralized-sgd", FULL),
    ("W = J", "gt-sa", {}, "centralized-sgd", {}),
    ("W = J", "led", ONE_STEP, "centralized-sgd", {}),
    ("W = J", "k-gt", {}, "scaffold", {}),
    ("W = J", "led", {}, "scaffold", {"outer_step_size": 1}),
]


def final_models(topology, *methods):
    tables = {
        str(place): SETTINGS[name] | {"name": name} | changes
        for place, (name, changes) in enumerate(methods)
    }
    return list(run(tables, T, topology=TOPOLOGIES[topology]).models.values())


@pytest.mark.parametrize(("topology", "first", "its", "second", "theirs"), IDENTITIES)
def test_two_methods_coincide(topology, first, its, second, theirs):
    one, other = final_models(topology, (first, its), (second, theirs))
    assert_allclose(one, other, rtol=0, atol=1e-10)


def tracking(mix_model, mix_tracker):
    """Gradient tracking in one of the orders that the literature uses."""
    w = World()
    X = w.zero
    Y = G = w.G(X)
    for _ in w.rounds(T):
        X = mix_model(w.W, X, A * Y)
        G, G_prev = w.G(X), G
        Y = mix_tracker(w.W, Y, G_prev - G)
    return X


def step_then_mix(W, Z, step):
    return W @ (Z - step)


def mix_then_step(W, Z, step):
    return W @ Z - step


def test_the_other_orders_of_gradient_tracking():
    dsmt, d_get = final_models("irregular", ("dsmt", PLAIN_LMT), ("d-get", {"refresh_every": 1}))
    assert_allclose(dsmt, tracking(step_then_mix, step_then_mix), atol=1e-10)
    assert_allclose(d_get, tracking(mix_then_step, mix_then_step), atol=1e-10)


def test_detag_with_exact_averaging_is_sgd_one_round_late():
    w = World()
    x, late = w.zero, 0
    for _ in w.rounds(T):
        x, late = x - A * late, w.G(x).mean(axis=0)
    assert_allclose(final_models("W = J", ("detag", ONE_GOSSIP))[0], x, atol=1e-10)


def test_lmt_moves_its_mean_by_its_mean_momentum():
    before, after = (run({"lmt": SETTINGS["lmt"]}, t).state("lmt") for t in (T - 1, T))
    assert_allclose((before["x"] - after["x"]).mean(0), Q * S * A * after["z"].mean(0), atol=1e-13)


TRACKERS = ["dsgt", "lsgt", "flexgt", "d-nss", "d-nss-vr", "detag", "gt-sa", "gt-sr-o"]
TRACKERS += ["gt-hsgd", "d-get", "beer", "push-diging", "push-pull"]
DUALS = dict.fromkeys(["extra", "exact-diffusion", "nids", "led", "proxskip", "d-spider-sfo"], "y")
DUALS |= {"lmt": "c", "k-gt": "c", "admm": "p", "choco-sgd": "pull"}


@cache
def finished():
    return run({name: SETTINGS[name] for name in [*TRACKERS, *DUALS, "dsmt"]}, T)


@pytest.mark.parametrize("name", [*TRACKERS, "dsmt"])
def test_a_tracker_sums_to_what_it_tracks(name):
    state = finished().state(name)
    assert_allclose(state["y"].sum(0), state["z" if name == "dsmt" else "g"].sum(0), atol=1e-12)


@pytest.mark.parametrize("name", DUALS)
def test_corrections_sum_to_zero(name):
    corrections = finished().state(name)[DUALS[name]]
    assert np.abs(corrections).max() > 1e-3
    assert_allclose(corrections.sum(axis=0), 0, atol=1e-12)


def test_push_sum_weights_sum_to_n_under_outages():
    weights = run({"sgp": SETTINGS["sgp"]}, T, DIGRAPH, faults={"outage": 0.2}).state("sgp")["w"]
    assert np.ptp(weights) > 0.1
    assert weights.sum() == pytest.approx(N, abs=1e-12)
