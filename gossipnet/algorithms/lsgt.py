from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import CHANGING_W, LocalSteps, Scheduled
from gossipnet.algorithms.pieces.updates import moved, tracked


class LSGT(LocalSteps, Scheduled):
    """Local stochastic gradient tracking, which mixes first.

        x <- W x;  y <- W y;  then Q steps of x <- x - a y;  y <- y + g(x) - g_prev

    Every W must be doubly stochastic.
    """

    paper = (
        "Gradient and Variable Tracking with Multiple Local SGD "
        "for Decentralized Non-Convex Learning"
    )
    rowwise = True
    tolerates = CHANGING_W
    balanced_digraphs = True

    async def start(self, agent: Agent) -> State:
        g = agent.gradient(agent.x0)
        return State(x=agent.x0, y=g, g=g)

    async def step(self, agent: Agent, s: State) -> State:
        a, Q = self.rate(agent), self.local_steps
        x, y = await agent.mix(s.x, s.y)
        g = s.g
        for _ in range(Q):
            x = moved(x, a, y)
            g_prev, g = g, agent.gradient(x)
            y = tracked(y, g, g_prev)
        return State(x=x, y=y, g=g)
