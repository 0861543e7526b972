import numpy as np

from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import LOSSY_W, Momentum, moved
from gossipnet.algorithms.pieces.local import LocalSteps
from gossipnet.algorithms.pieces.schedules import Scheduled


class PDSGDM(LocalSteps, Scheduled):
    """Periodic decentralized momentum SGD: Q steps of m <- beta m + g(x); x <- x - a m, then W x.

    The momentum is undamped, so the effective step is a/(1 - beta). It is never sent or reset.
    Biased, as Local DSGD is.
    """

    paper = "Periodic Stochastic Gradient Descent with Momentum for Decentralized Training"
    rowwise = True
    tolerates = LOSSY_W
    balanced_digraphs = True
    tunable = ("momentum",)

    momentum: Momentum = 0.9
    """beta, the weight of the past in m."""

    async def start(self, agent: Agent) -> State:
        return State(x=agent.x0, m=np.zeros_like(agent.x0))

    async def step(self, agent: Agent, s: State) -> State:
        x, m, rate = s.x, s.m, self.rate(agent)
        for _ in range(self.local_steps):
            m = self.momentum * m
            m += agent.gradient(x)
            x = moved(x, rate, m)
        return State(x=await agent.mix(x), m=m)
