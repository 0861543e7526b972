"""When the messages of one wave arrive, and what they cost on the way."""

import math
from typing import Any, NamedTuple

import numpy as np

from gossipnet.agent import Array
from gossipnet.draws import key_of, uniform_at
from gossipnet.limits import MAX_FRAME_BYTES
from gossipnet.network import sharing, tcp
from gossipnet.network.even_split import split_evenly
from gossipnet.network.faults import SKIPPED
from gossipnet.network.frames import HEADER_BYTES, PACKET_HEADERS, PACKET_PAYLOAD
from gossipnet.network.records import Rules, allocating_kernel, kernel
from gossipnet.network.schedule import FATE, OPPOSITE, RECEIVER, SENDER, SLOT, travels

_MOST_DRAWN = MAX_FRAME_BYTES / PACKET_PAYLOAD + 1
"""Of more packets than a real frame can have, just the expected number is lost."""
_LEAST_ROUND_TRIP = 1e-12


class Pipes(NamedTuple):
    starts: Array
    hops: Array
    """The pipes that each slot passes."""
    records: Any


@kernel
def fly(
    flights: Any,
    messages: Array,
    counter: int,
    nodes: Any,
    links: Any,
    connections: Any,
    pipes: Pipes | None,
    hosts: Any,
    rules: Rules,
) -> None:
    """From each message's `payload`, set its `bits`, and its `finish` to when it arrives.

    What a network does not have is None, and so is never compiled: `connections` under the ideal
    transport, `pipes` if nothing is shared, and `hosts` unless their rates are split evenly.
    """
    for e in range(len(messages)):
        flight, link = flights[e], links[messages[e, SLOT]]
        flight.start = max(nodes[messages[e, SENDER]].now, link.free_at)
        flight.rate, flight.delay = link.bandwidth, link.latency
        flight.two_way = 0.0
        flight.key, flight.crowd = 0, 1.0
        if link.jitter or link.packet_loss:
            pair = messages[e, SENDER] * nodes.size + messages[e, RECEIVER]
            flight.key = key_of(rules.link_stream, pair, counter)
            flight.delay = max(
                0.0, link.latency + link.jitter * (2 * uniform_at(flight.key, 0) - 1)
            )

    if pipes is None:
        _send_alone(flights, messages, links, connections, rules)
    else:
        _send_through_pipes(flights, messages, links, connections, pipes, rules)
    if hosts is not None:
        split_evenly(flights, messages, hosts, np.bool_(True))
    for e in range(len(messages)):
        flight = flights[e]
        if travels(messages[e, FATE]):
            links[messages[e, SLOT]].free_at = flight.finish
        flight.start += flight.delay
        flight.finish = -math.inf if messages[e, FATE] == SKIPPED else flight.finish + flight.delay
    if hosts is not None:
        split_evenly(flights, messages, hosts, np.bool_(False))
    for e in range(len(messages)):
        if travels(messages[e, FATE]):
            link = links[messages[e, SLOT]]
            flights[e].finish = link.last_arrival = max(flights[e].finish, link.last_arrival)


@kernel
def _send_alone(flights: Any, messages: Array, links: Any, connections: Any, rules: Rules) -> None:
    if connections is None:
        for e in range(len(messages)):
            _at_line_rate(flights[e], links[messages[e, SLOT]])
        return
    for e in range(len(messages)):
        opposite = messages[e, OPPOSITE]
        if opposite >= 0 and travels(messages[opposite, FATE]):
            _meet_opposite_data(flights[e], flights[opposite].rate)
    _mark_alike(flights, messages, links, connections)
    for e in range(len(messages)):
        flight, slot = flights[e], messages[e, SLOT]
        if flight.is_alike:
            model, connections[slot] = flights[e - 1], connections[messages[e - 1, SLOT]]
            flight.finish, flight.bits = model.finish, model.bits
            flight.forward_bits = model.forward_bits
        else:
            _over_tcp(flight, links[slot], connections[slot], messages[e, FATE], rules)


@kernel
def _meet_opposite_data(flight: Any, rate: float) -> None:
    """Data that goes the other way at a higher rate is gone for most of the transfer."""
    flight.two_way = max(flight.two_way, 1.0 if rate <= flight.rate else flight.rate / rate)


@kernel
def _mark_alike(flights: Any, messages: Array, links: Any, connections: Any) -> None:
    """On a uniform network most messages fare just as the one before them does."""
    for e in range(1, len(messages)):
        slot, other_slot = messages[e, SLOT], messages[e - 1, SLOT]
        flight, other, link, other_link = flights[e], flights[e - 1], links[slot], links[other_slot]
        flight.is_alike = (
            flight.start == other.start
            and flight.payload == other.payload
            and flight.rate == other.rate
            and flight.two_way == other.two_way
            and link.round_trip == other_link.round_trip
            and link.packet_loss == other_link.packet_loss == 0
            and messages[e, FATE] == messages[e - 1, FATE]
            and tcp.are_alike(connections[slot], connections[other_slot])
        )


@allocating_kernel
def _send_through_pipes(
    flights: Any, messages: Array, links: Any, connections: Any, pipes: Pipes, rules: Rules
) -> None:
    """First each message alone, which gives the rate that it wants. Then the pipes are shared, and
    a connection that was offered less is played again at that rate."""
    sent, starts, hops = _passages(messages, pipes)
    _meet_pipes(flights, messages, sent, starts, hops, pipes.records)
    if connections is not None:
        before, alone = np.empty(len(sent), tcp.CONNECTION), np.empty(len(sent))
        for k in range(len(sent)):
            before[k], alone[k] = connections[messages[sent[k], SLOT]], flights[sent[k]].rate
    _send_alone(flights, messages, links, connections, rules)
    sharing.share(flights, sent, starts, hops, pipes.records)
    if connections is not None:
        for k in range(len(sent)):
            flight, slot = flights[sent[k]], messages[sent[k], SLOT]
            if flight.rate < 0.999 * alone[k]:
                connections[slot], shared = before[k], flight.finish
                flight.crowd = alone[k] / flight.rate
                _over_tcp(flight, links[slot], connections[slot], messages[sent[k], FATE], rules)
                flight.finish = max(flight.finish, shared)
    sharing.remember(flights, sent, starts, hops, pipes.records)


