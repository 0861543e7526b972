"""`Results`: a folder's tables, answers and figures, as users meet them.

pandas and matplotlib are imported when they are first needed, since a run needs neither.
"""

import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gossipnet.agent import Array
from gossipnet.errors import InputError, unknown
from gossipnet.store.checkpoints import mean_model, state_of
from gossipnet.store.folder import Folder

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from gossipnet.analysis.answer import Answer
    from gossipnet.analysis.comparison import Comparison


def load(folder: str | Path) -> "Results":
    """Open a results folder, finished or not."""
    return Results(Folder(Path(folder).expanduser()))


class Results:
    def __init__(self, stored: Folder) -> None:
        self.stored, self.folder = stored, stored.path

    @cached_property
    def comparison(self) -> "Comparison":
        from gossipnet.analysis.comparison import Comparison

        return Comparison([self.stored])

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

    def run_id(self, algorithm: str, trial: int = 0, point: int = 0) -> str:
        runs = self.stored.header.runs
        for run in runs:
            if (run.algorithm, run.trial, run.point) == (algorithm, trial, point):
                return run.run
        if algorithm not in (labels := {run.algorithm for run in runs}):
            raise InputError(unknown("algorithm", algorithm, labels))
        raise InputError(f"{algorithm} has no trial {trial} at point {point}")

    def state(self, algorithm: str, trial: int = 0, point: int = 0) -> dict[str, Any]:
        """The agents' state at the run's last checkpoint, by name. A server's is "server.NAME"."""
        return state_of(self.stored.checkpoint(self.run_id(algorithm, trial, point)))

    @cached_property
    def models(self) -> dict[str, Array]:
        """Each algorithm's final models in the first trial, shape (n, d). See also `state`."""
        firsts = [run for run in self.stored.header.runs if run.trial == run.point == 0]
        return {run.algorithm: self.stored.models(run.run) for run in firsts if run.finished}

    def module(self, algorithm: str, trial: int = 0, point: int = 0, *, model: Any = None) -> Any:
        """A torch module with the mean model's weights and buffers, on the CPU and in `eval()`.

        It is made as the run made it, which runs the file that the scenario named. Where that
        code is not at hand, `model` is a module to copy, or a class or function that makes one.
        """
        id, record = self.run_id(algorithm, trial, point), self.stored.header.points[point]
        if "module" not in record.facts and "problem.flat" not in self.stored.header.defaults:
            raise InputError('these results are not of problem.loss = "torch"; see `models`')
        if not self.stored.has_checkpoint(id):
            raise InputError(f"{algorithm} has no checkpoint: it had not begun, or only just")
        from gossipnet.problems.neural.export import trained_module

        saved = self.stored.checkpoint(id)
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

    def to_latex(self, target: float | None = None, metric: str | None = None) -> str:
        """The summary as a booktabs table, with the least costs in bold."""
        from gossipnet.report.tables import as_latex

        return as_latex(self._answer(target, metric))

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
    ) -> "Figure":
        """Columns of `metrics` against each other; `y` is the scenario's metric by default.

        Lists give panels side by side, in a row per sweep point. `target` draws a line,
        `algorithms` and `points` choose labels and sweep points, and axes are logarithmic where
        the values call for it unless `log_x` or `log_y` says otherwise.
        """
        from gossipnet.report.convergence import plot

        return plot(self.comparison, x, y, target, algorithms, points, log_x, log_y)

    def report(self, target: float | None = None, metric: str | None = None) -> Path:
        """Write the figures and report.html into the folder. Gives the page's path."""
        from gossipnet.report.page import write_report

        return write_report(self.comparison, self.folder, target, metric)

    def save(self, folder: str | Path) -> "Results":
        """Copy the results to a new folder."""
        if (path := Path(folder).expanduser()).exists():
            raise InputError(f"{folder} already exists")
        return load(shutil.copytree(self.folder, path))

    def __repr__(self) -> str:
        return f"<Results of {len(self.stored.header.runs)} runs in {self.folder}>"

    def _repr_html_(self) -> str | None:
        from gossipnet.report.tables import as_html

        return None if self.metrics.empty else as_html(self._answer(None, None))
