"""Every method as a recursion on dense matrices, in its published form where the code has another.

Each function takes a World and the number of rounds, and returns the final models.
"""

import math

import numpy as np
from matrix_world import OFFSETS, ROWS, D, N, top_two

A, Q, S, R, BETA, SMALL, PERIOD = 0.04, 3, 0.7, 2, 0.6, 3, 4
P, OWN, GAMMA, PENALTY, MU = 0.3, 0.6, 0.4, 0.25, 0.8
I = np.eye(N)  # noqa: E741

FORMS = {}
SETTINGS = {}


def form(name, **settings):
    """Register a recursion, with the settings that make the method follow it."""

    def register(function):
        FORMS[name] = function
        SETTINGS[name] = ({} if name == "gossip" else {"step_size": A, "batch_size": 2}) | settings
        return function

    return register


def local(w, X, correction=0, a=A):
    for _ in range(Q):
        X = X - a * (w.G(X) + correction)
    return X


def sarah(w, V, X, X_prev, index):
    if index % PERIOD == 0:
        return w.G(X)
    g = w.oracle(SMALL)
    return V + g(X) - g(X_prev)


@form("gossip")
def gossip(w, T):
    w.samples += N * ROWS
    return w.power(OFFSETS, T)


@form("dsgd")
def dsgd(w, T, rate=lambda t: A):
    X = w.zero
    for t in w.rounds(T):
        X = w.W @ (X - rate(t) * w.G(X))
    return X


@form("qg-dsgdm", momentum=BETA, buffer_momentum=MU)
def qg_dsgdm(w, T):
    X = M = w.zero
    for _ in w.rounds(T):
        new = w.W @ (X - A * (BETA * M + w.G(X)))
        X, M = new, MU * M + (1 - MU) * (X - new) / A
    return X


@form("dsgt")
def dsgt(w, T, tracker_matrix=None):
    X = w.zero
    Y = G = w.G(X)
    for _ in w.rounds(T):
        X = w.W @ (X - A * Y)
        G, G_prev = w.G(X), G
        Y = (w.W if tracker_matrix is None else tracker_matrix) @ Y + G - G_prev
    return X


@form("push-pull")
def push_pull(w, T):
    return dsgt(w, T, w.A)


@form("dsmt")
def dsmt(w, T):
    u = 1 / (1 + w.r)
    b = math.sqrt(u)
    X = Xl = w.zero
    Y = Yl = Z = (1 - b) * w.G(X)
    for _ in w.rounds(T):
        X, Xl = (1 + u) * w.W @ (X - A * Y) - u * (Xl - A * Y), X - A * Y
        Z, Z_prev = b * Z + (1 - b) * w.G(X), Z
        K = Y + Z - Z_prev
        Y, Yl = (1 + u) * w.W @ K - u * (Yl + Z - Z_prev), K
    return X


@form("extra")
@form("pg-extra")
def extra(w, T):
    X = w.zero
    X_prev = G_prev = None
    for t in w.rounds(T):
        G = w.G(X)
        new = w.W @ X - A * G if t == 1 else (I + w.W) @ (X - X_prev / 2) - A * (G - G_prev)
        X, X_prev, G_prev = new, X, G
    return X


def two_term(w, T, V, first, estimate=None):
    X = X_prev = G_prev = w.zero
    for t in w.rounds(T):
        G = estimate(w, G_prev, X, X_prev, t - 1) if estimate else w.G(X)
        X, X_prev, G_prev = (first if t == 1 else V) @ (2 * X - X_prev - A * (G - G_prev)), X, G
    return X


@form("exact-diffusion")
def exact_diffusion(w, T):
    return two_term(w, T, (I + w.W) / 2, (I + w.W) / 2)


@form("nids")
def nids(w, T):
    return two_term(w, T, (I + w.W) / 2, I)


@form("d-spider-sfo", small_batch_size=SMALL, refresh_every=PERIOD)
def d_spider_sfo(w, T):
    return two_term(w, T, w.W, w.W, sarah)


@form("lmt", local_steps=Q, outer_step_size=S)
def lmt(w, T, rate=lambda t: A):
    u = 1 / (1 + w.r)
    b = math.sqrt(u)
    X = Xl = Z = C = C_prev = w.zero
    for t in w.rounds(T):
        a = rate(t)
        Z = b * Z + (1 - b) * ((X - local(w, X, C, a)) / (a * Q) - C)
        Y, Yl = Z + C, Z + C_prev
        C, C_prev = C - Y + (1 + u) * w.W @ Y - u * Yl, C
        half, half_l = X - Q * S * a * Y, Xl - Q * S * a * Y
        X, Xl = (1 + u) * w.W @ half - u * half_l, half
    return X


