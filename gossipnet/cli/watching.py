"""`gossipnet watch`. It only reads, so the folder may be written by any process or container."""

import contextlib
import time
from pathlib import Path

import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from gossipnet.agent import Array
from gossipnet.analysis.comparison import Comparison
from gossipnet.analysis.wording import SHORT_NAMES, amount, shortened, title_of
from gossipnet.cli.chart import chart, colour_of, letter_of
from gossipnet.store.files import UnusableFile, header_path
from gossipnet.store.folder import Folder
from gossipnet.store.records import RunRecord
from gossipnet.verdict import higher_is_better

_SECONDS, _SECONDS_IN_A_LOG, _QUIET_SECONDS = 1.0, 10.0, 30
_MOST_CURVES, _LABEL_WIDTH = 8, 9


def watch_folder(path: Path, x: str, metric: str | None, once: bool) -> None:
    console = Console(highlight=False)
    x = {short: column for column, short in SHORT_NAMES.items()}.get(x, x)
    if not once and not header_path(path).exists():
        console.print(Text(f"waiting for a study to begin in {path}"))
        while not header_path(path).exists():
            time.sleep(_SECONDS)
    is_live, failures = console.is_terminal and not once, 0
    with Live(console=console, auto_refresh=False) if is_live else contextlib.nullcontext() as live:
        while True:
            began = time.monotonic()
            try:
                folder = Folder(path)
                frame = Group(*_frame(folder, x, metric, console.width, console.height))
            except UnusableFile:  # A study that is being resumed cuts its files back.
                if (failures := failures + 1) > 3:
                    raise
                time.sleep(_SECONDS)
                continue
            failures = 0
            if live:
                live.update(frame, refresh=True)
            else:
                console.print(frame)
            if once or folder.header.status != "running":
                return
            # Reading a large folder must leave the processor to the study.
            time.sleep(max(_SECONDS if live else _SECONDS_IN_A_LOG, 5 * (time.monotonic() - began)))


def _frame(folder: Folder, x: str, metric: str | None, width: int, height: int) -> list[Text]:
    header, results = folder.header, Comparison([folder])
    finished, metric = sum(run.finished for run in header.runs), metric or results.metric
    title = f"{header.name}: {header.status}, {finished:,} of {len(header.runs):,} runs finished"
    quiet = time.time() - header_path(folder.path).stat().st_mtime
    if header.status == "running" and quiet > _QUIET_SECONDS:
        title += f"; nothing was written for {amount('_s', quiet)}"
    lines = [Text(title, "bold")]
    if results.metrics.empty:
        return [*lines, Text("no round has been evaluated yet")]
    results.require_column(x)
    results.require_column(metric)
    table = results.metrics[np.isfinite(results.metrics[[x, metric]]).all(axis=1)]
    groups = dict(list(table.groupby("run")))
    runs = _latest([run for run in results.records if run.run in groups])
    curves = [
        (groups[run.run][x].to_numpy(float), groups[run.run][metric].to_numpy(float))
        for run in runs
    ]
    if curves:
        lines += _axes(curves, x, metric, width, max(min(height - len(runs) - 6, 20), 5))
    for place, (run, (_, errors)) in enumerate(zip(runs, curves, strict=True)):
        name = shortened(results.name_of(run.point, run.algorithm), 50)
        name += f", trial {run.trial}" if run.trial else ""
        state = f"{amount(metric, float(errors[-1]))} in round {run.round:,}, {run.status}"
        lines.append(Text.assemble((letter_of(place), colour_of(place)), f"  {name}: {state}"))
    return lines


def _latest(runs: list[RunRecord]) -> list[RunRecord]:
    """Each method's latest trial, and of too many those that began last."""
    return list({(run.point, run.algorithm): run for run in runs}.values())[-_MOST_CURVES:]


def _axes(
    curves: list[tuple[Array, Array]], x: str, metric: str, width: int, rows: int
) -> list[Text]:
    end = max(own.max() for own, _ in curves) or 1
    values = np.concatenate([errors for _, errors in curves])
    start = max(abs(errors[0]) for _, errors in curves)
    low, high = values.min(), min(values.max(), 100 * start or np.inf)  # Some may diverge.
    least = values[values > 0].min(initial=np.inf)
    is_log = not higher_is_better(metric) and low > -1e-6 * high and high > 10 * least
    low = least if is_log else low
    height = np.log if is_log else np.asarray
    span = height(high) - height(low) or 1
    shares = [
        (own / end, (height(errors.clip(low, high)) - height(low)) / span) for own, errors in curves
    ]
    columns = max(min(width, 120) - _LABEL_WIDTH - 3, 10)
    ticks = (np.geomspace if is_log else np.linspace)(high, low, rows)
    lines = [Text(title_of(metric))]
    for row, line in enumerate(chart(shares, columns, rows)):
        label = f"{ticks[row]:.3g}" if row in (0, rows // 2, rows - 1) else ""
        lines.append(Text.assemble(f"{label:>{_LABEL_WIDTH}} |", line))
    last = f"{title_of(x)}, to {amount(x, float(end))}"
    return [*lines, Text(f"{'':>{_LABEL_WIDTH}} 0{last:>{columns}}")]
