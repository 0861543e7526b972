"""What the named values of links and nodes mean: times, rates, loss, weights and places."""

import math
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from gossipnet import units
from gossipnet.agent import Array
from gossipnet.delimited import NO_VALUE, NUMBER
from gossipnet.errors import InputError
from gossipnet.topology.sketch import Sketch
from gossipnet.topology.table import TopologyTable

FIBRE_SPEED = 2e8  # m/s
EARTH_RADIUS = 6.371e6  # m
UNNAMED = "third column"

_ROUND_TRIP = {"rtt", "ping", "trip", "roundtrip"}
_LATENCY = {"latency", "delay"} | _ROUND_TRIP
_AVERAGE = {"mean", "median", "avg", "average", "p50"}
_BANDWIDTH = {"bandwidth", "bw", "capacity", "speed", "rate", "throughput"}
_QUANTITIES = _LATENCY | _AVERAGE | _BANDWIDTH
_NOT_THE_VALUE = {"std", "stddev", "stdev", "sd", "jitter", "var", "min", "max", "unit", "units"}
_NOT_THE_VALUE |= {"p90", "p95", "p99", "loss", "error", "drop", "failure"}
_NO_UNITS = {"in", "one", "way", "oneway", "round", "time", "value", "link", "raw", "measured"}
_PERCENT = {"%", "percent", "pct"}
_DIRECTIONS = {"uplink": {"up", "uplink", "upload"}, "downlink": {"down", "downlink", "download"}}
_CARRIERS = {"t1": 1.544e6, "e1": 2.048e6, "e3": 34.368e6, "t3": 44.736e6, "ds3": 44.736e6}

Columns = dict[str, list[Any]]
"""For each name, a value or None per listed link."""


def add_link_values(
    sketch: Sketch, columns: Columns, where: Callable[[int], str], table: TopologyTable, timed: bool
) -> None:
    """Use the columns whose names are known, and note the others."""
    usable = [name for name in columns if _words(name) and not _words(name) & _NOT_THE_VALUE]
    unused = {name: None for name in columns if name}

    def named(wanted: set[str]) -> str | None:
        return next((name for name in usable if wanted & {*_words(name), name.lower()}), None)

    def cells(name: str) -> list[str]:
        """A column, with the units that one such as LinkSpeedUnits gives to LinkSpeed."""
        unused.pop(name, None)
        texts = [str(cell).strip() for cell in columns[name]]
        for other in columns:
            own = _words(other) - {"unit", "units"}
            if own != _words(other) and own in (set(), _words(name)):
                unused.pop(other, None)
                return [*map(_with_own_unit, texts, columns[other])]
        return texts

    def read(name: str, parse: Callable[[str], float], unit: str) -> Array:
        values = dict.fromkeys(texts := cells(name), math.nan)
        for text in values:
            try:
                if text.lower() not in NO_VALUE:
                    values[text] = parse(units.with_unit(text, unit))
            except ValueError as error:
                raise InputError(f"{where(texts.index(text))}: {name}: {error}") from None
        return np.array([values[text] for text in texts])

    given = table.weights == "given"
    unlabelled = named({"weight", "w", "value", "third"})
    if given and unlabelled:
        sketch.weights = read(unlabelled, float, "")
    times = (name for name in usable if all(map(units.time_scale, _words(name) - _AVERAGE)))
    latency = named(_LATENCY) or next(times, None)
    if latency is None and timed and not given:
        is_alone = len(columns) == 1 and not named(_BANDWIDTH)
        latency = unlabelled or (next(iter(columns)) if is_alone else None)
    if latency:
        unit, share = latency_unit(latency, table, sketch.notes)
        sketch.latency = read(latency, units.seconds, unit) * share
    rates = (name for name in usable if any(map(_rate_scale, units.words(name))))
    if bandwidth := named({"linkspeedraw"}) or named(_BANDWIDTH) or next(rates, None):
        unit = _bandwidth_unit(bandwidth, cells(bandwidth), table, sketch.notes)
        sketch.bandwidth = read(bandwidth, units.bits_per_second, unit)
    if jitter := _about(columns, {"jitter"}, _LATENCY):
        unit = _unit(jitter, units.time_scale, "", None) or table.latency_unit or "ms"
        sketch.jitter = read(jitter, units.seconds, unit)
    if loss := _about(columns, {"loss", "packetloss"}, {"packet", "rate", "ratio", *_PERCENT}):
        sketch.packet_loss = read(loss, units.fraction, "%" if _words(loss) & _PERCENT else "")
    for name in _add_label_speeds(sketch, columns):
        unused.pop(name)
    if unlabelled in unused:
        del unused[unlabelled]
        sketch.notes.append(
            f'the links\' {unlabelled} is not used; weights = "given" would take it as W, '
            "and latency_unit as latencies"
        )
    note_unused(sketch, "links", unused)
    if not given:
        _merge_parallel(sketch)


def _words(name: str) -> set[str]:
    return {word.lower() for word in units.words(name)}