@form("local-dsgd", local_steps=Q)
def local_dsgd(w, T):
    X = w.zero
    for _ in w.rounds(T):
        X = w.W @ local(w, X)
    return X


@form("pd-sgdm", local_steps=Q, momentum=BETA)
def pd_sgdm(w, T):
    X = M = w.zero
    for _ in w.rounds(T):
        for _ in range(Q):
            M = BETA * M + w.G(X)
            X = X - A * M
        X = w.W @ X
    return X


@form("k-gt", local_steps=Q, outer_step_size=S)
def k_gt(w, T):
    X = C = w.zero
    for _ in w.rounds(T):
        Z = (X - local(w, X, C)) / (Q * A)
        X, C = w.W @ (X - S * Q * A * Z), C - Z + w.W @ Z
    return X


@form("led", local_steps=Q)
def led(w, T):
    X = Y = w.zero
    for _ in w.rounds(T):
        U = X
        for _ in range(Q):
            U = U - A * w.G(U) - Y / Q
        X = w.W @ U
        Y = Y + U - X
    return X


def tracked_steps(w, X, Y, G):
    for _ in range(Q):
        X = X - A * Y
        G, G_prev = w.G(X), G
        Y = Y + G - G_prev
    return X, Y, G


@form("lsgt", local_steps=Q)
def lsgt(w, T):
    X = w.zero
    Y = G = w.G(X)
    for _ in w.rounds(T):
        X, Y, G = tracked_steps(w, w.W @ X, w.W @ Y, G)
    return X


@form("flexgt", local_steps=Q, gossip_rounds=R)
def flexgt(w, T):
    X = w.zero
    Y = G = w.G(X)
    for _ in w.rounds(T):
        X, Y, G = tracked_steps(w, X, Y, G)
        X, Y = w.power(X, R), w.power(Y, R)
    return X


@form("proxskip", gossip_probability=P)
def proxskip(w, T):
    X = Y = w.zero
    for _ in w.rounds(T):
        U = X - A * w.G(X) - Y
        X = (U + w.W @ U) / 2 if w.coin() < P else U
        Y = Y + P * (U - X)
    return X


@form("admm", local_steps=Q, penalty=PENALTY)
def admm(w, T):
    X = duals = w.zero
    for _ in w.rounds(T):
        midpoints = (w.degrees * X + w.links @ X) / 2
        for _ in range(Q):
            X = X - A * (w.G(X) + duals) + 2 * A * PENALTY * midpoints
            X = X / (1 + 2 * A * PENALTY * w.degrees)
        duals = duals + PENALTY * (w.degrees * X - w.links @ X)
    return X


def track_then_step(w, T, mix, estimate, rounds=R):
    X = X_prev = Y = V = w.zero
    for t in w.rounds(T):
        V, V_prev = estimate(w, V, X, X_prev, t - 1), V
        Y = mix(Y + V - V_prev, rounds)
        X, X_prev = mix(X - A * Y, rounds), X
    return X


def minibatch(w, V, X, X_prev, index):
    return w.G(X)


@form("d-nss", gossip_rounds=R, batch_size=8)
def d_nss(w, T, estimate=minibatch):
    sigmas = w.probe()
    w.batches = np.maximum(1, np.round(8 * sigmas / sigmas.mean()))
    return track_then_step(w, T, w.fastmix, estimate)


@form(
    "d-nss-vr",
    gossip_rounds=R,
    batch_size=8,
    small_batch_size=SMALL,
    refresh_probability=P,
    update_probability=OWN,
)
def d_nss_vr(w, T):
    def estimate(w, V, X, X_prev, index):
        if index == 0 or w.coin() < P:
            return w.G(X)
        g = w.oracle(SMALL * (w.own_coins() < OWN))
        return V + (g(X) - g(X_prev)) / OWN

    return d_nss(w, T, estimate)


@form("gt-sa", gossip_rounds=R)
def gt_sa(w, T):
    return track_then_step(w, T, w.power, minibatch)


@form("gt-sr-o", gossip_rounds=R, small_batch_size=SMALL, refresh_every=PERIOD)
def gt_sr_o(w, T):
    return track_then_step(w, T, w.power, sarah)


@form("gt-hsgd", small_batch_size=SMALL, momentum=BETA)
def gt_hsgd(w, T):
    def hybrid(w, V, X, X_prev, index):
        if index == 0:
            return w.G(X)
        g = w.oracle(SMALL)
        fresh = g(X)
        return BETA * fresh + (1 - BETA) * (V + fresh - g(X_prev))

    return track_then_step(w, T, w.power, hybrid, rounds=1)


