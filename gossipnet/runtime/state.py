"""A `State` checked, kept for idle agents, and turned into plain data and back."""

import inspect
from typing import Any

import numpy as np

from gossipnet.agent import Array, State
from gossipnet.problems.base import Plain


def check(state: Any, shape: tuple[int, ...], may_nest: bool = False) -> None:
    """`shape` is that of the model: (agents, d). If it `may_nest`, a value can be a dict."""
    if inspect.iscoroutine(state):
        state.close()
        raise TypeError(
            "the handlers of an asynchronous algorithm are plain `def`, not `async def`"
        )
    if not isinstance(state, State) or not hasattr(state, "x"):
        raise TypeError(f"start and step must return State(x=...), not {state!r:.60}")
    if inspect.iscoroutine(state.x):
        state.x.close()
        raise TypeError("state.x is not an array yet: `await` is missing")
    if not isinstance(state.x, np.ndarray) or state.x.shape != shape:
        raise ValueError(f"state.x must have shape {shape}, not {np.shape(state.x)}")
    for name, value in vars(state).items():
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            if shape[0] > 1 and value.shape[:1] != shape[:1]:
                raise ValueError(f"state.{name} of a rowwise algorithm needs a row per agent")
        elif isinstance(value, int) and not -(2**63) <= value < 2**64:
            raise ValueError(f"state.{name} is an integer of more than 64 bits; use a float")
        elif may_nest and type(value) is dict:
            _check_entries(name, value)
        elif not isinstance(value, int | float | np.number | np.bool_ | None):
            raise TypeError(f"state.{name} must be an array or a number, not {value!r:.60}")


def _check_entries(name: str, entries: dict[Any, Any]) -> None:
    for key, value in entries.items():
        if type(value) is np.ndarray and type(key) in (int, str):
            value.setflags(write=False)
        elif type(key) not in (int, str) or type(value) not in (int, float, bool):
            raise TypeError(
                f"state.{name} takes keys of int or str, and arrays or Python's own numbers, "
                f"not {key!r:.30}: {value!r:.40}"
            )


def freeze(state: State) -> None:
    for value in state.__dict__.values():
        if type(value) is np.ndarray:
            value.setflags(False)  # type: ignore[call-arg]  # A keyword is slower.


def require_unchanged(before: Plain, state: State) -> None:
    def is_same(old: Any, new: Any) -> bool:
        if type(old) is dict is type(new):
            return old.keys() == new.keys() and all(old[key] is new[key] for key in old)
        return old is new

    for name in before.keys() | vars(state).keys():
        if not is_same(before.get(name), vars(state).get(name)):
            raise TypeError(
                f"`compute` changed state.{name} before its time had passed; "
                "return the value, and set it in `computed`"
            )


def undo(before: Plain, after: State, rows: Array) -> State:
    """`after`, with what these rows held `before`. Names that are new stay."""
    if rows.all():
        return State(**vars(after) | before)
    kept = dict(vars(after))
    for name in before.keys() & kept.keys():
        old, new = before[name], kept[name]
        if isinstance(old, np.ndarray):
            kept[name] = np.where(rows.reshape(-1, *[1] * (old.ndim - 1)), old, new)
        elif isinstance(new, np.ndarray) or old != new:
            raise ValueError(
                f"state.{name} cannot be kept for a paused agent of a rowwise algorithm "
                "unless `start` sets it"
            )
    return State(**kept)


def _copied(values: Plain) -> Plain:
    return {name: dict(value) if type(value) is dict else value for name, value in values.items()}


def to_plain(state: State) -> Plain:
    values = _copied(vars(state))
    # Packed, numpy's scalars become Python's, which round and promote differently.
    dtypes = {name: v.dtype.str for name, v in values.items() if isinstance(v, np.generic)}
    return {"state": values, "dtypes": dtypes}


def from_plain(saved: Plain) -> State:
    values = _copied(saved["state"])
    scalars = {name: np.dtype(dtype).type(values[name]) for name, dtype in saved["dtypes"].items()}
    return State(**values | scalars)
