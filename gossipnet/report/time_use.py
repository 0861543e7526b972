"""Where emulated time went: in total, and agent by agent through the first rounds."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from gossipnet.agent import Array
from gossipnet.analysis.answer import Answer
from gossipnet.analysis.comparison import Comparison
from gossipnet.analysis.repricing import Replay, Replays
from gossipnet.analysis.wording import amount, shortened
from gossipnet.network.frames import END
from gossipnet.network.meter import Meter
from gossipnet.report.canvas import (
    CHARACTER,
    Drawing,
    Omitted,
    evenly,
    label_axis,
    sheet,
)
from gossipnet.store.records import RunRecord

# In the order in which they occur in a phase. They differ in lightness too, for grey print.
COMPUTE_COLOUR, TRANSFER_COLOUR = "#E69F00", "#0072B2"
_PARTS = {"compute_s": COMPUTE_COLOUR, "wait_s": "#d9d9d9", "transfer_s": TRANSFER_COLOUR}
_MOST_BARS, _MOST_TIMELINES, _MOST_AGENTS, _MOST_PHASES, _ROUNDS = 50, 10, 50, 60, 3
_MOST_MESSAGES = 3e7
_NOTICED = 0.02
"""Of a timeline's length. Bars that differ by less look the same."""


def _legend() -> list[tuple[Any, str]]:
    return [(Patch(color=colour), key.removesuffix("_s")) for key, colour in _PARTS.items()]


def _boxes(axes: Axes, rows: Array, edges: Array) -> None:
    """`edges` has a column per row, and its lines bound each of the parts in turn."""
    for place, colour in enumerate(_PARTS.values()):
        left, right = edges[place:-1:3], edges[place + 1 :: 3]
        drawn = right > left
        left, right, y = left[drawn], right[drawn], np.broadcast_to(rows, drawn.shape)[drawn]
        corners = [(left, y - 0.4), (right, y - 0.4), (right, y + 0.4), (left, y + 0.4)]
        boxes: Any = np.transpose(corners, (2, 0, 1))
        axes.add_collection(PolyCollection(boxes, facecolors=colour, linewidths=0), autolim=False)


def time_split(results: Comparison, answer: Answer) -> Drawing:
    rounds = results.table("rounds", ["round", *_PARTS])
    if "compute_s" not in rounds or not rounds[list(_PARTS)].to_numpy().any():
        raise Omitted("No emulated time passed.")
    hits = answer.standings.reaching_rounds()
    counted = rounds[~(rounds["round"] > rounds["run"].map(hits))]
    runs = results.runs.join(counted.groupby("run")[list(_PARTS)].sum(), on="run", how="inner")
    # As in the table, trials that fall short count only if all of them do.
    runs["reached"] = runs["run"].isin(list(hits))
    keys = ["point", "algorithm"]
    counts = runs.groupby(keys)["reached"].agg(["sum", "size"])
    runs = runs[runs["reached"] == runs.groupby(keys)["reached"].transform("any")]
    means = runs.groupby(keys, sort=False)[[*_PARTS, "reached"]].mean()
    shown = means[:_MOST_BARS]
    names = [shortened(results.name_of(*key), 56) for key in shown.index]
    edges = np.cumsum([np.zeros(len(shown)), *shown[list(_PARTS)].to_numpy().T], 0)
    margins = 0.3 + CHARACTER * max(map(len, names)), 3.1, 0.5
    figure, (axes,) = sheet([""], 1, (3.6, 0.15 + 0.24 * len(shown)), _legend(), margins)
    _boxes(axes, np.arange(len(shown)), edges)
    axes.set(xlim=(0, edges.max() or 1), ylim=(len(shown) - 0.4, -0.6))
    axes.set_yticks(range(len(shown)), names)
    label_axis(axes.xaxis, "emulated_s", edges.max())
    for place, (total, row) in enumerate(zip(edges[-1], shown.itertuples(), strict=True)):
        text = f"  {amount('_s', total)}" + (
            f", {row.compute_s / total:.0%} compute" if total else ""
        )
        reached, trials = counts.loc[row.Index]
        if reached < trials:
            text += (
                f" ({reached} of {trials} trials)" if reached else " (ended short of the target)"
            )
            axes.barh(place, total, 0.9, color="white", alpha=0.6, zorder=2)
        axes.text(total, place, text, va="center", size=8)
    caption = (
        "An agent's mean time until the target, or in the whole run where it ended short of that. "
        "Transfer includes latency; wait is for a slower neighbour or the round's barrier."
    )
    if any(run.asynchronous for run in results.records):
        caption += " An asynchronous agent waits only for its own period, or in a pause."
    if len(means) > len(shown):
        caption += f" These are the first {len(shown)} of {len(means)} rows."
    return Drawing(figure, caption)


