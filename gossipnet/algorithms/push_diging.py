import numpy as np

from gossipnet.agent import Agent, GraphFacts, State, pushed
from gossipnet.algorithms.pieces.base import CHANGING_DIGRAPH, moved
from gossipnet.algorithms.pieces.push_sum import objection_to_gaps
from gossipnet.algorithms.pieces.tracking import Tracking


class PushDIGing(Tracking):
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
        s = await super().start(agent)
        return State(**vars(s), u=agent.x0, w=np.ones_like(agent.x0[:, :1]))

    async def step(self, agent: Agent, s: State) -> State:
        u = moved(s.u, self.rate(agent), s.y)
        u, w, y = await agent.mix(pushed(u), pushed(s.w), pushed(s.y))
        return State(**vars(self.advance(agent, u / w, y, s.g)), u=u, w=w)
