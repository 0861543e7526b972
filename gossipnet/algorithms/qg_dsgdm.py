import numpy as np

from gossipnet.agent import Agent, GraphFacts, RobustAlgorithm, State
from gossipnet.algorithms.pieces.base import LOSSY_W, Momentum, Scheduled


class QGDSGDm(Scheduled, RobustAlgorithm):
    """DSGD with quasi-global momentum, in the heavy-ball form.

        x' = W(x - a (beta m + g(x)));  m <- mu m + (1 - mu)(x - x')/a

    The buffer m follows the model's whole move, gossip included. Biased, as DSGD is.
    """

    paper = "Quasi-Global Momentum: Accelerating Decentralized Deep Learning on Heterogeneous Data"
    rowwise = True
    tolerates = LOSSY_W
    on_turnover = "continue"
    tunable = ("momentum", "buffer_momentum")

    momentum: Momentum = 0.9
    """beta, the buffer's weight in a step."""
    buffer_momentum: Momentum = 0.9
    """mu, the weight of the past in the buffer."""

    def objection(self, graph: GraphFacts) -> str | None:
        """The buffer feeds an oscillating disagreement, which grows below this eigenvalue."""
        beta, mu = self.momentum, self.buffer_momentum
        least = -(1 + mu) / (1 + mu + 2 * beta * (1 - mu))
        if graph.smallest_eigenvalue > least:
            return None
        return (
            f"diverges where W has an eigenvalue below {least:.2g}, and this one has "
            f'{graph.smallest_eigenvalue:.2g}, which weights = "lazy-metropolis" avoids'
        )

    async def start(self, agent: Agent) -> State:
        return State(x=agent.x0, m=np.zeros_like(agent.x0))

    async def step(self, agent: Agent, s: State) -> State:
        a, beta, mu = self.rate(agent), self.momentum, self.buffer_momentum
        u = agent.descend(s.x, a, 1, beta * s.m)
        x = await agent.mix(u)
        return State(x=x, m=mu * s.m + (1 - mu) / a * (s.x - x))
