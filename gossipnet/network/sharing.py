"""Max-min fair rates for the messages of one wave that meet in a pipe, from event to event.

Earlier waves are not disturbed: a pipe remembers their mean rate, and a later one gets the rest.
"""

import heapq
import math
from typing import Any

import numpy as np

from gossipnet.agent import Array
from gossipnet.network.records import allocating_kernel, kernel, record

USAGE = ("used_from", "used_until", "used_rate")
PIPE = record(
    *("rate", *USAGE, "users", "demand", "first", "last", "bits"),
    *("left", "count", "lowest", "level"),
)
"""All after the USAGE is scratch space."""
_FLOW = record("start", "delay", "bits", "cap", "left", "rate", "offered", "offered_bits", "finish")
_EXACT_FLOWS, _MANY_FLOWS = 64, 2000
_ROUNDING = 1e-12


@allocating_kernel
def share(flights: Any, sent: Array, starts: Array, hops: Array, pipes: Any) -> None:
    """Delay the `sent` flights, of which the k-th passes the pipes hops[starts[k]:starts[k + 1]].

    Each has the `finish` that it would have alone, and is never faster than that. Its `rate` falls
    to the mean that it was offered.
    """
    flows = np.zeros(len(sent), _FLOW)
    for hop in hops:
        pipes[hop].demand, pipes[hop].first = 0.0, math.inf
    for k in range(len(sent)):
        flow, flight = flows[k], flights[sent[k]]
        flow.start, flow.bits, flow.left = flight.start, flight.forward_bits, flight.forward_bits
        flow.delay = flight.delay
        flow.cap = min(flight.rate, flow.bits / (flight.finish - flight.start))
        for hop in hops[starts[k] : starts[k + 1]]:
            pipes[hop].demand += flow.cap
            pipes[hop].first = min(pipes[hop].first, flow.start)
    starts, hops = _only_contended(starts, hops, pipes)
    if not len(hops):
        return
    order, groups = _in_groups(flows, starts, hops, pipes)
    active, unfixed = np.empty(len(sent), np.int64), np.empty(len(sent), np.int64)
    for group in range(len(groups) - 1):
        _play(flows, order[groups[group] : groups[group + 1]], starts, hops, pipes, active, unfixed)
    for k in order:
        flow, flight = flows[k], flights[sent[k]]
        flight.finish = max(flight.finish, flow.finish)
        if flow.finish > flow.start:
            flight.rate = min(flight.rate, flow.offered_bits / (flow.finish - flow.start))


@allocating_kernel
def _only_contended(starts: Array, hops: Array, pipes: Any) -> tuple[Array, Array]:
    """Without the pipes that could carry all of their flows at once."""
    new_starts, new_hops, count = np.zeros_like(starts), np.empty_like(hops), 0
    for k in range(len(starts) - 1):
        for hop in hops[starts[k] : starts[k + 1]]:
            pipe = pipes[hop]
            earlier = pipe.used_rate if pipe.used_until > pipe.first else 0.0
            if pipe.demand + earlier > pipe.rate * (1 + _ROUNDING):
                new_hops[count] = hop
                count += 1
        new_starts[k + 1] = count
    return new_starts, new_hops[:count]


@allocating_kernel
def _in_groups(flows: Any, starts: Array, hops: Array, pipes: Any) -> tuple[Array, Array]:
    """The flows that contend, ordered by group and then by start, and where each group begins."""
    leaders = np.arange(len(flows))
    for hop in hops:
        pipes[hop].count = -1  # The first flow that passes it.
    for k in range(len(flows)):
        for hop in hops[starts[k] : starts[k + 1]]:
            if pipes[hop].count < 0:
                pipes[hop].count = k
            leaders[_leader(leaders, k)] = _leader(leaders, int(pipes[hop].count))
    # A heap, since compiling numpy's sort would hold up the first run for seconds.
    waiting = [(0, 0.0, 0)][:0]
    for k in range(len(flows)):
        if starts[k + 1] > starts[k]:
            waiting.append((_leader(leaders, k), flows[k].start, k))
    heapq.heapify(waiting)
    order, groups, previous = np.empty(len(waiting), np.int64), [0][:0], -1
    for place in range(len(order)):
        leader, _, order[place] = heapq.heappop(waiting)
        if leader != previous:
            groups.append(place)
        previous = leader
    groups.append(len(order))
    return order, np.array(groups)


@kernel
def _leader(leaders: Array, k: int) -> int:
    while leaders[k] != k:
        leaders[k] = leaders[leaders[k]]
        k = leaders[k]
    return k


