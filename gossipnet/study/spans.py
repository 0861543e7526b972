"""How long a run's spans are, and which of them end on a checkpoint."""

import math
import time
from typing import Any

from gossipnet.runtime.spec import Report, Span

SPAN_SECONDS = 0.2
CHECKPOINT_SECONDS = 2.0
_MODEL_BYTES = 2**25
_RECORDS = 2**20
_DISK_BYTES_A_SECOND = 3e8


class SpanSizer:
    """Long enough to hide the barrier's cost, short enough to stay responsive and small."""

    def __init__(self, records_per_phase: int, bytes_per_evaluation: int) -> None:
        self._records_per_phase = records_per_phase
        self.most_evaluations = max(1, _MODEL_BYTES // bytes_per_evaluation)
        self.length = 1

    def learn(self, span: Span, report: Report, seconds: float) -> None:
        played = span.last - span.first + 1
        limits = (
            played * SPAN_SECONDS / seconds if span.first else 2,
            played * _RECORDS / (self._records_per_phase * max(len(report.signatures), 1)),
            8 * max(played, self.length),
        )
        self.length = max(1, int(min(limits)))


class CheckpointTimer:
    """Every few seconds, and for a large state so rarely that it costs a twentieth of the time."""

    def __init__(self) -> None:
        self._last, self._cost = time.perf_counter(), 0.0

    @property
    def due(self) -> bool:
        return time.perf_counter() - self._last > max(CHECKPOINT_SECONDS, 20 * self._cost)

    @property
    def recent(self) -> bool:
        """Whether the rounds since the last checkpoint are quick to play again."""
        return time.perf_counter() - self._last < 2 * CHECKPOINT_SECONDS

    def restart(self, due_at_once: bool = False) -> None:
        self._last = -math.inf if due_at_once else time.perf_counter()

    def saved(self, snapshot: Any) -> None:
        self._cost = _bytes_in(snapshot) / _DISK_BYTES_A_SECOND
        self.restart()


def _bytes_in(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_bytes_in, value.values() if isinstance(value, dict) else value))
    return getattr(value, "nbytes", 0)
