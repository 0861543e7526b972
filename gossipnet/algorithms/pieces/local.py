"""Several gradient steps between two exchanges."""

from pydantic import PositiveFloat

from gossipnet.algorithms.pieces.base import Count, Method
from gossipnet.algorithms.pieces.schedules import Scheduled


class LocalSteps(Method):
    local_steps: Count = 10
    """Gradient steps per round (Q)."""


class TwoStepSizes(LocalSteps, Scheduled):
    tunable = ("outer_step_size",)

    outer_step_size: PositiveFloat = 1.0
    """The factor on a round's whole displacement. A schedule leaves it as it is."""
