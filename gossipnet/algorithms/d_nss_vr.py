import math
from typing import Any

import numpy as np

from gossipnet.agent import Agent, Allocation, BatchSize, State
from gossipnet.algorithms.pieces.base import FIXED_W, Fraction, MultiGossip, filled
from gossipnet.algorithms.pieces.mixing import fastmix
from gossipnet.algorithms.pieces.updates import reservoir


def theorem_sampling(n: int, total: float) -> dict[str, Any]:
    """Theorem 4.2's b, q and p, for large batches that add up to `total`."""
    root = math.sqrt(total)
    small = math.ceil(root / n)
    return {
        "small_batch_size": small,
        "update_probability": root / (small * n),
        "refresh_probability": root / (root + total),
    }


class DNSSVR(MultiGossip):
    """D-NSS with variance reduction. Line numbers are those of the paper's Algorithm 3.

    The state's names, the assumptions and the departures are those of D-NSS. Besides, lines 1 to 4
    are round 1: they are lines 9, 10, 20 and 21 with s and y starting at 0.

    b, p and q default to Theorem 4.2's values for the large batches. With `epsilon` their sum is
    known only at the start, and costs one more sum over the graph.
    """

    paper = "Decentralized Non-convex Stochastic Optimization with Heterogeneous Variance"
    rowwise = True
    tolerates = FIXED_W
    tunable = ("small_batch_size", "refresh_probability")
    variance_factor = 64.0  # The theorem states 32, but its proof needs 64.

    batch_size: BatchSize = 32
    """The mean over agents of B_i."""
    allocation: Allocation = "node-specific"
    """How the samples are shared among the agents."""
    small_batch_size: BatchSize | None = None
    """b, the batch of a recursive update."""
    refresh_probability: Fraction | None = None
    """p, the chance that a round takes the large batches."""
    update_probability: Fraction | None = None
    """q, the chance that an agent updates its estimate in any other round."""

    def derived(self, n: int, lam: float, rounds: int) -> dict[str, Any]:
        if self.batch_size == "full":
            sampling = self.unset(
                small_batch_size="full", update_probability=1.0, refresh_probability=0.1
            )
        elif self.epsilon is None:
            sampling = self.unset(**theorem_sampling(n, n * self.batch_size))
        else:
            sampling = {}
        return super().derived(n, lam, rounds) | sampling

    def b_p_q(self, state: State) -> tuple[BatchSize, float, float]:
        """Each is its field, unless it had to wait for the batches and `start` has set it."""
        b = self.small_batch_size or state.small_batch_size
        p = self.refresh_probability or state.refresh_probability
        q = self.update_probability or state.update_probability
        return b, p, q

    async def start(self, agent: Agent) -> State:
        late = {}
        if None in (self.small_batch_size, self.refresh_probability, self.update_probability):
            total = await agent.total(agent.batch_sizes.astype(np.float64))
            late = self.unset(**theorem_sampling(agent.n, float(total[0, 0])))
        zero = np.zeros_like(agent.x0)
        return State(x=agent.x0, y=zero, g=zero, x_prev=agent.x0, x_sampled=agent.x0, **late)

    async def step(self, agent: Agent, state: State) -> State:
        eta, R = self.rate(agent), filled(self.gossip_rounds)
        b, p, q = self.b_p_q(state)
        x, x_prev, s_prev, y_prev = state.x, state.x_prev, state.y, state.g

        zeta = agent.common_uniform() < p  # line 6
        if zeta or agent.round == 1:  # line 8
            S = agent.sample(agent.batch_sizes)  # lines 1 and 9
            y = agent.gradient(x, S)  # lines 2 and 10
        else:
            omega = agent.uniform() < q  # line 12
            rows = -1 if b == "full" else b  # -1 stands for all of them.
            S = agent.sample(np.where(omega, rows, 0))  # lines 13 and 14
            # Where omega is 0, S is empty: its gradients are 0 and cost nothing, which is line 17.
            y = y_prev + (agent.gradient(x, S) - agent.gradient(x_prev, S)) / q  # line 15
        s = await fastmix(agent, s_prev + (y - y_prev), R, self.accelerated)  # lines 3 and 20
        x_next = await fastmix(agent, x - eta * s, R, self.accelerated)  # lines 4 and 21
        x_out = reservoir(agent, state.x_sampled, x_next)  # Output

        changed = {"x": x_next, "y": s, "g": y, "x_prev": x, "x_sampled": x_out}
        return State(**vars(state) | changed)
