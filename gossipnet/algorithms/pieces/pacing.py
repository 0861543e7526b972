"""How often an asynchronous agent acts, where its method leaves that open."""

from typing import Annotated

from pydantic import Field

from gossipnet.asynchronous import AsyncAgent, AsyncAlgorithm
from gossipnet.units import Seconds


class Paced(AsyncAlgorithm):
    period: Annotated[Seconds, Field(ge=0)] | None = None
    """The least time from one of an agent's turns to the next. By default it is the latency to
    its neighbours: quicker turns would mostly send again what is still on its way."""

    def period_of(self, agent: AsyncAgent) -> float:
        return agent.latency if self.period is None else self.period

    def takes_turn(self, agent: AsyncAgent) -> bool:
        """Whether a computation may begin now. If so, the next must wait for a period."""
        if agent.has_alarm:
            return False
        if (period := self.period_of(agent)) > agent.batch_time:
            agent.set_alarm(period)
        return True
