"""The two ways in which gossipnet fails, and the wording shared by their messages."""

import difflib
import warnings
from collections.abc import Iterable
from typing import Any


class InputError(Exception):
    """The scenario, or a file that it names, cannot be used. Exit status 2."""


class RunError(Exception):
    """A run could not go on. Exit status 1."""

    results: Any = None
    """What was finished before, if the run had begun."""

    def __init__(self, message: str, round: int = 0) -> None:
        """`round` is given when an algorithm failed in that round, as it would again."""
        super().__init__(message)
        self.round = round


def noting_warnings() -> "warnings.catch_warnings[list[warnings.WarningMessage]]":
    """Collects warnings for the results' notes. Printed, they would vanish with the terminal."""
    return warnings.catch_warnings(record=True)


def warning_texts(caught: list[warnings.WarningMessage]) -> list[str]:
    return list(dict.fromkeys(f"{one.category.__name__}: {one.message}" for one in caught))


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """A message for a name that is not among the valid ones, with the nearest of them."""
    choices = sorted(valid)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return f"unknown {kind} {name!r}; {hint}"
