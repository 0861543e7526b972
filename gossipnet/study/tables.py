"""The scenario's top level and its own small tables."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from gossipnet.data import DataTable
from gossipnet.limits import MAX_ROUNDS, MAX_RUNS
from gossipnet.network.table import FaultTable, NetworkTable
from gossipnet.problems.table import ProblemTable
from gossipnet.tables import Table
from gossipnet.topology import TopologyTable
from gossipnet.units import Bytes, Seconds

DEFAULT_ROUNDS = 1000


class StopTable(Table):
    samples: PositiveFloat | None = None
    bytes: Annotated[Bytes, Field(gt=0)] | None = None
    time: Annotated[Seconds, Field(gt=0)] | None = None
    error: float | None = None

    def budgets(self) -> dict[str, float]:
        """By the column of metrics.csv that each one bounds."""
        given = {"samples": self.samples, "wire_bytes": self.bytes, "emulated_s": self.time}
        return {column: limit for column, limit in given.items() if limit is not None}


class ConstantsTable(Table):
    """What the theory presets would otherwise estimate from the data."""

    smoothness: PositiveFloat | None = None
    mean_squared_smoothness: PositiveFloat | None = None
    initial_gap: PositiveFloat | None = None
    strong_convexity: PositiveFloat | None = None
    sigma: NonNegativeFloat | list[NonNegativeFloat] | None = None


class TuneTable(Table):
    parameters: list[str] | None = None
    evaluations: PositiveInt | None = None
    trials: PositiveInt | None = None


def _section() -> Any:
    return Field(default_factory=dict, validate_default=True)


class ScenarioTable(Table):
    """One point of a sweep."""

    seed: NonNegativeInt = Field(0, lt=2**63)
    rounds: NonNegativeInt | None = Field(None, le=MAX_ROUNDS)
    trials: PositiveInt = Field(1, le=MAX_RUNS)
    vary: list[Literal["graph", "partition", "network"]] = []
    agent_errors: bool = False
    evaluate_every: PositiveInt | None = Field(None, le=MAX_ROUNDS)
    metric: str | None = None
    target: float | None = None
    allow_unsupported: bool = False
    data: DataTable = _section()
    problem: ProblemTable = _section()
    topology: TopologyTable = _section()
    network: NetworkTable = _section()
    faults: FaultTable = _section()
    stop: StopTable = _section()
    constants: ConstantsTable = _section()
    tune: TuneTable = _section()
    algorithm: list[dict[str, Any]] = Field(min_length=1)
    sweep: dict[str, Any] = {}

    @property
    def most_rounds(self) -> int | None:
        """None if only a budget ends a run."""
        if self.rounds is None and not self.stop.budgets():
            return DEFAULT_ROUNDS
        return self.rounds
