import numpy as np

from gossipnet.agent import Agent, GraphFacts, State, pushed
from gossipnet.algorithms.pieces.base import CHANGING_DIGRAPH, Scheduled
from gossipnet.algorithms.pieces.mixing import objection_to_gaps
from gossipnet.algorithms.pieces.updates import moved, tracked


class PushDIGing(Scheduled):
    """Gradient tracking over push-sum.

        u <- A(u - a y);  w <- A w;  x = u/w;  y <- A y + g(x) - g_prev

    A and the assumptions are Stochastic Gradient Push's.
    """

    paper = "Achieving Geometric Convergence for Distributed Optimization over Time-Varying Graphs"
    rowwise = True
    tolerates = CHANGING_DIGRAPH

    def objection(self, graph: GraphFacts) -> str | None:
        return objection_to_gaps(graph)

    async def start(self, agent: Agent) -> State:
        g = agent.gradient(agent.x0)
        return State(x=agent.x0, y=g, g=g, u=agent.x0, w=np.ones_like(agent.x0[:, :1]))

    async def step(self, agent: Agent, s: State) -> State:
        u = moved(s.u, self.rate(agent), s.y)
        u, w, Ay = await agent.mix(pushed(u), pushed(s.w), pushed(s.y))
        x = u / w
        g = agent.gradient(x)
        return State(x=x, y=tracked(Ay, g, s.g), g=g, u=u, w=w)
