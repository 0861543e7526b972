"""Notices an algorithm that changes what its fields hold, such as by appending to a list."""

import random
from collections import deque
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from gossipnet.agent import Algorithm
from gossipnet.errors import RunError

_DEEPEST = 6


class FieldGuard:
    """The agents of a process share one instance, so a change would depend on the workers."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._before = {name: _contents(value) for name, value in algorithm}

    def check(self, last_round: int) -> None:
        for name, value in self._algorithm:
            if _contents(value) != self._before[name]:
                raise RunError(
                    f"{type(self._algorithm).__name__} changed its field {name!r} by round "
                    f"{last_round}; agents share their algorithm, so keep what changes in State"
                )


def _contents(value: Any, depth: int = 0) -> Any:
    """Something that compares equal for as long as `value` holds the same."""
    if isinstance(value, str | bytes | int | float | complex | np.generic | None):
        return repr(value)
    if isinstance(value, np.ndarray | bytearray):
        return np.asarray(value).tobytes()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.random.RandomState | random.Random):
        return repr(value.__getstate__())
    if depth == _DEEPEST or callable(value) or isinstance(value, ModuleType):
        return None
    if isinstance(value, list | tuple | deque | set | frozenset):
        return [_contents(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {key: _contents(item, depth + 1) for key, item in value.items()}
    # Private attributes are left out, as libraries keep caches there.
    public = {key: item for key, item in getattr(value, "__dict__", {}).items() if key[0] != "_"}
    return _contents(public, depth + 1)
