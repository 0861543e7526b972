"""Hosts' rates under the ideal transport, where no physical network is given."""

import heapq
import math
from typing import Any

import numpy as np

from gossipnet.agent import Array
from gossipnet.network.records import allocating_kernel
from gossipnet.network.schedule import BY_SENDER, FATE, RECEIVER, SENDER, travels


@allocating_kernel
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


@allocating_kernel
def split_evenly(flights: Any, messages: Array, nodes: Any, uplinks: bool) -> None:
    order, count = np.empty(len(messages), np.int64), 0
    for e in range(len(messages)):
        order[count] = messages[e, BY_SENDER] if uplinks else e
        count += travels(messages[order[count], FATE])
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
