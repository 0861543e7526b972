from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import FIXED_W, MultiGossip, filled
from gossipnet.algorithms.pieces.mixing import fastmix
from gossipnet.algorithms.pieces.updates import accumulated_gradient, moved


class MGDSGD(MultiGossip):
    """DSGD with multiple gossip: x <- FastMix(x - a g), where g averages R minibatch gradients.

    Its bias falls geometrically with R. W must be fixed and symmetric.
    """

    paper = (
        "Revisiting Optimal Convergence Rate for Smooth and Non-convex "
        "Stochastic Decentralized Optimization"
    )
    rowwise = True
    tolerates = FIXED_W
    on_turnover = "continue"

    async def step(self, agent: Agent, s: State) -> State:
        a, R = self.rate(agent), filled(self.gossip_rounds)
        g = accumulated_gradient(agent, s.x, R)
        x = await fastmix(agent, moved(s.x, a, g), R, self.accelerated)
        return State(x=x)
