"""The network model: the one place where samples and bytes become emulated time."""

import heapq
import math
from typing import Any, NamedTuple

import numpy as np

from gossipnet.agent import Array
from gossipnet.draws import key_of, uniform_at
from gossipnet.kernels import cached_njit
from gossipnet.network.faults import DELIVERED, DOWN, DROPPED, UNSENT
from gossipnet.network.frames import HEADER_BYTES, PACKET_HEADERS, PACKET_PAYLOAD
from gossipnet.network.schedule import (
    CLOSE,
    FROM_CLIENTS,
    NEIGHBORS,
    RELIABLE,
    REPLY,
    TO_CLIENTS,
    TO_SERVER,
)


def _record(*names: str) -> np.dtype:
    return np.dtype([(name, np.float64) for name in names], align=True)


TRAFFIC = ("messages", "payload_bytes", "network_bytes", "dropped", "late", "latency_sum")
SPLIT = ("samples", "compute_s", "transfer_s", "wait_s")
LINK = _record("latency", "jitter", "bandwidth", "packet_loss", "free_at", "last_arrival", *TRAFFIC)
NODE = _record(
    *("uplink", "downlink", "compute", "now", "ready_at", "round_start", "uplink_free_at"),
    *("downlink_free_at", "was_late", *SPLIT, "phase_start", "limit", "behind", "busy"),
)
"""Under a deadline the others count a node's phase from `phase_start`, and wait until its `limit`.
A node that computes beyond that is `behind` for the rest of the round, and `busy` in later ones."""
ROUND = _record("end", "latency_max", *TRAFFIC, *SPLIT)
FLIGHT = _record("start", "bits", "delay", "finish", "late", "limit")
SENDER, RECEIVER, SLOT, FATE, BY_SENDER, OPPOSITE = range(6)

_kernel = cached_njit(nogil=True, error_model="numpy")


class Rules(NamedTuple):
    global_barrier: bool
    capped_uplinks: bool
    capped_downlinks: bool
    deadline: float
    slowdown: float
    slow_probability: float
    link_stream: int
    straggler_stream: int


@_kernel
def _travels(fate: int) -> bool:
    """Only these occupy a link, or an outage would leave a queue behind."""
    return fate in (DELIVERED, DROPPED)


@_kernel
def _share(flights: Any, group: Array, rate: float, free_at: float) -> float:
    """Delay the flights that pass one uplink or downlink together. Gives when it is free again.

    The rate is split evenly over the messages in transit at each moment (processor sharing).
    """
    first, alike = flights[group[0]], True
    for e in group:
        alike &= flights[e].start == first.start and flights[e].bits == first.bits
    if alike:
        done = max(first.start, free_at) + group.size * first.bits / rate
        for e in group:
            flights[e].finish = max(flights[e].finish, done)
        return done
    arrivals = [(max(flights[e].start, free_at), e) for e in group]
    heapq.heapify(arrivals)
    now, e = heapq.heappop(arrivals)
    served, transit = 0.0, [(flights[e].bits, e)]
    while transit or arrivals:
        done = now + (transit[0][0] - served) * len(transit) / rate if transit else math.inf
        if arrivals and arrivals[0][0] < done:
            start, e = heapq.heappop(arrivals)
            served += (start - now) * rate / len(transit) if transit else 0.0
            now = start
            heapq.heappush(transit, (served + flights[e].bits, e))
        else:
            served, e = heapq.heappop(transit)
            now = done
            flights[e].finish = max(flights[e].finish, now)
    return now


@_kernel
def _share_all(flights: Any, messages: Array, nodes: Any, uplinks: bool) -> None:
    order, count = np.empty(len(messages), np.int64), 0
    for e in range(len(messages)):
        order[count] = messages[e, BY_SENDER] if uplinks else e
        count += _travels(messages[order[count], FATE])
    end, low = SENDER if uplinks else RECEIVER, 0
    for high in range(1, count + 1):
        if high < count and messages[order[high], end] == messages[order[low], end]:
            continue
        node, group = nodes[messages[order[low], end]], order[low:high]
        if uplinks and node.uplink < math.inf:
            node.uplink_free_at = _share(flights, group, node.uplink, node.uplink_free_at)
        elif not uplinks and node.downlink < math.inf:
            node.downlink_free_at = _share(flights, group, node.downlink, node.downlink_free_at)
        low = high


@_kernel
def _retransmissions(key: Any, packets: int, loss: float) -> tuple[int, int]:
    """The packets sent again, and the round trips spent waiting to learn of them."""
    resent, waves, position = 0, 0, 1
    while True:
        lost, place = 0, 0.0
        while True:
            place += 1 + np.floor(math.log1p(-uniform_at(key, position)) / math.log1p(-loss))
            position += 1
            if place > packets:
                break
            lost += 1
        if lost == 0:
            return resent, waves
        resent, waves, packets = resent + lost, waves + 1, lost


