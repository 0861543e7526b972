import numpy as np

from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import Optimized, PublicCopies


class ChocoSGD(PublicCopies, Optimized):
    """DSGD with compressed gossip. h is the agent's public copy of x, and C the codec.

        x <- x - a g(x);  h <- h + C(x - h);  x <- x + gamma (W - I) h

    h starts at x0, which every agent knows. W must be fixed and symmetric. Biased, as DSGD is.
    """

    paper = (
        "Decentralized Stochastic Optimization and Gossip Algorithms with Compressed Communication"
    )
    rowwise = True

    async def start(self, agent: Agent) -> State:
        return State(x=agent.x0, h=agent.x0, pull=np.zeros_like(agent.x0))

    async def step(self, agent: Agent, s: State) -> State:
        x = agent.descend(s.x, self.rate(agent), 1)
        change = agent.compress(x - s.h)
        pull = s.pull + (await agent.mix(change) - change.value)
        return State(x=x + self.consensus_step_size * pull, h=s.h + change.value, pull=pull)
