from gossipnet.agent import Agent, GraphFacts, State
from gossipnet.algorithms.pieces.base import CHANGING_W, Scheduled, TwoBatchSizes, filled
from gossipnet.algorithms.pieces.mixing import objection_to_oscillation
from gossipnet.algorithms.pieces.updates import moved, sarah, tracked


class DGET(TwoBatchSizes, Scheduled):
    """Tracking of a SARAH estimate v, mixing before the step.

        x <- W x - a y;  y <- W y + v(x) - v_prev

    The start and every q-th round take a large batch. Every W must be doubly stochastic.
    """

    paper = (
        "Improving the Sample and Communication Complexity for Decentralized Non-Convex "
        "Optimization: Joint Gradient Estimation and Tracking"
    )
    rowwise = True
    tolerates = CHANGING_W
    balanced_digraphs = True

    def objection(self, graph: GraphFacts) -> str | None:
        return objection_to_oscillation(graph)

    async def start(self, agent: Agent) -> State:
        v = agent.gradient(agent.x0)
        return State(x=agent.x0, y=v, g=v)

    async def step(self, agent: Agent, s: State) -> State:
        b, q = filled(self.small_batch_size), filled(self.refresh_every)
        Wx, Wy = await agent.mix(s.x, s.y)
        x = moved(Wx, self.rate(agent), s.y)
        v = agent.gradient(x) if agent.round % q == 0 else sarah(agent, s.g, x, s.x, b)
        return State(x=x, y=tracked(Wy, v, s.g), g=v)
