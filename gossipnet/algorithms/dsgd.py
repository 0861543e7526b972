from gossipnet.agent import Agent, RobustAlgorithm, State
from gossipnet.algorithms.pieces.base import LOSSY_W, Optimized


class DSGD(Optimized, RobustAlgorithm):
    """Decentralized SGD, mixing after the step: x <- W(x - a g(x)).

    W must be doubly stochastic, at least in expectation. Where the agents' data differ, a constant
    step stops O(a) from the optimum.
    """

    paper = "A Unified Theory of Decentralized SGD with Changing Topology and Local Updates"
    rowwise = True
    tolerates = LOSSY_W
    balanced_digraphs = True

    overlap: bool = False
    """Mix while the gradient is computed: x <- Wx - a g(x)."""

    async def step(self, agent: Agent, s: State) -> State:
        if self.overlap:
            mixed = await agent.overlap(agent.mix(s.x))
            g = agent.gradient(s.x)
            return State(x=agent.apply(await mixed, g, self.rate(agent)))
        s.x = agent.descend(s.x, self.rate(agent), 1)
        return State(x=await agent.mix(s.x))
