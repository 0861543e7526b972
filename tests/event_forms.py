"""The asynchronous methods as plain event simulations, on the problem of matrix_world.

Only the random numbers come from gossipnet. Links have a latency each, and no limit on their rate.
"""

import itertools
import math
from functools import partial

import numpy as np
from matrix_world import FEATURES, L2, ROWS, SEED, SIGMAS, TARGETS, D, N, World

from gossipnet import draws

A, BATCH, Q, K = 0.05, 2, 3, 4
SECONDS = [0.00101, 0.00237, 0.00079, 0.00411, 0.00163, 0.00823]
"""Of a sample, at each agent."""
SERVER = N


def latency(i, j):
    return 0.002 + 0.00137 * min(i, j) + 0.00053 * max(i, j)


class Simulation:
    def __init__(self, graph, drop=0.0):
        world = World(graph)
        self.W, self.drop = world.W, drop
        self.out = [np.flatnonzero(world.links[:, i]).tolist() for i in range(N)]
        self.x = np.zeros((N + 1, D))
        self.now, self.agenda, self.order = 0.0, [], itertools.count()
        self.steps, self.draws, self.sent = [0] * N, [0] * N, {}
        self.updates, self.bytes, self.staleness = [0] * N, 0, []

    def at(self, delay, origin, action):
        self.agenda.append((self.now + delay, origin, next(self.order), action))

    def run(self, rounds):
        while sum(self.updates) < rounds * N:
            event = min(self.agenda)
            self.agenda.remove(event)
            self.now = event[0]
            event[3]()
        return self

    def send(self, i, j, numbers, arrive, receiver_misses=None, sender_misses=None):
        count = self.sent[i, j] = self.sent.get((i, j), -1) + 1
        self.bytes += 8 * numbers
        chance = draws.uniform(draws.stream(SEED, 0, "drop"), [i * (N + 1) + j], count)[0, 0]
        if chance >= self.drop:
            self.at(latency(i, j), i, arrive)
            return
        for trips, miss in ((1, receiver_misses), (2, sender_misses)):
            if miss:
                self.at(max(trips * latency(i, j), [*SECONDS, min(SECONDS)][i]), i, miss)

    def descent(self, i, x, steps):
        """The gradients along so many steps."""
        self.steps[i] += 1
        stream, gradients = draws.stream(SEED, 0, "sample"), []
        for step in range(steps):
            counter = draws.counter(self.steps[i], step)
            rows = draws.row_numbers(stream, i, counter, BATCH, ROWS)
            noise = draws.normal(stream, [i], counter, D)[0] * SIGMAS[i] / math.sqrt(D * BATCH)
            a, b = FEATURES[i, rows], TARGETS[i, rows]
            gradients.append(a.T @ (a @ x - b) / BATCH + L2 * x + noise)
            x = x - A * gradients[-1]
        return gradients

    def compute(self, i, x, steps, finish):
        """`finish` gets the sum of the gradients."""
        total, before = sum(self.descent(i, x, steps)), sum(self.updates)

        def end():
            self.staleness.append(sum(self.updates) - before)
            self.updates[i] += 1
            finish(total)

        self.at(SECONDS[i] * (steps * BATCH), i, end)

    def uniform(self, i):
        self.draws[i] += 1
        return draws.uniform(draws.stream(SEED, 0, "own"), [i], self.draws[i])[0, 0]

    def peer(self, i):
        return self.out[i][int(self.uniform(i) * len(self.out[i]))]

    def period(self, i):
        return np.mean([latency(i, j) for j in self.out[i]])

    def take_turns(self, i, turn):
        """`turn(ended)` begins a computation, and calls `ended` after it."""
        began = self.now

        def ended():
            rest = began + self.period(i) - self.now
            if rest > 0:
                self.at(rest, i, lambda: self.take_turns(i, turn))
            else:
                self.take_turns(i, turn)

        turn(i, ended)


def ad_psgd(sim):
    x, partner, served, ahead = sim.x, {}, set(), set()

    def work(i):
        def finish(g):
            x[i] -= A * g
            if i in partner:
                ahead.add(i)
            else:
                ask(i)
                work(i)

        sim.compute(i, x[i].copy(), 1, finish)

    def ask(i):
        j = partner[i] = sim.peer(i)
        served.discard(i)
        offered = x[i].copy()
        sim.send(i, j, D, lambda: answer(j, i, offered), None, lambda: settle(i, 0))

    def answer(j, i, offered):
        if j in partner and (j in served or (partner[j] == i and i > j)):
            sim.send(j, i, 0, lambda: settle(i, 0), lambda: settle(i, 0))
            return
        move = (offered - x[j]) / 2
        x[j] += move
        served.add(j)
        sim.send(j, i, D, lambda: settle(i, move), lambda: settle(i, 0))

    def settle(i, move):
        x[i] -= move
        del partner[i]
        if i in ahead:
            ahead.remove(i)
            ask(i)
            work(i)

    for i in range(N):
        work(i)


