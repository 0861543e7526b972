"""How often an asynchronous agent acts, where its method leaves that open."""

import functools
from typing import Annotated, Any

from pydantic import AfterValidator

from gossipnet import units
from gossipnet.asynchronous import AsyncAgent, AsyncAlgorithm

_seconds = functools.lru_cache(64)(units.seconds)


def _is_a_time(given: Any) -> Any:
    if given is not None:
        units.seconds(given)
    return given


class Paced(AsyncAlgorithm):
    period: Annotated[Any, AfterValidator(_is_a_time)] = None
    """The time from one of an agent's turns to the next. By default it is the latency to its
    neighbours: quicker turns would mostly send again what is still on its way."""

    def period_of(self, agent: AsyncAgent) -> float:
        return agent.latency if self.period is None else _seconds(self.period)

    def takes_turn(self, agent: AsyncAgent) -> bool:
        """Whether a computation may begin now. If so, the next must wait for a period."""
        if agent.has_alarm:
            return False
        if (period := self.period_of(agent)) > agent.batch_time:
            agent.set_alarm(period)
        return True
