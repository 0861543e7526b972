"""Every method under each condition that it declares, at hostile settings, by one set of rules.

It must keep pace with gradient descent, and end where its theory says: at the optimum if it
corrects for unlike data, and otherwise in a neighbourhood that shrinks with the step.
"""

from functools import cache
from typing import NamedTuple

import networkx as nx
import numpy as np
import pytest
from matrix_forms import SETTINGS
from matrix_world import DIGRAPH, GRAPH, HESSIANS, IN_ROUNDS, OFFSETS, OPTIMUM, TREE, N, run
from numpy.testing import assert_allclose

from gossipnet import InputError
from gossipnet.agent import Condition
from gossipnet.algorithms import find_method

STEP = 0.04
UNCORRECTED = {"dsgd", "qg-dsgdm", "local-dsgd", "pd-sgdm", "mg-dsgd", "choco-sgd", "sgp"}
UNCORRECTED |= {"fedavg", "centralized-sgd", "diloco", "noloco", "dadam"}
"""Nothing in these makes up for an agent's own data, or for the data of one that is absent."""
UNCORRECTED_IF_COMPRESSED = {"allreduce-sgd"}
"""An agent's own gradient does not vanish at the optimum, so neither does a codec's error."""
SLOW = {"k-gt", "scaffold", "fedavg", "lmt", "beer", "choco-sgd", "relaysum", "centralized-sgd"}
"""These settle late, or wander so slowly that only a long stretch shows their radius."""
CHANGING, DIRECTED = Condition.CHANGING, Condition.DIRECTED


class Setup(NamedTuple):
    demands: set
    changes: dict
    idle_rounds: int = 0
    """For how long the faults can stop all progress."""
    shrink: float = 1
    """The step is divided by this."""
    rounds: int = 1100
    brief_rounds: int = 600
    """By then all but the SLOW must have settled."""
    precision: float = 1e-5


def bouncing(graph, weight=0.495):
    """Next to no weight on the diagonal of a bipartite graph puts an eigenvalue near -1."""
    links = nx.to_numpy_array(graph) * weight
    return {"graph": links + np.diag(1 - links.sum(1)), "weights": "given"}


RING = {"graph": "ring", "agents": N}
EVEN_RING = nx.cycle_graph(N)
LONG_PAUSE = {"paused": [{"agents": [0], "first_round": 5, "last_round": 105}]}
CUT = {"partition": [{"agents": [0, 1], "first_round": 5, "last_round": 105}]}
JITTERY = {"latency": "10ms", "jitter": "10ms"}
STRAGGLING = {"compute": "100us", "stragglers": {"probability": 0.1, "slowdown": 20}}
SETUPS = {
    "clean": Setup(set(), {}),
    "bursts": Setup({CHANGING}, {"faults": {"outage": 0.3, "burst": 10}}),
    "long pause": Setup({CHANGING}, {"faults": LONG_PAUSE}, idle_rounds=100),
    "partition": Setup({CHANGING}, {"faults": CUT}, idle_rounds=100),
    "participation": Setup({CHANGING}, {"faults": {"participation": 0.6}}, brief_rounds=800),
    "short deadline": Setup({CHANGING}, {"faults": {"deadline": "18ms"}, "network": JITTERY}),
    "stragglers": Setup({CHANGING}, {"faults": {"deadline": "20ms"}, "network": STRAGGLING}),
    "matchings": Setup({CHANGING}, {"topology": RING | {"graph": "random-matching"}}),
    "drops": Setup({Condition.ONE_WAY}, {"faults": {"drop": 0.4}}),
    "digraph": Setup({DIRECTED}, {"topology": {"graph": DIGRAPH}}),
    "balanced digraph": Setup({"balanced"}, {"topology": RING | {"graph": "directed-ring"}}),
    "digraph with outages": Setup(
        {DIRECTED, CHANGING}, {"topology": {"graph": DIGRAPH}, "faults": {"outage": 0.3}}
    ),
    "digraph with a long pause": Setup(
        {DIRECTED, CHANGING}, {"topology": {"graph": DIGRAPH}, "faults": LONG_PAUSE}, 100
    ),
    "eigenvalue near -1": Setup(
        {Condition.INDEFINITE}, {"topology": bouncing(EVEN_RING)}, shrink=2, precision=2e-3
    ),
    "eigenvalue -0.89": Setup(
        {Condition.INDEFINITE},
        {"topology": bouncing(EVEN_RING, 0.4725)},
        shrink=10,
        rounds=3500,
        brief_rounds=2000,
        precision=1e-2,
    ),
    "float16": Setup(
        {Condition.NARROW},
        {"codec": "float16"},
        shrink=5,
        rounds=2000,
        brief_rounds=2000,  # Rounding errors must have time to pile up.
        precision=2e-3,
    ),
    "sign": Setup({Condition.COMPRESSION}, {"codec": "sign"}),
}


def declares(name, setup):
    method = find_method(name)
    declared = set(method.tolerates)
    if method.balanced_digraphs or DIRECTED in declared:
        declared.add("balanced")
    if method.needs_everyone and "faults" in SETUPS[setup].changes:
        return False
    return SETUPS[setup].demands <= declared


