"""The [network] and [faults] tables."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from gossipnet import units
from gossipnet.errors import unknown
from gossipnet.limits import MAX_PARAMETERS, MAX_ROUNDS
from gossipnet.tables import Table
from gossipnet.units import Seconds, Share

MAX_PACKET_LOSS = 0.9
_LEAST_WINDOW = 4096


def _packet_loss(given: Any) -> float:
    if (share := units.fraction(given)) > MAX_PACKET_LOSS:
        raise ValueError(f"is at most {MAX_PACKET_LOSS:.0%}; use [faults] for links that are down")
    return share


LINK_KEYS: dict[str, Callable[[Any], float]] = {
    "latency": units.seconds,
    "jitter": units.seconds,
    "bandwidth": units.bits_per_second,
    "packet_loss": _packet_loss,
}
AGENT_KEYS: dict[str, Callable[[Any], float]] = {
    "uplink": units.bits_per_second,
    "downlink": units.bits_per_second,
    "compute": units.seconds,
}
DEFAULTS = {"latency": "1ms", "jitter": "0ms", "bandwidth": "1Gbit/s", "packet_loss": 0.0}
DEFAULTS |= {"uplink": "unlimited", "downlink": "unlimited", "compute": "1us"}
PROFILES: dict[str, dict[str, Any]] = {
    "datacenter": {"latency": "50us", "bandwidth": "10Gbit/s"}
    | {"uplink": "10Gbit/s", "downlink": "10Gbit/s"},
    "wan": {"latency": "40ms", "jitter": "2ms", "bandwidth": "100Mbit/s", "packet_loss": 1e-4},
    "mobile": {"latency": "35ms", "jitter": "15ms", "bandwidth": "50Mbit/s", "packet_loss": 0.005}
    | {"uplink": "10Mbit/s", "downlink": "50Mbit/s", "compute": "10us"},
}
DEVICE_FLOPS = 1e13
MOBILE_FLOPS = 1e11
_DISTRIBUTIONS = {
    "uniform": '["10ms", "50ms"] (low, high)',
    "lognormal": '["20ms", 0.5] (median, sigma of the logarithm)',
    "choice": '["10ms", "80ms"]',
}


def quantity(key: str, given: Any) -> tuple[str, list[float]]:
    """A key's value as the name of a distribution and its parameters in SI units."""
    parse = (LINK_KEYS | AGENT_KEYS)[key]
    if not isinstance(given, dict):
        is_found_later = key == "compute" and given in ("measured", "counted")
        return "choice", [0.0 if is_found_later else parse(given)]
    if len(given) != 1:
        raise ValueError('a distribution has one key, as in {uniform = ["10ms", "50ms"]}')
    ((name, values),) = given.items()
    if name not in _DISTRIBUTIONS:
        raise ValueError(unknown("distribution", name, _DISTRIBUTIONS))
    usage = ValueError(f"{name} takes a list such as {_DISTRIBUTIONS[name]}")
    if not isinstance(values, list) or not values or (name != "choice" and len(values) != 2):
        raise usage
    if name == "lognormal":
        if not isinstance(values[1], int | float) or not 0 <= values[1] <= 10:
            raise usage
        return name, [parse(values[0]), float(values[1])]
    numbers = [parse(value) for value in values]
    if name == "uniform" and not numbers[0] <= numbers[1] < math.inf:
        raise usage
    return name, numbers


def _checked(key: str, constant: bool = False) -> AfterValidator:
    def check(given: Any) -> Any:
        if not constant:
            quantity(key, given)
        elif given is not None:
            (LINK_KEYS | AGENT_KEYS)[key](given)
        return given

    return AfterValidator(check)


AgentName = NonNegativeInt | str


class LinkOverride(Table):
    between: tuple[AgentName, AgentName]
    one_way: bool = False
    latency: Annotated[Any, _checked("latency", True)] = None
    jitter: Annotated[Any, _checked("jitter", True)] = None
    bandwidth: Annotated[Any, _checked("bandwidth", True)] = None
    packet_loss: Annotated[Any, _checked("packet_loss", True)] = None

    def values(self) -> dict[str, float]:
        """Those that are given, in SI units."""
        given = {key: getattr(self, key) for key in LINK_KEYS}
        return {key: LINK_KEYS[key](value) for key, value in given.items() if value is not None}


