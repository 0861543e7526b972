import numpy as np

from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import PublicCopies
from gossipnet.algorithms.pieces.updates import tracked


class BEER(PublicCopies):
    """Gradient tracking with compressed gossip. h and k are public copies of x and y.

        x <- x + gamma (W - I) h - a y;  y <- y + gamma (W - I) k + g(x) - g_prev
        h <- h + C(x - h);  k <- k + C(y - k)

    h starts at x0 and k at 0. W must be fixed and symmetric.
    """

    paper = (
        "BEER: Fast O(1/T) Rate for Decentralized Nonconvex Optimization "
        "with Communication Compression"
    )
    rowwise = True

    async def start(self, agent: Agent) -> State:
        zero = np.zeros_like(agent.x0)
        g = agent.gradient(agent.x0)
        return State(x=agent.x0, y=g, g=g, h=agent.x0, k=zero, x_pull=zero, y_pull=zero)

    async def step(self, agent: Agent, s: State) -> State:
        a, gamma = self.rate(agent), self.consensus_step_size
        x = s.x + gamma * s.x_pull - a * s.y
        g = agent.gradient(x)
        y = tracked(s.y + gamma * s.y_pull, g, s.g)
        dh, dk = agent.compress(x - s.h), agent.compress(y - s.k)
        Wdh, Wdk = await agent.mix(dh, dk)
        x_pull = s.x_pull + (Wdh - dh.value)
        y_pull = s.y_pull + (Wdk - dk.value)
        h, k = s.h + dh.value, s.k + dk.value
        return State(x=x, y=y, g=g, h=h, k=k, x_pull=x_pull, y_pull=y_pull)
