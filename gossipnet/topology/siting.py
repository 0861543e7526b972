"""Which physical network a [topology] table means, and rings laid out over it."""

from dataclasses import replace

import numpy as np

from gossipnet.agent import Array
from gossipnet.errors import InputError
from gossipnet.topology import generators
from gossipnet.topology.physical import MOST_TOURED, Physical
from gossipnet.topology.sketch import HOST_VALUES, LINK_VALUES, Sketch
from gossipnet.topology.table import TopologyTable

_MOST_COMPARED = 200
_MUCH_SHORTER = 0.8


def physical_network(
    table: TopologyTable, graphs: list[Sketch], measured: Sketch | None
) -> Physical | None:
    """That of the `latencies` file, or else of graph files with values, or of `sites` alone."""
    keys = (*LINK_VALUES, *HOST_VALUES)
    has_values = any(getattr(graph, key) is not None for graph in graphs for key in keys)
    if table.sites is None:
        if measured:
            return Physical.of([measured, *(_on_links_of(measured, graph) for graph in graphs)])
        return Physical.of(graphs) if has_values else None
    if has_values:
        raise InputError(
            "topology.sites: the values in the graph file would be lost. Name the physical "
            "network as topology.latencies, and say with graph only who gossips with whom"
        )
    if measured is None:
        names = list(dict.fromkeys(map(str, table.sites)))
        measured = replace(generators.complete(len(names)), names=names)
        sites: list[int | str] = [*map(str, table.sites)]
    else:
        sites = list(table.sites)
    physical = Physical.of([measured])
    return replace(physical, sites=np.array(physical.nodes(sites, "topology.sites")))


def _on_links_of(measured: Sketch, graph: Sketch) -> Sketch:
    """A gossip graph's values count only where the physical network has the same link."""

    def pairs(sketch: Sketch) -> Array:
        ends = sketch.senders, sketch.receivers
        return np.minimum(*ends) * sketch.n + np.maximum(*ends)

    shared = replace(graph, latency=None)
    shared.keep_links(np.isin(pairs(graph), pairs(measured)))
    return shared


def lay_out_ring(ring: Sketch, physical: Physical | None, order: str | None) -> None:
    """Put the ring in tour order, or, if no order was chosen, note what that would save."""
    sites = 0 if physical is None else len(np.unique(physical.sites))
    if order == "tour":
        if physical is None:
            raise InputError('order = "tour" needs topology.latencies or topology.sites')
        if sites > MOST_TOURED:
            raise InputError(f'order = "tour" takes at most {MOST_TOURED:,} sites, not {sites:,}')
        tour = physical.tour()
        ring.senders, ring.receivers = tour[ring.senders], tour[ring.receivers]
    elif order is None and physical and "latency" in physical.values and sites <= _MOST_COMPARED:
        trips = physical.site_distances()
        site_of = np.unique(physical.sites, return_inverse=True)[1]
        rings = site_of, site_of[physical.tour()]
        listed, toured = (trips[stops, np.roll(stops, 1)].max() / 2e3 for stops in rings)
        if toured < _MUCH_SHORTER * listed:
            ring.notes.append(
                f"the ring's longest hop takes {listed:.3g} ms; with "
                f'topology.order = "tour" it would take {toured:.3g} ms'
            )
