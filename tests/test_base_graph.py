import math
from pathlib import Path

import numpy as np
import pytest
from small import run

from gossipnet.errors import InputError
from gossipnet.topology import TopologyTable, build_topology
from gossipnet.topology.base_graph import base_graph, smallest_eigenvalue
from gossipnet.topology.weights import weigh


def build(folder=Path(), **keys):
    return build_topology(TopologyTable.parse({"graph": "base", **keys}), seed=0, folder=folder)


@pytest.mark.parametrize("degree", [1, 2, 3, 4, 5])
def test_a_short_period_of_sparse_symmetric_rounds_takes_the_exact_mean(degree):
    for n in range(1, 71):
        period = [weigh(sketch, "given") for sketch in base_graph(n, degree)]
        assert len(period) <= 2 * math.log(n, degree + 1) + 2
        product = np.eye(n)
        for graph in period:
            w = np.zeros((n, n))
            w[graph.receivers, graph.senders] = graph.weights
            assert (w == w.T).all() and w.min() >= 0
            assert abs(w.sum(axis=0) - 1).max() < 1e-14
            assert np.count_nonzero(w - np.diag(w.diagonal()), axis=1).max() <= degree
            assert abs(smallest_eigenvalue(graph) - np.linalg.eigvalsh(w)[0]) < 1e-13
            product = w @ product
        assert abs(product - 1 / n).max() < 1e-14, n


@pytest.mark.parametrize(
    ("n", "degree", "length"),
    [
        (1, 1, 1),
        (64, 1, 6),
        (81, 2, 4),
        (64, 3, 3),
        (125, 4, 3),
        (12, 2, 3),  # 3 * 2 * 2
        (60, 4, 3),  # 5 * 4 * 3
        (216, 7, 3),  # 6 * 6 * 6, where starting with 8 takes four
        (7, 6, 1),
        (7, 10**9, 1),
        (5, 1, 5),  # 4 + 1: two rounds, an exchange, and two more
        (6, 1, 4),  # three rounds in each half, and one across
        (35, 4, 4),  # three rounds in each 7, and one across
    ],
)
def test_known_lengths(n, degree, length):
    assert len(build(agents=n, degree=degree).period) == length


def test_the_default_is_base_2_with_the_constants_of_a_periodic_graph():
    topology = build(agents=11)
    matrices = [graph.matrix().toarray() for graph in topology.period]
    assert max(np.count_nonzero(w, axis=1).max() for w in matrices) == 2
    mean_square = np.mean([w @ w for w in matrices], axis=0)
    assert topology.lam**2 == pytest.approx(np.linalg.norm(mean_square - 1 / 11, 2))
    assert topology.smallest_eigenvalue == pytest.approx(1 - 2 * 8 / 11)
    assert topology.doubly_stochastic and not topology.directed
    assert "exactly in 7 rounds" in topology.notes[0]


def test_large_graphs_are_exact_and_cliques_have_no_negative_eigenvalue():
    assert build(agents=729, degree=2).smallest_eigenvalue == 0
    values = np.arange(5003.0)
    for graph in build(agents=5003, degree=3).period:
        values = graph.matrix() @ values
    np.testing.assert_allclose(values, 2501, rtol=1e-13)


def test_agents_may_sit_at_sites_of_a_physical_network(tmp_path):
    (tmp_path / "pings.csv").write_text("src,dst,latency_ms\na,b,10\nb,c,20\na,c,25\n")
    topology = build(tmp_path, latencies="pings.csv")
    assert topology.names == ["a", "b", "c"]
    assert topology.link_latency[topology.backbone.find(0, 1)] == pytest.approx(0.01)
    assert build(tmp_path, latencies="pings.csv", sites=[*"aabbc"]).n == 5


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"weights": "lazy-metropolis"}, "has its own weights"),
        ({"weights": "metropolis"}, "has its own weights"),
        ({"weights": "in-degree"}, "has its own weights"),
        ({"graph": ["ring", "base"]}, "cannot be in a sequence"),
        ({"agents": 100_003, "degree": 1000}, "the limit is"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(InputError, match=message):
        build(**keys)


@pytest.mark.parametrize(("n", "degree", "length"), [(7, 1, 5), (11, 2, 5)])
def test_gossip_agrees_after_one_period_and_no_sooner(n, degree, length):
    def models(rounds):
        topology = {"graph": "base", "agents": n, "degree": degree}
        return run({"name": "gossip"}, topology=topology, rounds=rounds).models["gossip"]

    before, after = models(length - 1), models(length)
    assert np.ptp(before, axis=-2).max() > 1e-4
    assert abs(after - before.mean(axis=-2, keepdims=True)).max() < 1e-14


def test_a_refusal_names_a_remedy_that_this_graph_takes():
    with pytest.raises(InputError, match="without a prime factor above degree"):
        run({"name": "lmt", "step_size": 0.1}, topology={"graph": "base", "agents": 11})
