"""A trace spelled out as messages on numbered links. It holds no times or rates."""

from typing import NamedTuple

import numpy as np

from gossipnet.agent import Array
from gossipnet.network import frames
from gossipnet.network.routes import Route, Routes
from gossipnet.network.trace import Trace
from gossipnet.network.values import link_key

CLOSE, NEIGHBORS, TO_SERVER, REPLY, RELIABLE, TO_CLIENTS, FROM_CLIENTS = range(7)
"""`average` is TO_SERVER and then REPLY. The last two are a download and an upload."""
_NOTHING = Route.reliable(np.empty(0, np.int64), np.empty(0, np.int64))


class Schedule(NamedTuple):
    steps: Array
    """A row per wave of messages: its kind, its route, its payload, and its trace row or -1."""
    route_starts: Array
    messages: Array
    """A row per message of each route: sender, receiver, link slot, fate, place in the order by
    sender, and the place of the opposite message or -1."""


class Scheduler:
    """Gives each link a slot as it is first used, since changing graphs keep adding links."""

    def __init__(self, routes: Routes, links: Array | None = None) -> None:
        self.routes = routes
        self.links = np.empty(0, np.int64) if links is None else links
        self._order = np.argsort(self.links)
        self._packed: dict[Route, Array] = {}

    def schedule(self, trace: Trace) -> Schedule:
        kinds = frames.kind_of(trace.signatures)
        if self.routes.constant and kinds.max() <= frames.GOSSIP:
            # END and GOSSIP have the numbers of CLOSE and NEIGHBORS, and of their two routes.
            used = [_NOTHING, self.routes.gossip(0).route]
            rows = np.arange(len(kinds))
            steps = np.column_stack([kinds, kinds, frames.payload_of(trace.signatures), rows])
        else:
            numbers: dict[Route, int] = {}
            listed = []
            phases = zip(trace.signatures.tolist(), trace.rounds.tolist(), strict=True)
            for row, (signature, round) in enumerate(phases):
                payload = frames.payload_of(signature)
                for wave, (kind, route) in enumerate(self._waves(frames.kind_of(signature), round)):
                    number = numbers.setdefault(route, len(numbers))
                    listed.append((kind, number, payload, -1 if wave else row))
            used, steps = list(numbers), np.array(listed, np.int64)
        self._register([route for route in used if route not in self._packed])
        packed = [self._packed[route] for route in used]
        if len(self._packed) > 64:
            self._packed.clear()
        filled = [messages for messages in packed if len(messages)]
        messages = filled[0] if len(filled) == 1 else np.concatenate(packed)
        return Schedule(steps, np.cumsum([0, *map(len, packed)]), messages)

    def _waves(self, kind: int, round: int) -> list[tuple[int, Route]]:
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
            opposite = self._opposites(route) if self.routes.faults.deadline else -1
            columns = route.senders, route.receivers, slots[start:stop], route.fates
            for place, column in enumerate((*columns, route.by_sender, opposite)):
                messages[:, place] = column
            self._packed[route], start = messages, stop

    def _opposites(self, route: Route) -> Array:
        ordered = link_key(route.receivers, route.senders, self.routes.n)
        wanted = link_key(route.senders, route.receivers, self.routes.n)
        places = np.searchsorted(ordered, wanted)
        return np.where(np.append(ordered, -1)[places] == wanted, places, -1)
