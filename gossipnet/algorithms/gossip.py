from gossipnet.agent import Agent, RobustAlgorithm, State
from gossipnet.algorithms.pieces.base import CHANGING_W


class Gossip(RobustAlgorithm):
    """Averaging alone: x <- W x.

    An agent starts from x0 minus its exact gradient there, which under loss = "average" is its own
    value. W must be doubly stochastic.
    """

    paper = "Fast Linear Iterations for Distributed Averaging"
    rowwise = True
    tolerates = CHANGING_W
    on_turnover = "restart"
    balanced_digraphs = True

    async def start(self, agent: Agent) -> State:
        return State(x=agent.x0 - agent.gradient(agent.x0, agent.sample("full")))

    async def step(self, agent: Agent, s: State) -> State:
        return State(x=await agent.mix(s.x))
