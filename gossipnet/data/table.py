"""The [data] table of a scenario."""

import os
from collections import UserList
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, StrictBool, StrictInt, field_validator, model_validator

from gossipnet.tables import Table

Count = Annotated[int, Field(strict=True, gt=0)]
Label = str | int | float
Column = str | StrictInt

NAMES = ("digits", "synthetic", "a9a", "w8a", "mnist", "cifar10", "pydoc")
SYNTHETIC_KEYS = ("rows", "features", "density", "noise", "class_count")
COLUMN_KEYS = ("label", "ignore", "categorical", "missing", "header", "decimal")


class DataTable(Table):
    """Where the rows come from and how they reach the agents. See docs/data.md."""

    source: Any = "digits"
    partition: Literal["iid", "sorted", "contiguous", "dirichlet", "files"] = "iid"
    alpha: float = Field(0.5, gt=0, le=1e12)
    scale: Literal["none", "unit-norm", "standardize", "max-abs"] = "none"
    classes: Any = None
    intercept: bool = False
    test: Any = None
    test_fraction: float = Field(0.0, ge=0, lt=1)
    context: Count | None = None

    label: Column | Literal[False] | None = None
    ignore: tuple[Column, ...] = ()
    categorical: tuple[Column, ...] = ()
    missing: Literal["fill", "drop", "error"] = "fill"
    header: StrictBool | None = None
    decimal: Literal[".", ","] | None = None

    rows: Count | None = None
    features: Count = 20
    density: float = Field(1.0, gt=0, le=1)
    noise: float = Field(0.1, ge=0, le=1e12)
    class_count: int = Field(10, ge=2, le=1000)

    @model_validator(mode="before")
    @classmethod
    def _default_partition(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "partition" in given:
            return given
        if "alpha" in given:
            raise ValueError('alpha needs partition = "dirichlet"')
        source = given.get("source")
        if (isinstance(source, list) and not _are_items(source)) or is_pattern(source):
            return {**given, "partition": "files"}
        return given

    @field_validator("source", "test")
    @classmethod
    def _check_source(cls, given: Any, info: Any) -> Any:
        if info.field_name == "test" and (given is None or given is False):
            return given
        if _are_items(given):
            return UserList(given)
        if isinstance(given, list) and given:
            return [_one_source(item) for item in given]
        return _one_source(given)

    @field_validator("classes")
    @classmethod
    def _check_classes(cls, given: Any) -> Any:
        if given is None:
            return None
        if not _is_list(given):
            raise ValueError(
                "should be a list of labels, as [4, 5], or of groups, as [[0, 1], [2]]"
            )
        return [[_label(x) for x in item] if _is_list(item) else _label(item) for item in given]

    @field_validator("ignore", "categorical", mode="before")
    @classmethod
    def _one_column_is_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str | int) else given

    @model_validator(mode="after")
    def _refuse_idle_keys(self) -> Self:
        if self.test_fraction and self.test is not None and self.test is not False:
            raise ValueError("give test or test_fraction, not both")
        if self.name != "synthetic" and (idle := self.changed(SYNTHETIC_KEYS)):
            raise ValueError(f'{idle[0]} applies only to source = "synthetic"')
        return self

    @property
    def name(self) -> str | None:
        """The known name that `source` is, if any."""
        name = self.source.lower().replace("-", "") if isinstance(self.source, str) else None
        return name if name in NAMES else None

    @property
    def groups(self) -> list[list[Label]]:
        """`classes` with every entry as a group."""
        return [item if isinstance(item, list) else [item] for item in self.classes or []]

    def changed(self, keys: tuple[str, ...]) -> list[str]:
        """Those of `keys` that are not at their defaults."""
        return [key for key in keys if getattr(self, key) != DataTable.model_fields[key].default]

    def describe(self) -> dict[str, Any]:
        """The settings that apply to this source, defaults included, safe for JSON."""
        hidden = [
            *(() if self.name == "synthetic" else SYNTHETIC_KEYS),
            *(COLUMN_KEYS if self.name else ()),
            *(() if self.context else ("context",)),
            *(() if self.partition == "dirichlet" else ("alpha",)),
        ]
        shown = {key: list(x) if key in ("ignore", "categorical") else x for key, x in self}
        shown |= {"source": _placeholder(self.source), "test": _placeholder(self.test)}
        return {key: value for key, value in shown.items() if key not in hidden}


def is_pattern(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and any(mark in str(source) for mark in "*?")


def is_dataset(source: Any) -> bool:
    """Whether it has items by number, as a torch Dataset does, and is no array or table."""
    if isinstance(source, str | bytes | tuple | list | dict | range) or hasattr(source, "ndim"):
        return False
    return hasattr(type(source), "__getitem__") and hasattr(type(source), "__len__")


def _are_items(source: Any) -> bool:
    """Whether it is a list of one Dataset's items, and not of a source for each agent."""
    return isinstance(source, list) and bool(source) and isinstance(source[0], dict)


def _is_list(given: Any) -> bool:
    return isinstance(given, list | tuple | range | np.ndarray) and len(given) > 0


def _label(given: Any) -> Label:
    given = given.item() if isinstance(given, np.generic) else given
    if not isinstance(given, Label) or given != given:
        raise ValueError(f"a label is a number or a text, not {given!r:.60}")
    return given


def _one_source(given: Any) -> Any:
    if isinstance(given, os.PathLike):
        # A Path is a file even if it is spelled like a known name.
        path = os.fspath(given)
        return f"./{path}" if path.lower() in NAMES else path
    is_pair = isinstance(given, tuple) and len(given) == 2 and not isinstance(given[0], str)
    if is_pair or getattr(given, "ndim", 0) >= 2 or (isinstance(given, str) and given):
        return given
    if is_dataset(given):
        return given
    raise ValueError(
        "should be a name, a path, a DataFrame, an (X, y) tuple, a Dataset with a length, or a "
        f"list with one of those for each agent, not {given!r:.40}"
    )


def _placeholder(source: Any) -> Any:
    if source is None or isinstance(source, str | bool):
        return source
    if isinstance(source, list):
        paths = all(isinstance(item, str) for item in source)
        return source if paths else f"<{len(source)} parts in memory>"
    matrix = source[0] if isinstance(source, tuple) else source
    size = " x ".join(map(str, getattr(matrix, "shape", ())))
    return f"<{type(matrix).__name__} {size}".strip() + " in memory>"
