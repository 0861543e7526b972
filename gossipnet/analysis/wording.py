"""Numbers and column names as people read them."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from gossipnet.algorithms import PAPER_NAMES

_STEPS: dict[str, list[tuple[float, str]]] = {
    "bytes": [(1e15, " PB"), (1e12, " TB"), (1e9, " GB"), (1e6, " MB"), (1e3, " kB"), (1, " B")],
    "_bps": [(1e9, " Gbit/s"), (1e6, " Mbit/s"), (1e3, " kbit/s"), (1, " bit/s")],
    "_s": [(3600, " h"), (1, " s"), (1e-3, " ms"), (1e-6, " \u00b5s")],
    "samples": [(1e9, " G"), (1e6, " M"), (1e3, " k"), (1, "")],
    "round": [(1, "")],
}
SHORT_NAMES = {
    "round": "rounds",
    "samples": "samples",
    "wire_bytes": "bytes",
    "emulated_s": "time",
    "cost": "cost",
}
TITLES = {
    "round": "Rounds",
    "samples": "Samples",
    "wire_bytes": "Bytes sent",
    "network_bytes": "Bytes carried",
    "emulated_s": "Emulated time",
    "cost": "Egress cost",
    "wall_s": "Wall time",
    "loss": "Loss at the mean model",
    "agent_loss": "Loss of the agents' models",
    "agent_accuracy": "Agents' training accuracy",
    "agent_test_accuracy": "Agents' test accuracy",
    "grad_norm_sq": "Squared gradient norm",
    "distance_sq": "Squared distance to the optimum",
    "worst_distance_sq": "Worst agent's squared distance",
    "consensus_error": "Consensus error",
    "suboptimality": "Suboptimality",
    "accuracy": "Mean model's training accuracy",
    "test_accuracy": "Mean model's test accuracy",
    "busy_percent": "Time spent sending (%)",
    "test_loss": "Test loss",
}


def title_of(column: str) -> str:
    return TITLES.get(column, column)


def in_words(column: str) -> str:
    """Within a sentence."""
    return TITLES[column][0].lower() + TITLES[column][1:] if column in TITLES else column


def formal_label(label: str) -> str:
    """Such as "LMT, step size 0.1" for "lmt step_size=0.1". Labels of the user's own stay."""
    name, _, rest = label.partition(" ")
    if name not in PAPER_NAMES:
        return label
    rest = re.sub(r"(?:^| )(\w+)=", lambda key: f", {key[1].replace('_', ' ')} ", rest)
    return PAPER_NAMES[name] + " " * (rest[:1] not in ("", ",")) + rest


def point_name(values: Mapping[str, Any]) -> str:
    given = {key: value for key, value in values.items() if value is not None}
    return ", ".join(str(v) if key == "case" else f"{key} = {v}" for key, v in given.items())


def run_name(values: Mapping[str, Any], label: str) -> str:
    """A method's label and, in a sweep, its point."""
    where = point_name(values)
    return f"{label} at {where}" if where else label


def listed(names: Sequence[str], most: int = 4) -> str:
    """Such as "a, b and c"."""
    shown = (
        list(names)
        if len(names) <= most
        else [*names[: most - 1], f"{len(names) - most + 1} others"]
    )
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def shortened(text: str, length: int) -> str:
    """One line of at most `length` letters. The middle goes: variants differ at the end."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    if len(text) <= length:
        return text
    return text[: (length - 1) // 2] + "\u2026" + text[-(length // 2) :]


def unit_of(column: str, value: float) -> tuple[float, str] | None:
    """The size and name of the unit that suits a value, if the column has units."""
    for ending, steps in _STEPS.items():
        if column.endswith(ending):
            return next((step for step in steps if abs(value) >= step[0]), steps[-1])
    return None


def _digits(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def amount(column: str, value: Any) -> str:
    """A value of the named column, in a unit that suits it. A missing one is a dash."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if math.isnan(value):
        return "-"
    if column.endswith("accuracy"):
        return f"{value:.1%}"
    if column == "cost":
        return _digits(value)
    if unit := unit_of(column, value):
        return _digits(value / unit[0]) + unit[1]
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


def with_spread(column: str, mean: float, deviation: float) -> str:
    if not deviation > 0 or not math.isfinite(mean):
        return amount(column, mean)
    if column.endswith("accuracy"):
        return f"{100 * mean:.1f} \u00b1 {deviation:.1%}"
    if (unit := unit_of(column, mean)) is None:
        return f"{mean:.4g} \u00b1 {deviation:.2g}"
    scale, name = unit
    return f"{_digits(mean / scale)} \u00b1 {_digits(float(f'{deviation / scale:.2g}'))}{name}"
