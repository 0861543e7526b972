from typing import Annotated, Any

import numpy as np
from pydantic import Field

from gossipnet.agent import Agent, BatchSize, State
from gossipnet.algorithms.pieces.base import CHANGING_W, Count, TrackedGossip, filled, root_of_batch
from gossipnet.algorithms.pieces.mixing import fastmix
from gossipnet.algorithms.pieces.updates import gradient_pair, moved, tracked


class GTHSGD(TrackedGossip):
    """GT-SA on the hybrid (STORM) estimate v <- g(x) + (1 - beta)(v - g(x_prev)).

        y <- W^R (y + v - v_prev);  x <- W^R (x - a y)

    Only round 1 takes the large batch. It assumes what GT-SA does.
    """

    paper = "A Hybrid Variance-Reduced Method for Decentralized Stochastic Non-Convex Optimization"
    rowwise = True
    tolerates = CHANGING_W
    tunable = ("small_batch_size", "momentum")

    batch_size: BatchSize = 32
    """The large batch (B); under an `allocation`, its mean over agents."""
    gossip_rounds: Count = 1
    """Phases per gossip (R). The paper has 1."""
    accelerated: bool = False
    """FastMix if true, else plain powers of W."""
    small_batch_size: BatchSize | None = None
    """The batch of a recursive update (b): by default sqrt(batch_size), or "full" if that is."""
    momentum: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The paper's beta, which weighs the fresh gradient: 1 forgets the past, and 0 is SARAH."""

    def derived(self, n: int, lam: float, rounds: int) -> dict[str, Any]:
        defaults = self.unset(small_batch_size=root_of_batch(self.batch_size))
        return super().derived(n, lam, rounds) | defaults

    async def start(self, agent: Agent) -> State:
        zero = np.zeros_like(agent.x0)
        return State(x=agent.x0, y=zero, g=zero, x_prev=agent.x0)

    async def step(self, agent: Agent, s: State) -> State:
        a, R = self.rate(agent), filled(self.gossip_rounds)
        b, beta = filled(self.small_batch_size), self.momentum
        if agent.round == 1:
            v = agent.gradient(s.x)
        else:
            g, g_prev = gradient_pair(agent, s.x, s.x_prev, b)
            v = g + (1 - beta) * (s.g - g_prev)
        y = await fastmix(agent, tracked(s.y, v, s.g), R, self.accelerated)
        x = await fastmix(agent, moved(s.x, a, y), R, self.accelerated)
        return State(x=x, y=y, g=v, x_prev=s.x)
