import numpy as np

from gossipnet.agent import Array, Condition, State
from gossipnet.algorithms.pieces.base import LOSSY_W, Scheduled
from gossipnet.algorithms.pieces.pacing import Paced
from gossipnet.algorithms.pieces.updates import moved
from gossipnet.asynchronous import AsyncAgent, Message, exact


class RFAST(Scheduled, Paced):
    """Gradient tracking that withstands delay and loss. With each neighbour's newest v and rho:

        v = x - a z;  x <- (W v)_i
        z <- z + (what the neighbours' rho have grown by) + g(x) - g_prev
        rho <- rho + z/(degree + 1), and z keeps as much;  send v and rho

    rho is all that an agent has ever pushed to each neighbour, so a later message makes up for a
    lost one. No codec touches it. Exact at any speeds.
    """

    paper = "R-FAST: Robust Fully-Asynchronous Stochastic Gradient Tracking over General Topology"
    tolerates = LOSSY_W | {Condition.DIRECTED}
    counts_updates = False

    def start(self, agent: AsyncAgent) -> State:  # type: ignore[override]
        zero = np.zeros_like(agent.x0)
        return State(x=agent.x0, z=zero, g=zero, rho=zero, seen=zero, v_of={}, rho_of={})

    def compute(self, agent: AsyncAgent, s: State) -> tuple[Array, Array, Array] | None:
        if not self.takes_turn(agent):
            return None
        x = v = moved(s.x, self.rate(agent), s.z)
        for j, weight in agent.weights.items():
            if j in s.v_of:
                x = x + weight * (s.v_of[j] - v)
        return v, x, agent.gradient(x)

    def computed(self, agent: AsyncAgent, s: State, result: tuple[Array, Array, Array]) -> None:
        v, x, g = result
        neighbors, pushed_here = agent.neighbors, sum(s.rho_of.values(), np.zeros_like(g))
        z = s.z + (pushed_here - s.seen) + (g - s.g)
        rho = s.rho + z / (len(neighbors) + 1)
        s.z = z - len(neighbors) * (rho - s.rho)  # As rounded, so that nothing of z is lost.
        s.x, s.g, s.rho, s.seen = x, g, rho, pushed_here
        agent.send(neighbors, v=v, rho=exact(rho))

    def received(self, agent: AsyncAgent, s: State, message: Message) -> None:
        s.v_of[message.sender], s.rho_of[message.sender] = message.v, message.rho
