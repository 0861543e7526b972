import numpy as np

from gossipnet.agent import Agent, Condition, State
from gossipnet.algorithms.pieces.base import Scheduled


class RelaySum(Scheduled):
    """RelaySGD: every agent averages all agents' models, each as old as it is far away.

    With u = x - a g(x), a neighbour is sent u plus what the other neighbours sent last round, and
    the count of models in that sum. Then x = (S + (n - N) x0)/n, where S and N add the agent's own
    to the sums and counts just received. The graph must be a fixed tree; its weights are not used.
    """

    paper = "RelaySum for Decentralized Deep Learning on Heterogeneous Data"
    tolerates = frozenset({Condition.INDEFINITE})
    needs_common_start = True
    on_turnover = None
    needs_tree = True

    async def start(self, agent: Agent) -> State:
        shape = (1, len(agent.neighbors), agent.x0.shape[1] + 1)  # The last column is the count.
        return State(x=agent.x0, received=np.zeros(shape, agent.x0.dtype))

    async def step(self, agent: Agent, s: State) -> State:
        u = agent.descend(s.x, self.rate(agent), 1)
        own = np.hstack([u, np.ones_like(u[:, :1])])
        before = s.received[0]
        received = await agent.exchange(own + (before.sum(axis=0) - before))
        total = own + received.sum(axis=0)
        x = (total[:, :-1] + (agent.n - total[:, -1:]) * agent.x0) / agent.n
        return State(x=x, received=received[np.newaxis])
