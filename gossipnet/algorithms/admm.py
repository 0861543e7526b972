import numpy as np
from pydantic import PositiveFloat

from gossipnet.agent import Agent, Condition, State, summed
from gossipnet.algorithms.pieces.base import LocalSteps


class ADMM(LocalSteps):
    """Decentralized consensus ADMM in node form. Sums run over the neighbours j.

        x_i <- argmin_x f_i(x) + p_i'x + c sum |x - (x_i + x_j)/2|^2
        p_i <- p_i + c sum (x_i - x_j)

    The argmin is Q proximal gradient steps from x_i, which are stable for a step size up to 1/L
    whatever c is. The fixed point is the optimum for every Q. The graph must be fixed and
    undirected; its weights are not used.
    """

    paper = "On the Linear Convergence of the ADMM in Decentralized Consensus Optimization"
    rowwise = True
    tolerates = frozenset({Condition.INDEFINITE})
    on_turnover = None
    tunable = ("penalty",)

    penalty: PositiveFloat = 0.1
    """c, the weight of disagreement with a neighbour."""

    async def start(self, agent: Agent) -> State:
        zero = np.zeros_like(agent.x0)
        return State(x=agent.x0, p=zero, excess=zero)

    async def step(self, agent: Agent, s: State) -> State:
        degree = agent.degree.astype(s.x.dtype)
        stiffness = 2 * self.penalty * degree
        linear = s.p + self.penalty * s.excess - stiffness * s.x
        shrink = 1 / (1 + self.step_size * stiffness)
        x = s.x
        for _ in range(self.local_steps):
            x = shrink * agent.descend(x, self.step_size, 1, linear)
        excess = (degree + 1) * x - await agent.mix(summed(x))  # sum (x_i - x_j)
        return State(x=x, p=s.p + self.penalty * excess, excess=excess)
