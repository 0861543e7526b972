"""A trace spelled out as messages on numbered links. It holds no times or rates."""

from typing import NamedTuple

import numpy as np

from gossipnet.agent import Array
from gossipnet.network import frames
from gossipnet.network.faults import DELIVERED, DROPPED, SKIPPED
from gossipnet.network.names import link_key
from gossipnet.network.records import kernel
from gossipnet.network.routes import Route, Routes
from gossipnet.network.sizing import Sizing
from gossipnet.network.trace import Trace

CLOSE, NEIGHBORS, TO_SERVER, REPLY, RELIABLE, TO_CLIENTS, FROM_CLIENTS = range(7)
"""`average` is TO_SERVER and then REPLY. The last two are a download and an upload."""
RING, FORK, RESUME, JOIN = range(7, 11)
SENDER, RECEIVER, SLOT, FATE, BY_SENDER, OPPOSITE = range(6)
_MARKS = {frames.FORK: FORK, frames.RESUME: RESUME, frames.JOIN: JOIN}
_NOTHING = Route.reliable(np.empty(0, np.int64), np.empty(0, np.int64))


@kernel
def travels(fate: int) -> bool:
    """Only these occupy a link, or an outage would leave a queue behind."""
    return (fate == DELIVERED) | (fate == DROPPED)


class Schedule(NamedTuple):
    steps: Array
    """A row per wave of messages: its kind, its route, its payload, its trace row or -1, and the
    bytes of one number. A RING's row stands for all of its waves, and has an agent's whole
    payload; with no bytes for a number, that is passed on uncut."""
    route_starts: Array
    messages: Array
    """A row per message of each route: sender, receiver, link slot, fate, place in the order by
    sender, and the place of the opposite message or -1."""
    ring_places: Array
    """Each agent's, if there is an all-reduce."""


class Scheduler:
    """Gives each link a slot as it is first used, since changing graphs keep adding links."""

    def __init__(self, routes: Routes, sizing: Sizing | None, links: Array | None = None) -> None:
        self.routes, self.sizing = routes, sizing
        self.links = np.empty(0, np.int64) if links is None else links
        self._order = np.argsort(self.links)
        self._packed: dict[Route, Array] = {}
        self.notes: dict[str, None] = {}
        """What was assumed in order to price the messages so far."""

    def schedule(self, trace: Trace) -> Schedule:
        kinds, payloads = frames.kind_of(trace.signatures), self._payloads(trace.signatures)
        all_reduces = frames.ALLREDUCE in kinds
        if all_reduces and (self.routes.faults.conditions() or self.routes.faults.absences):
            self.notes["its all-reduces were spared by [faults], unlike other messages"] = None
        if self.routes.constant and kinds.max() <= frames.GOSSIP and trace.skipped is None:
            # END and GOSSIP have the numbers of CLOSE and NEIGHBORS, and of their two routes.
            used = [_NOTHING, self.routes.gossip(0).route]
            rows = np.arange(len(kinds))
            steps = np.column_stack([kinds, kinds, payloads, rows, np.ones_like(rows)])
        else:
            used, steps = self._steps(trace, payloads)
        self._register([route for route in used if route not in self._packed])
        packed = [self._packed[route] for route in used]
        if len(self._packed) > 64:
            self._packed.clear()
        filled = [messages for messages in packed if len(messages)]
        messages = filled[0] if len(filled) == 1 else np.concatenate(packed)
        places = self.routes.ring.places if all_reduces else _NOTHING.senders
        return Schedule(steps, np.cumsum([0, *map(len, packed)]), messages, places)

    def _payloads(self, signatures: Array) -> Array:
        payloads = frames.payload_of(signatures)
        if self.sizing is None:
            return payloads
        distinct, which = np.unique(signatures, return_inverse=True)
        return np.array(list(map(self.sizing.planned, distinct.tolist())), np.int64)[which]

    def _steps(self, trace: Trace, payloads: Array) -> tuple[list[Route], Array]:
        numbers: dict[Route, int] = {}
        listed, skipped = [], self._skipped_links(trace)
        phases = zip(
            trace.signatures.tolist(), trace.rounds.tolist(), payloads.tolist(), strict=True
        )
        for row, (signature, round, payload) in enumerate(phases):
            number_bytes = frames.number_bytes_of(signature)
            for wave, (kind, route) in enumerate(self._waves(signature, round)):
                if row in skipped:
                    keys = link_key(route.senders, route.receivers, self.routes.n)
                    fates = np.where(np.isin(keys, skipped[row]), SKIPPED, route.fates)
                    route = Route(route.senders, route.receivers, fates)
                number = numbers.setdefault(route, len(numbers))
                listed.append((kind, number, payload, -1 if wave else row, number_bytes))
        return list(numbers), np.array(listed, np.int64)

    def _skipped_links(self, trace: Trace) -> dict[int, Array]:
        """By the trace's row."""
        if trace.skipped is None:
            return {}
        rows, senders, receivers = trace.skipped[np.argsort(trace.skipped[:, 0])].T
        distinct, firsts = np.unique(rows, return_index=True)
        parts = np.split(link_key(senders, receivers, self.routes.n), firsts)[1:]
        return dict(zip(distinct.tolist(), parts, strict=True))

    def _waves(self, signature: int, round: int) -> list[tuple[int, Route]]:
        kind = frames.kind_of(signature)
        if kind == frames.MARK and frames.payload_of(signature):
            return [(RELIABLE, self.routes.welcomes(round)[frames.level_of(signature)])]
        if kind == frames.MARK:
            return [(_MARKS[signature], _NOTHING)]
        if kind == frames.ALLREDUCE:
            return [(RING, self.routes.ring.route)]
        if kind == frames.END:
            return [(CLOSE, _NOTHING)]
        if kind == frames.GOSSIP:
            return [(NEIGHBORS, self.routes.gossip(round).route)]
        if kind == frames.AVERAGE:
            return list(zip((TO_SERVER, REPLY), self.routes.star(round), strict=True))
        if kind == frames.DOWNLOAD:
            return [(TO_CLIENTS, self.routes.visits(round)[0])]
        if kind == frames.UPLOAD:
            return [(FROM_CLIENTS, self.routes.visits(round)[1])]
        tree = self.routes.tree
        return [(RELIABLE, route) for route in [*tree.inward, *tree.outward] or [_NOTHING]]

    def _register(self, routes: list[Route]) -> None:
        if not routes:
            return
        n = self.routes.n
        keys = np.concatenate([link_key(route.senders, route.receivers, n) for route in routes])
        known = self.links[self._order]
        places = np.searchsorted(known, keys)
        is_new = np.append(known, -1)[places] != keys
        if is_new.any():
            self.links = np.concatenate([self.links, np.unique(keys[is_new])])
            self._order = np.argsort(self.links, kind="stable")
            places = np.searchsorted(self.links[self._order], keys)
        slots, start = self._order[places], 0
        for route in routes:
            stop = start + len(route.senders)
            messages = np.empty((stop - start, 6), np.int32)
            columns = route.senders, route.receivers, slots[start:stop], route.fates
            for place, column in enumerate((*columns, route.by_sender, self._opposites(route))):
                messages[:, place] = column
            self._packed[route], start = messages, stop

    def _opposites(self, route: Route) -> Array:
        ordered = link_key(route.receivers, route.senders, self.routes.n)
        wanted = link_key(route.senders, route.receivers, self.routes.n)
        places = np.searchsorted(ordered, wanted)
        return np.where(np.append(ordered, -1)[places] == wanted, places, -1)
