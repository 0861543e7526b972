import numpy as np

from gossipnet.agent import Array, Condition, State
from gossipnet.algorithms.pieces.base import LOSSY_W, Scheduled
from gossipnet.algorithms.pieces.pacing import Paced
from gossipnet.algorithms.pieces.updates import moved
from gossipnet.asynchronous import AsyncAgent, LostMessage, Message, exact

MOST_UNANSWERED = 2
LEAST_WEIGHT = 0.25


class AsyncPushSum(Scheduled, Paced):
    """SGP without rounds: u <- u - a g(x); push (u, w)/(2 degree) to each neighbour; x = u/w.

    Whatever arrives is added. A quick agent would so give all its weight away, and its step a/w
    would grow without bound. So it skips a neighbour that has not pushed back since its last two,
    and waits if that leaves none. One-way links do not answer: there it keeps all below a w of 1/4.

    Where messages can be lost it sends running sums, in float64, so that the next one makes up for
    a loss. Biased: agents count in the objective by how many updates they make.
    """

    paper = "Asynchronous Gradient-Push"
    tolerates = LOSSY_W | {Condition.DIRECTED}

    def start(self, agent: AsyncAgent) -> State:  # type: ignore[override]
        unanswered = dict.fromkeys(agent.neighbors, 0)
        return State(x=agent.x0, u=agent.x0, w=1.0, unanswered=unanswered, pushed={}, taken={})

    def compute(self, agent: AsyncAgent, s: State) -> Array | None:
        is_stuck = min(s.unanswered.values(), default=0) >= MOST_UNANSWERED
        return agent.gradient(s.x) if not is_stuck and self.takes_turn(agent) else None

    def computed(self, agent: AsyncAgent, s: State, g: Array) -> None:
        s.u = moved(s.u, self.rate(agent), g)
        if to := [j for j, count in s.unanswered.items() if count < MOST_UNANSWERED]:
            share = 0.5 / len(s.unanswered) if s.w >= LEAST_WEIGHT else 0.0
            w = share * s.w
            u = self._push(agent, s, to, share * s.u, w)
            s.u, s.w = s.u - len(to) * u, s.w - len(to) * w
            for j in agent.weights.keys() & to:
                s.unanswered[j] += 1
        s.x = s.u / s.w

    def _push(self, agent: AsyncAgent, s: State, to: list[int], u: Array, w: float) -> Array:
        """Gives u as it will arrive."""
        if agent.may_lose:
            for j in to:
                s.pushed[j] = s.pushed.get(j, 0) + np.append(u, w)[None]
                agent.send(j, "sums", sums=exact(s.pushed[j]))
            return u
        if not w:
            agent.send(to, "nothing")
            return u
        sent = agent.compress(u)
        agent.send(to, "shares", u=sent, w=w)
        return sent.value

    def received(self, agent: AsyncAgent, s: State, message: Message) -> None:
        j = message.sender
        if message.topic == "shares":
            s.u, s.w = s.u + message.u, s.w + message.w
        elif message.topic == "sums":
            new, s.taken[j] = message.sums - s.taken.get(j, 0), message.sums
            s.u, s.w = s.u + new[:, :-1].astype(s.u.dtype), s.w + float(new[0, -1])
        s.x = s.u / s.w
        self._count_as_answer(s, j)

    def lost(self, agent: AsyncAgent, s: State, message: LostMessage) -> None:
        if message.receiver == agent.id:
            self._count_as_answer(s, message.sender)

    def _count_as_answer(self, s: State, sender: int) -> None:
        if sender in s.unanswered:
            s.unanswered[sender] = 0
