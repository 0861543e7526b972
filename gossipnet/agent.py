"""What an algorithm is, and all that it can touch.

Arrays have a leading axis: a block of k agents. Models are (k, d) and per-agent scalars (k, 1).
k is 1 unless the algorithm says `rowwise = True`.
"""

import inspect
from abc import abstractmethod
from collections.abc import Awaitable, Coroutine, Sequence
from enum import StrEnum
from types import SimpleNamespace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Protocol, Self, get_args

from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, model_validator

from gossipnet.limits import MAX_BATCH
from gossipnet.optimizer import Optimizer
from gossipnet.tables import Table

Array = NDArray[Any]
BatchSize = Annotated[int, Field(gt=0, le=MAX_BATCH)] | Literal["full"]
Sizes = int | Literal["full"] | Array
Shapes = Sequence[Sequence[int]]
OtherArrays = Literal["pieces", "statistics"] | None
OnTurnover = Literal["continue", "restart"] | None


class State(SimpleNamespace):
    """What an agent keeps between rounds: named arrays and numbers. `x` is the model."""


class Condition(StrEnum):
    """Departures from a fixed, symmetric, positive semidefinite W with exact messages."""

    CHANGING = "changing W"
    ONE_WAY = "one-way loss"
    DIRECTED = "directed graphs"
    INDEFINITE = "indefinite W"
    NARROW = "narrow floats"
    COMPRESSION = "compression"


class Sample(NamedTuple):
    """A minibatch for each agent of a block, with its injected noise. It can be used twice."""

    stream: int
    counter: int
    sizes: Array
    """Rows per agent, shape (k,): 0 for none, -1 for the whole shard without noise."""


class Compressed(NamedTuple):
    """An encoded array, and the `value` that its receivers decode."""

    value: Array
    encoded: Array


class Weighted(NamedTuple):
    """An argument of `Agent.mix` that is combined by another rule than W."""

    value: Array
    rule: str


def pushed(value: Array) -> Weighted:
    """Each sender splits `value` evenly over itself and its out-neighbours (column-stochastic)."""
    return Weighted(value, "pushed")


def summed(value: Array) -> Weighted:
    """The plain sum of `value` over the agent and its in-neighbours."""
    return Weighted(value, "summed")


