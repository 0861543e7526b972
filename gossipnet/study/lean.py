"""For runs whose agents are too large to copy together: their states, one agent at a time."""

from collections.abc import Callable, Iterator
from typing import Any

from gossipnet.runtime.spec import Engine, Fetched, Snapshot

Spill = Callable[[int, Snapshot], Snapshot]
"""Writes the snapshot of a round to the disk, and gives one that reads it from there."""


class EachAgent:
    """Every pass asks the engine again, so it holds only until the next span."""

    def __init__(self, engine: Engine, n: int, what: Fetched) -> None:
        self._engine, self._n, self._what = engine, n, what

    def __iter__(self) -> Iterator[Any]:
        for agent in range(self._n):
            if self._what == "snapshot":
                yield self._engine.fetch(agent, self._what)
            else:
                yield from self._engine.fetch(agent, self._what)
