import numpy as np

from gossipnet.agent import Array, Condition, State
from gossipnet.algorithms.pieces.base import LOSSY_W, Scheduled
from gossipnet.algorithms.pieces.pacing import Paced
from gossipnet.algorithms.pieces.updates import moved
from gossipnet.asynchronous import AsyncAgent, Message, exact

LEAST_WEIGHT = 0.5


class AsyncPushSum(Scheduled, Paced):
    """SGP without rounds: u <- u - a g(x); push half of (u, w), split evenly; x = u/w.

    Whatever arrives is added. An agent keeps all while its w is below 1/2: a quick one would else
    give all its weight away, and its step a/w would grow without bound. Where messages can be
    lost it sends running sums, in float64, so that the next one makes up for the loss.

    Biased: agents count in the objective by how many updates they make.
    """

    paper = "Asynchronous Gradient-Push"
    tolerates = LOSSY_W | {Condition.DIRECTED}

    def start(self, agent: AsyncAgent) -> State:  # type: ignore[override]
        return State(x=agent.x0, u=agent.x0, w=1.0, u_sums={}, w_sums={})

    def compute(self, agent: AsyncAgent, s: State) -> Array | None:
        return agent.gradient(s.x) if self.takes_turn(agent) else None

    def computed(self, agent: AsyncAgent, s: State, g: Array) -> None:
        s.u = moved(s.u, self.rate(agent), g)
        if neighbors := agent.neighbors:
            share = 0.5 / len(neighbors) if s.w >= LEAST_WEIGHT else 0.0
            u, w = share * s.u, share * s.w
            if agent.may_lose:
                u_sum = s.u_sums[agent.id] = s.u_sums.get(agent.id, 0) + u.astype(np.float64)
                w_sum = s.w_sums[agent.id] = s.w_sums.get(agent.id, 0) + w
                agent.send(neighbors, "sums", u=exact(u_sum), w=w_sum)
            elif share:
                sent = agent.compress(u)
                u = sent.value
                agent.send(neighbors, "shares", u=sent, w=w)
            s.u, s.w = s.u - len(neighbors) * u, s.w - len(neighbors) * w
        s.x = s.u / s.w

    def received(self, agent: AsyncAgent, s: State, message: Message) -> None:
        j, u, w = message.sender, message.u, message.w
        if message.topic == "sums":
            u, w = (u - s.u_sums.get(j, 0)).astype(s.u.dtype), w - s.w_sums.get(j, 0)
            s.u_sums[j], s.w_sums[j] = message.u, message.w
        s.u, s.w = s.u + u, s.w + w
        s.x = s.u / s.w
