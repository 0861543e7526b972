import numpy as np

from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import FIXED_W, MultiGossip, filled
from gossipnet.algorithms.pieces.mixing import extrapolate, fastmix_momentum
from gossipnet.algorithms.pieces.updates import accumulated_gradient, moved, tracked


class DeTAG(MultiGossip):
    """Tracking with accelerated gossip. g is the mean of R minibatch gradients at the old x.

        x <- FastMix(x - a y);  y <- FastMix(y) + g - g_prev

    Both vectors share their R phases. y starts at 0, so a gradient moves x one round late and round
    1 does not move. W must be fixed and symmetric.
    """

    paper = "Optimal Complexity in Decentralized Training"
    rowwise = True
    tolerates = FIXED_W

    async def start(self, agent: Agent) -> State:
        zero = np.zeros_like(agent.x0)
        return State(x=agent.x0, y=zero, g=zero)

    async def step(self, agent: Agent, s: State) -> State:
        a, R = self.rate(agent), filled(self.gossip_rounds)
        eta = fastmix_momentum(agent.lam) if self.accelerated else 0.0
        g = accumulated_gradient(agent, s.x, R)
        x = x_prev = moved(s.x, a, s.y)
        y = y_prev = s.y
        for _ in range(R):
            x_next, y_next = await agent.mix(x, y)
            if eta:
                x_next = extrapolate(x_next, x_prev, eta)
                y_next = extrapolate(y_next, y_prev, eta)
            x_prev, x = x, x_next
            y_prev, y = y, y_next
        return State(x=x, y=tracked(y, g, s.g), g=g)
