from gossipnet.agent import Agent, State, pushed
from gossipnet.algorithms.pieces.base import CHANGING_DIGRAPH, Scheduled
from gossipnet.algorithms.pieces.updates import moved, tracked


class PushPull(Scheduled):
    """Models are pulled and gradients pushed: x <- W(x - a y);  y <- A y + g(x) - g_prev.

    W need only be row-stochastic. A is column-stochastic: a sender splits evenly over itself and
    its out-neighbours. The graph must be strongly connected over time, and no share may be lost.
    """

    paper = "Push-Pull Gradient Methods for Distributed Optimization in Networks"
    rowwise = True
    tolerates = CHANGING_DIGRAPH

    async def start(self, agent: Agent) -> State:
        g = agent.gradient(agent.x0)
        return State(x=agent.x0, y=g, g=g)

    async def step(self, agent: Agent, s: State) -> State:
        x, Ay = await agent.mix(moved(s.x, self.rate(agent), s.y), pushed(s.y))
        g = agent.gradient(x)
        return State(x=x, y=tracked(Ay, g, s.g), g=g)
