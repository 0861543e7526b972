from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import FIXED_W, Fraction
from gossipnet.algorithms.pieces.diffusion import Corrected, lazy_mix


class ProxSkip(Corrected):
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

    async def step(self, agent: Agent, s: State) -> State:
        u = self.adapt(s, agent.gradient(s.x))
        if agent.common_uniform() >= self.gossip_probability:
            return State(x=u, y=s.y)
        x = await lazy_mix(agent, u)
        return State(x=x, y=s.y + self.gossip_probability * (u - x))
