import numpy as np

from gossipnet.agent import Agent, RobustAlgorithm, State
from gossipnet.algorithms.pieces.base import LOSSY_W, LocalSteps, Momentum, Scheduled
from gossipnet.algorithms.pieces.updates import moved


class PDSGDM(LocalSteps, Scheduled, RobustAlgorithm):
    """Periodic decentralized momentum SGD: Q steps of m <- beta m + g(x); x <- x - a m, then W x.

    The momentum is undamped, so the effective step is a/(1 - beta). It is never sent or reset.
    Biased, as Local DSGD is.
    """

    paper = "Periodic Stochastic Gradient Descent with Momentum for Decentralized Training"
    rowwise = True
    tolerates = LOSSY_W
    on_turnover = "continue"
    balanced_digraphs = True
    tunable = ("momentum",)

    momentum: Momentum = 0.9
    """beta, the weight of the past in m."""

    async def start(self, agent: Agent) -> State:
        return State(x=agent.x0, m=np.zeros_like(agent.x0))

    async def step(self, agent: Agent, s: State) -> State:
        a, beta, Q = self.rate(agent), self.momentum, self.local_steps
        x, m = s.x, s.m
        for _ in range(Q):
            m = beta * m
            m += agent.gradient(x)
            x = moved(x, a, m)
        return State(x=await agent.mix(x), m=m)
