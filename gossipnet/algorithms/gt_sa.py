import numpy as np

from gossipnet.agent import Agent, BatchSize, State
from gossipnet.algorithms.pieces.base import CHANGING_W, TrackedGossip, filled
from gossipnet.algorithms.pieces.mixing import fastmix
from gossipnet.algorithms.pieces.updates import moved, tracked


class GTSA(TrackedGossip):
    """ProxGT-SA: y <- W^R (y + g(x) - g_prev);  x <- W^R prox(x - a y).

    Every W must be doubly stochastic, and also fixed and symmetric if `accelerated`.
    """

    paper = (
        "A Stochastic Proximal Gradient Framework for Decentralized Non-Convex Composite "
        "Optimization: Topology-Independent Sample Complexity and Communication Efficiency"
    )
    rowwise = True
    tolerates = CHANGING_W
    proximal = True

    batch_size: BatchSize = 32
    """The large batch (B); under an `allocation`, its mean over agents."""
    accelerated: bool = False
    """FastMix if true, else plain powers of W."""

    async def start(self, agent: Agent) -> State:
        zero = np.zeros_like(agent.x0)
        return State(x=agent.x0, y=zero, g=zero, x_prev=agent.x0)

    async def step(self, agent: Agent, s: State) -> State:
        a, R = self.rate(agent), filled(self.gossip_rounds)
        g = agent.gradient(s.x)
        y = await fastmix(agent, tracked(s.y, g, s.g), R, self.accelerated)
        x = await fastmix(agent, agent.prox(moved(s.x, a, y), a), R, self.accelerated)
        return State(x=x, y=y, g=g, x_prev=s.x)
