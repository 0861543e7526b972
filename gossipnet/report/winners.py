"""Which method wins on other networks, and across a sweep."""

import math
import time
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.textpath import TextPath

from gossipnet.analysis.answer import Answer
from gossipnet.analysis.comparison import Comparison
from gossipnet.analysis.repricing import (
    BANDWIDTHS,
    LATENCIES,
    Replay,
    Replays,
    needs_pricing,
    winner_map,
)
from gossipnet.analysis.standings import Standing
from gossipnet.analysis.wording import amount, point_name, shortened
from gossipnet.network.frames import END
from gossipnet.network.lines import lines_of, wiring_of
from gossipnet.network.meter import Meter
from gossipnet.network.names import link_key
from gossipnet.report.canvas import Drawing, Omitted, evenly, label_axis, look, sheet
from gossipnet.store.records import RunRecord
from gossipnet.units import bits_per_second, seconds

_MOST_MAPS = 6
_SECONDS, _PROBED_ROUNDS = 10.0, 8
_UNKNOWN: dict[str, Any] = {
    "marker": TextPath((-0.25, -0.35), "?", size=1),
    "color": "#666666",
    "linestyle": "",
    "markersize": 9,
    "markeredgewidth": 0,
}


def winner_maps(results: Comparison, answer: Answer) -> Drawing:
    at_points: dict[int, list[Standing]] = {}
    for row in answer.standings.rows:
        at_points.setdefault(row.point, []).append(row)
    points = [point for point, rows in at_points.items() if _is_contested(rows)]
    if not points:
        raise Omitted("There is no map: it needs two methods that work their way to the target.")
    points = [points[place] for place in evenly(len(points), _MOST_MAPS)]
    stride = _affordable_stride(results, [row for point in points for row in at_points[point]])
    grid = LATENCIES[::stride], BANDWIDTHS[::stride]
    table = winner_map(answer.curves, answer.target, *grid, points)
    labels = list(results.runs["algorithm"].unique())
    cells = [_cells(table[table["point"] == point], labels) for point in points]
    shown = np.unique([own["place"] for own in cells])
    legend: Any = [
        (Line2D([], [], **_mark(place)), results.shown(labels[place]) if place >= 0 else "unknown")
        for place in shown
    ]
    titles = [point_name(results.points[point]) for point in points]
    size = (4.0, 3.0) if len(points) == 1 else (2.6, 2.2)
    figure, panels = sheet(titles, 3, size, legend, (1.0, 0.2, 0.5))
    replays = Replays()
    for axes, point, own in zip(panels, points, cells, strict=True):
        _draw_map(axes, own)
        origins = [results.origins[row.runs[0].run] for row in at_points[point]]
        for origin in {origin.folder: origin for origin in origins}.values():
            _mark_network(axes, replays.of(origin))
    caption = (
        "The method that reaches the target first if every link has this latency and bandwidth, "
        "and all else stays. A cell is pale where another ties with it, and unknown where a run "
        "that was cut short could still win. A ring marks the network as it was run, if its links "
        "were alike."
    )
    if len(points) < len(results.points):
        caption += f" {len(points)} of the sweep's {len(results.points)} points are shown."
    return Drawing(figure, caption)


def _is_contested(rows: list[Standing]) -> bool:
    hopeful = [row for row in rows if np.isfinite(row.cost.low[0])]
    return len(hopeful) > 1 and any(row.finisher and row.cost.mean[0] for row in rows)


def _cells(table: pd.DataFrame, labels: list[str]) -> pd.DataFrame:
    """By bandwidth and latency: the place of the fastest winner's label or -1, and if it ties."""
    keys = ["bandwidth_bps", "latency_s"]
    winners = table[table["winner"]].sort_values("emulated_s", kind="stable").groupby(keys)
    every_cell = table.groupby(keys).size().index
    places = winners["algorithm"].first().map(labels.index).astype(int)
    ties = (winners.size() > 1).reindex(every_cell, fill_value=True)
    return pd.DataFrame({"place": places.reindex(every_cell, fill_value=-1), "tie": ties})


def _affordable_stride(results: Comparison, rows: list[Standing]) -> int:
    """How far to thin the grid so that re-pricing takes a few seconds at most.

    What a message costs to price ranges over four orders of magnitude, so it is timed.
    """
    each_cell, once, replays = 0.0, 0.0, Replays()
    for row in rows:
        pairs = zip(row.runs, row.outcomes, strict=True)
        priced = [
            (run, outcome.rounds[-1]) for run, outcome in pairs if needs_pricing(run, outcome)
        ]
        if priced and once + each_cell <= _SECONDS:
            origin = results.origins[priced[0][0].run]
            shared, own = _seconds_a_round(replays.of(origin), origin.run)
            rounds = sum(last + _PROBED_ROUNDS for _, last in priced)
            once, each_cell = once + rounds * shared, each_cell + rounds * own
    for stride in (1, 2, 3):
        if once + each_cell * len(LATENCIES[::stride]) * len(BANDWIDTHS[::stride]) <= _SECONDS:
            return stride
    raise Omitted("There is no map: these runs are too long. Results.winner_map() computes it.")


