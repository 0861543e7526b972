"""What an asynchronous algorithm is: handlers for one agent's events, and all that they can touch.

An agent computes and hears messages at the same time. Models have shape (1, d).
"""

from abc import abstractmethod
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from pydantic import model_validator

from gossipnet.agent import Algorithm, Array, Compressed, Sample, Shapes, Sizes, State


class Message(SimpleNamespace):
    """Its other attributes are the values that were sent."""

    sender: int
    topic: str


class LostMessage(NamedTuple):
    sender: int
    receiver: int
    topic: str


class Exact(NamedTuple):
    value: Array


def exact(value: Array) -> Exact:
    """An array to `send` in its own precision, untouched by any codec."""
    return Exact(value)


class AsyncServer(Protocol):
    """What the server of an `AsyncServerAlgorithm` can touch, as can every agent."""

    id: int
    n: int
    round: int
    """0 in the first `start`, and then one more after every n updates, whoever makes them."""
    time: float
    """Emulated seconds."""
    x0: Array

    def send(self, to: int | Sequence[int] | Array, topic: str = "", /, **values: Any) -> None:
        """Arrays of shape (1, m) and numbers, to some of `neighbors` or to the `server`."""

    def compress(self, value: Array) -> Compressed:
        """Encode with the algorithm's codec, to know the `value` that a receiver will get."""

    def uniform(self, width: int = 1) -> Array: ...

    def normal(self, width: int = 1) -> Array: ...


class AsyncAgent(AsyncServer, Protocol):
    """The members that `Agent` has too mean what they do there."""

    server: int
    """The server's address."""
    shapes: Shapes
    batch_sizes: Array
    may_lose: bool
    """Whether the scenario's faults can lose a message."""

    @property
    def neighbors(self) -> list[int]:
        """The agents that are present, and that this one can send to."""

    @property
    def weights(self) -> dict[int, float]:
        """W's entry for each present agent that can send to this one. Its own is the rest of 1."""

    @property
    def batch_time(self) -> float:
        """The emulated seconds of a gradient on the default batch."""

    @property
    def latency(self) -> float:
        """The mean one-way seconds to its neighbours."""

    @property
    def has_alarm(self) -> bool: ...

    def set_alarm(self, seconds: float) -> None:
        """Have `alarm` called after this long, in place of any that was set before."""

    def random(self) -> float:
        """One draw on [0, 1)."""

    def random_neighbor(self) -> int | None:
        """None if it has none."""

    def sample(self, sizes: Sizes | None = None) -> Sample: ...

    def gradient(self, x: Array, sample: Sample | None = None) -> Array:
        """This and `descend` are for `compute` alone, since they take time."""

    def descend(
        self, x: Array, step_size: float, steps: int, correction: Array | None = None
    ) -> Array: ...

    def apply(self, x: Array, gradient: Array, step_size: float) -> Array: ...

    def prox(self, x: Array, step_size: float) -> Array: ...

    def record(self, **metrics: float | Array) -> None: ...


class AsyncAlgorithm(Algorithm):
    """A method whose agents wait for no round. A handler changes `state`, or returns a new one."""

    counts_updates: ClassVar[bool] = True
    """Whether an agent weighs in its objective by the updates that it makes. A note then says if
    those are far from equal."""

    @model_validator(mode="after")
    def _batches_are_not_allocated(self) -> Self:
        _, allocation, epsilon, _ = self.sampling()
        if allocation != "uniform" or epsilon is not None:
            raise ValueError("allocation and epsilon need a method that works in rounds")
        return self

    def start(self, agent: AsyncAgent) -> State:  # type: ignore[override]
        return State(x=agent.x0)

    @abstractmethod
    def compute(self, agent: AsyncAgent, state: State, /) -> Any:
        """Begin a computation, which lasts as long as its samples take. It only reads the state.

        It is called after every event at which the agent is not computing. Gives an array, a
        number or a tuple of those; or None, if there is nothing to do for now.
        """

    @abstractmethod
    def computed(self, agent: AsyncAgent, state: State, result: Any, /) -> State | None:
        """The computation has ended. This is an update."""

    def received(self, agent: AsyncAgent, state: State, message: Message, /) -> State | None:
        """A message has arrived, whether or not the agent is computing."""
        raise TypeError(f"a message has arrived, but {type(self).__name__} defines no `received`")

    def alarm(self, agent: AsyncAgent, state: State, /) -> State | None:
        return None

    def lost(self, agent: AsyncAgent, state: State, message: LostMessage, /) -> State | None:
        """The best that timeouts could do: the receiver is told when the message would have come,
        and its sender when an answer would have."""
        return None

    async def step(self, agent: Any, state: State, /) -> State:
        raise TypeError("an asynchronous algorithm has no rounds to step through")

    @classmethod
    def hears_of_losses(cls) -> bool:
        return cls.lost is not AsyncAlgorithm.lost

    @classmethod
    def is_rowwise(cls) -> bool:
        return False


class AsyncServerAlgorithm(AsyncAlgorithm):
    """One whose server holds the model, and is judged by it."""

    @classmethod
    def has_server(cls) -> bool:
        return True

    def start_server(self, server: AsyncServer) -> State:
        return State(x=server.x0)

    @abstractmethod
    def serve(self, server: AsyncServer, state: State, message: Message, /) -> State | None:
        """A message has reached the server."""
