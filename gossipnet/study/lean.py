"""For runs whose agents are too large to copy together: their states, one agent at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gossipnet.runtime.spec import Engine, Fetched, Snapshot

Spill = Callable[[int, Snapshot], Snapshot]
"""Writes the snapshot of a round to the disk, and gives one that reads it from there."""


class EachAgent:
    """Every pass asks the engine again, so it holds only until the next span."""

    def __init__(self, engine: Engine, agents: Sequence[int], what: Fetched) -> None:
        self._engine, self._agents, self._what = engine, agents, what

    def only(self, agents: Sequence[int]) -> "EachAgent":
        return EachAgent(self._engine, agents, self._what)

    def __iter__(self) -> Iterator[Any]:
        for agent in self._agents:
            if self._what == "snapshot":
                yield self._engine.fetch(agent, self._what)
            else:
                yield from self._engine.fetch(agent, self._what)
