"""The fields that methods share, with their types and defaults. No class here updates a model."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from gossipnet.agent import Agent, Algorithm, BatchSize, Condition, GraphFacts, OnTurnover, Server
from gossipnet.algorithms.pieces.mixing import (
    halving_rounds,
    left_of_oscillation,
    loopless_momentum,
    objection_to_oscillation,
)
from gossipnet.asynchronous import AsyncServer
from gossipnet.limits import MAX_BATCH
from gossipnet.optimizer import Optimizer

T = TypeVar("T")

Count = Annotated[int, Field(gt=0, le=MAX_BATCH)]
Momentum = Annotated[float, Field(ge=0, lt=1)]
Fraction = Annotated[float, Field(gt=0, le=1)]

FIXED_PSD_W = frozenset({Condition.NARROW})
FIXED_W = FIXED_PSD_W | {Condition.INDEFINITE}
CHANGING_W = FIXED_W | {Condition.CHANGING}
LOSSY_W = CHANGING_W | {Condition.ONE_WAY}
CHANGING_DIGRAPH = CHANGING_W | {Condition.DIRECTED}
ANY_CODEC_OR_GRAPH = CHANGING_DIGRAPH | {Condition.COMPRESSION}

ADAMW = Optimizer(name="adamw", betas=[0.9, 0.95], weight_decay=0.1, clip_norm=1.0)
"""As language models are trained."""


def filled(value: T | None) -> T:
    """A field that `derived` has filled in before the run."""
    assert value is not None, "a field was left at None: fill it in from `derived`"
    return value


def root_of_batch(size: BatchSize) -> BatchSize:
    return "full" if size == "full" else math.ceil(math.sqrt(size))


class Method(Algorithm):
    """An algorithm with a step size.

    It takes no schedule, which would spoil a correction that is kept in units of x.
    """

    on_turnover: ClassVar[OnTurnover] = "restart"

    step_size: PositiveFloat
    """The factor on each gradient step."""

    def unset(self, **defaults: Any) -> dict[str, Any]:
        """Those of `defaults` whose fields were left at None: what `derived` should return."""
        return {name: value for name, value in defaults.items() if getattr(self, name) is None}


class Scheduled(Method):
    """A method whose state does not depend on the step size's scale, so that it may change."""

    schedule: Literal["constant", "inverse-time", "inverse-sqrt", "steps", "cosine"] = "constant"
    """How `step_size` falls with the rounds."""
    decay_rounds: PositiveInt | None = None
    """The schedule's time scale: by default 100, a third of the run (steps) or all (cosine)."""
    decay_factor: Fraction | None = None
    """What "steps" multiplies the step size by, every `decay_rounds`: 0.1 by default."""

    @model_validator(mode="after")
    def _refuse_idle_keys(self) -> Self:
        if self.decay_rounds is not None and self.schedule == "constant":
            raise ValueError('decay_rounds needs a schedule other than "constant"')
        if self.decay_factor is not None and self.schedule != "steps":
            raise ValueError('decay_factor needs schedule = "steps"')
        return self

    def derived(self, n: int, lam: float, rounds: int) -> dict[str, Any]:
        match self.schedule:
            case "constant":
                return {}
            case "steps":
                return self.unset(decay_rounds=max(1, math.ceil(rounds / 3)), decay_factor=0.1)
            case "cosine":
                return self.unset(decay_rounds=max(1, rounds))
            case _:
                return self.unset(decay_rounds=100)

    def rate(self, agent: Agent | Server | AsyncServer) -> float:
        """This round's step size. Round 1 has `step_size` itself."""
        if self.schedule == "constant":
            return self.step_size
        age = (agent.round - 1) / filled(self.decay_rounds)
        match self.schedule:
            case "inverse-time":
                factor = 1 / (1 + age)
            case "inverse-sqrt":
                factor = 1 / math.sqrt(1 + age)
            case "steps":
                factor = filled(self.decay_factor) ** math.floor(age)
            case "cosine":
                factor = (1 + math.cos(math.pi * min(age, 1))) / 2
        # Several methods recover a gradient by dividing a displacement by the step size.
        return self.step_size * max(factor, 1e-6)


class Optimized(Scheduled):
    """A method whose gradient steps any of torch's optimizers can make."""

    on_turnover: ClassVar[OnTurnover] = "continue"

    optimizer: Optimizer | None = None
    """What makes each agent's steps, at the rate `step_size`: plain SGD if there is none."""


