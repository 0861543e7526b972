import gossipnet


class Mine(gossipnet.Algorithm):
    tolerates = frozenset(gossipnet.Condition)

    async def step(self, agent, s):
        agent.record(number=agent.round)
        return gossipnet.State(x=await agent.mix(s.x - 0.1 * agent.gradient(s.x)))
