import numpy as np

from gossipnet.agent import Agent, Allocation, BatchSize, State
from gossipnet.algorithms.pieces.base import FIXED_W, MultiGossip, filled
from gossipnet.algorithms.pieces.mixing import fastmix
from gossipnet.algorithms.pieces.updates import reservoir


class DNSS(MultiGossip):
    """Node-specific sampling: agent i's batch B_i is proportional to its sigma_i.

    Line numbers are those of the paper's Algorithm 1, whose t is the round less 1. The state's g
    is the paper's y, its y the paper's s, and `x_sampled` the output. Departures: R_t is the same
    in every round, a schedule may lower eta, all agents output the iterate of the same round, and
    `accelerated = false` puts plain powers of W in FastMix's place.

    W must be fixed and symmetric. If it is indefinite, too few gossip rounds can diverge; the
    default number cannot.
    """

    paper = "Decentralized Non-convex Stochastic Optimization with Heterogeneous Variance"
    rowwise = True
    tolerates = FIXED_W

    batch_size: BatchSize = 32
    """The mean over agents of B_i."""
    allocation: Allocation = "node-specific"
    """How the samples are shared among the agents."""

    async def start(self, agent: Agent) -> State:
        zero = np.zeros_like(agent.x0)
        return State(x=agent.x0, y=zero, g=zero, x_prev=agent.x0, x_sampled=agent.x0)  # Initialize

    async def step(self, agent: Agent, state: State) -> State:
        eta, R = self.rate(agent), filled(self.gossip_rounds)
        x, s_prev, y_prev = state.x, state.y, state.g

        S = agent.sample(agent.batch_sizes)  # line 3
        y = agent.gradient(x, S)  # line 4
        s = await fastmix(agent, s_prev + (y - y_prev), R, self.accelerated)  # line 5
        x_next = await fastmix(agent, x - eta * s, R, self.accelerated)  # line 6
        x_out = reservoir(agent, state.x_sampled, x_next)  # Output
        return State(x=x_next, y=s, g=y, x_prev=x, x_sampled=x_out)