def async_push_sum(sim):
    mass = np.hstack([np.zeros((N, D)), np.ones((N, 1))])
    pushed, taken = np.zeros((2, N, *mass.shape))
    unanswered, resting_until, busy = np.zeros((N, N), int), [0.0] * N, set()

    def hear(i, j, total=None):
        if total is not None:
            mass[i] += total - taken[i, j]
            taken[i, j] = total
        sim.x[i] = mass[i, :-1] / mass[i, -1]
        unanswered[i, j] = 0
        try_turn(i)

    def try_turn(i):
        if i in busy or sim.now < resting_until[i] or unanswered[i, sim.out[i]].min() >= 2:
            return
        busy.add(i)
        resting_until[i] = sim.now + sim.period(i)
        sim.at(sim.period(i), i, lambda: try_turn(i))
        sim.compute(i, sim.x[i].copy(), 1, lambda g: finish(i, g))

    def finish(i, g):
        mass[i, :-1] -= A * g
        share = mass[i] / (2 * len(sim.out[i])) * (mass[i, -1] >= 0.25)
        for j in [j for j in sim.out[i] if unanswered[i, j] < 2]:
            mass[i] -= share
            total = pushed[i, j] + share
            pushed[i, j] = total
            unanswered[i, j] += i in sim.out[j]
            numbers = (D + 1) * bool(share[-1] or sim.drop)
            sim.send(i, j, numbers, partial(hear, j, i, total), partial(hear, j, i))
        sim.x[i] = mass[i, :-1] / mass[i, -1]
        busy.remove(i)
        try_turn(i)

    for i in range(N):
        try_turn(i)


def r_fast(sim):
    z, old, rho = np.zeros((3, N, D))
    newest, seen = [{} for _ in range(N)], np.zeros((N, N, D))

    def turn(i, ended):
        v = sim.x[i] - A * z[i]
        x = sum(sim.W[i, j] * newest[i].get(j, [v])[0] for j in range(N))

        def finish(g):
            for j, (_, total) in newest[i].items():
                z[i] += total - seen[i, j]
                seen[i, j] = total
            z[i] = (z[i] + g - old[i]) / (len(sim.out[i]) + 1)
            rho[i] += z[i]
            sim.x[i], old[i], letter = x, g, {i: (v, rho[i].copy())}
            for j in sim.out[i]:
                sim.send(i, j, 2 * D, lambda j=j: newest[j].update(letter))
            ended()

        sim.compute(i, x, 1, finish)

    for i in range(N):
        sim.take_turns(i, turn)


def gossip_learning(sim):
    x, age, training, has_news = sim.x, [0] * N, set(), set()

    def train(i):
        def finish(total):
            x[i] -= A * total
            age[i] += Q
            training.remove(i)
            if i in has_news:
                train(i)

        training.add(i)
        has_news.discard(i)
        sim.compute(i, x[i].copy(), Q, finish)

    def merge(i, theirs, their_age):
        share = their_age / (age[i] + their_age) if age[i] + their_age else 0.5
        x[i] = (1 - share) * x[i] + share * theirs
        age[i] = max(age[i], their_age)
        has_news.add(i)
        if i not in training:
            train(i)

    def period(i):
        return max(sim.period(i), Q * BATCH * SECONDS[i]) * (0.5 + sim.uniform(i))

    def push(i):
        j, letter = sim.peer(i), (x[i].copy(), age[i])
        sim.send(i, j, D + 1, lambda: merge(j, *letter))
        sim.at(period(i), i, lambda: push(i))

    for i in range(N):
        sim.at(period(i), i, lambda i=i: push(i))
        train(i)


def fedbuff(sim):
    versions, buffer = [np.zeros(D)], []

    def work(i, version):
        def finish(total):
            sim.send(i, SERVER, D + 1, lambda: take(i, -A * total, version), None, lambda: ask(i))

        sim.compute(i, versions[version], Q, finish)

    def ask(i):
        sim.send(i, SERVER, 0, lambda: answer(i), None, lambda: ask(i))

    def take(i, move, version):
        buffer.append(move / math.sqrt(len(versions) - version))
        if len(buffer) == K:
            versions.append(versions[-1] + np.mean(buffer, 0))
            buffer.clear()
            sim.x[:] = versions[-1]
        answer(i)

    def answer(i):
        version = len(versions) - 1
        sim.send(SERVER, i, D + 1, lambda: work(i, version), lambda: ask(i))

    for i in range(N):
        work(i, 0)


FORMS = {
    "ad-psgd": (ad_psgd, {}),
    "async-push-sum": (async_push_sum, {}),
    "r-fast": (r_fast, {}),
    "gossip-learning": (gossip_learning, {"local_steps": Q, "weigh_by_age": True}),
    "fedbuff": (fedbuff, {"local_steps": Q, "buffer_size": K}),
}


def network(graph):
    pairs = [*graph.edges, *((i, SERVER) for i in range(N))]
    links = [
        {"between": [i, "server" if j == SERVER else j], "latency": f"{latency(i, j)!r}s"}
        for i, j in pairs
    ]
    agents = [{"id": i, "compute": f"{seconds}s"} for i, seconds in enumerate(SECONDS)]
    return {"transport": "ideal", "bandwidth": "unlimited", "link": links, "agent": agents}
