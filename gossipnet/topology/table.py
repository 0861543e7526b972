"""The [topology] table of a scenario."""

import math
import os
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from gossipnet.limits import MAX_AGENTS
from gossipnet.tables import Table

GENERATORS: dict[str, tuple[str, ...]] = {
    "ring": (),
    "path": (),
    "star": (),
    "complete": (),
    "grid": ("rows",),
    "torus": ("rows",),
    "hypercube": (),
    "tree": (),
    "erdos-renyi": ("probability",),
    "random-regular": ("degree",),
    "geometric": ("radius",),
    "small-world": ("degree", "probability"),
    "spectral-gap": ("gap",),
    "directed-ring": (),
    "exponential": (),
    "one-peer-exponential": (),
    "base": ("degree",),
    "random-matching": (),
    "changing-regular": ("degree",),
}
"""Each generator's name, and the keys that it reads."""
DIRECTED = ("directed-ring", "exponential", "one-peer-exponential")
RINGS = ("ring", "directed-ring")
FRESH = ("random-matching", "changing-regular")
DEFAULT_AGENTS = 16

_UNIT_KEYS = ("latency_unit", "round_trip", "bandwidth_unit")
_FILE_KEYS = ("directed", "format", "largest_component", *_UNIT_KEYS)


class TopologyTable(Table):
    """Keys left at None take a default that depends on the graph: see docs/topology.md."""

    graph: Any = "ring"
    agents: Annotated[int, Field(gt=0, le=MAX_AGENTS, strict=True)] | None = None
    weights: Literal["lazy-metropolis", "metropolis", "in-degree", "given"] = "lazy-metropolis"
    rows: Annotated[int, Field(gt=0)] | None = None
    degree: Annotated[int, Field(gt=0)] | None = None
    probability: Annotated[float, Field(ge=0, le=1)] | None = None
    radius: Annotated[float, Field(gt=0)] | None = None
    gap: Annotated[float, Field(gt=0, le=1)] | None = None
    directed: bool | None = None
    format: Literal["edges", "matrix", "adjacency-list"] | None = None
    largest_component: bool | None = None
    latencies: str | None = None
    sites: Annotated[list[NonNegativeInt | str], Field(min_length=1)] | None = None
    order: Literal["listed", "tour"] | None = None
    latency_unit: Literal["s", "ms", "us"] | None = None
    round_trip: bool | None = None
    bandwidth_unit: Literal["bit/s", "kbit/s", "Mbit/s", "Gbit/s"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _complete_over_latencies(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("latencies") is not None:
            return {"graph": "complete", **given}
        return given

    @field_validator("agents", "latencies", "sites", mode="before")
    @classmethod
    def _plain_value(cls, given: Any) -> Any:
        if isinstance(given, os.PathLike):
            return os.fspath(given)
        return given.tolist() if hasattr(given, "tolist") else given

    @field_validator("graph")
    @classmethod
    def _check_graph(cls, given: Any) -> Any:
        if not isinstance(given, list | tuple):
            return _one_graph(given)
        if not given:
            raise ValueError("a sequence needs at least one graph")
        return [_one_graph(member) for member in given]

    @model_validator(mode="after")
    def _refuse_ignored_keys(self) -> Self:
        if (
            isinstance(self.graph, str)
            and not self.generator
            and not os.path.splitext(self.graph)[1]
        ):
            return self  # perhaps a misspelt generator, which is the fault to report, when building
        self.refuse_ignored_keys()
        return self

    def refuse_ignored_keys(self) -> None:
        used = {"graph", "agents", "weights", "latencies", "sites"}
        for member in self.members:
            used.update(GENERATORS[member] if is_generator(member) else _FILE_KEYS)
        if self.generator in RINGS:
            used.add("order")
        if self.latencies is not None:
            used.update(_UNIT_KEYS)
        for key, value in self:
            if value is not None and key not in used:
                raise ValueError(f"{key} has no effect on graph {_describe(self.graph)!r}")
        generated = [member for member in self.members if is_generator(member)]
        if "base" in generated:
            if isinstance(self.graph, list):
                raise ValueError("graph 'base' has its own weights, so it cannot be in a sequence")
            if self.chose_weights and self.weights != "given":
                raise ValueError("graph 'base' has its own weights: leave out weights")
        elif generated and self.weights == "given":
            raise ValueError(f'weights = "given" needs a file or a matrix, not {generated[0]!r}')
        if self.generator in DIRECTED and self.chose_weights and self.weights != "in-degree":
            raise ValueError(f'graph {self.graph!r} is directed: its weights are "in-degree"')
        if "spectral-gap" in generated and self.gap is None:
            raise ValueError("graph 'spectral-gap' needs a gap")
        if isinstance(self.graph, list) and {*generated} & {*FRESH}:
            raise ValueError("a graph that is drawn afresh each round cannot be in a sequence")

    @property
    def members(self) -> list[Any]:
        return self.graph if isinstance(self.graph, list) else [self.graph]

    @property
    def generator(self) -> str | None:
        return self.graph if is_generator(self.graph) else None

    @property
    def chose_weights(self) -> bool:
        return "weights" in self.model_fields_set

    @property
    def describes_latency(self) -> bool:
        return self.latency_unit is not None or self.round_trip is not None

    def parameters(self, generator: str, n: int) -> dict[str, Any]:
        """A generator's keys for n agents. Random graphs default to twice the connected density."""
        density = 2 * math.log(max(n, 2)) / n
        defaults = {
            "rows": next(rows for rows in range(math.isqrt(n), 0, -1) if n % rows == 0),
            "degree": 1 if generator == "base" else min(4, max(n - 1, 1)),
            "probability": 0.1 if generator == "small-world" else min(1.0, density),
            "radius": math.sqrt(density / 2),
        }
        chosen = defaults | {key: value for key, value in self if value is not None}
        return {key: chosen[key] for key in GENERATORS[generator]}

    def describe(self) -> dict[str, Any]:
        """JSON-safe settings, with the defaults that are known before any file is read."""
        settings = {key: value for key, value in self if value is not None}
        settings["graph"] = _describe(self.graph)
        if self.generator and self.latencies is None:
            n = settings.setdefault("agents", len(self.sites or []) or DEFAULT_AGENTS)
            settings |= self.parameters(self.generator, n)
        if self.generator in DIRECTED:
            settings["weights"] = "in-degree"
        if self.generator == "base":
            settings["weights"] = "given"
        return settings


def is_generator(graph: Any) -> bool:
    return isinstance(graph, str) and graph in GENERATORS


def _one_graph(given: Any) -> Any:
    if isinstance(given, os.PathLike):
        return os.fspath(given)
    if isinstance(given, str) or hasattr(given, "adj") or len(getattr(given, "shape", ())) == 2:
        return given
    raise ValueError(
        "should be a generator's name, a path, a networkx graph, a numpy or scipy matrix, "
        f"or a list of those, not {given!r:.60}"
    )


def _describe(graph: Any) -> Any:
    if isinstance(graph, list):
        return [_describe(member) for member in graph]
    if isinstance(graph, str):
        return graph
    n = len(graph) if hasattr(graph, "adj") else graph.shape[0]
    return f"<{type(graph).__name__} of {n} nodes>"