@allocating_kernel
def _passages(messages: Array, pipes: Pipes) -> tuple[Array, Array, Array]:
    """The messages that pass any pipe, and a list of its pipes for each."""
    sent, starts = np.empty(len(messages), np.int64), np.zeros(len(messages) + 1, np.int64)
    count = 0
    for e in range(len(messages)):
        length = pipes.starts[messages[e, SLOT] + 1] - pipes.starts[messages[e, SLOT]]
        if length and travels(messages[e, FATE]):
            sent[count], starts[count + 1] = e, starts[count] + length
            count += 1
    hops = np.empty(starts[count], np.int64)
    for k in range(count):
        first = pipes.starts[messages[sent[k], SLOT]]
        for step in range(starts[k + 1] - starts[k]):
            hops[starts[k] + step] = pipes.hops[first + step]
    return sent[:count], starts[: count + 1], hops


@kernel
def _meet_pipes(
    flights: Any, messages: Array, sent: Array, starts: Array, hops: Array, pipes: Any
) -> None:
    """Slow each message to its narrowest pipe, and see if its acknowledgements will meet data."""
    for hop in hops:
        pipes[hop].users += 1
    for k in range(len(sent)):
        flight = flights[sent[k]]
        for hop in hops[starts[k] : starts[k + 1]]:
            flight.rate = min(flight.rate, pipes[hop].rate)
        crowd = 1.0
        for hop in hops[starts[k] : starts[k + 1]]:
            crowd = max(crowd, pipes[hop].users * flight.rate / pipes[hop].rate)
        receivers_uplink = pipes[2 * messages[sent[k], RECEIVER]]
        rate_back = receivers_uplink.rate / receivers_uplink.users
        for hop in hops[starts[k] : starts[k + 1]]:
            rate_back = min(rate_back, pipes[hop ^ 1].rate / pipes[hop ^ 1].users)
        _meet_opposite_data(flight, crowd * rate_back)
    for hop in hops:
        pipes[hop].users = 0


@kernel
def _on_a_socket(frame: float) -> float:
    """A frame's bytes with ZeroMQ's encryption, and its short or long prefix."""
    sealed = frame + 33
    return sealed + (2 if sealed < 256 else 9)


@kernel
def _over_tcp(flight: Any, link: Any, connection: Any, fate: int, rules: Rules) -> None:
    size = _on_a_socket(flight.payload + HEADER_BYTES)
    segments = np.ceil(size / PACKET_PAYLOAD)
    data = 8 * (size + segments * PACKET_HEADERS)
    # One answers two segments, and waits a while for the second.
    is_brisk = connection.window > 0 and flight.start - connection.last_sent < tcp.DELAYED_ACK
    acks = 8 * PACKET_HEADERS * (segments / 2 if is_brisk else np.ceil(segments / 2))
    # Where data goes both ways, each direction also carries the other's acknowledgements.
    forward = data + acks * flight.two_way
    flight.finish, resent = flight.start + forward / flight.rate, 0.0
    if travels(fate):
        path = tcp.Path(
            forward / segments / flight.rate,
            max(link.round_trip, _LEAST_ROUND_TRIP),
            link.packet_loss,
            flight.two_way,
            max(np.floor(tcp.USABLE_BUFFER * rules.window_bytes / PACKET_PAYLOAD), 1.0),
            rules.transport,
        )
        flight.finish, resent = tcp.send(connection, path, segments, flight.start, flight.key)
        if flight.crowd > 1:
            delay = tcp.tail_drop_delay(connection, path, segments, flight.crowd)
            flight.delay += delay
            resent += 0.5 * (delay > 0)  # About every other flow sends a probe.
    flight.forward_bits = forward
    flight.bits = data + acks + 8 * np.floor(resent * data / segments / 8)


@kernel
def _at_line_rate(flight: Any, link: Any) -> None:
    packets = np.ceil((flight.payload + HEADER_BYTES) / PACKET_PAYLOAD)
    size = flight.payload + HEADER_BYTES + packets * PACKET_HEADERS
    flight.bits = 8 * size
    if link.packet_loss:
        resent, waves = _retransmissions(flight.key, packets, link.packet_loss)
        flight.bits += 8 * (resent * size // packets)
        flight.delay += 2 * link.latency * waves
    flight.forward_bits = flight.bits
    flight.finish = flight.start + flight.bits / flight.rate


@kernel
def _retransmissions(key: Any, packets: float, loss: float) -> tuple[float, int]:
    """The packets sent again, and the round trips spent waiting to learn of them."""
    resent, waves, position = 0.0, 0, 1
    while True:
        lost, place = 0.0, 0.0
        if packets > _MOST_DRAWN and packets * loss > 100:
            lost, place = np.round(packets * loss), packets
        while place <= packets:
            place += 1 + np.floor(math.log1p(-uniform_at(key, position)) / math.log1p(-loss))
            position += 1
            lost += place <= packets
        if lost == 0:
            return resent, waves
        resent, waves, packets = resent + lost, waves + 1, lost