@_kernel
def _fly(
    flights: Any, messages: Array, payload: int, counter: int, nodes: Any, links: Any, rules: Rules
) -> None:
    """Set each message's `bits`, and its `finish` to the time when it arrives."""
    packets = -(-(payload + HEADER_BYTES) // PACKET_PAYLOAD)
    size = payload + HEADER_BYTES + packets * PACKET_HEADERS
    for e in range(len(messages)):
        flight, link, sender = flights[e], links[messages[e, SLOT]], messages[e, SENDER]
        flight.bits, flight.delay = 8.0 * size, link.latency
        if link.jitter or link.packet_loss:
            key = key_of(rules.link_stream, sender * nodes.size + messages[e, RECEIVER], counter)
            flight.delay = max(0.0, link.latency + link.jitter * (2 * uniform_at(key, 0) - 1))
            if link.packet_loss:
                resent, waves = _retransmissions(key, packets, link.packet_loss)
                flight.bits += 8.0 * (resent * size // packets)
                flight.delay += 2 * link.latency * waves
        flight.start = max(nodes[sender].now, link.free_at)
        flight.finish = flight.start + flight.bits / link.bandwidth
    if rules.capped_uplinks:
        _share_all(flights, messages, nodes, True)
    for e in range(len(messages)):
        flight = flights[e]
        if _travels(messages[e, FATE]):
            links[messages[e, SLOT]].free_at = flight.finish
        flight.start += flight.delay
        flight.finish += flight.delay
    if rules.capped_downlinks:
        _share_all(flights, messages, nodes, False)
    for e in range(len(messages)):
        if _travels(messages[e, FATE]):
            link = links[messages[e, SLOT]]
            flights[e].finish = link.last_arrival = max(flights[e].finish, link.last_arrival)


@_kernel
def _without_busy_senders(messages: Array, nodes: Any) -> Array:
    messages = messages.copy()
    for e in range(len(messages)):
        if nodes[messages[e, SENDER]].busy:
            messages[e, FATE] = UNSENT
    return messages


@_kernel
def _mark_late(flights: Any, messages: Array, kind: int, deadline: float, nodes: Any) -> None:
    """An exchange counts only if both of its directions are on time, which keeps W symmetric.

    Its time runs from when both ends have begun the phase, so that waiting for a straggler does
    not make an agent late for its other neighbours.
    """
    for e in range(len(messages)):
        flight, fate = flights[e], messages[e, FATE]
        sender, receiver = nodes[messages[e, SENDER]], nodes[messages[e, RECEIVER]]
        flight.limit = max(sender.phase_start, receiver.phase_start) + deadline
        if fate == UNSENT:
            flight.finish = math.inf
        if kind == TO_CLIENTS:  # A download is judged with the upload that follows it.
            late = receiver.behind > 0
        elif kind == REPLY:
            late = receiver.was_late > 0
            receiver.limit = receiver.limit if late else math.inf
        else:
            late = flight.finish > flight.limit or sender.behind > 0 or receiver.behind > 0
            opposite = messages[e, OPPOSITE]
            if kind == NEIGHBORS and opposite >= 0 and messages[opposite, FATE] == DELIVERED:
                late |= flights[opposite].finish > flight.limit
            sender.was_late = late
            sender.limit = max(sender.limit, flight.limit)
            receiver.limit = max(receiver.limit, flight.limit)
        flight.late = late and fate in (DELIVERED, UNSENT)


@_kernel
def _end_phase(nodes: Any, deadline: float, reliable: bool) -> None:
    for node in nodes:
        if node.now > node.limit and not reliable:
            node.phase_start, node.behind = node.limit, True
        else:
            node.phase_start = node.now
        node.limit = node.phase_start + deadline


@_kernel
def _count(flights: Any, messages: Array, payload: int, nodes: Any, links: Any, total: Any) -> None:
    """Add the messages to the totals, and set each one's `start` to when it was sent."""
    for e in range(len(messages)):
        flight, link = flights[e], links[messages[e, SLOT]]
        flight.start = nodes[messages[e, SENDER]].now
        if messages[e, FATE] == UNSENT:
            continue
        latency = flight.finish - flight.start
        dropped = messages[e, FATE] != DELIVERED
        link.messages += 1
        link.payload_bytes += payload
        link.network_bytes += flight.bits / 8
        link.dropped += dropped
        link.late += flight.late
        total.messages += 1
        total.payload_bytes += payload
        total.dropped += dropped
        total.late += flight.late
        total.network_bytes += flight.bits / 8
        if not dropped and not flight.late:
            link.latency_sum += latency
            total.latency_sum += latency
            total.latency_max = max(total.latency_max, latency)


@_kernel
def _land(flights: Any, messages: Array, limited: bool, nodes: Any, total: Any) -> None:
    """Move each receiver's clock to the end of its phase.

    Nobody knows that a message was dropped, so it is awaited for as long as it would have taken.
    """
    end = sent_at = -math.inf
    for e in range(len(messages)):
        receiver, flight = messages[e, RECEIVER], flights[e]
        node = nodes[receiver]
        if messages[e, FATE] != DOWN:
            awaited = flight.finish
            if limited and (flight.late or messages[e, FATE] != DELIVERED):
                awaited = min(awaited, flight.limit)
            if awaited > end:
                end, sent_at = awaited, flight.start
        if e + 1 == len(messages) or messages[e + 1, RECEIVER] != receiver:
            if end > node.now:
                # Until the deciding message was sent the agent waits; after that it is in transfer.
                wait = min(max(sent_at, node.now), end) - node.now
                node.wait_s += wait
                node.transfer_s += end - node.now - wait
                if receiver < nodes.size - 1:
                    total.wait_s += wait
                    total.transfer_s += end - node.now - wait
                node.now = end
            end = -math.inf


@_kernel
def _upload(flights: Any, messages: Array, nodes: Any, total: Any) -> None:
    """A client whose message reaches the server spends that time in transfer, not waiting."""
    for e in range(len(messages)):
        if messages[e, FATE] == DELIVERED and not flights[e].late:
            client = nodes[messages[e, SENDER]]
            client.transfer_s += flights[e].finish - client.now
            total.transfer_s += flights[e].finish - client.now
            client.now = flights[e].finish


@_kernel
def _compute(samples: Array, work: Array, round: int, nodes: Any, rules: Rules, total: Any) -> None:
    for agent in range(samples.size):
        node = nodes[agent]
        spent = work[agent] * node.compute
        if spent and rules.slow_probability:
            chance = uniform_at(key_of(rules.straggler_stream, agent, round), 0)
            spent *= rules.slowdown if chance < rules.slow_probability else 1.0
        node.now += spent
        node.ready_at = node.now
        node.compute_s += spent
        node.samples += samples[agent]
        total.compute_s += spent
        total.samples += samples[agent]


@_kernel
def _give_up_on_stragglers(nodes: Any, deadline: float) -> None:
    """Set `phase_start` to when each node counts as done. A round lasts until somebody is."""
    first_done = math.inf
    for node in nodes[:-1]:
        if node.now > node.round_start:
            first_done = min(first_done, node.now)
    for node in nodes:
        awaited_until = node.phase_start if node.behind else node.phase_start + deadline
        node.phase_start = min(node.now, max(awaited_until, first_done))


@_kernel
def _close_round(nodes: Any, rules: Rules, deadline: float, total: Any) -> None:
    """Without a barrier, an idle agent's clock still runs: until the first active one is done."""
    _give_up_on_stragglers(nodes, deadline)
    agents, first_end = nodes.size - 1, math.inf
    for number in range(nodes.size):
        node = nodes[number]
        total.end = max(total.end, node.phase_start)
        if number < agents and node.phase_start > node.round_start:
            first_end = min(first_end, node.phase_start)
    next_start = total.end if rules.global_barrier else first_end
    for number in range(nodes.size):
        node = nodes[number]
        if next_start < math.inf and (rules.global_barrier or node.now == node.round_start):
            node.phase_start = max(node.phase_start, next_start)
        if node.now < node.phase_start:
            node.wait_s += node.phase_start - node.now
            total.wait_s += node.phase_start - node.now if number < agents else 0.0
            node.now = node.phase_start
        node.round_start = node.phase_start
        node.limit = node.phase_start + rules.deadline
        node.busy = node.behind = node.now > node.round_start


@_kernel
def price(
    steps: Array,
    route_starts: Array,
    all_messages: Array,
    samples: Array,
    work: Array,
    position: Array,
    nodes: Any,
    links: Any,
    rules: Rules,
    all_flights: Any,
    totals: Any,
) -> None:
    """Play a schedule from `position` (round, wave), adding each round's cost to `totals`."""
    first_round = position[0]
    for step in range(len(steps)):
        kind, route, payload, row = steps[step, 0], steps[step, 1], steps[step, 2], steps[step, 3]
        round, wave = position[0], position[1]
        total = totals[round - first_round]
        deadline = rules.deadline if round else math.inf
        if row >= 0:
            _compute(samples[row], work[row], round, nodes, rules, total)
        if kind == CLOSE:
            _close_round(nodes, rules, deadline, total)
            position[0], position[1] = round + 1, 0
            continue
        low, high = route_starts[route], route_starts[route + 1]
        flights, messages = all_flights[low:high], all_messages[low:high]
        limited = deadline < math.inf and kind != RELIABLE
        if limited:
            messages = _without_busy_senders(messages, nodes)
        _fly(flights, messages, payload, round << 32 | wave, nodes, links, rules)
        if limited:
            _mark_late(flights, messages, kind, deadline, nodes)
        _count(flights, messages, payload, nodes, links, total)
        _land(flights, messages, limited, nodes, total)
        if kind in (TO_SERVER, FROM_CLIENTS):
            _upload(flights, messages, nodes, total)
        if deadline < math.inf and kind not in (TO_SERVER, TO_CLIENTS):
            _end_phase(nodes, deadline, kind == RELIABLE)
        position[1] = wave + 1
