"""The physical network, or else the gossip graph, and how much each link carried."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, LogNorm, Normalize

from gossipnet.agent import Array
from gossipnet.analysis.comparison import Comparison
from gossipnet.analysis.physical_links import Loads
from gossipnet.analysis.repricing import Replay
from gossipnet.analysis.wording import amount, shortened
from gossipnet.network.lines import wiring_of
from gossipnet.report.canvas import Drawing, Omitted, label_axis, sheet
from gossipnet.topology import Graph

_MOST_PANELS, _MOST_CANDIDATES, _MOST_NODES, _MOST_LINKS, _MOST_NAMES = 4, 50, 200, 5000, 64
_BINS = 100
_SHADES = ListedColormap(colormaps["viridis_r"](np.linspace(0.12, 1, 32)))


class _Map(NamedTuple):
    """The nodes and links to draw."""

    graph: Graph
    names: list[str] | None
    positions: Array | None
    directed: bool
    changing: bool
    sites: Array | None = None
    """On a physical network, the nodes that have agents."""

    @property
    def n(self) -> int:
        return self.graph.n

    @classmethod
    def of(cls, replay: Replay) -> "_Map":
        topology, wiring = replay.topology, wiring_of(replay.network)
        if wiring is None or (physical := topology.physical) is None:
            shape = topology.directed, topology.changing
            return cls(topology.backbone, topology.names, topology.positions, *shape)
        starts = np.searchsorted(wiring.receivers, np.arange(wiring.size + 1))
        graph = Graph(starts, wiring.senders, np.ones(len(wiring.senders)))
        return cls(graph, physical.names, physical.positions, False, False, physical.sites)


class _Load(NamedTuple):
    title: str
    topology: _Map
    links: pd.DataFrame


def link_load(results: Comparison) -> Drawing:
    loads = _distinct_loads(results)
    if not loads:
        raise Omitted("No finished run sent a message over a link.")
    size = (6.4, 4.6) if any(load.topology.names for load in loads) else (3.4, 3.2)
    columns = 1 if size[0] > 5 else 2
    figure, panels = sheet([load.title for load in loads], columns, size, (), (0.75, 1.1, 0.5))
    more = set()
    for axes, (_, topology, links) in zip(panels, loads, strict=True):
        small = topology.n <= _MOST_NODES and len(links) <= _MOST_LINKS
        shades, column = (_graph if small else _matrix)(axes, topology, links)
        bar = figure.colorbar(shades, cax=axes.inset_axes((1.05, 0.15, 0.12 / size[0], 0.7)))
        label_axis(bar.ax.yaxis, column, shades.get_clim()[1])
        more.add(
            "Colour is the share of the time that a link was sending, in its busier direction, "
            "and width follows its bytes."
            if small
            else f"A large graph is shown as a matrix of at most {_BINS} groups of agents a side."
        )
        if small and topology.positions is not None and np.isnan(topology.positions).any():
            more.add("Nodes without coordinates are put beside their neighbours.")
        if small and topology.sites is not None:
            more.add(
                "These are physical links. Grey ones were not used, and grey nodes only relay."
            )
        if topology.changing:
            more.add("The graph changes: every link that was ever used is shown.")
    caption = f"Load over the whole first trial, for up to {_MOST_PANELS} different sets of links."
    return Drawing(figure, " ".join([caption, *sorted(more)]))


def _distinct_loads(results: Comparison) -> list[_Load]:
    loads, found = Loads(results), dict[bytes, _Load]()
    for run in [run for run in loads.runs if run.trial == 0][:_MOST_CANDIDATES]:
        load = loads.of(run.run)
        is_link = load.ends[:, 0] >= 0
        shape = np.column_stack([load.ends, load.rates, load.pairs])[is_link].tobytes()
        if shape in found or not is_link.any():
            continue
        links = pd.DataFrame(load.ends, columns=["source", "target"]).assign(
            network_bytes=load.bytes,
            busy_percent=loads.busy_percent(run.run, load),
        )[is_link]
        most = amount("bytes", float(links["network_bytes"].max()))
        title = f"{results.name_of(run.point, run.algorithm)}: up to {most} a link"
        found[shape] = _Load(title, _Map.of(loads.replays.of(results.origins[run.run])), links)
        if len(found) == _MOST_PANELS:
            break
    return list(found.values())


def _matrix(axes: Axes, topology: _Map, links: pd.DataFrame) -> tuple[ScalarMappable, str]:
    nodes = max(topology.n, links["source"].max() + 1)
    width = math.ceil(nodes / _BINS)
    edges = np.arange(0, nodes + width, width)
    sent, *_ = np.histogram2d(
        links["source"], links["target"], [edges, edges], weights=links["network_bytes"]
    )
    extent = (0, edges[-1], edges[-1], 0)
    shown = np.ma.masked_equal(sent, 0)
    image = axes.imshow(shown, _SHADES, vmin=0, extent=extent, aspect="auto", interpolation="none")
    label_axis(axes.xaxis, "agent", nodes, "Receiver")
    label_axis(axes.yaxis, "agent", nodes, "Sender")
    return image, "network_bytes"


def _graph(axes: Axes, topology: _Map, links: pd.DataFrame) -> tuple[ScalarMappable, str]:
    n = topology.n
    places = _places(topology, served=links["source"].max() == n)
    places = np.vstack([places, (places.min(0) + places.max(0)) / 2 * (n > 1) + (n == 1)])
    links = links.sort_values("busy_percent")
    ends = links[["source", "target"]].to_numpy()
    if not topology.directed:
        kept = ~pd.DataFrame(np.sort(ends)).duplicated(keep="last").to_numpy()
        links, ends = links[kept], ends[kept]
    busy = links["busy_percent"].to_numpy()
    norm = LogNorm() if busy.max() > 20 * busy.min() > 0 else Normalize(0, busy.max() or 1)
    widths = np.clip(20 / len(links) ** 0.5, 0.4, 2.4) * np.maximum(
        links["network_bytes"] / links["network_bytes"].max(), 0.2
    )
    segments: Any = places[ends]
    lines = LineCollection(segments, array=busy, cmap=_SHADES, norm=norm, linewidths=widths)
    axes.add_collection(lines)
    if topology.directed:
        along = segments[:, 1] - segments[:, 0]
        unit = along / np.maximum(np.hypot(*along.T), 1e-12)[:, None]
        head: Any = {
            "headwidth": 7,
            "headlength": 9,
            "headaxislength": 8,
            "width": 0.004,
            "scale": 28,
        }
        tips = segments[:, 0] + 0.7 * along
        axes.quiver(*tips.T, *unit.T, busy, cmap=_SHADES, norm=norm, pivot="tip", **head)
    numbered = n <= _MOST_NAMES and not topology.names
    dots: Any = {"c": "white", "edgecolors": "#333333", "linewidths": 0.7, "zorder": 3}
    if topology.sites is not None:
        dots["c"] = np.where(np.isin(np.arange(n), topology.sites), "white", "#bbbbbb")
        _draw_unused(axes, topology.graph, places)
    axes.scatter(places[:n, 0], places[:n, 1], s=min(170, 5500 / n) if numbered else 16, **dots)
    if numbered:
        for agent, (x, y) in enumerate(places[:n]):
            axes.text(x, y, str(agent), ha="center", va="center_baseline", size=6 - (n > 32))
    if ends.max() == n:
        box = {"facecolor": "white", "linewidth": 0.7}
        axes.text(places[n, 0], places[n, 1], "server", ha="center", va="center", size=7, bbox=box)
    if topology.names and n <= _MOST_NAMES:
        _name_nodes(axes, topology.names, places[:n])
    else:
        axes.set_aspect("equal", "datalim")
    axes.set_axis_off()
    return lines, "busy_percent"


def _draw_unused(axes: Axes, graph: Graph, places: Array) -> None:
    """All links lie under the used ones, unless they are a mesh that would hide those."""
    if len(graph.senders) <= 10 * graph.n:
        segments: Any = places[np.column_stack([graph.senders, graph.receivers])]
        axes.add_collection(LineCollection(segments, colors="#dddddd", linewidths=0.5, zorder=0))


def _name_nodes(axes: Axes, names: list[str], places: Array) -> None:
    """Each name goes on the side of its node where it covers the least."""
    axes.autoscale_view()
    points = axes.transData.transform(places) * 72 / axes.figure.dpi
    taken = np.column_stack([points, np.full(points.shape, 2.5)])  # Centres and half sizes.
    sides = np.array([(0, 1), (0, -1), (1, 0), (-1, 0)])
    backing = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.3}
    for name, place, point in zip(names, places, points, strict=True):
        text = shortened(name, 18)
        half = np.array([2.2 * len(text), 3.5])
        shifts = sides * (half + 3)
        depths = half + taken[:, 2:] - abs((point + shifts)[:, None] - taken[:, :2])
        shift = shifts[depths.clip(0).prod(2).sum(1).argmin()]
        taken = np.vstack([taken, [*(point + shift), *half]])
        beside: Any = {"textcoords": "offset points", "ha": "center", "va": "center_baseline"}
        axes.annotate(text, tuple(place), tuple(shift), size=6.5, bbox=backing, **beside)


def _places(topology: _Map, served: bool) -> Array:
    """The graph's own positions, or a circle where that is clear, or a layout by distances."""
    graph, n = topology.graph, topology.n
    if topology.positions is not None and np.isfinite(topology.positions).any():
        places = np.array(topology.positions[:, :2], float)
        located = np.isfinite(places).all(1)
        spread = np.ptp(places[located], axis=0).max()
        for node in np.flatnonzero(~located):
            near = graph.senders[graph.starts[node] : graph.starts[node + 1]]
            anchors = places[near[located[near]]] if located[near].any() else places[located]
            places[node] = anchors.mean(0) + 0.07 * spread * np.array([np.cos(node), np.sin(node)])
        return places
    steps = (graph.senders - graph.receivers) % n
    circulant = set(np.bincount(steps)) <= {0, n}
    if served or circulant or topology.changing or topology.directed or len(steps) > n * n / 2:
        angles = 2 * np.pi * np.arange(n) / n
        return np.column_stack([np.sin(angles), np.cos(angles)])
    import networkx as nx

    links = np.column_stack([graph.senders, graph.receivers])[graph.is_link]
    layout = nx.kamada_kawai_layout(nx.Graph(links.tolist()))
    return np.array([layout[node] for node in range(n)])
