import math
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat

from gossipnet.agent import Array, Condition, State
from gossipnet.algorithms.pieces.base import (
    ANY_CODEC_OR_GRAPH,
    Count,
    Optimized,
    TwoStepSizes,
    filled,
)
from gossipnet.asynchronous import (
    AsyncAgent,
    AsyncServer,
    AsyncServerAlgorithm,
    LostMessage,
    Message,
)


class FedBuff(TwoStepSizes, Optimized, AsyncServerAlgorithm):
    """Federated averaging in which the server steps after every K moves, whoever sent them.

        client:  u = Q steps from the server's x;  send u - x, and get the newest x
        server:  x <- x + s/K sum((1 + tau)^-e (u - x)),  where it has stepped tau times meanwhile

    Moves travel divided by Q a, as in FedAvg, and what a codec takes from one joins the next. The
    graph is not used. Biased: clients count by how many moves they send, and how fresh those are.
    """

    paper = "Federated Learning with Buffered Asynchronous Aggregation"
    tolerates = ANY_CODEC_OR_GRAPH | {Condition.ONE_WAY}

    buffer_size: Count | None = None
    """K: by default half of the agents, but at least 10 of them. The paper's 10 are for few clients
    at a time: with all at work, n/K stale steps a round would diverge."""
    staleness_exponent: NonNegativeFloat = 0.5
    """e."""

    def derived(self, n: int, lam: float, rounds: int) -> dict[str, Any]:
        return super().derived(n, lam, rounds) | self.unset(
            buffer_size=max(min(10, n), math.ceil(n / 2))
        )

    def start(self, agent: AsyncAgent) -> State:  # type: ignore[override]
        if is_joining := agent.round > 0:
            agent.send(agent.server, "ask")
        return State(x=agent.x0, version=0, is_waiting=is_joining, unsent=0.0)

    def compute(self, agent: AsyncAgent, s: State) -> Array | None:
        if s.is_waiting:
            return None
        a, Q = self.rate(agent), self.local_steps
        return (agent.descend(s.x, a, Q) - s.x) / (Q * a)

    def computed(self, agent: AsyncAgent, s: State, move: Array) -> None:
        move = move + s.unsent
        sent = agent.compress(move)
        s.unsent, s.is_waiting = move - sent.value, True
        agent.send(agent.server, "move", move=sent, version=s.version)

    def received(self, agent: AsyncAgent, s: State, message: Message) -> None:
        s.x, s.version, s.is_waiting = message.x, message.version, False

    def lost(self, agent: AsyncAgent, s: State, message: LostMessage) -> None:
        if s.is_waiting:
            agent.send(agent.server, "ask")

    def start_server(self, server: AsyncServer) -> State:
        return State(x=server.x0, version=0, buffer=np.zeros_like(server.x0), count=0)

    def serve(self, server: AsyncServer, s: State, message: Message) -> None:
        K = filled(self.buffer_size)
        if message.topic == "move":
            weight = (1 + s.version - message.version) ** -self.staleness_exponent
            s.buffer, s.count = s.buffer + weight * message.move, s.count + 1
        if s.count == K:
            a, Q = self.rate(server), self.local_steps
            s.x = s.x + self.outer_step_size * Q * a / K * s.buffer
            s.version, s.buffer, s.count = s.version + 1, np.zeros_like(s.buffer), 0
        server.send(message.sender, "model", x=s.x, version=s.version)
