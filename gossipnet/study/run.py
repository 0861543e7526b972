"""One trial of one algorithm: spans of rounds on an engine, played again where they must be."""

import time
from typing import NamedTuple

import numpy as np

from gossipnet.agent import Array
from gossipnet.errors import RunError
from gossipnet.limits import MAX_ROUNDS
from gossipnet.network.meter import Columns
from gossipnet.network.trace import Trace
from gossipnet.problems.base import Problem
from gossipnet.runtime.spec import Engine, Job, Report, Setting, Snapshot, Span, WorkersLost
from gossipnet.store.records import COSTS, MONEY, Checkpoint, Progress, TableRows
from gossipnet.study import spans
from gossipnet.study.evaluation import Evaluation, Evaluator, as_tables, metric_rows
from gossipnet.study.lean import EachAgent, Spill
from gossipnet.study.playing import ByEvents, InLockstep, Metered, player_for
from gossipnet.study.stopping import Goal, Stop, StopRules
from gossipnet.study.wall_clock import WallClock


class RunSettings(NamedTuple):
    goal: Goal
    evaluation: Evaluation
    outputs: list[str]
    realtime: bool
    restarts: int

    @classmethod
    def from_plain(cls, plain: list) -> "RunSettings":
        goal, evaluation, *others = plain
        return cls(Goal(*goal), Evaluation(*evaluation), *others)


class Played(NamedTuple):
    """A span, metered and evaluated."""

    span: Span
    report: Report
    trace: Trace | None
    costs: Columns
    totals: Columns
    """The costs' running totals after each round."""
    metrics: Columns


