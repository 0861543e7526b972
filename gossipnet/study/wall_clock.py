"""Real time in a run: the wall_s columns, and what real-time pacing adds."""

import time

import numpy as np

from gossipnet.network.meter import Columns
from gossipnet.runtime.spec import Report, Span


class WallClock:
    def __init__(self, elapsed: float) -> None:
        self.elapsed = elapsed
        """Seconds since round 0, over all the processes that have played the run."""
        self.origin: float | None = None
        """Under pacing, the wall time of emulated time 0."""
        self._zero: float | None = None

    def start(self) -> None:
        if self._zero is None:
            self._zero = time.perf_counter() - self.elapsed

    def pace_from(self, emulated: float) -> None:
        if self.origin is None:
            self.origin = time.time() - emulated

    def stamp(
        self, span: Span, report: Report, began: float, costs: Columns, metrics: Columns
    ) -> None:
        """Add the columns of real time to a span's rows."""
        ends = np.zeros(1)
        if self._zero is not None:
            ends = began - self._zero + report.finished_after
            ends[-1] = time.perf_counter() - self._zero
        costs["wall_s"] = np.diff(ends, prepend=self.elapsed)
        self.elapsed = float(ends[-1])
        if metrics:
            metrics["wall_s"] = ends[metrics["round"] - span.first]
        if self.origin is not None:
            costs["lag_s"] = time.time() - self.origin - costs["end_s"]
        if report.latencies is not None:
            with np.errstate(all="ignore"):
                costs["measured_latency_s"] = report.latencies[:, 0] / report.latencies[:, 1]

    def complaint(self, emulated: float) -> str:
        """A note, if a paced run that ends at this emulated time is well behind."""
        lag = 0.0 if self.origin is None else time.time() - self.origin - emulated
        if lag <= max(0.05 * emulated, 0.05):
            return ""
        return f"this machine could not keep up with real time: it ended {lag:.2f} s late"
