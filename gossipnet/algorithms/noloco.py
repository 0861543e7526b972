import numpy as np
from pydantic import PositiveFloat

from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import (
    ADAMW,
    CHANGING_DIGRAPH,
    Count,
    Momentum,
    Optimized,
    TwoStepSizes,
)
from gossipnet.optimizer import Optimizer


class NoLoCo(TwoStepSizes, Optimized):
    """Local steps, and then an outer step with one partner, who is drawn anew in each round.

        u = Q steps from x;  m <- beta m + s (the pair's mean of u - x_i);  x <- x + m

    The paper weighs the pair's mean move and the pull towards its mean x apart. They are equal
    here, as in its authors' settings, so that one vector travels. The graph is not used.
    """

    paper = "NoLoCo: No-all-reduce Low Communication Training Method for Large Models"
    rowwise = True
    tolerates = CHANGING_DIGRAPH
    in_random_pairs = True
    tunable = ("outer_momentum",)

    optimizer: Optimizer | None = ADAMW
    local_steps: Count = 50
    outer_step_size: PositiveFloat = 0.7
    outer_momentum: Momentum = 0.5

    async def start(self, agent: Agent) -> State:
        return State(x=agent.x0, m=np.zeros_like(agent.x0))

    async def step(self, agent: Agent, s: State) -> State:
        u_mean = await agent.mix(agent.descend(s.x, self.rate(agent), self.local_steps))
        m = self.outer_momentum * s.m + self.outer_step_size * (u_mean - s.x)
        return State(x=s.x + m, m=m)
