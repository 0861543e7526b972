import numpy as np

from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import CHANGING_W, moved
from gossipnet.algorithms.pieces.local import TwoStepSizes
from gossipnet.algorithms.pieces.tracking import tracked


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
        rate = self.rate(agent)
        progress = s.x - agent.descend(s.x, rate, self.local_steps, s.c)
        z = progress / (self.local_steps * rate)
        x, mixed_z = await agent.mix(moved(s.x, self.outer_step_size, progress), z)
        return State(x=x, c=tracked(s.c, mixed_z, z))
