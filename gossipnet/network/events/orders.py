"""What the clock and the agents tell each other. Events are plain tuples, for speed."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

COMPUTED, ALARM, ARRIVED, LOST, START, GREET, WELCOME = range(7)
"""An agent is told to GREET a joiner with its model, which the joiner gets as a WELCOME."""

Event = tuple[float, int, int, int, int, int, str, int]
"""Time, origin, sequence, kind, agent, receiver, form and stamp. Tuples compare in this order.

The `origin` is the agent that caused it, and `sequence` counts that one's actions. It happens to
`agent`. A message has a `receiver` and a `form`. The `stamp` is the number of updates that all
agents had made when it was caused; in a WELCOME, how many of those the joiner gets."""

Parcel = tuple[int, int, int, str]
"""A message's receiver, sender, sequence and form."""


class Order(NamedTuple):
    round: int
    events: Iterable[Event]
    discarded: Sequence[Parcel] = ()
    """Messages that will never arrive."""
    look: bool = False
    """Whether the models are to be kept for evaluation afterwards."""


class Actions(Protocol):
    """What an agent can do in answer to an event."""

    def compute(self, agent: int, sequence: int, samples: int) -> None: ...

    def set_alarm(self, agent: int, sequence: int, seconds: float) -> None: ...

    def send(self, agent: int, sequence: int, receiver: int, payload: float, form: str) -> None: ...


class Minutes:
    """`Actions` written down, for a clock in another process."""

    def __init__(self) -> None:
        self.place = 0
        """That of the event in its order."""
        self.entries: list[tuple[Any, ...]] = []

    def compute(self, *arguments: Any) -> None:
        self.entries.append((self.place, COMPUTED, *arguments))

    def set_alarm(self, *arguments: Any) -> None:
        self.entries.append((self.place, ALARM, *arguments))

    def send(self, *arguments: Any) -> None:
        self.entries.append((self.place, ARRIVED, *arguments))