def _seconds_a_round(replay: Replay, run: RunRecord) -> tuple[float, float]:
    """Of this processor, in the run's later rounds: for all cells together, and for each."""
    replay.require_clock_free()
    cells = zip(LATENCIES[::3], BANDWIDTHS[::-3], strict=True)
    networks = [replay.uniform(seconds(delay), bits_per_second(rate)) for delay, rate in cells]
    scheduler = replay.scheduler(run, replay.network.parameters)
    meters = [Meter(network, scheduler, run.trial) for network in networks]
    shared = own = math.inf
    for trace in replay.traces(run, 8 * _PROBED_ROUNDS):
        began, rounds = time.thread_time(), np.count_nonzero(trace.signatures == END)
        schedule = scheduler.schedule(trace)
        scheduled = time.thread_time()
        for meter in meters:
            meter.play(trace, schedule)
        # The first traces are short, and also pay for loading kernels and finding paths.
        shared = (scheduled - began) / rounds
        own = (time.thread_time() - scheduled) / rounds / len(meters)
        if trace.first_round and own * rounds > 0.05:
            break
    return shared, own


def _mark(place: int) -> dict[str, Any]:
    if place < 0:
        return _UNKNOWN
    own = {"linestyle": "", "markersize": 7, "markeredgecolor": "white", "markeredgewidth": 0.5}
    return look(place) | own


def _draw_map(axes: Axes, cells: pd.DataFrame) -> None:
    rates, delays = (np.log10(cells.index.unique(level)) for level in (0, 1))
    winners = cells["place"].to_numpy().reshape(len(rates), len(delays))
    colours = to_rgba_array([_mark(place)["color"] for place in winners.flat])
    strength = np.where(cells["tie"], 0.2, 0.6).reshape(-1, 1)
    tints = (1 - strength * (1 - colours)).reshape(*winners.shape, 4)
    tints[..., 3] = 1
    axes.pcolormesh(delays, rates, tints, edgecolors="white", linewidth=0.5)
    for place in np.unique(winners):
        rows, columns = np.nonzero(winners == place)
        axes.plot(delays[columns], rates[rows], **_mark(place))
    for axis, column, powers in ((axes.xaxis, "_s", delays), (axes.yaxis, "_bps", rates)):
        ticks = range(int(np.ceil(powers[0] - 0.01)), int(np.floor(powers[-1] + 0.01)) + 1)
        axis.set_ticks(ticks, [amount(column, 10.0**tick) for tick in ticks])
    axes.set(
        xlim=axes.get_xlim(), ylim=axes.get_ylim(), xlabel="One-way latency", ylabel="Bandwidth"
    )


def _mark_network(axes: Axes, replay: Replay) -> None:
    if wiring := wiring_of(replay.network):
        known = {key: values[wiring.is_link] for key, values in wiring.links.items()}
    else:
        graph = replay.topology.backbone
        links = link_key(graph.senders, graph.receivers, graph.n)[graph.is_link]
        known = lines_of(replay.network, links).values
    values = [np.unique(known[key]) for key in ("latency", "bandwidth")]
    if all(len(value) == 1 and value[0] > 0 for value in values):
        ring: Any = {"markersize": 15, "fillstyle": "none", "markeredgewidth": 1.5}
        axes.plot(*np.log10(values), "ko", **ring)


def across_sweep(results: Comparison, answer: Answer, labels: list[str]) -> Drawing:
    """Every point of the sweep in one figure, however many there are."""
    points = [list(values.values()) for values in results.points]
    numeric = all(len(values) == 1 and type(values[0]) in (int, float) for values in points)
    x = np.array([values[0] for values in points] if numeric else range(len(points)), float)
    every = list(results.runs["algorithm"].unique())
    legend: Any = [
        (Line2D([], [], **look(every.index(label))), results.shown(label)) for label in labels
    ]
    summary = answer.standings.summary
    finishers = summary[summary["verdict"] == "reached"]
    columns = ["emulated_s", "final"] if len(finishers) else ["final"]
    figure, panels = sheet([""] * len(columns), 2, (3.9, 2.4), legend, (0.95, 0.35, 0.5))
    for axes, column in zip(panels, columns, strict=True):
        rows = finishers if column == "emulated_s" else summary
        rows = rows[rows["algorithm"].isin(labels)]
        rows = rows[~rows["status"].str.contains("diverged")] if column == "final" else rows
        table = rows.pivot(index="point", columns="algorithm", values=column)
        table = table.reindex(np.argsort(x))
        for label in table:
            dots: Any = {"markersize": 4 if len(x) < 40 else 2}
            if len(results.swept) > 1:  # Combinations of several keys have no order.
                dots["linestyle"] = ""
            axes.plot(np.sort(x), table[label], **look(every.index(label)) | dots)
        if rows[column].max() > 10 * rows[column].min() > 0:
            axes.set_yscale("log")
        if column == "final":
            label_axis(axes.yaxis, answer.metric, rows[column].max(), f"Final {answer.metric_name}")
        else:
            label_axis(axes.yaxis, column, rows[column].max(), "Time to the target")
        if numeric and x.max() > 20 * x.min() > 0:
            axes.set_xscale("log")
        label_axis(axes.xaxis, "", 0, shortened(", ".join(results.swept), 56))
        if not numeric or len(x) <= 6:
            ticks = evenly(len(x), 6 if len(x) <= 6 else 4)
            names = [", ".join(map(str, points[tick])) for tick in ticks]
            axes.set_xticks(x[ticks], [shortened(name, 66 // len(ticks)) for name in names])
        axes.grid(True)
    caption = "Means over trials at every point of the sweep; a gap is a miss or a diverged run."
    return Drawing(figure, caption)