class AgentOverride(Table):
    id: AgentName | list[AgentName]
    uplink: Annotated[Any, _checked("uplink", True)] = None
    downlink: Annotated[Any, _checked("downlink", True)] = None
    compute: Annotated[Any, _checked("compute", True)] = None


class SiteOverride(Table):
    id: AgentName | list[AgentName]
    uplink: Annotated[Any, _checked("uplink", True)] = None
    downlink: Annotated[Any, _checked("downlink", True)] = None
    egress_price: NonNegativeFloat | None = None


def _send_buffer(given: Any) -> Any:
    if units.byte_count(given) < _LEAST_WINDOW:
        raise ValueError(f'is at least 4KiB, as on Linux, not {given!r}; write, say, "16MiB"')
    return given


FileValue = Literal["latency", "bandwidth", "jitter", "packet_loss", "uplink", "downlink"]


class Stragglers(Table):
    slowdown: float = Field(10.0, ge=1)
    agents: list[AgentName] = []
    """Always slow."""
    fraction: Share = 0.0
    """A further share of agents, drawn once, that is always slow."""
    probability: Share = 0.0
    """The chance that an agent is slow in a round."""


class NetworkTable(Table):
    profile: str | None = None
    latency: Annotated[Any, _checked("latency")]
    jitter: Annotated[Any, _checked("jitter")]
    bandwidth: Annotated[Any, _checked("bandwidth")]
    packet_loss: Annotated[Any, _checked("packet_loss")]
    uplink: Annotated[Any, _checked("uplink")]
    downlink: Annotated[Any, _checked("downlink")]
    compute: Annotated[Any, _checked("compute")]
    flops: Annotated[float, Field(ge=1e3)] | None = None
    """The operations that a device makes in a second, under compute = "counted"."""
    barrier: Literal["global", "neighbors"] = "global"
    stragglers: Stragglers = Stragglers.model_construct()
    transport: Literal["cubic", "bbr", "ideal"] = "cubic"
    window: Annotated[Any, AfterValidator(_send_buffer)] = "4MiB"
    from_graph: list[FileValue] = list(get_args(FileValue))
    """Which of a graph file's values are used."""
    routed: bool = True
    """If false, a file is no physical network: each gossip link is a wire of its own."""
    server: AgentName | None = None
    """The node at which the server sits: by default the most central of the agents' nodes."""
    parameters: Annotated[PositiveInt, Field(le=MAX_PARAMETERS)] | None = None
    egress_price: NonNegativeFloat | None = None
    """Money per GB."""
    site: list[SiteOverride] = []
    link: list[LinkOverride] = []
    agent: list[AgentOverride] = []
    link_file: str | None = None
    agent_file: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_from_profile(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        profile = given.get("profile")
        if profile is not None and str(profile) not in PROFILES:
            raise ValueError(unknown("profile", profile, PROFILES))
        return DEFAULTS | PROFILES.get(str(profile), {}) | given

    @model_validator(mode="after")
    def _flops_are_used(self) -> "NetworkTable":
        if self.flops is not None and self.compute != "counted":
            raise ValueError('flops needs compute = "counted", which a torch model has by default')
        return self

    @property
    def device_flops(self) -> float:
        return self.flops or (MOBILE_FLOPS if self.profile == "mobile" else DEVICE_FLOPS)


Round = Annotated[PositiveInt, Field(le=MAX_ROUNDS)]


class Window(Table):
    first_round: Round = 1
    last_round: Round | None = None

    @model_validator(mode="after")
    def _ends_after_it_starts(self) -> "Window":
        if self.last_round is not None and self.last_round < self.first_round:
            raise ValueError("last_round is before first_round")
        return self


class Episode(Window):
    agents: list[AgentName] = Field(min_length=1)


class Turnover(Table):
    agents: list[AgentName] = Field(min_length=1)
    round: Round
    """The first one without them, or with them."""


class Byzantine(Table):
    agents: list[AgentName]
    attack: Any
    """A name, or a table with `name` and its parameters."""


class FaultTable(Window):
    """The window bounds the random faults: outage, drop, pause and participation."""

    outage: Share = 0.0
    drop: Share = 0.0
    pause: Share = 0.0
    participation: Share = 1.0
    burst: Round = 1
    deadline: Annotated[Seconds, Field(gt=0)] | None = None
    partition: list[Episode] = []
    paused: list[Episode] = []
    leave: list[Turnover] = []
    join: list[Turnover] = []
    byzantine: Byzantine | None = None
