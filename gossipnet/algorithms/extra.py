import numpy as np

from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import FIXED_W, Method
from gossipnet.algorithms.pieces.updates import moved


class EXTRA(Method):
    """EXTRA with (I + W)/2 as its second matrix, in primal-dual form.

        x <- W x - a g(x) - y;  y <- y + (x - W x)/2, both from the old x

    W must be fixed and symmetric. The step must shrink as W's least eigenvalue nears -1.
    """

    paper = "EXTRA: An Exact First-Order Algorithm for Decentralized Consensus Optimization"
    rowwise = True
    tolerates = FIXED_W

    async def start(self, agent: Agent) -> State:
        return State(x=agent.x0, y=np.zeros_like(agent.x0))

    async def step(self, agent: Agent, s: State) -> State:
        u = moved(s.x, self.step_size, agent.gradient(s.x))
        u -= s.y
        pull = await agent.mix(s.x) - s.x
        return State(x=u + pull, y=s.y - pull / 2)
