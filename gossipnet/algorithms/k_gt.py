import numpy as np

from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import CHANGING_W, TwoStepSizes
from gossipnet.algorithms.pieces.updates import moved, tracked


class KGT(TwoStepSizes):
    """Gradient tracking with local steps.

        u = Q steps of u <- u - a (g(u) + c), from x;  z = (x - u)/(Q a)
        c <- c - z + W z;  x <- W(x - s Q a z)

    The correction c starts at 0, not at the analysis's value, which needs a global average. Every W
    must be doubly stochastic.
    """

    paper = "Decentralized Gradient Tracking with Local Steps"
    rowwise = True
    tolerates = CHANGING_W
    balanced_digraphs = True

    async def start(self, agent: Agent) -> State:
        return State(x=agent.x0, c=np.zeros_like(agent.x0))

    async def step(self, agent: Agent, s: State) -> State:
        a, Q = self.rate(agent), self.local_steps
        progress = s.x - agent.descend(s.x, a, Q, s.c)
        z = progress / (Q * a)
        x, Wz = await agent.mix(moved(s.x, self.outer_step_size, progress), z)
        return State(x=x, c=tracked(s.c, Wz, z))
