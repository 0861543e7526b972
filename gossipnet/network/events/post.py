"""Messages priced one at a time, by the meter's own model of links."""

import functools
from typing import Any

import numba
import numpy as np

from gossipnet import draws
from gossipnet.agent import Array
from gossipnet.draws import key_of, uniform_at
from gossipnet.network import records
from gossipnet.network.faults import DELIVERED, DOWN, DROPPED
from gossipnet.network.meter import Meter
from gossipnet.network.names import link_key
from gossipnet.network.records import Rules, entry_point
from gossipnet.network.routes import Routes
from gossipnet.network.schedule import FATE, OPPOSITE, RECEIVER, SENDER, SLOT, Scheduler
from gossipnet.network.sizing import Sizing
from gossipnet.network.timing import count
from gossipnet.network.transfer import Pipes, fly
from gossipnet.network.values import Network


@entry_point
def _send(
    keys: Array,
    nodes: Any,
    links: Any,
    connections: Any,
    pipes: Pipes | None,
    hosts: Any,
    rules: Rules,
    drop_stream: int,
    losses: Array,
    flights: Any,
    messages: Array,
    totals: Any,
    now: float,
    sender: int,
    receiver: int,
    payload: float,
    is_spared: bool,
) -> tuple[int, float, float, float]:
    pair = sender * nodes.size + receiver
    slot = np.searchsorted(keys, pair)
    link, flight, message = links[slot], flights[0], messages[0]
    counter, fate = int(link.messages), DELIVERED
    if losses[slot] and not is_spared:
        if losses[slot] > 1:
            fate = DOWN
        elif uniform_at(key_of(drop_stream, pair, counter), 0) < losses[slot]:
            fate = DROPPED
    message[SENDER], message[RECEIVER], message[SLOT], message[FATE] = sender, receiver, slot, fate
    nodes[sender].now, flight.payload = now, payload
    departure = now if fate == DOWN else max(now, link.free_at)
    fly(flights, messages, counter, nodes, links, connections, pipes, hosts, rules)
    if pipes is not None:
        # A pipe remembers one stretch of use. One that this message has to queue for must not
        # pass for idle until then.
        for hop in pipes.hops[pipes.starts[slot] : pipes.starts[slot + 1]]:
            pipes.records[hop].used_from = min(pipes.records[hop].used_from, now)
    if hosts is not None and fate != DOWN:  # A busy downlink holds its senders up, as a pipe does.
        link.free_at = max(link.free_at, flight.finish - flight.delay)
    count(flights, messages, nodes, links, totals[0])
    arrival = now + link.latency if fate == DOWN else flight.finish
    return fate, departure, arrival, link.round_trip - link.latency


_IS_DOWN = 2.0


class Post(Meter):
    """`send(now, sender, receiver, payload, is_spared)` gives a message's fate, when it begins to
    leave, when it arrives or would have, and the latency of the way back."""

    def __init__(
        self, network: Network, routes: Routes, trial: int, sizing: Sizing | None, has_server: bool
    ) -> None:
        graph, n = routes.topology.backbone, network.n
        keys = [link_key(graph.senders, graph.receivers, n)[graph.is_link]]
        if has_server:
            keys += [link_key(np.arange(n), n, n), link_key(n, np.arange(n), n)]
        super().__init__(network, Scheduler(routes, sizing, np.sort(np.concatenate(keys))), trial)
        self._add_new_links()
        self._ends = np.divmod(self._scheduler.links, n + 1)
        self._losses = np.zeros(len(self._links))
        """For each link the chance that it drops a message, or _IS_DOWN."""
        self._totals = np.zeros(1, records.ROUND)
        message = np.zeros((1, 6), np.int32)
        message[0, OPPOSITE] = -1
        state = (
            self._scheduler.links,
            *self._kernel_state(),
            draws.stream(network.seed, trial, "drop"),
        )
        state += self._losses, np.zeros(1, records.FLIGHT), message, self._totals
        # The entry point skips dispatch, which would take longer than pricing does.
        kinds = tuple(map(numba.typeof, (*state, 0.0, 0, 0, 0.0, False)))
        self.send = functools.partial(_send.compile(kinds), *state)

    @property
    def least_latency(self) -> float:
        return max(float((self._links["latency"] - self._links["jitter"]).min(initial=np.inf)), 0.0)

    def open_round(self, round: int, paused: Array) -> None:
        faults, (senders, receivers) = self.routes.faults, self._ends
        if faults.can_lose or faults.can_pause:
            is_down = paused[receivers] | self.routes.down(round, senders, receivers)
            is_faulty = faults.window[0] <= round <= faults.window[1]
            self._losses[:] = np.where(is_down, _IS_DOWN, faults.drop * is_faulty)

    def close_round(self) -> Any:
        """A ROUND record with the traffic since the last one."""
        totals = self._totals.copy()
        self._totals[:] = 0
        return totals
