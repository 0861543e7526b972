"""Who is told of a study's progress: the terminal or a log, and the user's callback."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gossipnet.analysis.wording import amount, run_name
from gossipnet.store.records import Progress
from gossipnet.study.plan import Plan, PlannedRun

Callback = Callable[[dict[str, Any]], Any]
Show = Callable[[str, float], None]
"""Told what the study is at, and the share of it that is done."""
FIRST_LINE_SECONDS, MOST_SECONDS_BETWEEN_LINES = 10.0, 300.0


class Watchers:
    def __init__(self, plan: Plan, show: Show, callback: Callback | None) -> None:
        self._show, self._callback = show, callback
        self.has_callback = callback is not None
        self._has_trials = any(run.trial for run in plan.runs)
        self._errors: dict[str, str] = {}

    def tell(self, run: PlannedRun, progress: Progress, share: float) -> bool:
        """Whether the run is to be interrupted."""
        metric, is_stopped = run.point.metric, False
        lead = {
            "algorithm": run.variant.label,
            "trial": run.trial,
            "run": run.id,
        } | run.point.values
        for rows in (*progress.rows, *progress.closing_rows):
            if rows.table != "metrics":
                continue
            if metric in rows.columns:
                error = amount(metric, float(rows.columns[metric][-1]))
                self._errors[run.id] = f", {metric} {error}"
            for values in zip(*rows.columns.values(), strict=True) if self._callback else ():
                row = {name: value.item() for name, value in zip(rows.columns, values, strict=True)}
                is_stopped = is_stopped or self._says_stop(lead | row)
        name = run_name(run.point.values, run.variant.label)
        trial = f", trial {run.trial}" * self._has_trials
        self._show(
            f"{name}{trial}: round {max(progress.round, 0):,}{self._errors.get(run.id, '')}", share
        )
        return is_stopped

    def _says_stop(self, row: dict[str, Any]) -> bool:
        """Only a truth value counts: a callback that logs may return what `write` does."""
        assert self._callback is not None
        answer = self._callback(row)
        return isinstance(answer, bool | np.bool_) and bool(answer)


@contextlib.contextmanager
def progress_display(wanted: bool) -> Iterator[Show]:
    if not wanted:
        yield lambda text, share: None
        return
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    # A notebook redraws a line as a terminal does, and then needs no widgets.
    console = Console(stderr=True, force_jupyter=False, force_terminal=Console().is_jupyter or None)
    if not console.is_terminal:
        yield _Log()
        return
    columns = (
        progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    )
    with progress.Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda text, share: bar.update(task, description=text, completed=share, total=1)


class _Log:
    """A line now and then, and ever more rarely."""

    def __init__(self) -> None:
        self._began, self._due = time.monotonic(), FIRST_LINE_SECONDS

    def __call__(self, text: str, share: float) -> None:
        if (elapsed := time.monotonic() - self._began) >= self._due:
            pause = max(elapsed / 2, FIRST_LINE_SECONDS)
            self._due = elapsed + min(pause, MOST_SECONDS_BETWEEN_LINES)
            print(f"{share:.0%} after {amount('_s', elapsed)}; {text}", file=sys.stderr, flush=True)
