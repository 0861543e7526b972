"""Columns of metrics.csv against each other: a line per method, a panel per sweep point."""

import difflib
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from gossipnet.agent import Array
from gossipnet.algorithms import PAPER_NAMES
from gossipnet.analysis.comparison import Comparison
from gossipnet.analysis.wording import TITLES, point_name, title_of
from gossipnet.errors import InputError, unknown
from gossipnet.report.canvas import Sheet, house_style, label_axis, look, sheet
from gossipnet.report.curves import Series, mean_of, thinned
from gossipnet.report.paper import Paper, add_legend, fit
from gossipnet.verdict import higher_is_better

MOST_PANELS = 60
_MOST_SINGLE_TRIALS = 10
_MARKS = 6
_CROSS: dict[str, Any] = {"marker": "X", "markersize": 8, "markeredgecolor": "white", "ls": ""}
_TARGET: dict[str, Any] = {"color": "#777777", "linewidth": 0.8, "linestyle": (0, (2, 2))}


class _Method(NamedTuple):
    place: int
    sound: list[Series]
    diverged: list[Series]


def plot(
    results: Comparison,
    x: str | Sequence[str],
    y: str | Sequence[str] | None = None,
    target: float | None = None,
    algorithms: Sequence[str] | None = None,
    points: Sequence[int] | None = None,
    log_x: bool | None = None,
    log_y: bool | None = None,
    paper: Paper | None = None,
) -> Sheet:
    """See `Results.plot`. Without `paper` it is for the report, and ends where all have settled."""
    xs, ys = ([one] if isinstance(one, str) else one for one in (x, y or results.metric))
    pairs = [(across, up) for up in ys for across in xs]
    for column in (*xs, *ys):
        results.require_column(column)
    labels = list(results.runs["algorithm"].unique())
    shown = [algorithms] if isinstance(algorithms, str) else algorithms or labels
    if strangers := [label for label in shown if label not in labels]:
        raise InputError(unknown("algorithm", strangers[0], labels))
    titles = [point_name(values) for values in results.points]
    _refuse_slips(paper.labels if paper else (), {*labels, *titles, *results.metrics})
    known = range(len(results.points))
    points = known if points is None else points
    if any(point not in known for point in points):
        raise InputError(f"the sweep's points are numbered from 0 to {known[-1]}")
    if not 0 < len(points) * len(pairs) <= MOST_PANELS:
        raise InputError(
            f"a figure holds 1 to {MOST_PANELS} panels, not {len(points) * len(pairs)}: "
            "choose some with x and points"
        )
    runs = results.runs[results.runs["point"].isin(points) & results.runs["algorithm"].isin(shown)]
    present = set(runs["algorithm"])
    places = {label: labels.index(label) for label in shown if label in present}
    rows = results.metrics.groupby("run").indices
    columns = {name: results.metrics[name].to_numpy(float) for name in (*xs, *ys)}
    records = [run for run in runs.to_dict("records") if run["run"] in rows]

    def methods(point: int, across: str, up: str) -> list[_Method]:
        found = {label: _Method(place, [], []) for label, place in places.items()}
        for run in (run for run in records if run["point"] == point):
            curve = _finite(columns[across][rows[run["run"]]], columns[up][rows[run["run"]]])
            if len(curve.x):
                method = found[run["algorithm"]]
                (method.diverged if run["status"] == "diverged" else method.sound).append(curve)
        return list(found.values())

    cells = [(point, *pair) for point in points for pair in pairs]
    abreast = len(pairs) if len(pairs) > 1 else 4 if len(cells) in (4, 7, 8) else 3
    abreast = min(abreast, len(cells))
    titles = [titles[point] for point, *_ in cells]
    style = paper.style(abreast) if paper else {}
    with house_style(style):
        legend = _legend(results, places, target, (runs["status"] == "diverged").any())
        if paper:
            figure, panels = paper.sheet(titles, abreast)
            figure.changes = style
        else:
            size = (4.2, 2.7) if abreast < 3 else (2.6 if abreast < 4 else 2.2, 2.1)
            figure, panels = sheet(titles, abreast, size, [entry[::2] for entry in legend])
        drawn = [methods(*cell) for cell in cells]
        for up in ys:
            # One vertical scale per column, so that panels can be compared by eye.
            own = [place for place, cell in enumerate(cells) if cell[2] == up]
            aim = target if up == ys[0] else None
            scale = _vertical([m for place in own for m in drawn[place]], up, aim, log_y)
            for place in own:
                _draw(panels[place], drawn[place], cells[place][1], log_x, scale, not paper)
                panels[place].grid(style.get("axes.grid", not paper))
                label_axis(panels[place].yaxis, up, scale.top)
                if aim is not None:
                    panels[place].axhline(max(aim, scale.bottom), **_TARGET)
        if paper:
            _label_for(paper, panels, cells, abreast)
            add_legend(figure, [(handle, paper.text(*names)) for handle, *names in legend])
            fit(figure, panels)
    return figure


