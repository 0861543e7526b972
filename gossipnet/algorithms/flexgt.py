from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import CHANGING_W, Count, LocalSteps, Scheduled
from gossipnet.algorithms.pieces.updates import moved, tracked


class FlexGT(LocalSteps, Scheduled):
    """Flexible gradient tracking: the 2023 method, not the later one with snapshots.

        Q steps of x <- x - a y;  y <- y + g(x) - g_prev;  then x <- W^R x;  y <- W^R y

    A round's last gradient is taken before mixing. Every W must be doubly stochastic.
    """

    paper = "On the Computation-Communication Trade-Off with A Flexible Gradient Tracking Approach"
    rowwise = True
    tolerates = CHANGING_W
    balanced_digraphs = True

    gossip_rounds: Count = 1
    """Phases per round (R)."""

    async def start(self, agent: Agent) -> State:
        g = agent.gradient(agent.x0)
        return State(x=agent.x0, y=g, g=g)

    async def step(self, agent: Agent, s: State) -> State:
        a, Q, R = self.rate(agent), self.local_steps, self.gossip_rounds
        x, y, g = s.x, s.y, s.g
        for _ in range(Q):
            x = moved(x, a, y)
            g_prev, g = g, agent.gradient(x)
            y = tracked(y, g, g_prev)
        for _ in range(R):
            x, y = await agent.mix(x, y)
        return State(x=x, y=y, g=g)
