"""What the clock and the agents tell each other. Events and actions are plain tuples, for speed."""

from collections.abc import Sequence
from typing import NamedTuple

COMPUTED, ALARM, ARRIVED, LOST, START, GREET, WELCOME = range(7)
"""An agent is told to GREET a joiner with its model, which the joiner gets as a WELCOME."""

Event = tuple[float, int, int, int, int, int, str, int]
"""Time, origin, sequence, kind, agent, receiver, form and stamp. Tuples compare in this order.

The `origin` is the agent that caused it, and `sequence` counts that one's actions. It happens to
`agent`. A message has a `receiver` and a `form`. The `stamp` is the number of updates that all
agents had made when it was caused; in a WELCOME, how many of those the joiner gets."""

Action = tuple[int, int, int, float, int, str]
"""Place, kind, sequence, amount, receiver and form.

In answer to the event at this `place` of an order, an agent began a computation of `amount` samples
(COMPUTED), set an alarm for `amount` seconds (ALARM) or sent `amount` bytes (ARRIVED)."""

Parcel = tuple[int, int, int, str]
"""A message's receiver, sender, sequence and form."""


class Order(NamedTuple):
    round: int
    events: Sequence[Event]
    """Nothing that one of them causes can come before the last, so they can be handled at once."""
    discarded: Sequence[Parcel] = ()
    """Messages that will never arrive."""
    look: bool = False
    """Whether the models are to be kept for evaluation afterwards."""
