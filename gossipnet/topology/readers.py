"""Graphs as users bring them: files, networkx graphs and matrices."""

import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet.errors import InputError
from gossipnet.files import file_format, open_bytes, reading
from gossipnet.limits import require_memory
from gossipnet.topology.attributes import (
    add_geography,
    add_host_rates,
    add_link_values,
    note_unused,
)
from gossipnet.topology.matrices import from_matrix
from gossipnet.topology.sketch import Sketch, number_nodes, require_size
from gossipnet.topology.table import TopologyTable
from gossipnet.topology.text import from_text

MAX_TEXT_BYTES = 2**27
_FORMATS = ("text", "adjacency list", "GML", "GraphML", "JSON", "Matrix Market", "npy", "npz")
_DEFAULTS = ("edge_default", "node_default")
# networkx reads 5e-05 as 5, and 5.0e-05 rightly. Strings and comments are matched to be left alone.
_GML_EXPONENT = re.compile(r'("[^"]*"|#.*)|(?<![\w.])(\d+)(?=[eE][-+]?\d)')


def read_graph(source: Any, table: TopologyTable, folder: Path, for_latency: bool) -> Sketch:
    """With `for_latency`, the source is wanted for its latencies and not for its links."""
    # Whether numbers that the source does not label are latencies.
    timed = for_latency or (table.latencies is None and table.describes_latency)
    if for_latency:
        update = {"weights": "metropolis", "directed": None, "format": None}
        table = table.model_copy(update=update)
    if isinstance(source, str):
        source = _load(folder / Path(source).expanduser(), table)
    if isinstance(source, str):
        sketch = from_text(source, table, timed)
    elif hasattr(source, "adj"):
        sketch = _from_networkx(source, table, timed)
    else:
        sketch = from_matrix(source, None, table, timed)
    if timed and sketch.latency is None:
        raise InputError("is not a square matrix, and has no column or attribute 'latency'")
    if table.bandwidth_unit and sketch.bandwidth is None and table.latencies is None:
        raise InputError("holds no bandwidths; name their column or attribute 'bandwidth'")
    return sketch


def _load(path: Path, table: TopologyTable) -> Any:
    """A networkx graph, a matrix, or the text of a table."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    # Each library has its own many ways to fail on a damaged file.
    with reading(path, (Exception,)), open_bytes(path) as stream:
        kind = file_format(path, _FORMATS)
        if kind in ("npy", "npz"):
            from scipy.sparse import load_npz

            require_memory(4 * path.stat().st_size, "reading it")
            return load_npz(stream) if kind == "npz" else np.load(stream, allow_pickle=False)
        content = stream.read(MAX_TEXT_BYTES + 1)
        if len(content) > MAX_TEXT_BYTES:
            raise InputError(f"a graph in text may have {MAX_TEXT_BYTES >> 20} MiB; use .npz")
        require_memory(50 * len(content), "reading it")
        if kind == "GraphML":
            from networkx import read_graphml

            return read_graphml(io.BytesIO(content))
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
        if kind == "Matrix Market":
            from scipy.io import mmread

            return mmread(io.StringIO(text))
        if kind == "GML":
            return _parse_gml(text)
        if kind == "JSON":
            return _parse_json(text)
        if table.format == "adjacency-list" or (kind == "adjacency list" and not table.format):
            return _parse_adjacency_list(text, bool(table.directed))
        return text


def _parse_gml(text: str) -> Any:
    from networkx import parse_gml

    if re.search(r"\d[eE][-+]?\d", text):
        text = _GML_EXPONENT.sub(lambda found: found[1] or f"{found[2]}.0", text)
    # Published files repeat labels, and have parallel links without declaring them.
    text = re.sub(r"(?m)^\s*graph\s*\[", "graph [ multigraph 1 ", text, count=1)
    return parse_gml(text, label="id")


def _parse_json(text: str) -> Any:
    from networkx import node_link_graph

    content = json.loads(text)
    key = "edges" if "edges" in content else "links"
    if "nodes" not in content or key not in content:
        raise InputError('JSON is read only in node-link form, with "nodes" and "edges" or "links"')
    graph = node_link_graph(content | {"multigraph": True}, edges=key)
    if len(graph) != len(content["nodes"]):
        raise InputError("its links name nodes that it does not list, or two nodes share an id")
    return graph


def _parse_adjacency_list(text: str, directed: bool) -> Any:
    import networkx as nx

    lines = [line for line in text.split("\n") if line.partition("#")[0].strip()]
    # Only the multi-line form has dictionaries, one for each link.
    multiline = any(line.rstrip().endswith("}") for line in lines)
    kind = nx.MultiDiGraph if directed else nx.MultiGraph
    parse = nx.parse_multiline_adjlist if multiline else nx.parse_adjlist
    graph = parse(iter(lines), create_using=kind)
    # networkx writes a line for each node, and cannot read back a name with a space.
    cut = not multiline and "\n# GMT " in text and len(lines) != len(graph)
    if "\n# GMT " in text and "#" in text.split("\n", 3)[-1]:
        raise InputError("# begins a comment in an adjacency list, so no name may hold one")
    if cut or any(name.count("(") != name.count(")") or "," in name[1:-1] for name in graph):
        raise InputError("an adjacency list is separated by spaces, and its names may have none")
    return graph


def _from_networkx(graph: Any, table: TopologyTable, timed: bool) -> Sketch:
    if table.format in ("edges", "matrix"):
        raise InputError("format applies to tables in text only")
    n = len(graph)
    # GraphML declares a default once, and networkx leaves it off the links and nodes.
    edge_default, node_default = (graph.graph.get(key, {}) for key in _DEFAULTS)
    edges = [(a, b, edge_default | values) for a, b, values in graph.edges(data=True)]
    require_size(n, len(edges))
    number = {node: place for place, node in enumerate(graph)}
    places, names = number_nodes([*map(str, graph)], distinct=True)
    nodes = [node_default | values for values in graph.nodes.values()]
    nodes = [nodes[place] for place in np.argsort(places)]
    labels = [node.get("label", node.get("name")) for node in nodes]
    if None not in labels:
        names = [*map(str, labels)]
    senders, receivers = (places[[number[edge[end]] for edge in edges]] for end in (0, 1))
    directed = graph.is_directed() if table.directed is None else table.directed
    if directed and not graph.is_directed():
        raise InputError("is an undirected graph, but topology.directed is true")
    sketch = Sketch(n, senders, receivers, directed, names)
    keys = dict.fromkeys(key for *_, values in edges for key in values)
    columns = {str(key): [values.get(key) for *_, values in edges] for key in keys}

    def where(edge: int) -> str:
        return f"link {sketch.name(senders[edge])} to {sketch.name(receivers[edge])}"

    add_link_values(sketch, columns, where, table, timed)
    used = add_geography(sketch, nodes) | add_host_rates(sketch, nodes, table)
    if None not in labels:
        used.add("label" if "label" in nodes[0] else "name")
    note_unused(sketch, "nodes", (x for node in nodes for x in node if str(x).lower() not in used))
    note_unused(sketch, "graph", (key for key in graph.graph if key not in (*_DEFAULTS, "name")))
    return sketch
