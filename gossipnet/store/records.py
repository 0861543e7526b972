"""Everything that a results folder holds, as typed records.

A field that is added with a default needs no new format. Any other change does, and a step in
migration.py.
"""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from gossipnet import units
from gossipnet.agent import OtherArrays
from gossipnet.network.faults import Faults
from gossipnet.network.values import Network
from gossipnet.topology import Topology

FORMAT = 2
TABLES = ("metrics", "rounds", "agents", "links", "agent_errors")
COSTS = ("samples", "messages", "payload_bytes", "wire_bytes", "network_bytes", "emulated_s")
"""Running totals in metrics.csv, and amounts per round in rounds.csv."""
MONEY = "cost"
"""One more such column, where traffic has a price."""
UNFINISHED = ("pending", "running", "interrupted", "failed")
Status = Literal[
    "pending",
    "running",
    "interrupted",
    "failed",
    "done",
    "reached target",
    "spent budget",
    "over budget",
    "diverged",
]


class Record(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, defer_build=True, extra="forbid")


class RunRecord(Record):
    """One trial of one algorithm at one point of the sweep."""

    run: str
    algorithm: str
    trial: int
    point: int
    unsupported: str
    status: Status = "pending"
    round: int = -1
    reason: str = ""
    notes: list[str] = []
    mixing_rate: float = 1.0
    sizing: list[Any] | None = None
    in_pairs: bool = False
    asynchronous: bool = False
    """For these three, see `Job`."""
    other_arrays: OtherArrays = None
    draw: int = 0
    """Under `vary` its trial, which has surroundings of its own."""
    redrawn: dict[str, Any] = {}
    """What then differs from its point's facts and from its method's record."""
    read_compute_time: bool | None = False
    """None if that was not recorded."""
    rows_bytes: int = 0
    trace_bytes: int = 0
    """Its files are at least this long."""

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED


class PointRecord(Record):
    values: dict[str, Any]
    """What sets it apart from the sweep's other points."""
    scenario: dict[str, Any]
    facts: dict[str, Any]
    notes: list[str]
    code: dict[str, str] = {}
    """Digests of the user's code and objects that all methods share, by name."""
    method_code: dict[str, dict[str, str]] = {}
    """Those of each label that has any."""

    @property
    def target(self) -> float | None:
        stated = self.scenario["target"]
        return self.scenario["stop"]["error"] if stated is None else stated

    @property
    def time_budget(self) -> float | None:
        stated = self.scenario["stop"]["time"]
        return stated and units.seconds(stated)

    @property
    def budgets(self) -> dict[str, float]:
        """Those that another network could spend sooner, by their column."""
        given = {"emulated_s": self.time_budget, "wire_bytes": self.scenario["stop"]["bytes"]}
        return {column: limit for column, limit in given.items() if limit}

    @property
    def turnovers(self) -> list[int]:
        """The rounds in which agents leave or join, as far as `rounds` goes."""
        faults, most = self.scenario["faults"], self.scenario["rounds"]
        rounds = [change["round"] for key in ("leave", "join") for change in faults.get(key, [])]
        return [round for round in rounds if most is None or round <= most]

    @property
    def has_prices(self) -> bool:
        network = self.scenario["network"]
        site_prices = (site["egress_price"] for site in network.get("site", []))
        return network.get("egress_price") is not None or any(site_prices)


class Header(Record):
    """The content of run.json."""

    status: Literal["running", "done", "interrupted", "failed"] = "running"
    name: str
    libraries: dict[str, str]
    options: dict[str, Any]
    defaults: dict[str, Any] = {}
    """Top-level keys whose defaults were others when the folder was begun, and still are in it."""
    points: list[PointRecord]
    runs: list[RunRecord]
    notes: list[str] = []
    """On what edits have set aside."""

    def as_info(self) -> dict[str, Any]:
        content = self.model_dump()
        return {"format": FORMAT, "scenario": content["points"][0]["scenario"]} | content


class Surroundings(Record):
    """All of a sweep point's setting that re-pricing needs."""

    topology: dict[str, Any]
    network: dict[str, Any]
    faults: dict[str, Any]

    def built(self) -> tuple[Topology, Network, Faults]:
        return Topology.from_plain(self.topology), Network(**self.network), Faults(**self.faults)


class TableRows(Record):
    """Some consecutive rows of a run in one of the TABLES."""

    table: str
    columns: dict[str, np.ndarray]


class StopMemory(Record):
    """What the rules that end a run keep of its past."""

    ceiling: float = float("inf")
    """An error above this has diverged."""
    rounds: list[int] = []
    values: list[float] = []
    """The metric so far, if the run is to stop at a level."""
    last_spending: int = 0
    """The last round that spent anything of a budget."""


class Checkpoint(Record):
    round: int = -1
    status: Status = "running"
    ended_by_rounds: bool = False
    """With more `rounds` the run would have gone on."""
    snapshot: Any = None
    state_file: list[int] | None = None
    """Its bytes and agents, if the snapshot lies in a file of its own."""
    meter: Any = None
    totals: dict[str, int | float] = dict.fromkeys(COSTS, 0)
    recorded: dict[str, float] = {}
    """What the algorithm recorded in the last round."""
    stop: StopMemory | None = None
    outputs: list[str] = []
    """The arrays of the state that go into the model file beside x."""
    left_out: list[int] = []
    """The agents that are absent or Byzantine, and so no part of the mean model."""
    wall: float = 0.0
    read_compute_time: bool | None = False
    rows_bytes: int = 0
    closing_bytes: int = 0
    trace_bytes: int = 0
    """How much of the run's files it covers. The closing rows follow the others."""
    obsolete: str = ""
    """Why this release cannot continue it, if it cannot."""


class Progress(Record):
    """What a run has produced since it last reported."""

    round: int
    status: Status = "running"
    reason: str = ""
    notes: list[str] = []
    share: float = 0.0
    """Of its rounds or its budget."""
    read_compute_time: bool = False
    rows: list[TableRows] = []
    closing_rows: list[TableRows] = []
    """Those that the run has only because it ends here."""
    traces: list[bytes] = []
    checkpoint: Checkpoint | None = None
    checkpoint_covers: tuple[int, int] = (0, 0)
    """How many of `rows` and of `traces`."""
