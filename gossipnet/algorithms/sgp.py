import numpy as np

from gossipnet.agent import Agent, GraphFacts, State, pushed
from gossipnet.algorithms.pieces.base import CHANGING_DIGRAPH, Scheduled
from gossipnet.algorithms.pieces.mixing import objection_to_gaps
from gossipnet.algorithms.pieces.updates import moved


class SGP(Scheduled):
    """Stochastic Gradient Push: u <- A(u - a g(x));  w <- A w;  x = u/w.

    A is column-stochastic: a sender splits evenly over itself and its out-neighbours. The graph
    must be strongly connected over time, and no share may be lost. Biased, as DSGD is.
    """

    paper = "Stochastic Gradient Push for Distributed Deep Learning"
    rowwise = True
    tolerates = CHANGING_DIGRAPH

    def objection(self, graph: GraphFacts) -> str | None:
        return objection_to_gaps(graph)

    async def start(self, agent: Agent) -> State:
        return State(x=agent.x0, u=agent.x0, w=np.ones_like(agent.x0[:, :1]))

    async def step(self, agent: Agent, s: State) -> State:
        u = moved(s.u, self.rate(agent), agent.gradient(s.x))
        u, w = await agent.mix(pushed(u), pushed(s.w))
        return State(x=u / w, u=u, w=w)
