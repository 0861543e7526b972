"""Figures with a fixed layout. A layout engine would draw each of them several times."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from gossipnet.analysis.wording import shortened, title_of, unit_of

# From Okabe and Ito's palette and Paul Tol's muted one, without those too pale for a line.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"),
    *("#222222", "#56B4E9", "#882255", "#999933", "#332288"),
)
_DASHES = ("-", (0, (4, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (1.2, 1.2)))
_MARKERS = "os^Dv<P>*hp"
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
CHARACTER = 0.072
"""The width of a letter in inches, on the generous side."""
DPI = 160
_STYLE: Any = {
    "font.family": "DejaVu Sans",
    "font.size": 9,
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
}


def _style_keys() -> list[Any]:
    return [key for key in matplotlib.rcParamsDefault if key not in ("backend", "interactive")]


def users_settings() -> dict[str, Any]:
    """The rcParams that are not at matplotlib's defaults."""
    now, default = matplotlib.rcParams, matplotlib.rcParamsDefault
    return {key: now[key] for key in _style_keys() if now[key] != default[key]}


@contextmanager
def house_style(changes: Mapping[str, Any] = {}) -> Iterator[None]:
    """The same look whatever the user's settings are, which are put back afterwards."""
    defaults = {key: matplotlib.rcParamsDefault[key] for key in _style_keys()}
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcParams.update(defaults | _STYLE | dict(changes))
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def look(place: int) -> dict[str, Any]:
    """Colour, dash and marker. Their periods differ, so 220 methods pass before one repeats."""
    settings = matplotlib.rcParams
    colours = settings["axes.prop_cycle"].by_key().get("color", COLOURS)
    return {
        "color": colours[place % len(colours)],
        "linestyle": _DASHES[place % len(_DASHES)],
        "marker": _MARKERS[place % len(_MARKERS)],
        "markersize": settings["lines.markersize"],
        "linewidth": settings["lines.linewidth"],
    }


class Sheet(Figure):
    """A figure that shows itself in a notebook, and embeds TrueType fonts, without pyplot."""

    changes: Mapping[str, Any] = {}
    """To the house style."""

    def savefig(self, *args: Any, **options: Any) -> None:
        options.setdefault("dpi", self.changes.get("savefig.dpi", DPI))
        with house_style(self.changes):
            super().savefig(*args, **options)

    def encoded(self, format: str) -> bytes:
        content = io.BytesIO()
        undated = {"metadata": {"CreationDate": None}} if format == "pdf" else {}
        self.savefig(content, format=format, **undated)
        return content.getvalue()

    def _repr_png_(self) -> bytes:
        return self.encoded("png")


class Drawing(NamedTuple):
    figure: Sheet
    caption: str


class Omitted(Exception):
    """A figure does not apply. The message is the sentence that the page shows instead."""


def evenly(count: int, most: int) -> list[int]:
    """Up to `most` places among `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def sheet(
    titles: Sequence[str],
    columns: int,
    size: tuple[float, float],
    legend: Sequence[tuple[Artist, str]] = (),
    margins: tuple[float, float, float] = (0.75, 0.2, 0.5),
) -> tuple[Sheet, list[Axes]]:
    """A panel of `size` inches per title, with left, right and bottom margins, over one legend."""
    (width, height), (left, right, bottom) = size, margins
    columns = min(columns, len(titles))
    letters = int((width + right) / CHARACTER)
    wrapped = [textwrap.wrap(shortened(title, 3 * letters), letters) for title in titles]
    top = 0.15 + 0.16 * max(map(len, wrapped))
    across, down = left + width + right, top + height + bottom
    labels = [shortened(label, int(columns * across / CHARACTER) - 10) for _, label in legend]
    entry = 0.6 + CHARACTER * max(map(len, labels), default=0)
    abreast = max(1, int(columns * across / entry))
    lines = math.ceil(len(labels) / abreast)
    whole = columns * across, math.ceil(len(titles) / columns) * down + 0.19 * lines + 0.1
    figure, panels = Sheet(figsize=whole), []
    for place, title in enumerate(wrapped):
        row, column = divmod(place, columns)
        x, y = column * across + left, whole[1] - (row + 1) * down + bottom
        axes = figure.add_axes((x / whole[0], y / whole[1], width / whole[0], height / whole[1]))
        # Given positions spare matplotlib from measuring every tick label to find them.
        axes.set_title("\n".join(title), y=1)
        axes.xaxis.set_label_coords(0.5, -0.27 / height)
        axes.yaxis.set_label_coords(-(left - 0.2) / width, 0.5)
        panels.append(axes)
    if legend:
        box = figure.legend(
            [handle for handle, _ in legend],
            ["label"] * len(labels),  # Some versions hide labels that start with an underscore.
            loc="lower center",
            ncols=math.ceil(len(labels) / lines),
            handlelength=2.8,
            columnspacing=1.2,
            borderaxespad=0.1,
            labelspacing=0.4,
        )
        for text, label in zip(box.get_texts(), labels, strict=True):
            text.set_text(label)
    return figure, panels


def _power(value: float, _: object) -> str:
    digits, exponent = f"{value:.0e}".split("e")
    if matplotlib.rcParams["text.parse_math"]:  # The user's font may have no superscripts.
        factor = rf"{digits}{{\times}}" * (digits != "1")
        return rf"$\mathdefault{{{factor}10^{{{int(exponent)}}}}}$"
    return (
        ("" if digits == "1" else f"{digits}\u00b7")
        + "10"
        + (str(int(exponent)).translate(_SUPERSCRIPTS))
    )


def label_axis(axis: Axis, column: str, largest: float, title: str | None = None) -> None:
    """Ticks and a title for a column's values, in the unit that suits the `largest` of them."""
    logarithmic = axis.get_scale() == "log"
    scale, unit = unit_of(column, 1 if logarithmic else largest) or (1, "")
    unit = {" k": "thousands", " M": "millions", " G": "billions"}.get(unit, unit.strip())
    axis.set_label_text((title or title_of(column)) + (f" ({unit})" if unit else ""))
    axis.set_minor_locator(NullLocator())
    if logarithmic:
        low, high = axis.get_view_interval()
        narrow = high <= 100 * low
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,), numticks=7))
        plain = narrow and low > 1e-3 and high < 1e5
        axis.set_major_formatter("{x:,g}" if plain else FuncFormatter(_power))
    else:
        axis.set_major_locator(_RoundIn(scale, whole=column in ("round", "agent")))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value / scale:,.7g}"))


class _RoundIn(MaxNLocator):
    """Ticks that are round numbers of a unit, such as hours."""

    def __init__(self, unit: float, whole: bool) -> None:
        super().__init__(5, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1 if whole else 3)
        self._unit = unit

    def tick_values(self, vmin: float, vmax: float) -> Any:
        return self._unit * np.asarray(super().tick_values(vmin / self._unit, vmax / self._unit))