class LocalSteps(Method):
    local_steps: Count = 10
    """Gradient steps per round (Q)."""


class TwoStepSizes(Scheduled):
    tunable = ("outer_step_size",)

    local_steps: Count = 10
    """Gradient steps per round (Q)."""
    outer_step_size: PositiveFloat = 1.0
    """The factor on a round's whole displacement. A schedule leaves it as it is."""


class MultiGossip(Scheduled):
    """A method that gossips several times over wherever others mix once."""

    gossip_rounds: Count | None = None
    """Phases per gossip (R): by default the fewest that are sure to halve the disagreement."""
    accelerated: bool = True
    """FastMix if true, else plain powers of W."""

    def derived(self, n: int, lam: float, rounds: int) -> dict[str, Any]:
        enough = halving_rounds(lam, self.accelerated)
        return super().derived(n, lam, rounds) | self.unset(gossip_rounds=enough)

    def tolerated(self) -> frozenset[Condition]:
        """FastMix's momentum is made for one symmetric W, and can diverge under others."""
        unsafe = {Condition.CHANGING, Condition.DIRECTED, Condition.ONE_WAY}
        return self.tolerates - unsafe if self.accelerated else self.tolerates

    def objection(self, graph: GraphFacts) -> str | None:
        """Too few rounds of FastMix magnify what a negative eigenvalue leaves of a disagreement."""
        left = left_of_oscillation(graph, filled(self.gossip_rounds), self.accelerated)
        if not self.accelerated or graph.smallest_eigenvalue >= 0 or abs(left) < 1:
            return None
        return (
            f"diverges with gossip_rounds = {self.gossip_rounds} where W has the eigenvalue "
            f'{graph.smallest_eigenvalue:.2g}; take more, or weights = "lazy-metropolis"'
        )


class TrackedGossip(MultiGossip):
    """A method that gossips its tracker and then its model, by default with plain powers of W."""

    def objection(self, graph: GraphFacts) -> str | None:
        rounds = filled(self.gossip_rounds)
        return super().objection(graph) or objection_to_oscillation(graph, rounds)


class Loopless(Scheduled):
    """A method whose gossip carries momentum from one round to the next."""

    tunable = ("momentum",)

    momentum: Momentum | None = None
    """beta, the weight of the past in the gradient average: sqrt(eta_w) of the graph by default."""
    gossip_momentum: Momentum | None = None
    """eta_w: 1/(1 + sqrt(1 - lambda^2)) by default. 0 turns the acceleration off."""

    def derived(self, n: int, lam: float, rounds: int) -> dict[str, Any]:
        eta_w = loopless_momentum(min(lam, 1 - 1e-12))
        defaults = self.unset(momentum=math.sqrt(eta_w), gossip_momentum=eta_w)
        return super().derived(n, lam, rounds) | defaults


class TwoBatchSizes(Method):
    """A method that takes a large batch every few rounds, and small ones in between."""

    tunable = ("small_batch_size", "refresh_every")

    batch_size: BatchSize = 32
    """The large batch (B); under an `allocation`, its mean over agents."""
    small_batch_size: BatchSize | None = None
    """The batch of a recursive update (b): by default sqrt(batch_size), or "full" if that is."""
    refresh_every: PositiveInt | None = None
    """Rounds from one large batch to the next (q): by default sqrt(batch_size), or 16 if "full"."""

    def derived(self, n: int, lam: float, rounds: int) -> dict[str, Any]:
        root = root_of_batch(self.batch_size)
        defaults = self.unset(small_batch_size=root, refresh_every=16 if root == "full" else root)
        return super().derived(n, lam, rounds) | defaults


class PublicCopies(Scheduled):
    """An agent keeps its public copy h and its `pull`, (W - I) h, instead of its neighbours' h.

    One lost message would spoil the pull for good, so W must be fixed.
    """

    tolerates = FIXED_W | {Condition.COMPRESSION}
    on_turnover: ClassVar[OnTurnover] = None
    needs_common_start = True
    tunable = ("consensus_step_size",)

    codec: Any = "top-k"
    """How the differences are compressed: a name, or a table with the name and its settings."""
    consensus_step_size: Fraction = 0.1
    """The factor on the gossip term (gamma). Harsher compression needs a smaller one."""

    def mixing_rate(self) -> float:
        return self.consensus_step_size
