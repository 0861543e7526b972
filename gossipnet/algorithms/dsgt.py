from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import CHANGING_W, Scheduled
from gossipnet.algorithms.pieces.updates import moved, tracked


class DSGT(Scheduled):
    """Stochastic gradient tracking, in Pu and Nedic's one-phase form.

        x <- W(x - a y);  y <- W y + g(x) - g_prev

    Every W must be doubly stochastic.
    """

    paper = "Distributed Stochastic Gradient Tracking Methods"
    rowwise = True
    tolerates = CHANGING_W
    balanced_digraphs = True

    async def start(self, agent: Agent) -> State:
        g = agent.gradient(agent.x0)
        return State(x=agent.x0, y=g, g=g)

    async def step(self, agent: Agent, s: State) -> State:
        x, Wy = await agent.mix(moved(s.x, self.rate(agent), s.y), s.y)
        g = agent.gradient(x)
        return State(x=x, y=tracked(Wy, g, s.g), g=g)
