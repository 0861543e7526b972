"""Each method against its matrix form, its costs counted by hand, and the other runtime."""

import math
from fractions import Fraction
from functools import cache

import matrix_forms
import numpy as np
import pytest
from matrix_forms import FORMS, SETTINGS, A, P, R
from matrix_world import DIGRAPH, GRAPH, IN_ROUNDS, TREE, D, N, World, run
from numpy.testing import assert_allclose, assert_array_equal

from gossipnet.algorithms import find_method
from gossipnet.algorithms.pieces.mixing import halving_rounds
from gossipnet.errors import InputError

T = 14
VECTOR, TOP_TWO = 8 * D, 2 * (8 + 1)
COUNTERS = ["samples", "messages", "payload_bytes", "wire_bytes", "emulated_s"]

# Phases in a round, and the payload of one message.
TRAFFIC = {
    "gossip": (1, VECTOR),
    "dsgd": (1, VECTOR),
    "qg-dsgdm": (1, VECTOR),
    "dsgt": (1, 2 * VECTOR),
    "dsmt": (2, VECTOR),
    "extra": (1, VECTOR),
    "pg-extra": (1, VECTOR),
    "exact-diffusion": (1, VECTOR),
    "nids": (1, VECTOR),
    "lmt": (1, 2 * VECTOR),
    "local-dsgd": (1, VECTOR),
    "pd-sgdm": (1, VECTOR),
    "k-gt": (1, 2 * VECTOR),
    "led": (1, VECTOR),
    "lsgt": (1, 2 * VECTOR),
    "flexgt": (R, 2 * VECTOR),
    "proxskip": (1, VECTOR),
    "admm": (1, VECTOR),
    "d-nss": (2 * R, VECTOR),
    "detag": (R, 2 * VECTOR),
    "mg-dsgd": (R, VECTOR),
    "gt-sa": (2 * R, VECTOR),
    "d-nss-vr": (2 * R, VECTOR),
    "gt-sr-o": (2 * R, VECTOR),
    "gt-hsgd": (2, VECTOR),
    "d-get": (1, 2 * VECTOR),
    "d-spider-sfo": (1, VECTOR),
    "choco-sgd": (1, TOP_TWO),
    "beer": (1, 2 * TOP_TWO),
    "sgp": (1, VECTOR + 8),
    "push-diging": (1, 2 * VECTOR + 8),
    "push-pull": (1, 2 * VECTOR),
    "relaysum": (1, VECTOR + 8),
    "allreduce-sgd": (2 * (N - 1), Fraction(VECTOR, N)),
    "diloco": (2 * (N - 1), Fraction(VECTOR, N)),
    "noloco": (1, VECTOR),
    "dadam": (1, VECTOR),
    "centralized-sgd": (2, VECTOR),
    "fedavg": (2, VECTOR),
    "scaffold": (2, 2 * VECTOR),
}
ONE_EACH = ("allreduce-sgd", "diloco", "noloco", "centralized-sgd", "fedavg", "scaffold")
OWN_GRAPHS = {"relaysum": TREE, "sgp": DIGRAPH, "push-diging": DIGRAPH, "push-pull": DIGRAPH}


@cache
def run_all_on(graph, runtime, dtype):
    group = {name: own for name, own in SETTINGS.items() if OWN_GRAPHS.get(name, GRAPH) is graph}
    return run(group, T, graph, runtime=runtime, problem={"dtype": dtype})


def outcome(name, runtime="vector", dtype="float64"):
    """A method's final models, and its counters at round 0 and at round T."""
    results = run_all_on(OWN_GRAPHS.get(name, GRAPH), runtime, dtype)
    rows = results.metrics[results.metrics["algorithm"] == name]
    return results.models[name], rows.set_index("round")[COUNTERS]


def test_the_tables_cover_every_method():
    assert set(IN_ROUNDS) == set(FORMS) == set(TRAFFIC)


@pytest.mark.parametrize("name", IN_ROUNDS)
def test_a_method_follows_its_matrix_form(name):
    world = World(OWN_GRAPHS.get(name, GRAPH))
    models, counters = outcome(name)
    assert_allclose(models, FORMS[name](world, T), rtol=0, atol=1e-10)
    assert counters.loc[T, "samples"] == world.samples