def _about(names: Iterable[str], quantity: set[str], fillers: set[str]) -> str | None:
    """The first name that says no more than the quantity and its unit: "path_loss_dB" does."""
    for name in names:
        others = _words(name) - quantity - fillers - _AVERAGE - _NO_UNITS
        if _words(name) & quantity and all(map(units.time_scale, others)):
            return name
    return None


def describes_times(word: str) -> bool:
    """In running text, "s" and "min" are too often something else."""
    is_unit = word.lower() not in ("s", "h", "min") and units.time_scale(word)
    return bool(is_unit) or word.lower() in _ROUND_TRIP


def note_unused(sketch: Sketch, owner: str, names: Iterable[Any]) -> None:
    if listed := ", ".join(repr(str(name)) for name in dict.fromkeys(names)):
        sketch.notes.append(f"attributes of the {owner} that are not used: {listed}")


def _with_own_unit(cell: str, unit: Any) -> str:
    """The Topology Zoo writes Gbit/s as G."""
    if cell.lower() in NO_VALUE or str(unit).lower() in NO_VALUE:
        return cell
    return units.with_unit(cell, f"{unit}bit/s" if unit in ("K", "M", "G", "T") else str(unit))


def _rate_scale(unit: str) -> float | None:
    try:
        return units.rate_scale(unit)
    except ValueError as error:
        raise InputError(str(error)) from None


def _unit(name: str, scale: Callable[[str], Any], key: str, chosen: str | None) -> str | None:
    """The unit in a column's name, or else the one chosen by `key`."""
    words = [] if name == UNNAMED else units.words(name)
    stated = next(filter(scale, words), None)
    # Any word may come before the quantity, as in "link_delay"; those after it may be units.
    start = next((at for at, word in enumerate(words) if word.lower() in _QUANTITIES), 0)
    for word in words[start + 1 :]:
        if not (word == stated or word.isdigit() or word.lower() in _QUANTITIES | _NO_UNITS):
            raise InputError(
                f"{word!r} in {name!r} is not a known unit; use a name such as latency_ms or "
                "bandwidth_Mbit/s"
            )
    if stated and chosen and scale(stated) != scale(chosen):
        raise InputError(f"{name!r} contradicts {key} = {chosen!r}")
    return stated or chosen


def latency_unit(name: str, table: TopologyTable, notes: list[str]) -> tuple[str, float]:
    """The unit of a bare number, and the share of a value that is one way."""
    unit = _unit(name, units.time_scale, "latency_unit", table.latency_unit) or "ms"
    round_trip = table.round_trip
    if round_trip is None:
        round_trip = bool(_ROUND_TRIP & _words(name))
    notes.append(
        f"latencies{f' from {name!r}' if name else ''} are taken as "
        f"{'round-trip times and halved' if round_trip else 'one-way times'} (round_trip), "
        f"in {unit} where no unit is given (latency_unit)"
    )
    return unit, 0.5 if round_trip else 1.0


def _bandwidth_unit(name: str, cells: list[str], table: TopologyTable, notes: list[str]) -> str:
    stated = _unit(name, _rate_scale, "bandwidth_unit", table.bandwidth_unit)
    if stated or name == "LinkSpeedRaw":
        return stated or "bit/s"
    if bare := [float(cell) for cell in cells if NUMBER.fullmatch(cell)]:
        if min(bare) < 1e5:
            raise InputError(
                f"{name!r} has no unit, and {min(bare):g} is unlikely to mean bit/s; "
                'set bandwidth_unit, such as "Mbit/s"'
            )
        notes.append(f"{name!r} is taken as bit/s where no unit is given (bandwidth_unit)")
    return "bit/s"


def _add_label_speeds(sketch: Sketch, columns: Columns) -> set[str]:
    """Speeds from labels, for the links that lack one. Returns the columns that gave any."""
    spelling = {name.lower(): name for name in columns}
    used = set()
    for name in filter(None, map(spelling.get, ("linklabel", "label", "linktype"))):
        texts = [*map(str, columns[name])]
        if name.lower() == "linktype" and "linklabel" in spelling:
            # A type names one circuit, and further digits in the label may count several.
            for link, label in enumerate(columns[spelling["linklabel"]]):
                if re.findall(r"\d+", str(label)) not in ([], re.findall(r"\d+", texts[link])):
                    texts[link] = ""
        if _fill(sketch, "bandwidth", np.array([*map(_label_speed, texts)])):
            used.add(name)
            sketch.notes.append(f"bandwidths are read from the text of {name!r}")
    return used


@lru_cache(1024)
def _label_speed(label: str) -> float:
    """The rate of a label such as OC-192c, STM-64x4, 10GE or 2x1 Gbps + E3. Ranges give NaN."""
    if "+" in label:
        return sum(map(_label_speed, label.split("+")))
    match = re.fullmatch(
        r"(?:(\d+)[x*])?"
        r"(?:oc(\d+)c?|stm(\d+)c?|(\d+\.?\d*)([kmgt])(?:e|be|ige|bps|b/s|bit/s)?|([a-z]+\d))"
        r"(?:[x*](\d+))?",
        re.sub(r"\s|(?<=[a-z])-", "", re.sub(r"B(?=/s|ps)", "yte", label).lower()),
    )
    if match is None:
        return math.nan
    count, sonet, sdh, number, prefix, carrier, times = match.groups()
    if number:
        rate = float(number) * units.bits_per_second(f"1{prefix}bps")
    elif carrier:
        rate = _CARRIERS.get(carrier, math.nan)
    else:
        rate = 51.84e6 * (int(sonet) if sonet else 3 * int(sdh))
    return int(count or 1) * int(times or 1) * rate or math.nan


