from gossipnet.agent import Array, State
from gossipnet.algorithms.pieces.base import LOSSY_W, Optimized
from gossipnet.asynchronous import AsyncAgent, AsyncAlgorithm, LostMessage, Message

NOBODY = -1


class ADPSGD(Optimized, AsyncAlgorithm):
    """x <- x - a g(the x of when g was begun); then x and a random neighbour's take their mean.

    The exchange goes on while the next gradient is computed, and a third gradient waits for it.
    The neighbour answers at once, with the move that both ends make, so the network's mean is kept.
    The paper keeps exchanges apart by a bipartite graph. Here any graph will do: an agent that is
    waiting serves one other and declines the rest, so that no model's weight becomes negative.

    Biased: agents count in the objective by how many updates they make.
    """

    paper = "Asynchronous Decentralized Parallel Stochastic Gradient Descent"
    tolerates = LOSSY_W

    def start(self, agent: AsyncAgent) -> State:  # type: ignore[override]
        return State(x=agent.x0, partner=NOBODY, has_served=False, is_ahead=False)

    def compute(self, agent: AsyncAgent, s: State) -> Array | None:
        return None if s.is_ahead else agent.gradient(s.x)

    def computed(self, agent: AsyncAgent, s: State, g: Array) -> None:
        s.x = agent.apply(s.x, g, self.rate(agent))
        if s.partner == NOBODY:
            self._ask(agent, s)
        else:
            s.is_ahead = True

    def _ask(self, agent: AsyncAgent, s: State) -> None:
        if (partner := agent.random_neighbor()) is not None:
            s.partner, s.has_served = partner, False
            agent.send(partner, "ask", x=s.x)

    def received(self, agent: AsyncAgent, s: State, message: Message) -> None:
        if message.topic == "ask":
            self._serve(agent, s, message)
            return
        if message.topic == "move":
            s.x = s.x - message.move
        self._end_exchange(agent, s, message.sender)

    def _serve(self, agent: AsyncAgent, s: State, ask: Message) -> None:
        # Two that ask each other would swap their models if both answered.
        is_crossed = ask.sender == s.partner and ask.sender > agent.id
        if s.partner != NOBODY and (s.has_served or is_crossed):
            agent.send(ask.sender, "busy")
            return
        move = agent.compress((ask.x - s.x) / 2)
        s.x, s.has_served = s.x + move.value, True
        agent.send(ask.sender, "move", move=move)

    def lost(self, agent: AsyncAgent, s: State, message: LostMessage) -> None:
        if message.topic == "ask" and message.sender == agent.id:
            self._end_exchange(agent, s, message.receiver)
        elif message.topic != "ask" and message.receiver == agent.id:
            self._end_exchange(agent, s, message.sender)

    def _end_exchange(self, agent: AsyncAgent, s: State, partner: int) -> None:
        if partner == s.partner:
            s.partner = NOBODY
            if s.is_ahead:
                s.is_ahead = False
                self._ask(agent, s)
