"""What asynchronous agents did when, and how stale their work was."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from gossipnet.agent import Array
from gossipnet.analysis.comparison import Comparison, Origin
from gossipnet.network.events.clock import TIMELINE_ROUNDS
from gossipnet.report.canvas import Drawing, Omitted, evenly, label_axis, look, sheet
from gossipnet.report.time_use import COMPUTE_COLOUR, TRANSFER_COLOUR
from gossipnet.store.records import RunRecord

_MOST_RUNS, _MOST_MESSAGES = 10, 300
_COLUMNS = {
    "updates": "Updates",
    "mean_staleness": "Staleness of its updates",
    "mean_message_staleness": "Staleness of its messages",
}


def first_trials(results: Comparison) -> list[RunRecord]:
    return [run for run in results.records if run.asynchronous and run.trial == 0 and run.round > 0]


def _shown(results: Comparison) -> tuple[list[RunRecord], str]:
    runs = first_trials(results)
    some = f" These are {_MOST_RUNS} of {len(runs)} rows of the table." * (len(runs) > _MOST_RUNS)
    return [runs[place] for place in evenly(len(runs), _MOST_RUNS)], some


def staleness(results: Comparison) -> Drawing:
    runs, some = _shown(results)
    table = results.table("agents", ["agent", *_COLUMNS])
    if not (runs := [run for run in runs if run.finished and "updates" in table]):
        raise Omitted("Staleness is shown when a run has ended.")
    labels = list(results.runs["algorithm"].unique())
    places = (
        [labels.index(run.algorithm) for run in runs]
        if len(results.points) == 1
        else range(len(runs))
    )
    looks: Any = [look(place) | {"linestyle": ""} for place in places]
    names = [results.name_of(run.point, run.algorithm) for run in runs]
    legend: Any = [(Line2D([], [], **own), name) for own, name in zip(looks, names, strict=True)]
    figure, panels = sheet([""] * len(_COLUMNS), 3, (2.4, 2.0), legend)
    for axes, (column, title) in zip(panels, _COLUMNS.items(), strict=True):
        for run, own in zip(runs, looks, strict=True):
            agents = table[table["run"] == run.run]
            own = own | {"markersize": 4 if len(agents) < 50 else 2, "alpha": 0.8}
            axes.plot(agents["agent"], agents[column], **own, clip_on=False)
        values = table.loc[table["run"].isin([run.run for run in runs]), column]
        if values.max() > 30 * values.min() > 0:
            axes.set_yscale("log")
        else:
            axes.set_ylim(bottom=0)
        label_axis(axes.yaxis, "", values.max(), title)
        axes.set(xlabel="Agent")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.grid(True)
    caption = (
        "Each agent in the first trial. An update's staleness is how many updates the others made "
        "while it was computed; a message's, how many were made while it was on its way. "
        "Updates at the very same time count in the order of their agents."
    )
    return Drawing(figure, caption + some)


def _timeline_of(origin: Origin) -> Array:
    parts = [trace.timeline for trace in origin.folder.traces(origin.run)]
    return np.concatenate([np.empty((0, 4)), *(part for part in parts if part is not None)])


def event_timelines(results: Comparison) -> Drawing:
    runs, some = _shown(results)
    lines = {run.run: _timeline_of(results.origins[run.run]) for run in runs}
    if not (runs := [run for run in runs if len(lines[run.run])]):
        raise Omitted("There is no timeline: no asynchronous agent did anything at first.")
    legend: Any = [
        (Patch(color=COMPUTE_COLOUR), "computing"),
        (
            Line2D([], [], color=TRANSFER_COLOUR, linewidth=0.8),
            "a message, from sender to receiver",
        ),
    ]
    rows = max(len(np.unique(own[:, 0])) for own in lines.values())
    titles = [results.name_of(run.point, run.algorithm) for run in runs]
    figure, panels = sheet(titles, 2, (4.1, np.clip(0.13 * rows, 1.1, 2.6)), legend)
    for axes, run in zip(panels, runs, strict=True):
        _draw(axes, lines[run.run], results.origins[run.run].point.facts["agents"])
    caption = (
        f"Asynchronous agents in about the first {TIMELINE_ROUNDS} rounds of the first trial, at "
        "most 50 of them. Each panel has its own time scale, and lost messages are not drawn."
    )
    return Drawing(figure, caption + some)


def _draw(axes: Axes, rows: Array, n: int) -> None:
    shown = np.unique(rows[:, 0])
    sent = rows[np.isin(rows[:, 1], shown)][:_MOST_MESSAGES]
    # Nothing is missing before the last thing that is drawn begins.
    end = sent[-1, 2] if len(sent) == _MOST_MESSAGES else rows[-1, 2]
    end = max(end, rows[:, 3].min()) if end else rows[:, 3].max()
    agents, _, starts, ends = rows[rows[:, 1] < 0].T
    bars: Any = {"color": COMPUTE_COLOUR, "edgecolor": "#3d2a00", "linewidth": 0.6}
    axes.barh(np.searchsorted(shown, agents), ends - starts, 0.5, starts, **bars)
    segments: Any = np.stack([sent[:, 2:], np.searchsorted(shown, sent[:, :2])], axis=2)
    axes.add_collection(LineCollection(segments, colors=TRANSFER_COLOUR, linewidths=0.6, alpha=0.7))
    axes.set(xlim=(0, end), ylim=(len(shown) - 0.5, -0.5), ylabel="Agent")
    ticks = evenly(len(shown), 4)
    axes.set_yticks(ticks, ["server" if shown[at] == n else f"{shown[at]:.0f}" for at in ticks])
    label_axis(axes.xaxis, "emulated_s", end)
