"""The agents' clocks: how computing, waves of messages, deadlines and barriers move them."""

import math
from typing import Any

from gossipnet.agent import Array
from gossipnet.draws import key_of, uniform_at
from gossipnet.network.faults import DELIVERED, DOWN, SKIPPED, UNSENT
from gossipnet.network.records import Rules, allocating_kernel, entry_point, kernel
from gossipnet.network.schedule import (
    CLOSE,
    FATE,
    FORK,
    FROM_CLIENTS,
    JOIN,
    NEIGHBORS,
    OPPOSITE,
    RECEIVER,
    RELIABLE,
    REPLY,
    RESUME,
    RING,
    SENDER,
    SLOT,
    TO_CLIENTS,
    TO_SERVER,
    Schedule,
)
from gossipnet.network.transfer import Pipes, fly


@allocating_kernel
def _without_busy_senders(messages: Array, nodes: Any) -> Array:
    messages = messages.copy()
    for e in range(len(messages)):
        if nodes[messages[e, SENDER]].busy:
            messages[e, FATE] = UNSENT
    return messages


@kernel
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


@kernel
def _end_phase(nodes: Any, deadline: float, reliable: bool) -> None:
    for node in nodes:
        if node.now > node.limit and not reliable:
            node.phase_start, node.behind = node.limit, True
        else:
            node.phase_start = node.now
        node.limit = node.phase_start + deadline


@kernel
def count(flights: Any, messages: Array, nodes: Any, links: Any, total: Any) -> None:
    """Add the messages to the totals, and set each one's `start` to when it was sent."""
    sent = payload = carried = cost = latencies = longest = 0.0
    for e in range(len(messages)):
        flight, link, fate = flights[e], links[messages[e, SLOT]], messages[e, FATE]
        flight.start = nodes[messages[e, SENDER]].now
        if (fate == UNSENT) | (fate == SKIPPED):
            continue
        link.messages += 1
        link.payload_bytes += flight.payload
        link.network_bytes += flight.bits / 8
        sent += 1
        payload += flight.payload
        carried += flight.bits / 8
        cost += link.price * flight.bits / 8
        if fate != DELIVERED:
            link.dropped += 1
            total.dropped += 1
        elif flight.late:
            link.late += 1
            total.late += 1
        else:
            latency = flight.finish - flight.start
            link.latency_sum += latency
            latencies += latency
            longest = max(longest, latency)
    total.messages += sent
    total.payload_bytes += payload
    total.network_bytes += carried
    total.cost += cost
    total.latency_sum += latencies
    total.latency_max = max(total.latency_max, longest)


@kernel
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
            if node.overlapping:
                node.now = max(node.now, end)
            elif end > node.now:
                # Until the deciding message was sent the agent waits; after that it is in transfer.
                wait = min(max(sent_at, node.now), end) - node.now
                node.wait_s += wait
                node.transfer_s += end - node.now - wait
                if receiver < nodes.size - 1:
                    total.wait_s += wait
                    total.transfer_s += end - node.now - wait
                node.now = end
            end = -math.inf


@kernel
def _upload(flights: Any, messages: Array, nodes: Any, total: Any) -> None:
    """A client whose message reaches the server spends that time in transfer, not waiting."""
    for e in range(len(messages)):
        if messages[e, FATE] == DELIVERED and not flights[e].late:
            client = nodes[messages[e, SENDER]]
            if not client.overlapping:
                client.transfer_s += flights[e].finish - client.now
                total.transfer_s += flights[e].finish - client.now
            client.now = flights[e].finish


@kernel
def _compute(samples: Array, work: Array, round: int, nodes: Any, rules: Rules, total: Any) -> None:
    for agent in range(samples.size):
        node = nodes[agent]
        spent = work[agent] * node.compute
        if spent and rules.slow_probability:
            chance = uniform_at(key_of(rules.straggler_stream, agent, round), 0)
            spent *= rules.slowdown if chance < rules.slow_probability else 1.0
        node.now += spent
        node.resume_at += spent
        node.ready_at = node.now
        node.compute_s += spent
        node.samples += samples[agent]
        total.compute_s += spent
        total.samples += samples[agent]