def _fill(sketch: Sketch, quantity: str, values: Array) -> bool:
    """Fill the gaps in a quantity, and tell whether there was anything to fill them with."""
    known = getattr(sketch, quantity)
    known = np.full(len(values), np.nan) if known is None else known
    gaps = np.isnan(known) & ~np.isnan(values)
    if gaps.any():
        setattr(sketch, quantity, np.where(gaps, values, known))
    return bool(gaps.any())


def _merge_parallel(sketch: Sketch) -> None:
    keys, link = np.unique(sketch.senders * sketch.n + sketch.receivers, return_inverse=True)
    if len(keys) == len(link):
        return
    sketch.notes.append(
        f"{len(link) - len(keys)} parallel links were merged: speeds add, the least latency holds"
    )
    sketch.senders, sketch.receivers = np.divmod(keys, sketch.n)
    for key in ("latency", "jitter", "packet_loss"):
        if (values := getattr(sketch, key)) is not None:
            least = np.full(len(keys), np.nan)
            np.fmin.at(least, link, values)
            setattr(sketch, key, least)
    if sketch.bandwidth is not None:
        total = np.bincount(link, np.nan_to_num(sketch.bandwidth, posinf=np.inf))
        sketch.bandwidth = np.where(total > 0, total, np.nan)


def add_host_rates(sketch: Sketch, nodes: list[dict[Any, Any]], table: TopologyTable) -> set[str]:
    """Rates such as host_bandwidth_up or uplink_Mbps. Returns the attributes used."""
    used, names = set(), dict.fromkeys(name for node in nodes for name in node)
    for key, directions in _DIRECTIONS.items():
        for name in names:
            words = _words(str(name))
            if not (key in words or (words & directions and words & _BANDWIDTH)):
                continue
            stated = filter(_rate_scale, units.words(str(name)))
            unit, rates = next(stated, table.bandwidth_unit or ""), np.full(len(nodes), np.nan)
            for at, node in enumerate(nodes):
                try:
                    if (text := str(node.get(name)).strip()).lower() not in NO_VALUE:
                        rates[at] = units.bits_per_second(units.with_unit(text, unit))
                except ValueError as error:
                    raise InputError(f"node {sketch.name(at)}: {name}: {error}") from None
            setattr(sketch, key, rates)
            used.add(str(name).lower())
            break
    return used


def add_geography(sketch: Sketch, nodes: list[dict[Any, Any]]) -> set[str]:
    """Positions, and from places on Earth the missing latencies. Returns the attributes used."""
    nodes = [{str(key).lower(): value for key, value in node.items()} for node in nodes]

    def coordinate(node: dict[str, Any], *keys: str) -> float:
        try:
            return float(next(node[key] for key in keys if key in node))
        except (StopIteration, TypeError, ValueError):
            return math.nan

    keys = (("longitude", "lon", "lng", "long"), ("latitude", "lat"))
    places = np.array([[coordinate(node, *axis) for axis in keys] for node in nodes])
    if np.isnan(places).all():
        for node in nodes:
            if isinstance(node.get("pos"), list | tuple | np.ndarray):
                node.update(zip("xy", node["pos"], strict=False))
        plane = np.array([[coordinate(node, axis) for axis in "xy"] for node in nodes])
        sketch.positions = plane if np.isfinite(plane).all() else None
        return set() if sketch.positions is None else {"pos", "x", "y"}
    # (0, 0) lies in the ocean, and is what geocoders write when they fail.
    usable = (abs(places) <= (180, 90)).all(axis=1) & places.any(axis=1)
    places[~usable] = np.nan
    sketch.positions = places
    longitude, latitude = np.radians(places).T
    a, b = sketch.senders, sketch.receivers
    haversine = np.sin((latitude[a] - latitude[b]) / 2) ** 2
    haversine += (
        np.cos(latitude[a]) * np.cos(latitude[b]) * np.sin((longitude[a] - longitude[b]) / 2) ** 2
    )
    distance = 2 * EARTH_RADIUS * np.arcsin(np.sqrt(np.minimum(haversine, 1)))
    if _fill(sketch, "latency", distance / FIBRE_SPEED):
        sketch.notes.append(
            f"latencies are great-circle distances at {FIBRE_SPEED / 1e3:,.0f} km/s"
        )
    if len(lost := np.flatnonzero(~usable)):
        listed = ", ".join(map(sketch.name, lost[:5])) + (", ..." if len(lost) > 5 else "")
        sketch.notes.append(f"{len(lost)} nodes have no valid coordinates: {listed}")
    return {*keys[0], *keys[1]}
