from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import CHANGING_DIGRAPH, Scheduled


class AllReduceSGD(Scheduled):
    """Data-parallel SGD, as clusters run it: x <- x - a mean(g(x)), by a ring all-reduce.

    All agents hold the same x. The graph is not used.
    """

    paper = "Horovod: fast and easy distributed deep learning in TensorFlow"
    rowwise = True
    tolerates = CHANGING_DIGRAPH
    needs_everyone = True

    async def step(self, agent: Agent, s: State) -> State:
        g = await agent.allreduce(agent.gradient(s.x))
        return State(x=s.x - self.rate(agent) * g)