@form("detag", gossip_rounds=R)
def detag(w, T):
    X = Y = G = w.zero
    for _ in w.rounds(T):
        G, G_prev = w.oracle(R * w.batches)(X), G
        X, Y = w.fastmix(X - A * Y, R), w.fastmix(Y, R) + G - G_prev
    return X


@form("mg-dsgd", gossip_rounds=R)
def mg_dsgd(w, T):
    X = w.zero
    for _ in w.rounds(T):
        X = w.fastmix(X - A * w.oracle(R * w.batches)(X), R)
    return X


@form("d-get", small_batch_size=SMALL, refresh_every=PERIOD)
def d_get(w, T):
    X = w.zero
    Y = V = w.G(X)
    for t in w.rounds(T):
        X, X_prev = w.W @ X - A * Y, X
        V, V_prev = sarah(w, V, X, X_prev, t), V
        Y = w.W @ Y + V - V_prev
    return X


@form("choco-sgd", codec={"name": "top-k", "count": 2}, consensus_step_size=GAMMA)
def choco_sgd(w, T):
    X = H = w.zero
    for _ in w.rounds(T):
        X = X - A * w.G(X)
        H = H + top_two(X - H)
        X = X + GAMMA * (w.W - I) @ H
    return X


@form("beer", codec={"name": "top-k", "count": 2}, consensus_step_size=GAMMA)
def beer(w, T):
    X = H = K = w.zero
    Y = G = w.G(X)
    for _ in w.rounds(T):
        X = X + GAMMA * (w.W - I) @ H - A * Y
        H = H + top_two(X - H)
        G, G_prev = w.G(X), G
        Y = Y + GAMMA * (w.W - I) @ K + G - G_prev
        K = K + top_two(Y - K)
    return X


@form("sgp")
def sgp(w, T):
    U, mass = w.zero, np.ones((N, 1))
    for _ in w.rounds(T):
        U, mass = w.A @ (U - A * w.G(U / mass)), w.A @ mass
    return U / mass


@form("push-diging")
def push_diging(w, T):
    U, mass = w.zero, np.ones((N, 1))
    Y = G = w.G(U)
    for _ in w.rounds(T):
        U, mass = w.A @ (U - A * Y), w.A @ mass
        G, G_prev = w.G(U / mass), G
        Y = w.A @ Y + G - G_prev
    return U / mass


@form("relaysum")
def relaysum(w, T):
    """No relays: a model from h hops away is h - 1 rounds old, and x0 = 0 stands in until then."""
    hops = sum(np.linalg.matrix_power(w.links + I, power) == 0 for power in range(N))
    X, history = w.zero, [w.zero] * N
    for _ in w.rounds(T):
        history.append(X - A * w.G(X))
        delayed = [[history[-max(hops[i, j], 1)][j] for j in range(N)] for i in range(N)]
        X = np.mean(delayed, axis=1)
    return X


@form("allreduce-sgd")
@form("centralized-sgd")
def centralized_sgd(w, T):
    x = np.zeros(D)
    for _ in w.rounds(T):
        x = x - A * w.G(w.zero + x).mean(axis=0)
    return w.zero + x


@form("diloco", local_steps=Q, outer_step_size=S, outer_momentum=BETA, optimizer="none")
def diloco(w, T):
    theta, m = np.zeros(D), np.zeros(D)
    for _ in w.rounds(T):
        delta = theta - local(w, w.zero + theta).mean(axis=0)
        m = BETA * m + delta
        theta = theta - S * (delta + BETA * m)
    return w.zero + theta


@form("noloco", local_steps=Q, outer_step_size=S, outer_momentum=BETA, optimizer="none")
def noloco(w, T):
    """As its authors write it, with the mean move and the pull apart."""
    theta = M = w.zero
    for t in w.rounds(T):
        pairs = w.pairs(t)
        M = BETA * M + S * pairs @ (local(w, theta) - theta) + S * (pairs @ theta - theta)
        theta = theta + M
    return theta


@form("dadam", optimizer="none", overlap=False)
def dadam(w, T):
    """test_torch_methods.py has it with Adam."""
    X = w.zero
    for _ in w.rounds(T):
        X = w.W @ X - A * w.G(X)
    return X


@form("fedavg", local_steps=Q, outer_step_size=S)
def fedavg(w, T):
    x = np.zeros(D)
    for _ in w.rounds(T):
        x = x + S * (local(w, w.zero + x) - x).mean(axis=0)
    return w.zero + x


@form("scaffold", local_steps=Q, outer_step_size=S)
def scaffold(w, T):
    x, server, clients = np.zeros(D), np.zeros(D), w.zero
    for _ in w.rounds(T):
        U = local(w, w.zero + x, server - clients)
        new = clients - server + (x - U) / (Q * A)
        x, server, clients = x + S * (U - x).mean(0), server + (new - clients).mean(0), new
    return w.zero + x