@kernel
def _play(
    flows: Any, order: Array, starts: Array, hops: Array, pipes: Any, active: Array, unfixed: Array
) -> None:
    now, slack, begun, count = 0.0, 0.0, 0, 0
    while count or begun < len(order):
        if not count:
            now, slack = flows[order[begun]].start, 0.0
        while begun < len(order) and flows[order[begun]].start <= now + slack:
            active[count] = order[begun]
            begun, count = begun + 1, count + 1
        event = _open_pipes(active[:count], starts, hops, pipes, now)
        _fill(flows, active[:count], starts, hops, pipes, unfixed)
        if begun < len(order):
            event = min(event, flows[order[begun]].start)
        shortest = math.inf
        for k in active[:count]:
            flow = flows[k]
            flow.finish = max(now, flow.start) + flow.left / flow.rate
            event = min(event, flow.finish)
            shortest = min(shortest, flow.delay + flow.bits / flow.rate)

        until, going_on = max(event, now + slack), 0
        for k in active[:count]:
            flow = flows[k]
            seconds = min(until, flow.finish) - max(now, flow.start)
            flow.offered_bits += flow.offered * seconds
            flow.left -= flow.rate * seconds
            if flow.finish > until * (1 + _ROUNDING):
                active[going_on] = k
                going_on += 1
        now, count = until, going_on
        slack = _resolution(count) * shortest if shortest < math.inf else 0.0


@kernel
def _resolution(flows: int) -> float:
    """The share of the quickest message's time for which rates stand, whatever ends meanwhile.

    The work then grows with the number of messages, and not with its square.
    """
    if flows <= _EXACT_FLOWS:
        return 0.0
    return 1 / 128 if flows <= _MANY_FLOWS else 1 / 32


@kernel
def _open_pipes(active: Array, starts: Array, hops: Array, pipes: Any, now: float) -> float:
    """Set what earlier waves have `left` of each pipe, and give the time when that changes."""
    change = math.inf
    for k in active:
        for hop in hops[starts[k] : starts[k + 1]]:
            pipe = pipes[hop]
            pipe.left, pipe.count, pipe.level = pipe.rate, 0, 0.0
            if now < pipe.used_from:
                change = min(change, pipe.used_from)
            elif now < pipe.used_until:
                pipe.left, change = (
                    max(pipe.rate - pipe.used_rate, 0.0),
                    min(change, pipe.used_until),
                )
    for k in active:
        for hop in hops[starts[k] : starts[k + 1]]:
            pipes[hop].count += 1
    return change


@kernel
def _fill(
    flows: Any, active: Array, starts: Array, hops: Array, pipes: Any, unfixed: Array
) -> None:
    """Progressive filling. A pass fixes every flow whose rate no other's can raise any more."""
    count = len(active)
    for place in range(count):
        unfixed[place] = active[place]
    while count:
        for k in unfixed[:count]:
            flows[k].rate = flows[k].cap
            for hop in hops[starts[k] : starts[k + 1]]:
                flows[k].rate = min(flows[k].rate, pipes[hop].left / pipes[hop].count)
                pipes[hop].lowest = math.inf
        for k in unfixed[:count]:
            for hop in hops[starts[k] : starts[k + 1]]:
                pipes[hop].lowest = min(pipes[hop].lowest, flows[k].rate)
        going_on = 0
        for place in range(count):
            k = unfixed[place]
            is_fixed = flows[k].rate == flows[k].cap
            for hop in hops[starts[k] : starts[k + 1]]:
                is_fixed |= pipes[hop].lowest >= pipes[hop].left / pipes[hop].count * (
                    1 - _ROUNDING
                )
            if not is_fixed:
                unfixed[place], unfixed[going_on] = unfixed[going_on], k
                going_on += 1
        for k in unfixed[going_on:count]:
            for hop in hops[starts[k] : starts[k + 1]]:
                pipe = pipes[hop]
                pipe.left, pipe.count = max(pipe.left - flows[k].rate, 0.0), pipe.count - 1
                pipe.level = max(pipe.level, flows[k].rate)
        count = going_on
    for k in active:  # What it would get if it asked for more.
        flow = flows[k]
        flow.offered = math.inf
        for hop in hops[starts[k] : starts[k + 1]]:
            flow.offered = min(flow.offered, max(pipes[hop].level, flow.rate + pipes[hop].left))


@kernel
def remember(flights: Any, sent: Array, starts: Array, hops: Array, pipes: Any) -> None:
    """Add a wave to what its pipes have promised, and forget what was before it began."""
    for hop in hops:
        pipes[hop].first, pipes[hop].last, pipes[hop].bits = math.inf, 0.0, 0.0
    for k in range(len(sent)):
        flight = flights[sent[k]]
        for hop in hops[starts[k] : starts[k + 1]]:
            pipe = pipes[hop]
            pipe.first, pipe.last = min(pipe.first, flight.start), max(pipe.last, flight.finish)
            pipe.bits += flight.forward_bits
    for hop in hops:
        pipe = pipes[hop]
        if pipe.bits:
            earlier = pipe.used_rate * max(pipe.used_until - max(pipe.used_from, pipe.first), 0.0)
            pipe.used_from, pipe.used_until = pipe.first, max(pipe.used_until, pipe.last)
            seconds = pipe.used_until - pipe.used_from
            pipe.used_rate = (earlier + pipe.bits) / seconds if seconds else 0.0
            pipe.bits = 0.0
