"""`Results`: a folder's tables, answers and figures, as users meet them.

pandas and matplotlib are imported when they are first needed, since a run needs neither.
"""

import math
import os
import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gossipnet.agent import Array
from gossipnet.errors import InputError, unknown
from gossipnet.store.checkpoints import mean_model, state_of
from gossipnet.store.folder import Folder
from gossipnet.store.records import RunRecord

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from gossipnet.analysis.answer import Answer
    from gossipnet.analysis.comparison import Comparison


def load(folder: str | Path | Sequence[str | Path]) -> "Results":
    """Open a results folder, finished or not, or several as one."""
    paths = [folder] if isinstance(folder, str | os.PathLike) else list(folder)
    if not paths:
        raise InputError("load needs a folder")
    return Results(*(Folder(Path(path).expanduser()) for path in paths))


class Results:
    def __init__(self, stored: Folder, *others: Folder) -> None:
        """`info` and `folder` are the first one's."""
        self.stored, self.folder, self._others = stored, stored.path, others

    @cached_property
    def comparison(self) -> "Comparison":
        from gossipnet.analysis.comparison import Comparison

        return Comparison([self.stored, *self._others])

    @cached_property
    def info(self) -> dict[str, Any]:
        """The content of run.json."""
        return self.stored.header.as_info()

    @property
    def swept(self) -> list[str]:
        """The columns that tell the sweep's points apart."""
        return self.comparison.swept

    @property
    def metric(self) -> str:
        """The column that counts as the error."""
        return self.comparison.metric

    @property
    def notes(self) -> list[str]:
        """Assumptions made and trouble met, for whoever reads the numbers."""
        return self.comparison.notes

    def table(self, name: str, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        """One of the CSV files, read afresh: whole, or the runs' names and some `columns`."""
        return self.comparison.table(name, columns)

    @property
    def runs(self) -> "pd.DataFrame":
        """A row per run: its id, label, trial, sweep point, status and last round."""
        return self.comparison.runs

    @property
    def metrics(self) -> "pd.DataFrame":
        return self.comparison.metrics

    @cached_property
    def rounds(self) -> "pd.DataFrame":
        return self.table("rounds")

    @cached_property
    def agents(self) -> "pd.DataFrame":
        return self.table("agents")

    @cached_property
    def links(self) -> "pd.DataFrame":
        return self.table("links")

    @cached_property
    def physical_links(self) -> "pd.DataFrame":
        """What each link, and each limited uplink or downlink, carried in each run, by name."""
        from gossipnet.analysis.physical_links import physical_links

        return physical_links(self.comparison)

    @cached_property
    def agent_errors(self) -> "pd.DataFrame":
        if not any(point.scenario.get("agent_errors") for point in self.comparison.stored_points):
            raise InputError("these runs kept no agent's own error; set agent_errors = true")
        return self.table("agent_errors")

    @cached_property
    def _runs(self) -> list[tuple[RunRecord, Folder, RunRecord]]:
        """Each as known here, its folder, and its record there. One folder needs no pandas."""
        if not self._others:
            return [(run, self.stored, run) for run in self.stored.header.runs]
        return [(run, *self.comparison.origins[run.run]) for run in self.comparison.records]

    def _find(self, algorithm: str, trial: int, point: int) -> tuple[RunRecord, Folder, RunRecord]:
        for found in self._runs:
            if (found[0].algorithm, found[0].trial, found[0].point) == (algorithm, trial, point):
                return found
        if algorithm not in (labels := {run.algorithm for run, _, _ in self._runs}):
            raise InputError(unknown("algorithm", algorithm, labels))
        raise InputError(f"{algorithm} has no trial {trial} at point {point}")

    def run_id(self, algorithm: str, trial: int = 0, point: int = 0) -> str:
        return self._find(algorithm, trial, point)[0].run

    def state(self, algorithm: str, trial: int = 0, point: int = 0) -> dict[str, Any]:
        """The agents' state at the run's last checkpoint, by name. A server's is "server.NAME"."""
        _, folder, own = self._find(algorithm, trial, point)
        return state_of(folder.checkpoint(own.run))

    @cached_property
    def models(self) -> dict[str, Array]:
        """Each algorithm's final models in the first trial, shape (n, d). See also `state`."""
        return {
            run.algorithm: folder.models(own.run)
            for run, folder, own in self._runs
            if run.trial == run.point == 0 and run.finished
        }

    def module(self, algorithm: str, trial: int = 0, point: int = 0, *, model: Any = None) -> Any:
        """A torch module with the mean model's weights and buffers, on the CPU and in `eval()`.

        It is made as the run made it, which runs the file that the scenario named. Where that
        code is not at hand, `model` is a module to copy, or a class or function that makes one.
        """
        _, folder, own = self._find(algorithm, trial, point)
        id, record = own.run, folder.header.points[own.point]
        if "module" not in record.facts and "problem.flat" not in folder.header.defaults:
            raise InputError('these results are not of problem.loss = "torch"; see `models`')
        if not folder.has_checkpoint(id):
            raise InputError(f"{algorithm} has no checkpoint: it had not begun, or only just")
        from gossipnet.problems.neural.export import trained_module

        saved = folder.checkpoint(id)
        return trained_module(record.facts.get("module"), mean_model(saved), model)

    def _answer(
        self, target: float | None, metric: str | None, network: Mapping[str, Any] | None = None
    ) -> "Answer":
        from gossipnet.analysis.answer import Answer
        from gossipnet.analysis.repricing import repriced

        comparison = self.comparison if network is None else repriced(self.comparison, network)
        return Answer(comparison, target, metric)

    def summary(
        self,
        target: float | None = None,
        metric: str | None = None,
        network: Mapping[str, Any] | None = None,
    ) -> "pd.DataFrame":
        """A row per algorithm and sweep point: its final error, and the cost of the target.

        With `network`, as it would have been with these keys of [network] changed.
        """
        return self._answer(target, metric, network).standings.summary

    def answer(
        self,
        target: float | None = None,
        metric: str | None = None,
        network: Mapping[str, Any] | None = None,
    ) -> str:
        """What `summary` says, in words."""
        answer = self._answer(target, metric, network)
        return " ".join([answer.sentence(), *answer.other_levels()])

    def to_latex(
        self,
        target: float | None = None,
        metric: str | None = None,
        *,
        algorithms: Sequence[str] | None = None,
        columns: Sequence[str] | None = None,
        labels: Mapping[str, str] | None = None,
        spread: bool = True,
        footer: bool = True,
    ) -> str:
        """The summary as a booktabs table, with the least costs among its rows in bold.

        `algorithms` and `columns` choose and order those. `labels` renames either, in LaTeX.
        `spread` is the trials' deviation, and the `footer` states the target.
        """
        from gossipnet.analysis.answer import Answer
        from gossipnet.report.latex import Layout, as_latex

        target = self._answer(target, metric).target  # Fewer rows must not move it.
        algorithms = [algorithms] if isinstance(algorithms, str) else algorithms
        columns = [columns] if isinstance(columns, str) else columns
        shown = self.comparison.formal().only(algorithms)
        answer = Answer(shown, None if math.isnan(target) else target, metric)
        return as_latex(answer, Layout(algorithms, columns, labels or {}, spread, footer))

    def reprice(self, network: Mapping[str, Any]) -> "pd.DataFrame":
        """`metrics` as it would have been with these keys of [network] changed."""
        from gossipnet.analysis.repricing import repriced

        return repriced(self.comparison, network).metrics

    def winner_map(
        self,
        latencies: Sequence[str] | None = None,
        bandwidths: Sequence[str] | None = None,
        target: float | None = None,
        metric: str | None = None,
    ) -> "pd.DataFrame":
        """Each algorithm's time to the target, for every pair of a latency and a bandwidth."""
        from gossipnet.analysis.repricing import winner_map

        answer = self._answer(target, metric)
        return winner_map(answer.curves, answer.target, latencies, bandwidths)

    def plot(
        self,
        x: str | Sequence[str] = "emulated_s",
        y: str | Sequence[str] | None = None,
        *,
        target: float | None = None,
        algorithms: Sequence[str] | None = None,
        points: Sequence[int] | None = None,
        log_x: bool | None = None,
        log_y: bool | None = None,
        size: float | tuple[float, float] | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> "Figure":
        """Columns of `metrics` against each other; `y` is the scenario's metric by default.

        Lists give panels side by side, in a row per sweep point. `target` draws a line,
        `algorithms` and `points` choose labels and sweep points, and axes are logarithmic where
        the values call for it unless `log_x` or `log_y` says otherwise. `size` is in inches.
        `labels` renames methods, columns and panels, and may hold math. rcParams are honoured.
        """
        from gossipnet.report.convergence import plot
        from gossipnet.report.paper import Paper

        chosen = x, y, target, algorithms, points, log_x, log_y
        return plot(self.comparison.formal(), *chosen, Paper(size, labels or {}))

    def report(
        self, target: float | None = None, metric: str | None = None, out: str | Path | None = None
    ) -> Path:
        """Write the figures and report.html into `out` or the folder. Gives the page's path."""
        from gossipnet.report.page import write_report

        if self._others and out is None:
            raise InputError("a report on several folders needs `out`, a folder of its own")
        return write_report(self.comparison, Path(out or self.folder).expanduser(), target, metric)

    def save(self, folder: str | Path) -> "Results":
        """Copy the results to a new folder."""
        if self._others:
            raise InputError("several folders cannot be saved as one")
        if (path := Path(folder).expanduser()).exists():
            raise InputError(f"{folder} already exists")
        return load(shutil.copytree(self.folder, path))

    def __repr__(self) -> str:
        folders = ", ".join(str(own.path) for own in (self.stored, *self._others))
        return f"<Results of {len(self._runs)} runs in {folders}>"

    def _repr_html_(self) -> str | None:
        from gossipnet.analysis.answer import Answer
        from gossipnet.report.tables import as_html

        return None if self.metrics.empty else as_html(Answer(self.comparison.formal(), None, None))
