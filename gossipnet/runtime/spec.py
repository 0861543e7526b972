"""What a runtime is asked to do, and what it answers. All of it is plain data."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Protocol

from gossipnet import plugins, problems
from gossipnet.agent import Algorithm, Array
from gossipnet.algorithms import METHODS
from gossipnet.choices import find_class
from gossipnet.errors import RunError
from gossipnet.network.codecs import CODECS, Codec
from gossipnet.network.events.clock import EventClock, Habits, Rounds
from gossipnet.network.events.post import Post
from gossipnet.network.faults import Faults
from gossipnet.network.meter import Meter, PhaseTiming
from gossipnet.network.routes import Routes
from gossipnet.network.sizing import Sizing
from gossipnet.network.trace import Trace
from gossipnet.network.values import Network
from gossipnet.problems.base import Plain, pass_seconds
from gossipnet.problems.shards import Shards
from gossipnet.topology import Topology

Snapshot = Iterable[Plain]
"""Every `Block.snapshot`, in the order of the agents. Unless it is a list, it is too large to hold,
and each pass over it reads one agent at a time."""
Fetched = Literal["judged_models", "snapshot"]
Judge = Callable[[Trace], PhaseTiming]


@dataclass(frozen=True, eq=False)
class Setting:
    """The world that runs take place in."""

    problem: Plain
    topology: Topology
    network: Network
    faults: Faults

    @property
    def n(self) -> int:
        return self.topology.n

    @property
    def seed(self) -> int:
        return self.network.seed

    def routes(self, job: "Job") -> Routes:
        return Routes(self.topology, self.faults_of(job), self.seed, job.trial, job.in_pairs)

    def faults_of(self, job: "Job") -> Faults:
        """Asynchronous agents wait for no phase, and so have no deadline."""
        return replace(self.faults, deadline=None) if job.asynchronous else self.faults

    def meter(self, job: "Job", saved: Any = None) -> Meter:
        sizing = Sizing(*job.sizing) if job.sizing else None
        return Meter.restore(self.network, self.routes(job), job.trial, saved, sizing)

    def event_clock(self, job: "Job", model_bytes: int, saved: Any = None) -> EventClock:
        method: Any = job.build_algorithm()
        restarts, has_server = method.on_turnover == "restart", method.has_server()
        habits = Habits(
            has_server, restarts, method.hears_of_losses(), method.counts_updates, model_bytes
        )
        sizing = Sizing(*job.sizing) if job.sizing else None
        post = Post(self.network, self.routes(job), job.trial, sizing, has_server)
        clock = EventClock(self.network, post, job.trial, habits)
        if saved:
            clock.load(saved)
        return clock

    def to_plain(self, agents: range | None = None) -> Plain:
        """With `agents`, only their shards are included."""
        return {
            "problem": self.problem if agents is None else problems.shard(self.problem, agents),
            "topology": self.topology.to_plain(),
            "network": vars(self.network),
            "faults": vars(self.faults),
        }

    @classmethod
    def from_plain(cls, plain: Plain) -> "Setting":
        topology = Topology.from_plain(plain["topology"])
        return cls(
            plain["problem"], topology, Network(**plain["network"]), Faults(**plain["faults"])
        )


class Job(NamedTuple):
    """One trial of one algorithm."""

    method: str
    fields: Plain
    codec: str | None
    codec_fields: Plain
    trial: int
    sizing: Sequence[Any] | None = None
    """The fields of a `Sizing`, under network.parameters."""
    in_pairs: bool = False
    """See `Algorithm.in_random_pairs`."""
    asynchronous: bool = False

    def build_algorithm(self) -> Algorithm:
        method = find_class(self.method, Algorithm, "algorithm", METHODS)
        return method.parse(plugins.restored(self.fields))

    def build_codec(self) -> Codec | None:
        if self.codec is None:
            return None
        codec = find_class(self.codec, Codec, "codec", CODECS)
        return codec.parse(plugins.restored(self.codec_fields), "codec")


def gradient_seconds(setting: Setting, job: Job) -> float:
    """A rough guess at one agent's gradient time in a round, for sharing out the work."""
    if "rows" not in setting.problem:
        return 2e-5
    rows = Shards(*setting.problem["rows"])
    work = job.build_algorithm().workload()
    batch = len(rows.labels) / setting.n if work.batch_size == "full" else work.batch_size
    if setting.problem["kind"] == "neural":
        return work.gradients * pass_seconds(batch * setting.problem["fit"]["operations"])
    call = 3e-4 if setting.problem["kind"] == "custom" else 3e-10 * rows.width
    row = 4e-8 + 5e-10 * len(rows.values) / len(rows.labels)
    return work.gradients * (call + batch * row)


class Span(NamedTuple):
    """Rounds that the agents play between two barriers."""

    first: int
    last: int
    evaluated: Sequence[int] = ()
    """The rounds whose models are wanted. A span of no rounds can ask for those it starts from."""
    again: bool = False
    """Start from where the previous span started."""
    snapshot: bool = False
    origin: float | None = None
    """For real-time pacing, the wall time of emulated time 0."""
    busy: Array | None = None
    """Under a deadline, the agents that miss the first round."""
    lean: bool = False
    """Keep no copy of any agent's state. The span cannot be played `again`, and its report has no
    models and no snapshot: `Engine.fetch` gives those."""


class Report(NamedTuple):
    """What some consecutive agents did in a span."""

    first_agent: int
    signatures: Array
    samples: Array
    seconds: Array | None
    skipped: Array | None
    """These four are a `Trace`'s."""
    models: Array
    """(evaluated rounds, agents, d). Where a server holds the model, it is the only agent."""
    recorded: dict[str, Array]
    """A row per evaluated round and one for the last; NaN where an agent recorded nothing."""
    finished_after: Array
    """Wall seconds from the span's start to the end of each round."""
    latencies: Array | None
    """Under pacing, (rounds, 2): the sum of measured latencies, and their number."""
    snapshot: Any
    read_compute_time: bool
    warnings: list[str]

    def trace(self, first_round: int) -> Trace:
        return Trace(first_round, self.signatures, self.samples, self.seconds, self.skipped)


class WorkersLost(RunError):
    """The engine must be opened again, from a snapshot."""


class Engine(Protocol):
    def open(self, setting: Setting, job: Job, snapshot: Snapshot | None) -> None: ...

    def advance(self, span: Span, judge: Judge | None) -> Report:
        """Play a span. With a `judge`, every phase is put to it before its messages are sent."""

    def react(self, span: Span, clock: EventClock) -> tuple[Report, Rounds]:
        """Play a span of an asynchronous run, which moves the clock on."""

    def fetch(self, agent: int, what: Fetched) -> Any:
        """One agent's `judged_models` or `snapshot`, as the last span left it."""

    def close(self) -> None: ...
