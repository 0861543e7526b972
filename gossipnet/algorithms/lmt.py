import numpy as np

from gossipnet.agent import Agent, Array, State
from gossipnet.algorithms.pieces.base import FIXED_PSD_W, Loopless, TwoStepSizes, filled
from gossipnet.algorithms.pieces.fusion import fused


class LMT(Loopless, TwoStepSizes):
    """Local Momentum Tracking. Line numbers are those of the paper's Algorithm 1.

    eta_a is `step_size`, eta_s is `outer_step_size`, and the state's h is x^(l). Departures: x_half
    of line 13 is formed before line 12, so that it travels with y in one phase, and a schedule may
    lower eta_a. W must be fixed, symmetric and positive semidefinite.
    """

    paper = (
        "Distributed Stochastic Momentum Tracking with Local Updates: "
        "Achieving Optimal Communication and Iteration Complexities"
    )
    rowwise = True
    tolerates = FIXED_PSD_W

    async def start(self, agent: Agent) -> State:
        zero = np.zeros_like(agent.x0)
        return State(x=agent.x0, h=agent.x0, z=zero, c=zero, c_prev=zero)  # line 1

    async def step(self, agent: Agent, s: State) -> State:
        Q, eta_a, eta_s = self.local_steps, self.rate(agent), self.outer_step_size
        beta, eta_w = filled(self.momentum), filled(self.gossip_momentum)

        x_Q = agent.descend(s.x, eta_a, Q, s.c)  # lines 4 to 8
        z, y, x_half = before_gossip(s.x, x_Q, s.z, s.c, Q, eta_a, eta_s, beta)
        Wy, Wx_half = await agent.mix(y, x_half)  # the sums over j in lines 12 and 14
        c, x = after_gossip(s.h, s.c, s.c_prev, z, y, Wy, Wx_half, Q, eta_a, eta_s, eta_w)
        return State(x=x, h=x_half, z=z, c=c, c_prev=s.c)  # line 14: x^(l) = x_half


@fused
def before_gossip(
    x: Array, x_Q: Array, z: Array, c: Array, Q: int, eta_a: float, eta_s: float, beta: float
) -> tuple[Array, Array, Array]:
    r = (x - x_Q) / (eta_a * Q) - c  # line 9
    z = beta * z + (1 - beta) * r  # line 10
    y = z + c  # line 11
    x_half = x - Q * eta_s * eta_a * y  # line 13
    return z, y, x_half


@fused
def after_gossip(
    x_l: Array,
    c: Array,
    c_prev: Array,
    z: Array,
    y: Array,
    Wy: Array,
    Wx_half: Array,
    Q: int,
    eta_a: float,
    eta_s: float,
    eta_w: float,
) -> tuple[Array, Array]:
    y_l = z + c_prev  # line 11
    c = c - y + (1 + eta_w) * Wy - eta_w * y_l  # line 12
    x_half_l = x_l - Q * eta_s * eta_a * y  # line 13
    x = (1 + eta_w) * Wx_half - eta_w * x_half_l  # line 14
    return c, x
