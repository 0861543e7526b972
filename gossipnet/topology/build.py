"""From the [topology] table to a Topology."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet.errors import InputError, unknown
from gossipnet.topology import base_graph, generators, random_graphs, spectrum
from gossipnet.topology.gap import spectral_gap
from gossipnet.topology.physical import per_link
from gossipnet.topology.siting import lay_out_ring, physical_network
from gossipnet.topology.sketch import Sketch, require_size
from gossipnet.topology.table import (
    DEFAULT_AGENTS,
    FRESH,
    GENERATORS,
    RINGS,
    TopologyTable,
    is_generator,
)
from gossipnet.topology.topology import Topology, draw_round
from gossipnet.topology.weights import is_doubly_stochastic, weigh

MAX_DRAWS = 200


def build_topology(table: TopologyTable, *, seed: int, folder: Path) -> Topology:
    """Relative paths are taken from `folder`."""
    seed %= 2**63
    supplied = {
        place: _read(member, table, folder)
        for place, member in enumerate(table.members)
        if not is_generator(member)
    }
    measured = _read(table.latencies, table, folder, "latencies") if table.latencies else None
    # With `sites`, the nodes of the latencies file are not the agents.
    one_each = measured if table.sites is None else None
    files = [*supplied.values(), *([one_each] if one_each else [])]
    with _blame(table.graph):
        _require_same_nodes(files, one_each)
        if table.largest_component:
            _keep_largest_component(_union([*supplied.values()]), files)
        n = _agent_count(table, files, bool(supplied))
    physical = physical_network(table, [*supplied.values()], measured)
    with _blame(table.graph):
        if table.generator in FRESH:
            topology = _fresh(table, n, seed)
        elif table.generator == "base":
            topology = _base(n, **table.parameters("base", n))
        else:
            rng, sketches = np.random.default_rng([seed, 0]), []
            for place, member in enumerate(table.members):
                own = supplied.get(place)
                sketches += [own] if own else _generate(member, n, table, rng)
            if table.generator in RINGS:
                lay_out_ring(sketches[0], physical, table.order)
            topology = _periodic(sketches, table.weights)
    topology.physical = physical
    topology.notes += measured.notes if measured else []
    if one_each:
        _adopt_latencies(topology, one_each)
    elif physical and table.sites:
        topology.names = topology.names or physical.agent_names()
    return topology


def _agent_count(table: TopologyTable, files: list[Sketch], supplied: bool) -> int:
    counts = {}
    if files:
        counts[f"{'has' if supplied else 'topology.latencies has'} {files[0].n} nodes"] = files[0].n
    if table.sites:
        counts[f"topology.sites lists {len(table.sites)}"] = len(table.sites)
    if table.agents:
        counts[f"topology.agents is {table.agents}"] = table.agents
    if len(set(counts.values())) > 1:
        hint = "" if supplied or table.sites else "; topology.sites puts agents at chosen nodes"
        raise InputError(", but ".join(counts) + hint)
    return next(iter(counts.values()), DEFAULT_AGENTS)


@contextmanager
def _blame(source: Any, key: str = "graph") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        where = f" {source!r}" if isinstance(source, str) else ""
        raise InputError(f"topology.{key}{where}: {error}") from None


def _read(source: Any, table: TopologyTable, folder: Path, key: str = "graph") -> Sketch:
    from gossipnet.topology.readers import read_graph

    if isinstance(source, str) and key == "graph" and not Path(source).suffix:
        if not (folder / source).is_file():
            raise InputError(f"topology.graph: {unknown('graph', source, GENERATORS)}")
        try:
            table.refuse_ignored_keys()
        except ValueError as error:
            raise InputError(f"topology: {error}") from None
    with _blame(source, key):
        return read_graph(source, table, folder, for_latency=key == "latencies")


def _keep_largest_component(union: Sketch, files: list[Sketch]) -> None:
    if not (inside := spectrum.largest_component(union)).all():
        files[0].notes.append(f"kept the largest component: {inside.sum()} of {union.n} nodes")
        for sketch in files:
            sketch.keep(inside)


def _require_same_nodes(files: list[Sketch], measured: Sketch | None) -> None:
    for sketch in files:
        if sketch.n != files[0].n:
            raise InputError(
                f"one graph has {files[0].n} nodes and another {sketch.n}; "
                "an edge list can state its node count on the first line"
            )
    named = [sketch for sketch in files if sketch.names]
    unnamed = any(not sketch.names and sketch is not measured for sketch in files)
    for sketch in named:
        if unnamed and sketch is not measured and all(map(str.isdigit, sketch.names or [])):
            raise InputError("one graph numbers its nodes from 0 to n - 1, and another does not")
        sketch.renumber(named[0].names or [])


def _generate(name: str, n: int, table: TopologyTable, rng: np.random.Generator) -> list[Sketch]:
    function, parameters = name.replace("-", "_"), table.parameters(name, n)
    if name == "spectral-gap":
        return [spectral_gap(n, rng, rule=table.weights, **parameters)]
    if hasattr(generators, function):
        made = getattr(generators, function)(n, **parameters)
        return made if isinstance(made, list) else [made]
    draws, work = 0, 0
    while draws < MAX_DRAWS and work < 20_000_000:
        sketch = getattr(random_graphs, function)(n, rng, **parameters)
        if spectrum.stranded_node(sketch) is None:
            return [sketch]
        draws, work = draws + 1, work + 4 * (n + len(sketch.senders))
    key, value = next(iter(parameters.items()))
    raise InputError(
        f"none of {draws} draws was connected (the last left node "
        f"{spectrum.stranded_node(sketch)} stranded); raise {key} above {value:g}"
    )


def _union(sketches: list[Sketch]) -> Sketch:
    if len(sketches) == 1:
        return sketches[0]
    directed = any(sketch.directed for sketch in sketches)
    ends = [(sketch.senders, sketch.receivers) for sketch in sketches]
    if directed:
        ends += [(sketch.receivers, sketch.senders) for sketch in sketches if not sketch.directed]
    senders, receivers = map(np.concatenate, zip(*ends, strict=True))
    require_size(sketches[0].n, len(senders))
    names = next((sketch.names for sketch in sketches if sketch.names), None)
    return Sketch(sketches[0].n, senders, receivers, directed, names)


def _periodic(sketches: list[Sketch], rule: str) -> Topology:
    union, static = _union(sketches), len(sketches) == 1
    if (node := spectrum.stranded_node(union)) is not None:
        raise InputError(
            f"the {'graph' if static else 'union of the graphs'} is not "
            f"{'strongly ' * union.directed}connected: node {union.name(node)} is stranded; "
            "largest_component = true keeps only the largest connected part"
        )
    notes = list(dict.fromkeys(note for sketch in sketches for note in sketch.notes))
    if union.directed and rule not in ("given", "in-degree"):
        rule = "in-degree"
        notes.append("the graph is directed, so its weights are 1/(in-degree + 1)")
    period = [weigh(sketch, rule) for sketch in sketches]
    backbone = period[0] if static else weigh(union, "in-degree" if rule == "given" else rule)
    doubly_stochastic = all(map(is_doubly_stochastic, period))
    # Unequal degrees make in-degree weights asymmetric, which methods must be told.
    directed = union.directed or not doubly_stochastic
    if static and not directed:
        lam, smallest = spectrum.symmetric_spectrum(backbone.matrix())
    else:
        matrices = [graph.matrix() for graph in period]
        lam = _equivalent_lam(matrices, union, doubly_stochastic)
        smallest = 0.0 if directed else min(map(_smallest_eigenvalue, matrices))
    if rule == "given" and lam > 1 - spectrum.ROUNDING:
        raise InputError("W does not mix, since |W - 11'/n| is 1; put weight on its diagonal")
    return Topology(
        backbone=backbone,
        period=period,
        weights=rule,
        directed=directed,
        doubly_stochastic=doubly_stochastic,
        lam=lam,
        smallest_eigenvalue=smallest,
        names=union.names,
        positions=next((s.positions for s in sketches if s.positions is not None), None),
        link_latency=per_link(backbone, sketches, "latency"),
        link_bandwidth=per_link(backbone, sketches, "bandwidth"),
        notes=notes,
    )


def _equivalent_lam(matrices: list[Any], union: Sketch, doubly_stochastic: bool) -> float:
    if doubly_stochastic:
        return spectrum.mean_square_lam(matrices)
    if union.n <= spectrum.DENSE_AGENTS:
        return spectrum.second_modulus(sum(matrices) / len(matrices))
    two_way = weigh(Sketch(union.n, union.senders, union.receivers), "lazy-metropolis")
    return spectrum.symmetric_spectrum(two_way.matrix())[0]


def _smallest_eigenvalue(w: Any) -> float:
    if w.shape[0] > spectrum.DENSE_AGENTS:
        return spectrum.smallest_eigenvalue_bound(w.diagonal())
    return spectrum.symmetric_spectrum(w)[1]


def _base(n: int, degree: int) -> Topology:
    topology = _periodic(base_graph.base_graph(n, degree), "given")
    # The general bound for large graphs is negative for cliques, and would refuse sound methods.
    topology.smallest_eigenvalue = min(map(base_graph.smallest_eigenvalue, topology.period))
    if topology.changing:
        topology.notes.append(
            f"the graph averages exactly in {len(topology.period)} rounds of degree at most "
            f"{degree}; its spectral gap is that of a mean round, and does not show this"
        )
    return topology


def _fresh(table: TopologyTable, n: int, seed: int) -> Topology:
    fresh = {"seed": seed, **table.parameters(table.graph, n)}
    rounds = [draw_round(n, 1, **fresh)]
    while spectrum.stranded_node(union := _union(rounds)) is not None:
        rounds.append(draw_round(n, len(rounds) + 1, **fresh))
    first = weigh(rounds[0], table.weights)
    # No agent is special, so E[W'W] is a I + b 11', and its trace is the same in every round.
    square = (np.square(first.weights).sum() - 1) / max(n - 1, 1)
    return Topology(
        backbone=weigh(union, table.weights),
        period=[],
        fresh=fresh,
        weights=table.weights,
        directed=False,
        doubly_stochastic=True,
        lam=math.sqrt(square) if square > spectrum.ROUNDING else 0.0,
        smallest_eigenvalue=spectrum.smallest_eigenvalue_bound(first.weights[~first.is_link]),
    )


def _adopt_latencies(topology: Topology, measured: Sketch) -> None:
    topology.link_latency = per_link(topology.backbone, [measured], "latency")
    if topology.link_bandwidth is None:
        topology.link_bandwidth = per_link(topology.backbone, [measured], "bandwidth")
    topology.names = topology.names or measured.names
    if measured.positions is not None:
        topology.positions = measured.positions
