import numpy as np

from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import FIXED_W, Method
from gossipnet.algorithms.pieces.mixing import lazy_mix
from gossipnet.algorithms.pieces.updates import moved


class NIDS(Method):
    """NIDS for smooth losses and a common step size.

        u = x - a g(x) - y;  x <- (u + W u)/2;  y <- y + u - x

    It is Exact Diffusion, except that round 1 sends nothing. W must be fixed and symmetric.
    """

    paper = (
        "A Decentralized Proximal-Gradient Method with Network Independent Step-Sizes "
        "and Separated Convergence Rates"
    )
    rowwise = True
    tolerates = FIXED_W

    async def start(self, agent: Agent) -> State:
        return State(x=agent.x0, y=np.zeros_like(agent.x0))

    async def step(self, agent: Agent, s: State) -> State:
        if agent.round == 1:
            return State(x=agent.descend(s.x, self.step_size, 1), y=s.y)
        u = moved(s.x, self.step_size, agent.gradient(s.x))
        u -= s.y
        x = await lazy_mix(agent, u)
        return State(x=x, y=s.y + (u - x))
