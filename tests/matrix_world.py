"""One small least-squares problem, as a scenario and as dense matrices written from scratch."""

import math
from collections import Counter
from pathlib import Path

import networkx as nx
import numpy as np

import gossipnet
from gossipnet import draws
from gossipnet.algorithms import METHODS, find_method
from gossipnet.topology import TopologyTable, build_topology

ASYNCHRONOUS = [name for name in METHODS if issubclass(find_method(name), gossipnet.AsyncAlgorithm)]
IN_ROUNDS = [name for name in METHODS if name not in ASYNCHRONOUS]
N, D, ROWS, SEED, L2 = 6, 4, 12, 3, 0.3
SIGMAS = [0.1, 0.2, 0.4, 0.8, 1.6, 3.2]

_random = np.random.default_rng(0)
FEATURES = _random.normal(size=(N, ROWS, D)) * _random.uniform(0.5, 1, size=(N, 1, D))
TARGETS = np.einsum("ird,id->ir", FEATURES, 1 + _random.normal(size=(N, D)))
TARGETS += 0.3 * _random.normal(size=(N, ROWS))
HESSIANS = np.einsum("ird,ire->ide", FEATURES, FEATURES) / ROWS + L2 * np.eye(D)
OFFSETS = np.einsum("ird,ir->id", FEATURES, TARGETS) / ROWS
OPTIMUM = np.linalg.solve(HESSIANS.sum(axis=0), OFFSETS.sum(axis=0))

_RING = [(i, (i + 1) % N) for i in range(N)]
GRAPH = nx.Graph([*_RING, (0, 2), (0, 3)])
TREE = nx.Graph([(0, 1), (0, 2), (0, 3), (3, 4), (4, 5)])
DIGRAPH = nx.DiGraph([*_RING, (0, 2), (0, 3), (4, 2)])


def run(algorithms, rounds, graph=GRAPH, noise=SIGMAS, runtime="vector", **changes):
    """Run `algorithms`, a dict from label to table, on the problem."""
    scenario = {
        "seed": SEED,
        "rounds": rounds,
        "evaluate_every": rounds,
        "data": {"source": (FEATURES.reshape(-1, D), TARGETS.ravel()), "partition": "contiguous"},
        "problem": {"loss": "least-squares", "l2": L2, "noise": noise},
        "topology": {"graph": graph},
        "algorithm": [{"name": label, "label": label} | own for label, own in algorithms.items()],
    }
    for key, value in changes.items():
        scenario[key] = scenario.get(key, {}) | value if isinstance(value, dict) else value
    return gossipnet.run(scenario, runtime=runtime, out=None)


def pair_means(n, seed, round):
    """The matrix that gives each agent the mean of its pair in a round of NoLoCo."""
    ring = build_topology(TopologyTable.parse({"agents": n}), seed=seed, folder=Path())
    linked = (
        ring.in_random_pairs(draws.stream(seed, 0, "pairs")).graph(round).matrix().toarray() > 0
    )
    assert (
        (linked == linked.T).all() and linked.sum() == n + n // 2 * 2 and linked.sum(1).max() == 2
    )
    return linked / linked.sum(1, keepdims=True)


def top_two(M):
    return np.where(np.abs(M) >= np.sort(np.abs(M))[:, [-2]], M, 0)


class World:
    """Row i of a matrix belongs to agent i. Only the random numbers come from gossipnet."""

    def __init__(self, graph=GRAPH, batch=2):
        self.links = nx.to_numpy_array(graph, nodelist=range(N)).T  # receiver by sender
        self.degrees = self.links.sum(axis=1, keepdims=True)
        reach = self.links + np.eye(N)
        self.A = reach / reach.sum(axis=0)
        if graph.is_directed():
            self.W = reach / (1 + self.degrees)
        else:
            half = self.links / (1 + np.maximum(self.degrees, self.degrees.T)) / 2
            self.W = half + np.diag(1 - half.sum(axis=1))
        self.r = math.sqrt(max(0, 1 - np.linalg.norm(self.W - 1 / N, 2) ** 2))
        self.zero = np.zeros((N, D))
        self.batches = np.broadcast_to(batch, N)
        self.round, self.samples, self._used = 0, 0, Counter()

    def rounds(self, count):
        for self.round in range(1, count + 1):
            yield self.round

    def _next(self, purpose):
        self._used[purpose, self.round] += 1
        index = self._used[purpose, self.round] - 1
        return draws.stream(SEED, 0, purpose), draws.counter(self.round, index)

    def coin(self):
        stream, counter = self._next("common")
        return draws.uniform(stream, [0], counter)[0, 0]

    def pairs(self, round):
        return pair_means(N, SEED, round)

    def own_coins(self):
        stream, counter = self._next("own")
        return draws.uniform(stream, range(N), counter)[:, 0]

    def oracle(self, sizes):
        """Draw one sample, and return the function from X to its gradients on that sample."""
        stream, counter = self._next("sample")

        def one(i, x, size):
            if size == 0:
                return np.zeros(D)
            rows = draws.row_numbers(stream, i, counter, size, ROWS)
            noise = draws.normal(stream, [i], counter, D)[0] * SIGMAS[i] / math.sqrt(D * size)
            a, b = FEATURES[i, rows], TARGETS[i, rows]
            self.samples += size
            return a.T @ (a @ x - b) / size + L2 * x + noise

        sizes = np.broadcast_to(sizes, N)
        return lambda X: np.array([one(i, X[i], int(sizes[i])) for i in range(N)])

    def G(self, X):
        return self.oracle(self.batches)(X)

    def probe(self):
        return np.sqrt(np.var([self.oracle(1)(self.zero) for _ in range(50)], 0, ddof=1).sum(1))

    def fastmix(self, Z, R):
        t, P = (1 - self.r) / (1 + self.r), Z
        for _ in range(R):
            Z, P = (1 + t) * self.W @ Z - t * P, Z
        return Z

    def power(self, Z, R):
        return np.linalg.matrix_power(self.W, R) @ Z
