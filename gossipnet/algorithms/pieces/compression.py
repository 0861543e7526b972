"""Gossip on public copies, which follow private values by compressed differences."""

from typing import Any

from gossipnet.agent import Condition
from gossipnet.algorithms.pieces.base import FIXED_W, Fraction
from gossipnet.algorithms.pieces.schedules import Scheduled


class PublicCopies(Scheduled):
    """An agent keeps its public copy h and its `pull`, (W - I) h, instead of its neighbours' h.

    One lost message would spoil the pull for good, so W must be fixed.
    """

    tolerates = FIXED_W | {Condition.COMPRESSION}
    tunable = ("consensus_step_size",)

    codec: Any = "top-k"
    """How the differences are compressed: a name, or a table with the name and its settings."""
    consensus_step_size: Fraction = 0.1
    """The factor on the gossip term (gamma). Harsher compression needs a smaller one."""
