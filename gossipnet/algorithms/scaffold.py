import numpy as np

from gossipnet.agent import Agent, Array, Server, ServerAlgorithm, State
from gossipnet.algorithms.pieces.base import ANY_CODEC_OR_GRAPH, TwoStepSizes


class SCAFFOLD(TwoStepSizes, ServerAlgorithm):
    """SCAFFOLD with option II's control variates, over the set S of clients that take part.

        client:  u = Q steps of u <- u - a (g(u) - c_i + c), from the server's x
                 dc = (x - u)/(Q a) - c;  c_i <- c_i + dc
        server:  x <- x + s mean(u - x);  c <- c + |S|/n mean(dc)

    Moves travel divided by Q a, as in FedAvg. The graph is not used.
    """

    paper = "SCAFFOLD: Stochastic Controlled Averaging for Federated Learning"
    rowwise = True
    tolerates = ANY_CODEC_OR_GRAPH

    async def start(self, agent: Agent) -> State:
        return State(x=agent.x0, c_i=np.zeros_like(agent.x0))

    def start_server(self, server: Server) -> State:
        return State(x=server.x0, c=np.zeros_like(server.x0))

    async def step(self, agent: Agent, s: State) -> State:
        a, Q = self.rate(agent), self.local_steps
        x, c = await agent.download("x", "c")
        u = agent.descend(x, a, Q, c - s.c_i)
        move = (u - x) / (Q * a)
        dc = agent.compress(-move - c)  # Both ends add the same, so c stays the mean of the c_i.
        await agent.upload(move, dc)
        return State(x=u, c_i=s.c_i + dc.value)

    def serve(self, server: Server, s: State, move: Array, dc: Array) -> State:
        a, Q = self.rate(server), self.local_steps
        return State(x=s.x + self.outer_step_size * Q * a * move, c=s.c + server.share * dc)
