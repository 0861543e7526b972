from gossipnet.agent import Agent, Array, Server, ServerAlgorithm, State
from gossipnet.algorithms.pieces.base import ANY_CODEC_OR_GRAPH, Optimized, TwoStepSizes


class FedAvg(TwoStepSizes, Optimized, ServerAlgorithm):
    """Federated averaging, over the clients that take part.

        client:  u = Q steps of u <- u - a g(u), from the server's x
        server:  x <- x + s mean(u - x)

    Moves travel divided by Q a, so that narrow floats lose nothing to a small step. The graph is
    not used. Biased if Q > 1.
    """

    paper = "Communication-Efficient Learning of Deep Networks from Decentralized Data"
    rowwise = True
    tolerates = ANY_CODEC_OR_GRAPH

    async def step(self, agent: Agent, s: State) -> State:
        a, Q = self.rate(agent), self.local_steps
        s.x = await agent.download("x")
        await agent.upload((agent.descend(s.x, a, Q) - s.x) / (Q * a))
        return s

    def serve(self, server: Server, s: State, move: Array) -> State:
        a, Q = self.rate(server), self.local_steps
        return State(x=s.x + self.outer_step_size * Q * a * move)