@kernel
def _overlap(mark: int, nodes: Any, total: Any) -> None:
    """Only what an agent still has to wait for at a JOIN, or a round's CLOSE, is transfer."""
    for node in nodes[:-1]:
        if mark == FORK:
            node.overlapping, node.resume_at = True, node.now
        elif mark == RESUME:
            node.pending = max(node.pending, node.now)
            node.overlapping, node.now = False, node.resume_at
        elif node.overlapping:
            node.now = max(node.now, node.pending)
        elif node.pending > node.now:
            node.transfer_s += node.pending - node.now
            total.transfer_s += node.pending - node.now
            node.now = node.pending


@kernel
def _give_up_on_stragglers(nodes: Any, deadline: float) -> None:
    """Set `phase_start` to when each node counts as done. A round lasts until somebody is."""
    first_done = math.inf
    for node in nodes[:-1]:
        if node.now > node.round_start:
            first_done = min(first_done, node.now)
    for node in nodes:
        awaited_until = node.phase_start if node.behind else node.phase_start + deadline
        node.phase_start = min(node.now, max(awaited_until, first_done))


@kernel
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


@kernel
def _cut_into_chunks(flights: Any, messages: Array, step: Array, places: Array, turn: int) -> None:
    """As `routes.Ring` does."""
    payload, number_bytes = step[2], step[4]
    size, larger = divmod(payload // number_bytes, len(places))
    for e in range(len(messages)):
        chunk = (places[messages[e, SENDER]] - turn) % len(places)
        flights[e].payload = (size + (chunk < larger)) * number_bytes


@entry_point
def price(
    schedule: Schedule,
    samples: Array,
    work: Array,
    position: Array,
    nodes: Any,
    links: Any,
    connections: Any,
    pipes: Pipes | None,
    hosts: Any,
    rules: Rules,
    all_flights: Any,
    totals: Any,
) -> None:
    """Play a schedule from `position` (round, wave), adding each round's cost to `totals`."""
    first_round, route_starts = position[0], schedule.route_starts
    for step in schedule.steps:
        kind, route, payload, row = step[0], step[1], step[2], step[3]
        round = position[0]
        total = totals[round - first_round]
        deadline = rules.deadline if round else math.inf
        if row >= 0:
            _compute(samples[row], work[row], round, nodes, rules, total)
        if kind in (FORK, RESUME, JOIN, CLOSE):
            _overlap(kind, nodes, total)
            if kind == CLOSE:
                _close_round(nodes, rules, deadline, total)
                position[0], position[1] = round + 1, 0
            continue
        low, high = route_starts[route], route_starts[route + 1]
        flights, messages = all_flights[low:high], schedule.messages[low:high]
        reliable = kind in (RELIABLE, RING)
        limited = deadline < math.inf and not reliable
        if limited:
            messages = _without_busy_senders(messages, nodes)
        in_chunks = kind == RING and step[4] > 0
        for turn in range((len(messages) - 1) * (1 + in_chunks) if kind == RING else 1):
            if in_chunks:
                _cut_into_chunks(flights, messages, step, schedule.ring_places, turn)
            else:
                for flight in flights:
                    flight.payload = payload
            counter = round << 32 | position[1]
            fly(flights, messages, counter, nodes, links, connections, pipes, hosts, rules)
            if limited:
                _mark_late(flights, messages, kind, deadline, nodes)
            count(flights, messages, nodes, links, total)
            _land(flights, messages, limited, nodes, total)
            position[1] += 1
        if kind in (TO_SERVER, FROM_CLIENTS):
            _upload(flights, messages, nodes, total)
        if deadline < math.inf and kind not in (TO_SERVER, TO_CLIENTS):
            _end_phase(nodes, deadline, reliable)
