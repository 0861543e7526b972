import numpy as np

from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import FIXED_W, Method
from gossipnet.algorithms.pieces.mixing import lazy_mix
from gossipnet.algorithms.pieces.updates import moved


class NIDS(Method):
    """NIDS with a common step size. r is what the last proximal step took away.

        u = x - a g(x) - y;  z = r + (I + W)/2 (u - r);  y <- y + u - z;  x <- prox(z);  r <- z - x

    On a smooth problem it is Exact Diffusion, except that round 1 sends nothing. W must be fixed
    and symmetric.
    """

    paper = (
        "A Decentralized Proximal-Gradient Method with Network Independent Step-Sizes "
        "and Separated Convergence Rates"
    )
    rowwise = True
    tolerates = FIXED_W
    proximal = True

    async def start(self, agent: Agent) -> State:
        zero = np.zeros_like(agent.x0)
        if agent.is_composite:
            return State(x=agent.x0, y=zero, r=zero)
        return State(x=agent.x0, y=zero)

    async def step(self, agent: Agent, s: State) -> State:
        a = self.step_size
        u = moved(s.x, a, agent.gradient(s.x))
        u -= s.y
        if not agent.is_composite:
            x = u if agent.round == 1 else await lazy_mix(agent, u)
            return State(x=x, y=s.y + (u - x))
        z = u if agent.round == 1 else s.r + await lazy_mix(agent, u - s.r)
        x = agent.prox(z, a)
        return State(x=x, y=s.y + (u - z), r=z - x)
