from gossipnet.agent import Agent, RobustAlgorithm, State
from gossipnet.algorithms.pieces.base import LOSSY_W, Optimized


class DSGD(Optimized, RobustAlgorithm):
    """Decentralized SGD, mixing after the step: x <- prox(W(x - a g(x))).

    W must be doubly stochastic, at least in expectation. Where the agents' data differ, a constant
    step stops O(a) from the optimum.
    """

    paper = "A Unified Theory of Decentralized SGD with Changing Topology and Local Updates"
    rowwise = True
    tolerates = LOSSY_W
    proximal = True
    balanced_digraphs = True

    overlap: bool = False
    """Mix while the gradient is computed: x <- Wx - a g(x)."""

    async def step(self, agent: Agent, s: State) -> State:
        a = self.rate(agent)
        if self.overlap:
            mixed = await agent.overlap(agent.mix(s.x))
            g = agent.gradient(s.x)
            return State(x=agent.prox(agent.apply(await mixed, g, a), a))
        s.x = agent.descend(s.x, a, 1)
        return State(x=agent.prox(await agent.mix(s.x), a))