class Run:
    def __init__(
        self,
        setting: Setting,
        problem: Problem,
        job: Job,
        settings: RunSettings,
        engine: Engine,
        checkpoint: Checkpoint | None,
        threads: int = 1,
        spill: Spill | None = None,
    ) -> None:
        """With `spill`, a large problem's spans are lean: a round each, with no copies."""
        self._setting, self._problem, self._job, self._settings = setting, problem, job, settings
        self._engine = engine
        has_server = job.build_algorithm().has_server()
        self._evaluator = Evaluator(
            setting.problem, problem, settings.evaluation, has_server, threads
        )
        self._spill = spill if problem.is_large else None
        self._last_round = MAX_ROUNDS if settings.goal.rounds is None else settings.goal.rounds
        self._checkpoint = checkpoint or Checkpoint()
        self._round = self._reported = self._checkpoint.round
        self._clock = WallClock(self._checkpoint.wall)
        self._timer = spans.CheckpointTimer()
        self._is_open = False
        self._failure: RunError | None = None
        self._losses = 0
        self._single_rounds_until = -1

    def advance(self, seconds: float, pausing: bool = False) -> Progress:
        """Go on for about `seconds`. With `pausing`, end on a checkpoint."""
        progress = Progress(round=self._reported)
        end = time.perf_counter() + seconds
        while progress.status == "running":
            last_span = pausing and time.perf_counter() >= end - spans.SPAN_SECONDS
            try:
                self._play(progress, snapshot=last_span)
            except WorkersLost as loss:
                self._recover(loss, progress)
                continue
            except RunError as failure:
                self._fail(failure, progress)
            if last_span and self._checkpoint.round == self._reported:
                break
            if not pausing and time.perf_counter() >= end:
                break
        return progress

    def checkpoint(self) -> Progress:
        """Where the run stands, without a further round."""
        progress = Progress(round=self._reported)
        if self._is_open and self._checkpoint.round < self._round == self._reported:
            span = Span(self._round + 1, self._round, snapshot=True, lean=bool(self._spill))
            self._save(self._advance(span).report, False, progress)
        return progress

    def _fail(self, failure: RunError, progress: Progress) -> None:
        """First play the span's sound rounds again: they are results, and may end the run."""
        if self._failure is None and failure.round > self._reported + 1 and self._timer.recent:
            self._failure = failure
            self._is_open = False
        else:
            progress.status, progress.reason = "failed", str(failure)

    def _recover(self, loss: WorkersLost, progress: Progress) -> None:
        self._losses += 1
        if self._losses > self._settings.restarts:
            after = f", after {self._losses - 1} restarts" if self._losses > 1 else ""
            progress.status, progress.reason = "failed", f"{loss}{after}"
            return
        progress.notes.append(f"{loss}; went on from round {max(self._checkpoint.round, 0)}")
        # If it happens again, spans of one round will say where.
        self._single_rounds_until = self._round + self._sizer.length if self._is_open else -1
        self._is_open = False

    def _open(self) -> None:
        saved, setting = self._checkpoint, self._setting
        self._round, self._totals, self._recorded = saved.round, saved.totals, saved.recorded
        self._rules = StopRules(self._settings.goal, saved.stop)
        self._player = self._player_at(saved)
        is_constant = self._player.meter.routes.constant
        records = setting.n if is_constant else len(setting.topology.graph(0).senders)
        self._sizer = spans.SpanSizer(records, setting.n * self._problem.x0.nbytes)
        self._clock.origin = None
        # After a loss save at once, so that another does not replay the same rounds.
        self._timer.restart(due_at_once=self._losses > 0)
        self._engine.open(setting, self._job, saved.snapshot)
        self._is_open = True

    def _player_at(self, saved: Checkpoint) -> InLockstep | ByEvents:
        model_bytes = self._problem.x0.nbytes
        return player_for(self._setting, self._job, self._engine, saved.meter, model_bytes)

    def _next_span(self, snapshot: bool) -> Span:
        first = self._round + 1
        last = min(self._round + self._sizer.length, self._last_round)
        if self._failure is not None:
            if first == self._failure.round:
                raise self._failure
            last = min(last, self._failure.round - 1)
        if first <= self._reported:
            last = min(last, self._reported)  # These are being replayed after a loss.
        elif self._settings.realtime or first <= self._single_rounds_until:
            last = first
        if self._spill:
            last = min(first, last)
            snapshot |= self._rules.is_nearly_spent(self._round, self._totals)
        evaluated = self._settings.evaluation.rounds(first, last)
        if len(evaluated) > self._sizer.most_evaluations:
            evaluated = evaluated[: self._sizer.most_evaluations]
            last = evaluated[-1]
        if first:
            self._clock.start()
        if first > max(self._reported, 0) and self._settings.realtime:
            self._clock.pace_from(self._player.meter.now)
        snapshot = snapshot or self._timer.due
        span = Span(first, last, evaluated, snapshot=snapshot, origin=self._clock.origin)
        span = span._replace(lean=bool(self._spill))
        return _ending_at(span, last) if last == self._last_round else span

    def _play(self, progress: Progress, snapshot: bool) -> None:
        if not self._is_open:
            self._open()
        span, began = self._next_span(snapshot), time.perf_counter()
        self._player.mark()
        played = self._measure(span)
        stop = self._rules.first_stop(played.costs, played.totals, played.metrics)
        if stop is not None and span.lean and stop.round in span.evaluated:
            snapshot_now = played.report.snapshot or self._spilled(stop.round)
            played = played._replace(report=played.report._replace(snapshot=snapshot_now))
            stop = self._rules.divergence(played.metrics) or stop
        elif stop is not None:
            # The round to stop at is known only afterwards, so play up to it once more.
            self._player.rewind()
            if span.lean:
                self._return_to(span.first - 1)
            span = _ending_at(span, stop.round)._replace(again=not span.lean, origin=None)
            played = self._measure(span) if span.last >= span.first else self._take_back(span)
            stop = self._rules.divergence(played.metrics) or stop
        elif span.last == self._last_round:
            stop = Stop(span.last, "done", self._rules.unspent(played.totals))
        is_news = span.last > self._reported
        if is_news:
            self._clock.stamp(span, played.report, began, played.costs, played.metrics)
        regular, closing = self._settings.evaluation.split(played.metrics)
        if played.costs:
            self._move_on(played, regular, time.perf_counter() - began)
        if is_news:
            self._report(played, regular, progress)
        if stop is not None:
            self._close(stop, closing, progress)
        if played.report.snapshot is not None and (is_news or stop):
            self._save(played.report, bool(closing), progress)

    def _return_to(self, round: int) -> None:
        """Bring the engine back to the end of this round, by way of the last checkpoint."""
        saved = self._checkpoint
        player = self._player_at(saved)
        self._engine.open(self._setting, self._job, saved.snapshot)
        for again in range(saved.round + 1, round + 1):
            player.play(Span(again, again, lean=True))

    def _advance(self, span: Span) -> Metered:
        metered = self._player.play(span)
        if span.lean and span.snapshot:
            report = metered.report._replace(snapshot=self._spilled(span.last))
            return metered._replace(report=report)
        return metered

    def _spilled(self, round: int) -> Snapshot:
        assert self._spill is not None
        return self._spill(round, EachAgent(self._engine, range(self._setting.n), "snapshot"))

    def _measure(self, span: Span) -> Played:
        report, costs, trace = self._advance(span)
        counted = [key for key in (*COSTS, MONEY) if key in costs]
        totals = {key: self._totals.get(key, 0) + np.cumsum(costs[key]) for key in counted}
        totals |= {"round": costs["round"], "emulated_s": costs["end_s"]}
        rows = np.array(span.evaluated, np.int64) - span.first
        spent = {key: values[rows] for key, values in totals.items()}
        recorded = {name: means[:-1] for name, means in _means(report.recorded).items()}
        return Played(span, report, trace, costs, totals, self._evaluate(report, spent, recorded))

    def _take_back(self, span: Span) -> Played:
        """End the run where the span began. That round may not have been evaluated yet."""
        if self._settings.evaluation.rounds(span.last, span.last):
            span = span._replace(evaluated=[])
        report = self._advance(span).report
        spent = {key: np.array([value]) for key, value in self._totals.items()}
        spent["round"] = np.array([span.last])
        recorded = {name: np.array([mean]) for name, mean in self._recorded.items()}
        return Played(span, report, None, {}, {}, self._evaluate(report, spent, recorded))

    def _evaluate(self, report: Report, spent: Columns, recorded: Columns) -> Columns:
        if not len(report.models):
            return {}
        fetched = EachAgent(self._engine, range(self._setting.n), "judged_models")
        errors = self._evaluator.errors(spent["round"], fetched if self._spill else report.models)
        return metric_rows(errors, spent, recorded)

    def _move_on(self, played: Played, regular: Columns, seconds: float) -> None:
        self._round = played.span.last
        self._totals = {key: v[-1].item() for key, v in played.totals.items() if key != "round"}
        last = {name: float(means[-1]) for name, means in _means(played.report.recorded).items()}
        self._recorded = {name: mean for name, mean in last.items() if not np.isnan(mean)}
        self._rules.remember(played.costs, regular)
        self._sizer.learn(played.span, played.report, seconds)

    def _report(self, played: Played, metrics: Columns, progress: Progress) -> None:
        self._reported = progress.round = self._round
        progress.share = self._rules.share_done(self._round, self._totals)
        progress.notes += played.report.warnings + self._player.notes
        progress.read_compute_time |= played.report.read_compute_time
        progress.rows += _table_rows(rounds=played.costs, **as_tables(metrics))
        if played.trace:
            progress.traces.append(played.trace.to_bytes())

    def _close(self, stop: Stop, last_metrics: Columns, progress: Progress) -> None:
        if last_metrics:
            last_metrics["wall_s"] = np.array([self._clock.elapsed])
        meter = self._player.meter
        links, agents = meter.link_totals(), meter.agent_totals()
        progress.status = stop.status
        progress.closing_rows = _table_rows(**as_tables(last_metrics), agents=agents, links=links)
        lateness = self._clock.complaint(meter.now)
        progress.notes += filter(None, [stop.note, lateness, *self._player.closing_notes(links)])

    def _save(self, report: Report, evaluated_as_last: bool, progress: Progress) -> None:
        at_last_round = self._round == self._last_round
        progress.checkpoint = self._checkpoint = Checkpoint(
            round=self._round,
            status=progress.status,
            # A longer run would not have evaluated this round, nor stopped for its error.
            ended_by_rounds=at_last_round and (progress.status == "done" or evaluated_as_last),
            snapshot=report.snapshot,
            meter=self._player.meter.save(),
            totals=self._totals,
            recorded=self._recorded,
            stop=self._rules.memory.model_copy(),
            outputs=self._settings.outputs,
            left_out=np.flatnonzero(~self._setting.faults.judged(self._round)).tolist(),
            wall=self._clock.elapsed,
        )
        progress.checkpoint_covers = (len(progress.rows), len(progress.traces))
        self._timer.saved(report.snapshot)


def _table_rows(**tables: Columns) -> list[TableRows]:
    return [TableRows(table=name, columns=columns) for name, columns in tables.items() if columns]


def _ending_at(span: Span, last: int) -> Span:
    evaluated = [round for round in span.evaluated if round < last]
    return span._replace(last=last, evaluated=[*evaluated, last], snapshot=True)


@np.errstate(all="ignore")
def _means(recorded: dict[str, Array]) -> Columns:
    """Over the agents that recorded a value."""
    return {name: np.nansum(v, axis=1) / (~np.isnan(v)).sum(1) for name, v in recorded.items()}
