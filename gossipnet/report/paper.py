"""Figures for a paper: of a given size and in the user's style, with a layout that is measured."""

import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator

from gossipnet.analysis.wording import shortened
from gossipnet.errors import InputError
from gossipnet.report.canvas import Sheet, users_settings
from gossipnet.report.latex import escaped_for_latex

_NARROW_INCHES = 2.4
_PAD_INCHES = 0.02
_RELATIVE_SIZES = {
    "axes.titlesize": "medium",
    "xtick.labelsize": "small",
    "ytick.labelsize": "small",
}
_COMPACT = {
    "font.size": 8,
    "legend.fontsize": "small",
    "lines.linewidth": 1.0,
    "lines.markersize": 3,
    "axes.linewidth": 0.6,
    "axes.labelpad": 2,
    **{f"{axis}tick.major.{key}": v for axis in "xy" for key, v in (("size", 2), ("pad", 1.5))},
}


class Paper(NamedTuple):
    size: Sequence[float] | float | None = None
    """In inches: the width, or width and height."""
    labels: Mapping[str, str] = {}
    """For methods, columns and panels. Only these are read as math."""

    def inches(self, rows: int, columns: int) -> tuple[float, float]:
        given = self.size or users_settings().get("figure.figsize")
        sizes: list[Any] = [given] if isinstance(given, int | float) else list(given or [])
        if len(sizes) > 2 or not all(isinstance(s, int | float) and 1 <= s <= 100 for s in sizes):
            raise InputError(f"size is a width, or a width and a height, in inches: not {given!r}")
        width = sizes[0] if sizes else columns * (4.8 if columns < 3 else 3.2)
        panel_height = min(0.5 * width / columns + 0.8, 3.2)
        return width, sizes[1] if len(sizes) > 1 else rows * panel_height + 0.4

    def style(self, columns: int) -> dict[str, Any]:
        """Changes to the house style. The user's rcParams have the last word."""
        is_narrow = self.inches(1, columns)[0] / columns < _NARROW_INCHES
        own = {"text.parse_math": True} | _RELATIVE_SIZES | (_COMPACT if is_narrow else {})
        return own | users_settings() | {"figure.autolayout": False}

    def text(self, key: str, default: str) -> str:
        if key in self.labels:
            return self.labels[key]
        if matplotlib.rcParams["text.usetex"]:
            return escaped_for_latex(default)
        return default.replace("$", r"\$") if matplotlib.rcParams["text.parse_math"] else default

    def sheet(self, titles: Sequence[str], columns: int) -> tuple[Sheet, list[Axes]]:
        rows = math.ceil(len(titles) / columns)
        figure = Sheet(self.inches(rows, columns), layout="constrained")
        FigureCanvasAgg(figure)
        layout: Any = figure.get_layout_engine()
        layout.set(w_pad=_PAD_INCHES, h_pad=_PAD_INCHES, wspace=0.04)
        panels = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
        for axes, title in zip(panels, titles, strict=True):
            axes.set_title(self.text(title, shortened(title, 120)))
        return figure, panels


def add_legend(figure: Sheet, entries: Sequence[tuple[Artist, str]]) -> None:
    """In as few rows as fit, which read from left to right."""
    for columns in range(len(entries), 0, -1):
        columns = math.ceil(len(entries) / math.ceil(len(entries) / columns))
        ordered = [entry for first in range(columns) for entry in entries[first::columns]]
        legend = figure.legend(
            [handle for handle, _ in ordered],
            ["label"] * len(ordered),  # Some versions hide labels that start with an underscore.
            loc="outside lower center",
            ncols=columns,
            handlelength=2.2,
            columnspacing=1.0,
            handletextpad=0.4,
            labelspacing=0.3,
            borderaxespad=0.1,
            borderpad=0.1,
        )
        for text, (_, label) in zip(legend.get_texts(), ordered, strict=True):
            text.set_text(label)
        if legend.get_window_extent().width <= figure.bbox.width:
            return
        if columns > 1:
            legend.remove()
    for text in legend.get_texts():
        _wrap(text, 0.8 * figure.bbox.width, "width")


def fit(figure: Sheet, panels: list[Axes]) -> None:
    """Wrap labels and thin ticks until they have room. Each change resizes the panels."""
    for _ in range(3):
        figure.draw_without_rendering()
        for axes in panels:
            box, whole = axes.get_window_extent(), axes.get_tightbbox(for_layout_only=True)
            assert whole is not None
            centre = (box.x0 + box.x1) / 2
            width = min(1.1 * box.width, 2 * (figure.bbox.width - centre))
            _wrap(axes.title, width, "width")
            _wrap(axes.xaxis.label, width, "width")
            centre = (box.y0 + box.y1) / 2
            _wrap(axes.yaxis.label, min(whole.height, 2 * (whole.y1 - centre)), "height")
            _thin(axes.xaxis)
            _thin(axes.yaxis)


def _wrap(text: Text, room: float, side: str) -> None:
    """Math is left as it was written."""
    words = text.get_text().replace("\n", " ")
    if "$" in words.replace(r"\$", ""):
        return
    for letters in range(max(map(len, text.get_text().split("\n"))) - 1, 5, -1):
        if getattr(text.get_window_extent(), side) <= room:
            return
        text.set_text(textwrap.fill(words, letters, break_long_words=False))


def _thin(axis: Axis) -> None:
    low, high = sorted(axis.get_view_interval())
    pairs = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=False)
    shown = [(value, text) for value, text in pairs if low <= value <= high]
    boxes = [text.get_window_extent().padded(2) for _, text in shown]
    for stride in range(1, len(shown)):
        if not any(a.overlaps(b) for a, b in itertools.pairwise(boxes[::stride])):
            if stride > 1:
                axis.set_major_locator(FixedLocator([value for value, _ in shown[::stride]]))
            return
