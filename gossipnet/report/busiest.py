"""The parts of the network that each method kept busiest, by name."""

import numpy as np

from gossipnet.analysis.comparison import Comparison
from gossipnet.analysis.physical_links import Loads
from gossipnet.analysis.wording import amount, shortened
from gossipnet.report.canvas import CHARACTER, Drawing, Omitted, label_axis, sheet

_MOST_PANELS, _BARS = 6, 6


def busiest_links(results: Comparison) -> Drawing:
    loads = Loads(results)
    runs = [run for run in loads.runs if run.trial == 0][:_MOST_PANELS]
    each = [loads.of(run.run) for run in runs]
    if all((load.pairs == 1).all() and set(load.kinds) <= {"link"} for load in each):
        raise Omitted("No two pairs of agents shared a link, and no uplink or downlink is limited.")
    tops = [np.argsort(-load.busy_seconds, kind="stable")[:_BARS] for load in each]
    names = [
        [shortened(load.name(at), 40) for at in top] for load, top in zip(each, tops, strict=True)
    ]
    margins = 0.3 + CHARACTER * max(len(name) for own in names for name in own), 1.75, 0.5
    titles = [results.name_of(run.point, run.algorithm) for run in runs]
    figure, panels = sheet(titles, 2 if margins[0] < 1.8 else 1, (1.8, 0.2 * _BARS), (), margins)
    for axes, run, load, top, own in zip(panels, runs, each, tops, names, strict=True):
        percent = loads.busy_percent(run.run, load)[top]
        axes.barh(range(len(top)), percent, color="#0072B2")
        axes.set(xlim=(0, percent.max() or 1), ylim=(_BARS - 0.4, -0.6))
        axes.set_yticks(range(len(top)), own)
        label_axis(axes.xaxis, "busy_percent", percent.max())
        for place, at in enumerate(top):
            pairs = "1 pair" if load.pairs[at] == 1 else f"{load.pairs[at]:,} pairs"
            text = f"  {amount('bytes', float(load.bytes[at]))}, {pairs}"
            axes.text(percent[place], place, text, va="center", size=8)
    caption = (
        "The busiest links, uplinks and downlinks in the first trial, with what they carried and "
        "for how many pairs of agents. Results.physical_links lists all of them, for every run."
    )
    return Drawing(figure, caption)