class Timeline(NamedTuple):
    agents: Array
    edges: Array
    """Per agent (a column): its start, then the end of compute, wait and transfer of each phase."""
    round_ends: list[float]


def timeline_of(replay: Replay, run: RunRecord) -> Timeline:
    """The first rounds after the start, played one phase at a time."""
    meter = Meter(replay.network, replay.scheduler(run, replay.network.parameters), run.trial)
    agents = np.array(evenly(replay.topology.n, _MOST_AGENTS))
    most = min(_MOST_PHASES, int(_MOST_MESSAGES / len(replay.topology.backbone.senders)))

    def spent() -> Array:
        split = meter.time_split()
        return np.array([split[key][agents] for key in _PARTS])

    traces = replay.traces(run, min(_ROUNDS, run.round))
    meter.play(next(traces))  # Round 0 is always a record of its own.
    phases = (trace.part(at, at + 1) for trace in traces for at in range(len(trace.signatures)))
    before, round_ends = spent(), []
    lengths = [before.sum(0)]
    for phase in islice(phases, most):
        meter.play(phase)
        after = spent()
        lengths += list(after - before)
        before = after
        if phase.signatures[0] == END:
            round_ends.append(meter.now)
    return Timeline(agents, np.cumsum(lengths, 0), round_ends)


def timelines(results: Comparison) -> Drawing:
    runs = results.runs.query("trial == 0 and round > 0")
    runs = runs[[not results.origins[run].run.asynchronous for run in runs["run"]]]
    lines, replays, most_agents, are_alike = {}, Replays(), 0, False
    for run in runs[:_MOST_TIMELINES].itertuples():
        origin = results.origins[run.run]
        line = timeline_of(replays.of(origin), origin.run)
        most_agents = max(most_agents, origin.point.facts["agents"])
        length = (line.edges[-1] - line.edges[0]).max()
        are_alike |= bool(length)
        if np.ptp(line.edges, axis=1).max() > _NOTICED * length:
            lines[results.name_of(run.point, run.algorithm)] = line
    if not lines and are_alike:
        raise Omitted("There is no timeline: all agents compute and wait alike.")
    if not lines:
        raise Omitted("There is no timeline: no round took any time, or the graph is too large.")
    height = np.clip(0.06 * max(len(line.agents) for line in lines.values()), 0.9, 2)
    figure, panels = sheet(list(lines), 2, (4.1, height), _legend())
    for axes, (agents, edges, round_ends) in zip(panels, lines.values(), strict=True):
        _boxes(axes, np.arange(len(agents)), edges)
        axes.set(xlim=(edges.min(), edges.max()), ylim=(len(agents) - 0.5, -0.5), ylabel="Agent")
        axes.vlines(round_ends, -0.5, len(agents) - 0.5, "black", linewidth=0.8, clip_on=False)
        ticks = evenly(len(agents), 4)
        axes.set_yticks(ticks, [str(agents[tick]) for tick in ticks])
        label_axis(axes.xaxis, "emulated_s", edges.max())
    caption = (
        f"Rounds 1 to {_ROUNDS} of the first trial, up to {_MOST_PHASES} phases. "
        "Black lines end the rounds, and each panel has its own time scale."
    )
    if len(lines) < min(len(runs), _MOST_TIMELINES):
        caption += " A run whose agents all compute and wait alike has none."
    if most_agents > _MOST_AGENTS:
        caption += f" {_MOST_AGENTS} evenly spaced agents are shown."
    if len(runs) > _MOST_TIMELINES:
        caption += f" These are the first {_MOST_TIMELINES} of {len(runs)} rows of the table."
    return Drawing(figure, caption)