def _refuse_slips(named: Iterable[str], known: set[str]) -> None:
    """Other strangers pass, so that one set of labels can serve several studies and tables."""
    for key in set(named) - known - PAPER_NAMES.keys() - TITLES.keys():
        if near := difflib.get_close_matches(key, known, 1, 0.85):
            raise InputError(f"labels: {unknown('method, column or panel', key, near)}")


def _legend(
    results: Comparison, places: dict[str, int], target: float | None, any_diverged: bool
) -> list[Any]:
    """Each entry's handle, the key by which it can be renamed, and its name."""
    legend = [(Line2D([], [], **look(at)), key, results.shown(key)) for key, at in places.items()]
    if target is not None:
        legend.append((Line2D([], [], **_TARGET), "target", "target"))
    if any_diverged:
        legend.append((Line2D([], [], color="#555555", **_CROSS), "diverged", "diverged"))
    return legend


def _label_for(
    paper: Paper, panels: list[Axes], cells: list[tuple[int, str, str]], abreast: int
) -> None:
    """A panel with the vertical scale of the one to its left needs no labels for it."""
    for place, (axes, (_, across, up)) in enumerate(zip(panels, cells, strict=True)):
        for axis, column in ((axes.xaxis, across), (axes.yaxis, up)):
            unit = axis.get_label_text().removeprefix(title_of(column))
            axis.set_label_text(paper.text(column, title_of(column)) + paper.text("", unit))
        if place % abreast and cells[place - 1][2] == up:
            axes.sharey(panels[place - 1])
            axes.set_ylabel("")
            axes.tick_params(labelleft=False)


def _finite(x: Array, y: Array) -> Series:
    kept = np.isfinite(x) & np.isfinite(y)
    return Series(x[kept], y[kept])


class _Scale(NamedTuple):
    logarithmic: bool
    bottom: float
    top: float


def _vertical(
    methods: list[_Method], column: str, target: float | None, logarithmic: bool | None
) -> _Scale:
    """A range for the runs that did not diverge, with some room to see the others leave it."""
    parts = [curve.y for method in methods for curve in method.sound]
    wild = [curve.y for method in methods for curve in method.diverged]
    if wild:
        usual = np.abs(np.concatenate([*parts, *(y[:1] for y in wild)])).max()
        ceiling = 100 * usual or math.inf
        parts += [np.clip(y, -ceiling, ceiling) for y in wild]
    values = np.concatenate([*parts, [] if target is None else [target]])
    positive = values[values > 0]
    if logarithmic is None:
        # Rounding leaves errors a little below zero; anything more is a signed quantity.
        logarithmic = (
            len(positive) > 0
            and not higher_is_better(column)
            and values.min() > -1e-6 * positive.max()
            and positive.max() > 10 * positive.min()
        )
    if logarithmic and len(positive):
        low, high = np.log10([positive.min(), positive.max()]).clip(-250, 250)
        room = max(0.04 * (high - low), 0.1)
        return _Scale(True, 10 ** (low - room), 10 ** (high + room))
    low, high = (values.min(), values.max()) if len(values) else (0, 1)
    room = 0.05 * (high - low or abs(high) or 1)
    return _Scale(False, low - room, high + room)


def _marked(x: Array, place: int, log_x: bool) -> list[int]:
    """A few evenly spaced rows, staggered so that methods with the same curve both show."""
    along = np.log(x) if log_x else x
    shares = (np.arange(_MARKS) + (0.3 + 0.382 * place) % 1) / _MARKS
    rows = np.searchsorted(along, along[0] + shares * (along[-1] - along[0]))
    return np.unique(rows.clip(max=len(x) - 1)).tolist()