class Agent(Protocol):
    """One agent's view (or a block's) of its data, its neighbours and the graph's constants."""

    n: int
    """The number of agents in the network."""
    ids: Array
    """The block's agent numbers, shape (k,)."""
    round: int
    """0 in `start`, then 1, 2, ... in `step`."""
    x0: Array
    """The starting points, shape (k, d). They are all the same, unless problem.start differs."""
    is_composite: bool
    """Whether f + r is to be minimized, for an l1 penalty, a constraint or the user's own r."""
    shapes: Shapes
    """The tensors that a model is made of, in their order in x."""
    lam: float
    """|W - 11'/n|: the spectral gap is 1 - lam."""
    batch_sizes: Array
    """The default sample sizes, shape (k, 1), from `batch_size` and `allocation`; -1 is "full"."""
    noise: Array
    """The sigma of the noise injected into the agents' samples, shape (k, 1)."""

    @property
    def compute_time(self) -> Array:
        """Emulated seconds per single-row gradient, shape (k, 1)."""

    @property
    def degree(self) -> Array:
        """The number of in-neighbours in this round's graph, shape (k, 1)."""

    @property
    def neighbors(self) -> Array:
        """This round's in-neighbours in ascending order, shape (degree,). Needs k = 1."""

    @property
    def weights(self) -> Array:
        """W's entries for `neighbors`; the agent's own is 1 minus their sum. Needs k = 1."""

    def sample(self, sizes: Sizes | None = None) -> Sample:
        """Draw rows with replacement: one size, a size per agent, or by default `batch_sizes`."""

    def gradient(self, x: Array, sample: Sample | None = None) -> Array:
        """The gradient of f_i on `sample`, or on a fresh one. A size of 0 gives zeros for free."""

    def descend(
        self, x: Array, step_size: float, steps: int, correction: Array | None = None
    ) -> Array:
        """`steps` times x <- x - step_size * (gradient(x) + correction), in one fast call.

        If the algorithm has an `optimizer`, that makes the steps, at the rate `step_size`.
        """

    def apply(self, x: Array, gradient: Array, step_size: float) -> Array:
        """One such step along a gradient that is already known."""

    def prox(self, x: Array, step_size: float) -> Array:
        """The proximal point of step_size times r: x itself, unless the problem `is_composite`."""

    def compress(self, value: Array) -> Compressed:
        """Encode with the algorithm's codec. Pass the result to `mix` to send just those bytes."""

    async def mix(self, *values: Array | Compressed | Weighted) -> Any:
        """One phase: W times each value, in one message per neighbour.

        One value gives an array and several give a tuple. Under a codec a plain array v travels
        as q = decode(encode(v)) and gives Wq + (v - q), which keeps the network's mean.
        """

    async def gather(self, value: Array | Compressed) -> tuple[Array, Array]:
        """One phase: a row from each of `neighbors`, and which arrived. Needs k = 1."""

    async def exchange(self, messages: Array, to: Sequence[int] | Array | None = None) -> Array:
        """One phase: send row j of `messages` to `to[j]`, and get a row from each of `neighbors`.

        `to` is some of `neighbors`, by default all, and only those are charged. A message that
        is not sent or does not arrive reads as zeros. Needs k = 1 and an undirected graph.
        """

    async def allreduce(self, *values: Array | Compressed, start: int = 0) -> Any:
        """Around a ring: the mean of each value, the same bits for all agents.

        What a compressing codec loses of a plain array joins the next round's. If the values are
        pieces of the model, `start` is their first column, so that a codec knows their tensors.
        """

    async def overlap(self, sending: Coroutine[Any, Any, Any]) -> Awaitable[Any]:
        """Begin `sending`, such as `agent.mix(x)`, and go on computing. Await this for its result.

        That must be in the same round. It waits for all that the agent has begun so far.
        """

    async def average(self, *values: Array) -> Any:
        """Two phases: the mean of each value over all agents, through a server."""

    async def download(self, *names: str) -> Any:
        """One phase: these model-sized arrays of the server's state. Needs a `ServerAlgorithm`."""

    async def upload(self, *values: Array | Compressed) -> None:
        """One phase: the means of the values that arrive go to `ServerAlgorithm.serve`."""

    async def total(self, values: Array) -> Array:
        """The sum over all agents of a few scalars, (k, m) to (k, m), the same bits for all.

        The scalars travel up and down a spanning tree of the graph's links, a phase per level.
        """

    def uniform(self, width: int = 1) -> Array:
        """The agents' own draws on [0, 1), shape (k, width)."""

    def normal(self, width: int = 1) -> Array:
        """The agents' own standard normal draws, shape (k, width)."""

    def common_uniform(self) -> float:
        """A draw on [0, 1) that is the same for every agent and costs no message."""

    def record(self, **metrics: float | Array) -> None:
        """Add columns to metrics.csv: each holds the mean over agents of the value given."""


class Server(NamedTuple):
    """What the server of a `ServerAlgorithm` knows beside its state."""

    n: int
    """The agents that are present."""
    round: int
    x0: Array
    """The starting point, shape (1, d)."""
    clients: int
    """How many uploads arrived."""
    share: float
    """Their clients' share of f: clients/n, unless agents weigh by their rows."""


class GraphFacts(NamedTuple):
    """What `Algorithm.objection` is told of the graph and its faults."""

    lam: float
    smallest_eigenvalue: float
    directed: bool
    longest_gap: float
    """The rounds for which faults may keep a link silent."""


class Sampling(NamedTuple):
    """How a method's batches are sized."""

    batch_size: Any
    allocation: str
    epsilon: float | None
    sigmas: str


class Workload(NamedTuple):
    """Roughly what one agent does in a round."""

    batch_size: BatchSize
    gradients: int
    phases: int


Allocation = Literal["uniform", "node-specific", "variance-proportional", "time-aware"]


