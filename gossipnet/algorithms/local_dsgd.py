from gossipnet.agent import Agent, RobustAlgorithm, State
from gossipnet.algorithms.pieces.base import LOSSY_W, LocalSteps, Optimized


class LocalDSGD(LocalSteps, Optimized, RobustAlgorithm):
    """Q steps of x <- x - a g(x), then x <- W x.

    It assumes what DSGD does, and its bias grows with Q.
    """

    paper = "A Unified Theory of Decentralized SGD with Changing Topology and Local Updates"
    rowwise = True
    tolerates = LOSSY_W
    balanced_digraphs = True

    async def step(self, agent: Agent, s: State) -> State:
        s.x = agent.descend(s.x, self.rate(agent), self.local_steps)
        return State(x=await agent.mix(s.x))
