from gossipnet.agent import Agent, RobustAlgorithm, State
from gossipnet.algorithms.pieces.base import LOSSY_W, Optimized
from gossipnet.optimizer import Optimizer


class DAdam(Optimized, RobustAlgorithm):
    """Decentralized Adam: x <- Wx - Adam's step along g(x). The moments stay with each agent.

    The gradient is taken before mixing, so x travels while it is computed. Biased where the
    agents' data differ.
    """

    paper = "From Promise to Practice: Realizing High-performance Decentralized Training"
    rowwise = True
    tolerates = LOSSY_W
    balanced_digraphs = True

    optimizer: Optimizer | None = Optimizer(name="adam")
    overlap: bool = True
    """If false, the same numbers take the time of sending and of computing together."""

    async def step(self, agent: Agent, s: State) -> State:
        sending = agent.mix(s.x)
        mixed = await agent.overlap(sending) if self.overlap else sending
        g = agent.gradient(s.x)
        return State(x=agent.apply(await mixed, g, self.rate(agent)))
