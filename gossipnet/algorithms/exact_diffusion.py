import numpy as np

from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import FIXED_W, Method
from gossipnet.algorithms.pieces.mixing import lazy_mix
from gossipnet.algorithms.pieces.updates import moved


class ExactDiffusion(Method):
    """Exact Diffusion, which is D2 on the matrix (I + W)/2. With a proximal step it is Prox-ED.

        u = x - a g(x) - y;  z = (u + W u)/2;  y <- y + u - z;  x <- prox(z)

    W must be fixed and symmetric.
    """

    paper = "Exact Diffusion for Distributed Optimization and Learning"
    rowwise = True
    tolerates = FIXED_W
    proximal = True

    async def start(self, agent: Agent) -> State:
        return State(x=agent.x0, y=np.zeros_like(agent.x0))

    async def step(self, agent: Agent, s: State) -> State:
        u = moved(s.x, self.step_size, agent.gradient(s.x))
        u -= s.y
        z = await lazy_mix(agent, u)
        return State(x=agent.prox(z, self.step_size), y=s.y + (u - z))
