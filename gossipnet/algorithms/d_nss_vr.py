import math
from typing import Any

import numpy as np

from gossipnet.agent import Agent, Array, BatchSize, State
from gossipnet.algorithms.d_nss import DNSS
from gossipnet.algorithms.pieces.base import Fraction
from gossipnet.algorithms.pieces.estimators import gradient_pair


def theorem_sampling(n: int, total: float) -> dict[str, Any]:
    """Theorem 4.2's b, q and p, for large batches that add up to `total`."""
    root = math.sqrt(total)
    small = math.ceil(root / n)
    return {
        "small_batch_size": small,
        "update_probability": root / (small * n),
        "refresh_probability": root / (root + total),
    }


class DNSSVR(DNSS):
    """D-NSS with variance reduction (Algorithm 3). Its gradient estimate v is:

    - in round 1, and then with probability p on a coin common to all, a large batch's gradient;
    - else with probability q on the agent's own coin, v + (g(x) - g(x_prev))/q on a small batch;
    - else unchanged, at no cost.

    b, p and q default to Theorem 4.2's values for the large batches. With `epsilon` their sum is
    known only at the start, and costs one more sum over the graph. It assumes what D-NSS does.
    """

    rowwise = True
    tunable = ("small_batch_size", "refresh_probability")
    variance_factor = 64.0  # The theorem states 32, but its proof needs 64.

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

    async def start(self, agent: Agent) -> State:
        s = await super().start(agent)
        if None in (self.small_batch_size, self.refresh_probability, self.update_probability):
            total = await agent.total(agent.batch_sizes.astype(np.float64))
            vars(s).update(self.unset(**theorem_sampling(agent.n, float(total[0, 0]))))
        return s

    def estimate(self, agent: Agent, s: State) -> Array:
        p = self.refresh_probability or s.refresh_probability
        if agent.common_uniform() < p or agent.round == 1:
            return agent.gradient(s.x)
        b = self.small_batch_size or s.small_batch_size
        q = self.update_probability or s.update_probability
        sizes = np.where(agent.uniform() < q, -1 if b == "full" else b, 0)
        new, old = gradient_pair(agent, s.x, s.x_prev, sizes)
        return s.g + (new - old) / q
