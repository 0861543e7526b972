import itertools
import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from gossipnet.agent import Agent, Array, Shapes, State
from gossipnet.algorithms.pieces.base import (
    ADAMW,
    ANY_CODEC_OR_GRAPH,
    Count,
    Momentum,
    Optimized,
    TwoStepSizes,
)
from gossipnet.errors import InputError
from gossipnet.optimizer import Optimizer


class DiLoCo(TwoStepSizes, Optimized):
    """Q local steps, then an all-reduce and an outer step with Nesterov's momentum.

        delta = mean(theta - x);  m <- beta m + delta;  theta <- theta - s (delta + beta m)
        x <- theta

    Streaming: the model's `fragments` take that step in turn, evenly spread over the round. Each
    is sent `overlap_steps` before it is needed, and x keeps `local_share` of itself. The graph is
    not used.
    """

    paper = "DiLoCo: Distributed Low-Communication Training of Language Models"
    rowwise = True
    tolerates = ANY_CODEC_OR_GRAPH
    needs_common_start = True
    needs_everyone = True
    other_arrays = "pieces"
    tunable = ("outer_momentum",)

    optimizer: Optimizer | None = ADAMW
    local_steps: Count = 100
    outer_step_size: PositiveFloat = 0.7
    outer_momentum: Momentum = 0.9
    fragments: PositiveInt = 1
    overlap_steps: NonNegativeInt = 0
    local_share: Annotated[float, Field(ge=0, lt=1)] = 0.0

    @model_validator(mode="after")
    def _each_fragment_has_its_steps(self) -> Self:
        if self.overlap_steps >= self.local_steps // self.fragments:
            raise ValueError("overlap_steps must be below local_steps // fragments, which is >= 1")
        return self

    async def start(self, agent: Agent) -> State:
        return State(x=agent.x0, theta=agent.x0, m=np.zeros_like(agent.x0))

    async def step(self, agent: Agent, s: State) -> State:
        a, Q, P = self.rate(agent), self.local_steps, self.fragments
        beta, share, tau = self.outer_momentum, self.local_share, self.overlap_steps
        for p, own in enumerate(fragments_of(agent.shapes, P)):
            steps = Q * (p + 1) // P - Q * p // P
            s.x = agent.descend(s.x, a, steps - tau)
            sending = agent.allreduce(s.theta[:, own] - s.x[:, own], start=own.start)
            if tau:
                arriving = await agent.overlap(sending)
                s.x = agent.descend(s.x, a, tau)
                delta = await arriving
            else:
                delta = await sending

            m = beta * s.m[:, own] + delta
            theta = s.theta[:, own] - self.outer_step_size * (delta + beta * m)
            x = share * s.x[:, own] + (1 - share) * theta if share else theta
            s.m = _with_columns(s.m, own, m)
            s.theta = _with_columns(s.theta, own, theta)
            s.x = _with_columns(s.x, own, x)
        return s


def fragments_of(shapes: Shapes, count: int) -> list[slice]:
    """Runs of whole tensors of about one size. With too few tensors, equal runs of columns."""
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    if count > ends[-1]:
        raise InputError(f"fragments = {count} is more than the model's {ends[-1]} parameters")
    cuts = [0]
    for p in range(1, count):
        even = ends[-1] * p // count
        later = [end for end in ends[: len(ends) - (count - p)] if end > cuts[-1]]
        has_tensors = len(ends) >= count and later
        cuts.append(min(later, key=lambda end: abs(end - even)) if has_tensors else even)
    return [slice(*pair) for pair in itertools.pairwise([*cuts, ends[-1]])]


def _with_columns(whole: Array, own: slice, part: Array) -> Array:
    if part.shape == whole.shape:
        return part
    return np.hstack([whole[:, : own.start], part, whole[:, own.stop :]])
