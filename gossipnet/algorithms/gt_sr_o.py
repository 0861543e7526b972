import numpy as np

from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import CHANGING_W, TrackedGossip, TwoBatchSizes, filled
from gossipnet.algorithms.pieces.mixing import fastmix
from gossipnet.algorithms.pieces.updates import moved, sarah, tracked


class GTSRO(TwoBatchSizes, TrackedGossip):
    """ProxGT-SR-O: GT-SA on the SARAH estimate v.

        y <- W^R (y + v - v_prev);  x <- W^R prox(x - a y)

    Rounds 1, q + 1, ... take a large batch. The others set v <- v + g(x) - g(x_prev) on a small
    one. It assumes what GT-SA does.
    """

    paper = (
        "A Stochastic Proximal Gradient Framework for Decentralized Non-Convex Composite "
        "Optimization: Topology-Independent Sample Complexity and Communication Efficiency"
    )
    rowwise = True
    tolerates = CHANGING_W
    proximal = True

    accelerated: bool = False
    """FastMix if true, else plain powers of W."""

    async def start(self, agent: Agent) -> State:
        zero = np.zeros_like(agent.x0)
        return State(x=agent.x0, y=zero, g=zero, x_prev=agent.x0)

    async def step(self, agent: Agent, s: State) -> State:
        a, R = self.rate(agent), filled(self.gossip_rounds)
        b, q = filled(self.small_batch_size), filled(self.refresh_every)
        refresh = (agent.round - 1) % q == 0
        v = agent.gradient(s.x) if refresh else sarah(agent, s.g, s.x, s.x_prev, b)
        y = await fastmix(agent, tracked(s.y, v, s.g), R, self.accelerated)
        x = await fastmix(agent, agent.prox(moved(s.x, a, y), a), R, self.accelerated)
        return State(x=x, y=y, g=v, x_prev=s.x)
