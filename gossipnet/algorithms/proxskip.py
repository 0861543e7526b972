import numpy as np

from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import FIXED_W, Fraction, Method
from gossipnet.algorithms.pieces.mixing import lazy_mix
from gossipnet.algorithms.pieces.updates import moved


class ProxSkip(Method):
    """Decentralized ProxSkip (Scaffnew) on the matrix (I + W)/2.

        u = x - a g(x) - y
        with probability p:  x <- (u + W u)/2;  y <- y + p (u - x);  otherwise x <- u

    A round is one gradient step, and the coin is common to all agents. W must be fixed and
    symmetric.
    """

    paper = (
        "ProxSkip: Yes! Local Gradient Steps Provably Lead to Communication Acceleration! Finally!"
    )
    rowwise = True
    tolerates = FIXED_W
    tunable = ("gossip_probability",)

    gossip_probability: Fraction = 0.2
    """p, the chance that a round communicates."""

    async def start(self, agent: Agent) -> State:
        return State(x=agent.x0, y=np.zeros_like(agent.x0))

    async def step(self, agent: Agent, s: State) -> State:
        p = self.gossip_probability
        u = moved(s.x, self.step_size, agent.gradient(s.x))
        u -= s.y
        if agent.common_uniform() >= p:
            return State(x=u, y=s.y)
        x = await lazy_mix(agent, u)
        return State(x=x, y=s.y + p * (u - x))