@pytest.mark.parametrize("name", IN_ROUNDS)
def test_the_runtimes_agree_to_the_bit_and_send_what_was_counted_by_hand(name):
    (models, counters), (actor_models, actor_counters) = outcome(name), outcome(name, "actors")
    assert_array_equal(actor_models, models)
    assert_array_equal(actor_counters, counters)

    world = World(OWN_GRAPHS.get(name, GRAPH))
    heads = sum(world.coin() < P for _ in world.rounds(T))
    assert 0 < heads < T
    talking_rounds = {"nids": T - 1, "proxskip": heads}.get(name, T)
    phases, payload = TRAFFIC[name]
    messages = talking_rounds * phases * (N if name in ONE_EACH else world.links.sum())
    spent = counters.loc[T] - counters.loc[0]
    assert (spent["messages"], spent["payload_bytes"]) == (messages, messages * payload)
    probes = name in ("d-nss", "d-nss-vr")
    assert counters.loc[0, "messages"] == (2 * (N - 1) if probes else 0)


@pytest.mark.parametrize("name", IN_ROUNDS)
def test_single_precision_stays_single(name):
    results = run_all_on(OWN_GRAPHS.get(name, GRAPH), "vector", "float32")
    assert {value[0].dtype.name for value in results.state(name).values()} == {"float32"}
    assert_allclose(results.models[name], outcome(name)[0], atol=1e-4)


def test_every_method_runs_on_its_defaults():
    defaults = {name: {} if name == "gossip" else {"step_size": 0.005} for name in IN_ROUNDS}
    for name in ("diloco", "noloco", "dadam"):  # Theirs need torch.
        defaults[name]["optimizer"] = "none"
    losses = run(defaults, 10, TREE, noise=0.0).metrics.pivot(
        index="algorithm", columns="round", values="loss"
    )
    assert (losses[10] < losses[0]).drop("gossip").all()


def test_the_sampled_output_is_the_iterate_that_a_reservoir_keeps():
    world = World()
    kept = max(t for t in world.rounds(T) if world.coin() < 1 / (t + 1))
    assert kept < T
    sampled = run_all_on(GRAPH, "vector", "float64").state("d-nss")["x_sampled"]
    assert_allclose(sampled, matrix_forms.d_nss(World(), kept), atol=1e-10)


SCHEDULES = {
    "inverse-time": ({"decay_rounds": 5}, lambda t: A * 5 / (t + 4)),
    "inverse-sqrt": ({}, lambda t: A * 10 / math.sqrt(t + 99)),
    "steps": ({"decay_factor": 0.5}, lambda t: A if t <= 5 else A / 2 if t <= 10 else A / 4),
    "cosine": ({}, lambda t: A * math.cos(math.pi * (t - 1) / (2 * T)) ** 2),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_schedule_gives_its_step_sizes(schedule):
    keys, rate = SCHEDULES[schedule]
    tables = {name: SETTINGS[name] | {"schedule": schedule} | keys for name in ("dsgd", "lmt")}
    for name, models in run(tables, T).models.items():
        assert_allclose(models, FORMS[name](World(), T, rate), atol=1e-10)


def test_every_method_that_takes_a_schedule_uses_it():
    names = [name for name in IN_ROUNDS if "schedule" in find_method(name).model_fields]
    halving = {"schedule": "steps", "decay_rounds": 1, "decay_factor": 0.5}
    plain = run({name: SETTINGS[name] for name in names}, 2, TREE).models
    falling = run({name: SETTINGS[name] | halving for name in names}, 2, TREE).models
    assert [name for name in names if np.allclose(plain[name], falling[name])] == []


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("dsgd", {"decay_rounds": 5}, "decay_rounds needs a schedule"),
        ("dsgd", {"schedule": "cosine", "decay_factor": 0.5}, "decay_factor needs"),
        ("extra", {"schedule": "cosine"}, "unknown key 'schedule'"),
        ("lmt", {"momentum": 1}, "momentum"),
        ("lmt", {"local_steps": 0}, "local_steps"),
        ("d-nss-vr", {"update_probability": 0}, "update_probability"),
        ("kgt", {}, "did you mean 'k-gt'"),
    ],
)
def test_bad_settings_are_refused(name, keys, message):
    with pytest.raises(InputError, match=message):
        find_method(name).parse({"step_size": 0.1} | keys)


@pytest.mark.parametrize("lam", [0, 0.3, 0.59, 0.9, 0.997])
def test_the_default_gossip_rounds_are_the_fewest_that_halve_every_eigenvalue(lam):
    r = math.sqrt(1 - lam**2)
    for accelerated, t in [(True, (1 - r) / (1 + r)), (False, 0)]:
        eigenvalues = np.linspace(-lam, lam, 101)
        z, previous, rounds = np.ones(101), 1, 0
        while np.abs(z).max() > 0.5:
            z, previous, rounds = (1 + t) * eigenvalues * z - t * previous, z, rounds + 1
        assert halving_rounds(lam, accelerated) == rounds