class Algorithm(Table):
    """A method's hyperparameters, as validated fields, and its update for one agent."""

    rowwise: ClassVar[bool] = False
    """True if rows never influence each other, so that k may exceed 1. Not inherited."""
    tolerates: ClassVar[frozenset[Condition]] = frozenset({Condition.INDEFINITE, Condition.NARROW})
    balanced_digraphs: ClassVar[bool] = False
    """True if a directed graph will do as long as its W is doubly stochastic."""
    proximal: ClassVar[bool] = False
    """True if it minimizes f + r, through `Agent.prox`."""
    needs_common_start: ClassVar[bool] = False
    needs_tree: ClassVar[bool] = False
    needs_everyone: ClassVar[bool] = False
    """True if it takes a graph that changes, but no faults."""
    in_random_pairs: ClassVar[bool] = False
    """True if `mix` ignores the graph, and takes the means of pairs that are drawn each round."""
    other_arrays: ClassVar[OtherArrays] = None
    """For network.parameters: whether what it sends beside whole models grows with the model."""
    on_turnover: ClassVar[OnTurnover] = None
    """When agents leave or join: whether only the joiners `start`, or all do again from their x."""
    tunable: ClassVar[tuple[str, ...]] = ("step_size", "batch_size", "local_steps", "gossip_rounds")
    """The fields that `tune` moves. A subclass's are added to those of its bases."""
    saved_arrays: ClassVar[tuple[str, ...]] = ("x_sampled",)
    """Arrays of the state that, if it has them, are saved with the final models."""
    paper: ClassVar[str] = ""

    batch_size: BatchSize = 1
    """Rows per gradient; under an `allocation`, their mean over agents."""
    allocation: Allocation = "uniform"
    epsilon: PositiveFloat | None = None
    """If given, sets the batches in place of `batch_size`, from the accuracy wanted."""
    sigmas: Literal["probed", "injected"] = "probed"
    """What batches are allocated by: 50 samples at x0, or the problem's `noise`, known for free."""
    codec: Any = None
    """How messages are encoded: a codec's name, or a table with `name` and its parameters."""

    variance_factor: ClassVar[float] = 16.0
    """With `epsilon`, the network's mean gradient has variance epsilon^2 / variance_factor."""

    @model_validator(mode="after")
    def _full_batches_are_not_allocated(self) -> Self:
        batch_size, allocation, epsilon, _ = self.sampling()
        if batch_size == "full" and epsilon is not None:
            raise ValueError('batch_size = "full" and epsilon both set the batch: give one')
        usual = type(self).model_fields["allocation"].default
        if batch_size == "full" and allocation not in ("uniform", usual):
            raise ValueError(f'batch_size = "full" leaves nothing for {allocation!r} to share')
        return self

    def sampling(self) -> Sampling:
        """The common keys, without those whose names a subclass has taken for its own fields."""
        subclasses = [base for base in type(self).__mro__ if base is not Algorithm]
        taken = any("epsilon" in inspect.get_annotations(base) for base in subclasses)
        return Sampling(
            self.batch_size,
            self.allocation if str(self.allocation) in get_args(Allocation) else "uniform",
            None if taken else self.epsilon,
            "injected" if str(self.sigmas) == "injected" else "probed",
        )

    def workload(self) -> Workload:
        """By this a runtime chooses its threads and workers. It never changes a run's numbers."""

        def count(field: str) -> int:
            value = getattr(self, field, None)
            return value if isinstance(value, int) else 1

        return Workload(self.batch_size, count("local_steps"), count("gossip_rounds"))

    def local_optimizer(self) -> Optimizer | None:
        """What `descend` and `apply` step with: the field `optimizer`, if it is of that type."""
        optimizer = getattr(self, "optimizer", None)
        return optimizer if isinstance(optimizer, Optimizer) and optimizer.name != "none" else None

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.__private_attributes__:
            raise AttributeError(f"agents share their algorithm, so keep {name} in State")
        super().__setattr__(name, value)

    def tolerated(self) -> frozenset[Condition]:
        """`tolerates`, for algorithms in which it depends on the hyperparameters."""
        return self.tolerates

    def objection(self, graph: GraphFacts) -> str | None:
        """Why the method would fail on this graph at any step size, although it is tolerated."""
        return None

    def mixing_rate(self) -> float:
        """The share of a gossip step that a round makes. A run with next to none cannot win."""
        return 1.0

    def derived(self, n: int, lam: float, rounds: int) -> dict[str, Any]:
        """Values for the fields that were left at None, filled in and recorded before the run."""
        return {}

    async def start(self, agent: Agent) -> State:
        """The state before round 1. What it spends is charged to round 0."""
        return State(x=agent.x0)

    @abstractmethod
    async def step(self, agent: Agent, state: State, /) -> State:
        """One round. Every agent must await the same sequence of phases."""

    @classmethod
    def is_rowwise(cls) -> bool:
        return bool(vars(cls).get("rowwise"))

    @classmethod
    def has_server(cls) -> bool:
        return False


class RobustAlgorithm(Algorithm):
    """A method that simply mixes its models, so that another rule than W can combine them."""

    aggregator: Any = None
    """That rule: a name, or a table with `name` and its parameters."""


class ServerAlgorithm(Algorithm):
    """A method whose server holds the model, and is judged by it. `step` is a client's round."""

    @classmethod
    def has_server(cls) -> bool:
        return True

    def start_server(self, server: Server) -> State:
        """The server's state before round 1."""
        return State(x=server.x0)

    @abstractmethod
    def serve(self, server: Server, state: State, /, *means: Any, **_: Any) -> State:
        """The server's new state, from the means of an upload. Not called if none arrived."""
