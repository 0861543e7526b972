from gossipnet.agent import Agent, State
from gossipnet.algorithms.extra import EXTRA


class PGEXTRA(EXTRA):
    """EXTRA, and then a proximal step.

        x <- prox(W x - a g(x) - y);  y <- y + (x - W x)/2, both from the old x

    It assumes what EXTRA does.
    """

    paper = "A Proximal Gradient Algorithm for Decentralized Composite Optimization"
    rowwise = True
    proximal = True

    async def step(self, agent: Agent, s: State) -> State:
        stepped = await super().step(agent, s)
        return State(x=agent.prox(stepped.x, self.step_size), y=stepped.y)
