"""Durations, rates and sizes with their units, as scenarios and the headings of files give them."""

import math
import re
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_PREFIXES |= {"ki": 2.0**10, "mi": 2.0**20, "gi": 2.0**30, "ti": 2.0**40}
_TIMES = {
    1e-9: "ns nsec nanos nanoseconds",
    1e-6: "us \u03bcs usec micros microseconds",
    1e-3: "ms msec millis milliseconds",
    1.0: "s sec secs seconds",
    60.0: "min minutes",
    3600.0: "h hours",
}
_SECONDS = {name: size for size, names in _TIMES.items() for name in names.split()}
# Only the letter for bits or bytes is case-sensitive: "Mb/s" is an eighth of "MB/s".
_AMOUNT = r"(?i:([kmgt]i?)?)((?i:bits?|bytes?)|b|B)"
# As in tc, "10Mbit" is a rate.
_RATE = re.compile(_AMOUNT + r"(?i:/s|/sec|ps|(?<=bit))")
QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\S*)")


def time_scale(unit: str) -> float | None:
    """The seconds in a unit, or None if it is no unit of time."""
    return _SECONDS.get(unit.casefold())


def rate_scale(unit: str) -> float | None:
    """The bit/s in a unit, or None if it is no unit of bandwidth."""
    amount = _RATE.fullmatch(unit)
    if amount and amount[2] == "B" and unit.endswith("S"):
        raise ValueError(f"{unit!r} could mean bits or bytes; write Mbit/s or MB/s")
    return _bits(amount) if amount else None


def _bits(amount: re.Match[str]) -> float:
    in_bytes = amount[2] == "B" or amount[2].lower().startswith("byte")
    return _PREFIXES[(amount[1] or "").lower()] * (8 if in_bytes else 1)


def words(heading: str) -> list[str]:
    """The words of a column's name: "Latency (ms)", "latency_ms" and "latencyMs" have two each."""
    heading = re.sub(r"(?i)(bits?|bytes?|b)[_ ](per[_ ])?s(ec|econd)?\b", r"\1/s", heading)
    heading = re.sub(r"(?i)(latency|delay|rtt|jitter|bandwidth)/", r"\1 ", heading)
    heading = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading)
    return re.findall(r"[^\W_]+(?:/\w+)?|%", heading.replace("BPS", "bps"))


def with_unit(cell: str, unit: str) -> str:
    """A file's cell, given its column's unit if it has none. Files in capitals mean bit by BPS."""
    if unit and cell[-1] in "0123456789.":
        cell = f"{cell} {unit}"
    return cell.replace("BPS", "bps")


def _split(given: Any, example: str) -> tuple[float, str]:
    parts = QUANTITY.fullmatch(str(given).strip())
    if not parts or not math.isfinite(number := float(parts[1])):
        raise ValueError(f"expected a number and a unit, such as {example}, not {given!r:.60}")
    if number < 0:
        raise ValueError(f"cannot be negative, but is {given!r}")
    return number, parts[2]


def _wrong_unit(given: Any, unit: str, kind: str, example: str) -> ValueError:
    fault = f"{unit!r} is not a unit of {kind}" if unit else f"{given!r} has no unit"
    return ValueError(f"{fault}; write, for example, {example}")


def seconds(given: Any) -> float:
    example = '"50ms" (ns, us, ms, s, min, h)'
    number, unit = _split(given, example)
    scale = time_scale(unit)
    if scale is None and (unit or number):
        raise _wrong_unit(given, unit, "time", example)
    return number * (scale or 0.0)


def bits_per_second(given: Any) -> float:
    if str(given).lower() in ("unlimited", "inf"):
        return math.inf
    example = '"10Mbit/s", "2MB/s" or "unlimited"'
    number, unit = _split(given, example)
    scale = rate_scale(unit)
    if scale is None:
        raise _wrong_unit(given, unit, "bandwidth", example)
    if number == 0:
        raise ValueError("must be above zero")
    return number * scale


def byte_count(given: Any) -> float:
    number, unit = _split(given, '"500MB"')
    amount = re.fullmatch(_AMOUNT, unit or "B")
    if not amount:
        raise _wrong_unit(given, unit, "size", '"500MB"')
    return number * _bits(amount) / 8


def fraction(given: Any) -> float:
    number, unit = _split(given, '0.01 or "1%"')
    if unit not in ("", "%") or (number := number / (100 if unit else 1)) > 1:
        raise ValueError(f'expected a share between 0 and 1, such as 0.01 or "1%", not {given!r}')
    return number


def write_seconds(value: float) -> str:
    return f"{value!r}s"


Seconds = Annotated[float, BeforeValidator(seconds), PlainSerializer(write_seconds)]
Bytes = Annotated[float, BeforeValidator(byte_count)]
Share = Annotated[float, BeforeValidator(fraction)]
