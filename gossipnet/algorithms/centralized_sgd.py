from gossipnet.agent import Agent, Array, Server, ServerAlgorithm, State
from gossipnet.algorithms.pieces.base import ANY_CODEC_OR_GRAPH, Scheduled


class CentralizedSGD(Scheduled, ServerAlgorithm):
    """Minibatch SGD: the server's x <- x - a mean(g(x)), over the clients that take part.

    The graph is not used. Taking only some of the clients adds noise.
    """

    paper = "Optimal Distributed Online Prediction Using Mini-Batches"
    rowwise = True
    tolerates = ANY_CODEC_OR_GRAPH
    on_turnover = "continue"

    async def step(self, agent: Agent, s: State) -> State:
        x = await agent.download("x")
        await agent.upload(agent.gradient(x))
        return State(x=x)

    def serve(self, server: Server, s: State, g: Array) -> State:
        # Where clients weigh by their rows, this keeps the gradient of a sample of them unbiased.
        weight = server.share * server.n / server.clients
        return State(x=s.x - self.rate(server) * weight * g)
