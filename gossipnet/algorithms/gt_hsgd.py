from typing import Annotated

from pydantic import Field

from gossipnet.agent import Agent, Array, State
from gossipnet.algorithms.gt_sa import GTSA
from gossipnet.algorithms.pieces.base import Count
from gossipnet.algorithms.pieces.estimators import Recursive


class GTHSGD(Recursive, GTSA):
    """GT-SA on the hybrid (STORM) estimate v <- g(x) + (1 - beta)(v - g(x_prev)).

    Only round 1 takes the large batch. It assumes what GT-SA does.
    """

    paper = "A Hybrid Variance-Reduced Method for Decentralized Stochastic Non-Convex Optimization"
    rowwise = True
    tunable = ("momentum",)

    gossip_rounds: Count = 1
    """Phases per gossip (R). The paper has 1."""
    momentum: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The paper's beta, which weighs the fresh gradient: 1 forgets the past, and 0 is SARAH."""

    def estimate(self, agent: Agent, s: State) -> Array:
        if agent.round == 1:
            return agent.gradient(s.x)
        return self.storm(agent, s.g, s.x, s.x_prev, self.momentum)
