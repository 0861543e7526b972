from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import FIXED_PSD_W, Loopless, filled
from gossipnet.algorithms.pieces.mixing import extrapolate


class DSMT(Loopless):
    """Momentum tracking with loopless Chebyshev acceleration, in two phases as its authors run it.

        h = x - a y;  x <- (1 + eta_w) W h - eta_w (h_prev - a y)
        e = (1 - beta)(g(x) - z);  z <- z + e
        k = y + e;  y <- (1 + eta_w) W k - eta_w (k_prev + e)

    LMT with one local step differs: it adds e after mixing. W must be fixed, symmetric and positive
    semidefinite.
    """

    paper = "An Accelerated Distributed Stochastic Gradient Method with Momentum"
    rowwise = True
    tolerates = FIXED_PSD_W

    async def start(self, agent: Agent) -> State:
        z = (1 - filled(self.momentum)) * agent.gradient(agent.x0)
        return State(x=agent.x0, h=agent.x0, y=z, k=z, z=z)

    async def step(self, agent: Agent, s: State) -> State:
        beta, eta_w = filled(self.momentum), filled(self.gossip_momentum)
        move = self.rate(agent) * s.y
        h = s.x - move
        x = extrapolate(await agent.mix(h), s.h - move, eta_w)
        e = (1 - beta) * (agent.gradient(x) - s.z)
        k = s.y + e
        y = extrapolate(await agent.mix(k), s.k + e, eta_w)
        return State(x=x, h=h, y=y, k=k, z=s.z + e)
