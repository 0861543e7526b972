from typing import Any

import numpy as np
from pydantic import PositiveFloat

from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import FIXED_PSD_W, LocalSteps, filled
from gossipnet.algorithms.pieces.updates import tracked


class LED(LocalSteps):
    """Local Exact Diffusion.

        u = Q steps of u <- u - a g(u) - b y, from x;  x <- W u;  y <- y + u - x

    W must be fixed, symmetric and positive semidefinite.
    """

    paper = "Local Exact-Diffusion for Decentralized Optimization and Learning"
    rowwise = True
    tolerates = FIXED_PSD_W

    dual_step_size: PositiveFloat | None = None
    """b, the factor on the correction in each local step: 1/local_steps by default."""

    def derived(self, n: int, lam: float, rounds: int) -> dict[str, Any]:
        return self.unset(dual_step_size=1 / self.local_steps)

    async def start(self, agent: Agent) -> State:
        return State(x=agent.x0, y=np.zeros_like(agent.x0))

    async def step(self, agent: Agent, s: State) -> State:
        a, b, Q = self.step_size, filled(self.dual_step_size), self.local_steps
        u = agent.descend(s.x, a, Q, b / a * s.y)
        x = await agent.mix(u)
        return State(x=x, y=tracked(s.y, u, x))