def _settled_by(methods: list[_Method], scale: _Scale) -> float:
    """From where on no curve leaves the band of its second half by what the eye would notice."""
    height = np.log if scale.logarithmic else np.asarray
    noticed = 0.02 * (height(scale.top) - height(scale.bottom))
    ends = [curve.x[-1] for method in methods for curve in method.diverged]
    for curve in (curve for method in methods for curve in method.sound):
        y = height(np.maximum(curve.y, scale.bottom))
        late = y[curve.x >= curve.x[-1] / 2]
        outside = np.flatnonzero((y > late.max() + noticed) | (y < late.min() - noticed))
        drift = abs(np.median(late[len(late) // 2 :]) - np.median(late[: len(late) // 2 + 1]))
        has_settled = drift < noticed / 2 and np.ptp(late) < 10 * noticed
        ends.append(curve.x[outside.max(initial=-1) + 1 if has_settled else -1])
    return max(ends, default=0)


def _ended_alike(method: _Method) -> bool:
    """Whether the trials differ only in what their rounds cost, so that none says more."""
    return len({len(trial.x) for trial in method.sound}) == 1


def _drawn_costs(method: _Method) -> list[Array]:
    sound = sorted((trial.x for trial in method.sound), key=lambda x: x[-1])
    return sound[: 1 if _ended_alike(method) else None] + [t.x for t in method.diverged]


def _draw(
    axes: Axes, methods: list[_Method], x: str, log_x: bool | None, scale: _Scale, may_crop: bool
) -> None:
    curves = [curve for method in methods for curve in (*method.sound, *method.diverged)]
    end = max((x.max() for method in methods for x in _drawn_costs(method)), default=0)
    if log_x is None:
        ends = [curve.x[-1] for method in methods for curve in method.sound if curve.x[-1] > 0]
        log_x = x != "round" and end > 15 * min(ends, default=math.inf)
    log_x = bool(log_x and end > 0)
    if may_crop and not log_x and 0 < (settled := _settled_by(methods, scale)) < end / 4:
        end = 2 * settled
    # Round 0 may cost next to nothing, and would stretch a logarithmic axis.
    start = min(c.x[1:][c.x[1:] > 0].min(initial=end) for c in curves) if log_x else 0
    axes.set(xscale="log" if log_x else "linear", yscale="log" if scale.logarithmic else "linear")
    axes.set_xlim((start / 1.2, end * 1.2) if log_x else (0, 1.02 * end or 1))
    axes.set_ylim(scale.bottom, scale.top)
    label_axis(axes.xaxis, x, end)
    stretches = int(np.clip(4000 / max(len(curves), 1), 60, 400))

    def line(curve: Series, place: int, **style: Any) -> Series:
        curve = thinned(curve, stretches, log_x)
        rows = curve.x > 0 if log_x else slice(None)
        floor = scale.bottom if scale.logarithmic else -math.inf
        x, y = curve.x[rows], np.maximum(curve.y[rows], floor)
        if len(x):
            marked = _marked(x[x <= end] if x[0] <= end else x, place, log_x)
            axes.plot(x, y, **style, markevery=marked, clip_on=len(x) > 1)
        return curve

    for method in methods:
        style = look(method.place)
        faint = style | {"marker": "", "linewidth": 0.7, "alpha": 0.7}
        if method.sound:
            mean = mean_of(method.sound, scale.logarithmic)
            mean = line(mean, method.place, **style)
            if mean.band:
                edges = np.clip(mean.band, scale.bottom, scale.top)
                axes.fill_between(mean.x, *edges, color=style["color"], alpha=0.18, linewidth=0)
            reached = mean.x[-1] if len(mean.x) else -math.inf
            longer = sorted((t for t in method.sound if t.x[-1] > reached), key=lambda t: -t.x[-1])
            for trial in [] if _ended_alike(method) else longer[:_MOST_SINGLE_TRIALS]:
                first = max(int(np.searchsorted(trial.x, reached, "right")) - 1, 0)
                line(Series(trial.x[first:], trial.y[first:]), method.place, **faint)
        for trial in method.diverged[:_MOST_SINGLE_TRIALS]:
            inside = np.flatnonzero(trial.y <= scale.top)
            stop = inside[-1] + 2 if len(inside) else 1
            trial = Series(trial.x[:stop], np.clip(trial.y[:stop], scale.bottom, scale.top))
            line(trial, method.place, **faint if method.sound else style)
            last = max(trial.x[-1], start), trial.y[-1]
            axes.plot(*last, color=style["color"], clip_on=False, zorder=4, **_CROSS)
