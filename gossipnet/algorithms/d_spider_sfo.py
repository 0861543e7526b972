import numpy as np

from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import FIXED_PSD_W, TwoBatchSizes, filled
from gossipnet.algorithms.pieces.updates import moved, sarah


class DSpiderSFO(TwoBatchSizes):
    """D2 on a SARAH (SPIDER) estimate v: x <- W(2 x - x_prev - a (v - v_prev)), in dual form.

    Rounds 1, q + 1, ... take a large batch. W must be fixed and symmetric, with every eigenvalue
    above -1/3.
    """

    paper = (
        "D-SPIDER-SFO: A Decentralized Optimization Algorithm with Faster Convergence Rate "
        "for Nonconvex Problems"
    )
    rowwise = True
    tolerates = FIXED_PSD_W

    async def start(self, agent: Agent) -> State:
        zero = np.zeros_like(agent.x0)
        return State(x=agent.x0, y=zero, g=zero, x_prev=agent.x0)

    async def step(self, agent: Agent, s: State) -> State:
        b, q = filled(self.small_batch_size), filled(self.refresh_every)
        refresh = (agent.round - 1) % q == 0
        v = agent.gradient(s.x) if refresh else sarah(agent, s.g, s.x, s.x_prev, b)
        u = moved(s.x, self.step_size, v)
        u -= s.y
        x = await agent.mix(u)
        return State(x=x, y=s.y + (u - x), g=v, x_prev=s.x)
