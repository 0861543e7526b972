"""Each agent's own error."""

import numpy as np
from matplotlib import colormaps

from gossipnet.analysis.comparison import Comparison
from gossipnet.analysis.wording import title_of
from gossipnet.report.canvas import Drawing, Omitted, evenly, label_axis, sheet

_MOST_RUNS, _MOST_AGENTS = 12, 50


def agent_errors(results: Comparison) -> Drawing:
    table = results.table("agent_errors").query("trial == 0")
    present = set(table["run"])
    runs = [run for run in results.records if run.run in present and run.status != "diverged"]
    if not (runs := [runs[place] for place in evenly(len(runs), _MOST_RUNS)]):
        raise Omitted("No run that did not diverge has its agents' own errors.")
    titles = [results.name_of(run.point, run.algorithm) for run in runs]
    figure, panels = sheet(titles, 3, (2.6, 2.2))
    for axes, run in zip(panels, runs, strict=True):
        rows = table[table["run"] == run.run].dropna(axis=1, how="all")
        column = "distance_sq" if "distance_sq" in rows else "loss"
        errors = rows.pivot(index="round", columns="agent", values=column)
        errors = errors.iloc[:, evenly(errors.shape[1], _MOST_AGENTS)]
        axes.set_prop_cycle(color=list(colormaps["viridis"](np.linspace(0, 0.9, errors.shape[1]))))
        axes.plot(errors.index, errors.to_numpy(), linewidth=0.7)
        if rows[column].max() > 10 * rows[column].min() > 0:
            axes.set_yscale("log")
        label_axis(axes.xaxis, "round", errors.index[-1])
        label_axis(axes.yaxis, column, 0, "Loss" if column == "loss" else title_of(column))
        axes.grid(True)
    caption = f"A line for each agent, or for {_MOST_AGENTS} of them, from dark to light by number."
    return Drawing(figure, f"{caption} The first trial, of up to {_MOST_RUNS} rows of the table.")
