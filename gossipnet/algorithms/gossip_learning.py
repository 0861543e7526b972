from gossipnet.agent import Array, Condition, State
from gossipnet.algorithms.pieces.base import LOSSY_W, Count, Optimized
from gossipnet.algorithms.pieces.pacing import Paced
from gossipnet.asynchronous import AsyncAgent, Message


class GossipLearning(Optimized, Paced):
    """Each period, push x and its age to a random neighbour, who merges it and then trains.

        x <- (x + x_j)/2;  age <- max(age, age_j);  then Q steps, which add Q to the age

    Models that arrive during training are merged at once, and trained on together afterwards.
    Biased: merging does not keep the mean, and agents count by how often they train.
    """

    paper = "Gossip Learning with Linear Models on Fully Distributed Data"
    tolerates = LOSSY_W | {Condition.DIRECTED}

    local_steps: Count = 1
    """Gradient steps after a merge (Q)."""
    weigh_by_age: bool = False
    """Merge in the ratio of the two ages."""

    def _pause(self, agent: AsyncAgent) -> float:
        """A period on average. Agents with fixed phases would always be heard in one order, and
        the last would count most. By default it does not send more often than it could train."""
        least = self.local_steps * agent.batch_time if self.period is None else 0.0
        return max(self.period_of(agent), least) * (0.5 + agent.random())

    def start(self, agent: AsyncAgent) -> State:  # type: ignore[override]
        agent.set_alarm(self._pause(agent))
        return State(x=agent.x0, age=0, merges=1, trained_on=0)

    def alarm(self, agent: AsyncAgent, s: State) -> None:
        if (peer := agent.random_neighbor()) is None:
            s.merges += 1  # Alone, it just trains.
        else:
            agent.send(peer, x=s.x, age=s.age)
        agent.set_alarm(self._pause(agent))

    def received(self, agent: AsyncAgent, s: State, message: Message) -> None:
        ages = s.age + message.age
        if self.weigh_by_age and ages:
            s.x = s.x + message.age / ages * (message.x - s.x)
        else:
            s.x = (s.x + message.x) / 2
        s.age, s.merges = max(s.age, message.age), s.merges + 1

    def compute(self, agent: AsyncAgent, s: State) -> tuple[Array, int] | None:
        if s.merges == s.trained_on:
            return None
        return agent.descend(s.x, self.rate(agent), self.local_steps) - s.x, s.merges

    def computed(self, agent: AsyncAgent, s: State, result: tuple[Array, int]) -> None:
        move, s.trained_on = result
        s.x, s.age = s.x + move, s.age + self.local_steps
