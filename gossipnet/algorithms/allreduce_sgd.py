from gossipnet.agent import Agent, State
from gossipnet.algorithms.pieces.base import ANY_CODEC_OR_GRAPH, Optimized


class AllReduceSGD(Optimized):
    """Data-parallel SGD, as clusters run it: x <- x - a mean(g(x)), by a ring all-reduce.

    All agents hold the same x. The graph is not used.
    """

    paper = "Horovod: fast and easy distributed deep learning in TensorFlow"
    rowwise = True
    tolerates = ANY_CODEC_OR_GRAPH
    needs_common_start = True
    needs_everyone = True
    other_arrays = "pieces"  # PowerSGD's factors.

    async def step(self, agent: Agent, s: State) -> State:
        g = await agent.allreduce(agent.gradient(s.x))
        return State(x=agent.apply(s.x, g, self.rate(agent)))