def play(name, setup, shrink=1, allow_unsupported=False, brief=False):
    """The largest distance of an agent from the solution, by round, on exact gradients."""
    changes = dict(SETUPS[setup].changes)
    rounds = SETUPS[setup].brief_rounds if brief else SETUPS[setup].rounds
    rounds *= 2 if shrink > 1 else 1
    shrink *= SETUPS[setup].shrink
    table = SETTINGS[name] | {"batch_size": "full"}
    if "small_batch_size" in table:
        table["small_batch_size"] = "full"
    if "codec" in changes:
        table["codec"] = changes.pop("codec")
    if "step_size" in table:
        # The same move a round for all. Undamped momentum multiplies the step as local steps do.
        undamped = 1 - table["momentum"] if name == "pd-sgdm" else 1
        table["step_size"] = STEP * undamped / shrink / table.get("local_steps", 1)
    if find_method(name).needs_tree:
        changes["topology"] = bouncing(nx.path_graph(N)) if changes else {"graph": TREE}
    if name == "gossip":  # It finds the mean of the agents' values, and no optimum.
        values = {"source": np.repeat(OFFSETS, 2, 0), "partition": "contiguous"}
        changes |= {"data": values, "problem": {"loss": "average", "l2": 0}}
    changes |= {"evaluate_every": rounds // 100, "allow_unsupported": allow_unsupported}
    results = run({name: table}, rounds, GRAPH, noise=0.0, **changes)
    return results.metrics.set_index("round")["worst_distance_sq"] ** 0.5


@cache
def rounds_of_gradient_descent(shrink):
    """Until it is within a third of the way from the optimum."""
    x, rounds = np.zeros_like(OPTIMUM), 0
    while np.linalg.norm(x - OPTIMUM) > np.linalg.norm(OPTIMUM) / 3:
        x = x - STEP / shrink * (HESSIANS.mean(0) @ x - OFFSETS.mean(0))
        rounds += 1
    return rounds


def late(distances):
    return distances[distances.index > 0.8 * distances.index[-1]].mean()


CASES = [(name, setup) for setup in SETUPS for name in IN_ROUNDS if declares(name, setup)]
REFUSED = {
    ("sgp", "digraph with a long pause"): "silence a link for over 6 rounds",
    ("push-diging", "digraph with a long pause"): "silence a link for over 6 rounds",
    ("qg-dsgdm", "eigenvalue near -1"): "eigenvalue below -0.88",
    ("qg-dsgdm", "eigenvalue -0.89"): "eigenvalue below -0.88",
    ("d-get", "eigenvalue near -1"): "all but tiny steps",
    ("gt-hsgd", "eigenvalue near -1"): "all but tiny steps",
} | {
    (name, setup): "diverges with gossip_rounds = 2"
    for name in ("d-nss", "d-nss-vr", "detag", "mg-dsgd")
    for setup in ("eigenvalue near -1", "eigenvalue -0.89")
}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "setup"), [case for case in CASES if case not in REFUSED])
def test_a_declared_condition_is_earned(name, setup):
    _, _, idle_rounds, shrink, *_, precision = SETUPS[setup]
    brief = name not in SLOW
    distances = play(name, setup, brief=brief)
    scale = np.linalg.norm(OPTIMUM)
    arrival = distances.index[distances < scale / 3].min()
    assert arrival <= idle_rounds + 4 * rounds_of_gradient_descent(shrink)
    radius = late(distances)
    is_compressed = Condition.COMPRESSION in SETUPS[setup].demands
    is_biased = name in UNCORRECTED or (is_compressed and name in UNCORRECTED_IF_COMPRESSED)
    assert radius < (scale / 3 if is_biased else precision)
    # Bias falls like the step, and the noise of absences like its root. A wrong limit stays.
    assert radius < precision or late(play(name, setup, shrink=3, brief=brief)) < 0.75 * radius


@pytest.mark.parametrize(("name", "setup"), REFUSED)
def test_what_is_refused_would_fail(name, setup):
    with pytest.raises(InputError, match=REFUSED[name, setup]):
        play(name, setup)
    assert not play(name, setup, allow_unsupported=True).max() < 1e3


@pytest.mark.parametrize("setup", ["bursts", "participation", "short deadline", "stragglers"])
def test_symmetric_faults_keep_the_means_exactly(setup):
    tables = {
        name: SETTINGS[name] | {"batch_size": 12} for name in IN_ROUNDS if declares(name, setup)
    }
    faulty, clean = run(tables, 25, **SETUPS[setup].changes), run(tables, 25)
    assert np.abs(faulty.models["dsgt"] - clean.models["dsgt"]).max() > 1e-5
    assert_allclose(faulty.models["gossip"].mean(0), OFFSETS.mean(0), rtol=0, atol=1e-14)
    for state in map(faulty.state, tables):
        if "y" in state:
            assert_allclose(state["y"].sum(0), state["g"].sum(0), rtol=0, atol=1e-12)
        if "c" in state:
            assert_allclose(state["c"].sum(0), 0, atol=1e-12)
        if "c_i" in state:
            assert_allclose(state["c_i"].mean(0), state["server.c"][0], rtol=0, atol=1e-12)


@pytest.mark.parametrize(("name", "setup"), [("dsgt", "drops"), ("beer", "bursts")])
def test_an_undeclared_fault_does_break_an_exact_method(name, setup):
    assert not declares(name, setup)
    assert not late(play(name, setup, allow_unsupported=True)) < 1e-3


def test_an_undeclared_digraph_leaves_dsgd_a_bias_that_does_not_shrink():
    large, small = (late(play("dsgd", "digraph", shrink, True)) for shrink in (1, 3))
    assert small > 0.5 * large
