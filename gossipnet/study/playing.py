"""A span played on an engine and put to the clock: in lockstep, or event by event."""

from typing import Any, NamedTuple

import numpy as np

from gossipnet.network.meter import Columns
from gossipnet.network.trace import Trace
from gossipnet.runtime.spec import Engine, Job, Report, Setting, Span
from gossipnet.study.deadlines import cut_off_note


class Metered(NamedTuple):
    report: Report
    costs: Columns
    """Those of rounds.csv. Empty for a span of no rounds."""
    trace: Trace | None


class InLockstep:
    def __init__(self, setting: Setting, job: Job, engine: Engine, saved: Any) -> None:
        self._setting, self._engine = setting, engine
        self.meter = setting.meter(job, saved)

    @property
    def notes(self) -> list[str]:
        return self.meter.notes

    def mark(self) -> None:
        """Remember the clock, for `rewind`."""
        self._marked = self.meter.copy()

    def rewind(self) -> None:
        self.meter = self._marked

    def play(self, span: Span) -> Metered:
        has_deadline, is_empty = self._setting.faults.deadline, span.last < span.first
        is_judged = span.first > 0 and not is_empty and (span.origin is not None or has_deadline)
        span = span._replace(busy=self.meter.busy if has_deadline else None)
        report = self._engine.advance(span, self.meter.copy().judge if is_judged else None)
        if is_empty:
            return Metered(report, {}, None)
        trace = report.trace(span.first)
        return Metered(report, self.meter.cost_of_rounds(trace), trace)

    def closing_notes(self, links: Columns) -> list[str]:
        return [cut_off_note(links, self._setting.n)]


class ByEvents:
    def __init__(
        self, setting: Setting, job: Job, engine: Engine, saved: Any, model_bytes: int
    ) -> None:
        self._engine = engine
        self.meter = setting.event_clock(job, model_bytes, saved)
        self.notes: list[str] = []

    def mark(self) -> None:
        self._marked = self.meter.save()

    def rewind(self) -> None:
        self.meter.load(self._marked)

    def play(self, span: Span) -> Metered:
        report, (costs, timeline, finished_after) = self._engine.react(span, self.meter)
        no_phases = np.zeros(0, np.int64), report.samples
        trace = Trace(span.first, *no_phases, timeline=timeline) if len(timeline) else None
        return Metered(report._replace(finished_after=finished_after), costs, trace)

    def closing_notes(self, links: Columns) -> list[str]:
        return self.meter.closing_notes()


def player_for(
    setting: Setting, job: Job, engine: Engine, saved: Any, model_bytes: int
) -> InLockstep | ByEvents:
    if job.asynchronous:
        return ByEvents(setting, job, engine, saved, model_bytes)
    return InLockstep(setting, job, engine, saved)
