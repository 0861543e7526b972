"""One kept TCP connection, as Linux runs it, a flight at a time.

A flight is what the window lets out in one round trip. Windows count segments. The constants are
the kernel's, except those marked as measured, which benchmarks/tcp_check.py checks.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gossipnet.draws import uniform_at
from gossipnet.network.records import kernel, record

IDEAL, CUBIC, BBR = range(3)
TRANSPORTS = {"ideal": IDEAL, "cubic": CUBIC, "bbr": BBR}

INITIAL_WINDOW = 10.0
LEAST_TIMEOUT = 0.205
"""Beyond the round trip: 200 ms, and the timer's tick."""
DELAYED_ACK = 0.04
BETA, C = 0.7, 0.4
RENO_GROWTH = 3 * (1 - BETA) / (1 + BETA)
STARTUP_GAIN, CRUISING_GAIN = 2.885, 1.25
LEAST_QUEUE = 0.01
"""A bottleneck's queue holds one round trip, or at least these seconds."""
USABLE_BUFFER = 0.92
"""Measured: the share of the send buffer that can be in flight."""
ACK_DELAY = 0.4
"""Measured: the round trips that a full window's acknowledgements queue behind opposite data."""
TWO_WAY_ROOM = 0.85
"""Measured: the share of path and queue that a window can fill when they come back bunched."""
PROBING = 1.03
"""Measured: what BBR loses by draining its queue now and then."""

_SETTLED_AFTER, _ENOUGH_OVERFLOWS, _ENOUGH_LOSSES = 16, 32, 400
"""Counts of flights that lost something. Overflows are regular, so few of them give the mean."""
_STRIDE = 0.02

CONNECTION = record(
    *("window", "threshold", "last_sent", "flight_start", "in_flight", "lost", "clocked"),
    *("peak", "epoch", "climb", "reno", "delivery_rate"),
)
"""All zeros until it is first used. A flight is `clocked` if it had to wait for the one before.

CUBIC climbs back to its `peak` in `climb` seconds from `epoch`, and never falls below what Reno
would have. BBR paces by the best `delivery_rate` that it has seen, in segments a second."""


class Path(NamedTuple):
    segment_time: float
    """Seconds at the bottleneck."""
    round_trip: float
    loss: float
    two_way: float
    """The share of the time in which data comes the other way."""
    most_in_flight: float
    transport: int


@kernel
def send(tcp: Any, path: Path, segments: float, start: float, key: Any) -> tuple[float, float]:
    """When the last segment that is needed has left, and how many were sent again."""
    if not tcp.window:
        tcp.window, tcp.threshold, tcp.epoch = INITIAL_WINDOW, math.inf, math.inf
        tcp.delivery_rate = INITIAL_WINDOW / path.round_trip
    now = _resume(tcp, path, segments, max(start, tcp.last_sent))
    left, resent, repaired = segments, 0.0, 0.0
    draws = np.int64(1)
    until_loss = _gap(key, draws, path.loss)
    losses, settled = 0, (now, left, resent)
    while True:
        if not tcp.in_flight:
            tcp.flight_start = now
        count = min(left, _window(tcp, path) - tcp.in_flight)
        overflow = math.ceil(max(0.0, count - _room(tcp, path)))
        first_lost, last_lost, lost = until_loss, -1.0, 0.0
        while until_loss < count - overflow:
            draws, lost, last_lost = draws + 1, lost + 1, until_loss
            until_loss += 1 + _gap(key, draws, path.loss)
        until_loss -= count - overflow
        pace = _pace(tcp, path)
        if lost or overflow:
            if lost:
                _note_random_loss(tcp, path, first_lost, count)
            noticed = _noticing(tcp, path, count, lost, last_lost == left - 1)
            position = count - 1 if overflow else last_lost
            repaired = max(repaired, now + position * pace + noticed + path.segment_time)
            tcp.lost, losses = True, losses + 1
        now += (count - overflow - 1) * pace + path.segment_time
        tcp.in_flight, tcp.last_sent = tcp.in_flight + count, now
        left, resent = left - count + lost + overflow, resent + lost + overflow
        if left <= 0:
            return max(now, repaired), resent

        if lost == tcp.in_flight:  # Nothing comes back until the timer has run out.
            now = max(now, repaired - path.segment_time)
        before, was_clean = tcp.window, not tcp.lost
        now = max(now, _end_flight(tcp, path, np.bool_(True)))
        if was_clean:
            flights = _uneventful_flights(tcp, path, before, min(left - 1, until_loss))
            skipped = flights * _window(tcp, path)
            now += flights * _flight_time(_window(tcp, path), path)
            tcp.reno += flights * RENO_GROWTH
            left, until_loss = left - skipped, until_loss - skipped
        elif losses == _SETTLED_AFTER:
            settled = now, left, resent
        elif losses == (_ENOUGH_LOSSES if draws > 4 else _ENOUGH_OVERFLOWS) and left < settled[1]:
            # The rest of a very long message goes at the mean rate since it settled.
            skipped = max(0.0, left - 2 * _window(tcp, path))
            share = skipped / (settled[1] - left)
            now += share * (now - settled[0])
            left, resent = left - skipped, resent + np.round(share * (resent - settled[2]))


@kernel
def tail_drop_delay(tcp: Any, path: Path, segments: float, crowd: float) -> float:
    """Measured: what a message loses among a `crowd` of flows at its bottleneck.

    Bursts that overfill a shared queue lose whole tails, which only probes notice. Of a short
    message often nothing is left to probe for, and its sender waits for a timeout.
    """
    queues = segments * path.segment_time / max(path.round_trip, LEAST_QUEUE)
    harmless = 1.0 if tcp.peak else 1.5  # Without a peak, it has never lost anything.
    how_often = min(max((queues - harmless) / 0.8, 0.0), 1.0)
    is_short = segments < 40 and queues < 7 and path.round_trip >= LEAST_QUEUE
    wait = path.round_trip + (LEAST_TIMEOUT / 8 if is_short else 0.0)
    return how_often * wait * min(math.log2(crowd), 3.0)


@kernel
def are_alike(tcp: Any, other: Any) -> bool:
    return (
        (tcp.window == other.window)
        & (tcp.threshold == other.threshold)
        & (tcp.last_sent == other.last_sent)
        & (tcp.flight_start == other.flight_start)
        & (tcp.in_flight == other.in_flight)
        & (tcp.lost == other.lost)
        & (tcp.clocked == other.clocked)
        & (tcp.peak == other.peak)
        & (tcp.epoch == other.epoch)
        & (tcp.climb == other.climb)
        & (tcp.reno == other.reno)
        & (tcp.delivery_rate == other.delivery_rate)
    )


@kernel
def _gap(key: Any, draw: int, loss: float) -> float:
    """The segments that get through before the next one is lost."""
    return np.floor(math.log1p(-uniform_at(key, draw)) / math.log1p(-loss)) if loss else math.inf


@kernel
def _window(tcp: Any, path: Path) -> float:
    return min(np.floor(tcp.window), path.most_in_flight)


@kernel
def _pace(tcp: Any, path: Path) -> float:
    """Seconds from one segment to the next."""
    if path.transport == BBR:
        gain = STARTUP_GAIN if tcp.threshold == math.inf else CRUISING_GAIN
        return max(PROBING * path.segment_time, 1 / (gain * tcp.delivery_rate))
    return path.segment_time


@kernel
def _flight_time(segments: float, path: Path) -> float:
    """From a flight's first segment to the next one's."""
    if path.transport == BBR:
        return max(path.round_trip + path.segment_time, segments * PROBING * path.segment_time)
    ack_delay = ACK_DELAY * path.round_trip * path.two_way
    return max(path.round_trip + path.segment_time, segments * path.segment_time + ack_delay)


@kernel
def _room(tcp: Any, path: Path) -> float:
    """The segments that can be sent now before the bottleneck's queue overflows."""
    if path.transport == BBR or not path.segment_time:
        return math.inf
    queue = max(max(path.round_trip, LEAST_QUEUE) / path.segment_time, INITIAL_WINDOW / 2)
    if not (tcp.clocked or tcp.in_flight):  # The whole window leaves at once.
        return queue + 1
    room = queue + path.round_trip / path.segment_time
    return room * (1 - (1 - TWO_WAY_ROOM) * path.two_way) + 1


@kernel
def _noticing(tcp: Any, path: Path, count: float, lost: float, is_last: bool) -> float:
    """How long a loss goes unnoticed: until a timeout, a probe, or later segments' answers."""
    if lost == count + tcp.in_flight:
        return path.round_trip + LEAST_TIMEOUT
    return path.round_trip * (2.0 if is_last else 1.1)


@kernel
def _note_random_loss(tcp: Any, path: Path, position: float, count: float) -> None:
    """Slow start goes on for the segments ahead of the lost one."""
    if path.transport == CUBIC and not tcp.lost and tcp.window < tcp.threshold:
        grown = min(tcp.window + tcp.in_flight + position, 2 * (tcp.in_flight + count))
        tcp.window = min(tcp.threshold, max(tcp.window, grown))


@kernel
def _resume(tcp: Any, path: Path, segments: float, now: float) -> float:
    """When a new message can begin. After a pause CUBIC halves its window for every timeout."""
    if not tcp.in_flight:
        return now
    is_over = now >= tcp.flight_start + _flight_time(tcp.in_flight, path)
    if not is_over and tcp.in_flight < _window(tcp, path):
        return now
    queueing = min(min(segments, tcp.window) * path.segment_time, path.round_trip) / 2
    now = max(now, _end_flight(tcp, path, not is_over))
    idle, timeout = now - tcp.last_sent, path.round_trip + queueing + LEAST_TIMEOUT
    if path.transport == CUBIC and idle > path.round_trip:
        tcp.epoch = min(tcp.epoch + idle, now) if tcp.epoch < math.inf else math.inf
        if idle > timeout:
            tcp.threshold = max(tcp.threshold, 0.75 * tcp.window)
            halved = np.floor(tcp.window * 0.5 ** np.floor(idle / timeout))
            tcp.window = max(halved, min(tcp.window, INITIAL_WINDOW))
    return now


@kernel
def _end_flight(tcp: Any, path: Path, awaited: bool) -> float:
    """Take the flight's acknowledgements. Gives the time at which the next may begin."""
    end = tcp.flight_start + _flight_time(tcp.in_flight, path)
    if tcp.lost:  # The send buffer holds all that follows a hole, until that is filled.
        end = max(end, tcp.flight_start + 2 * path.round_trip * tcp.in_flight / path.most_in_flight)
    if path.transport == BBR:
        _follow_delivery_rate(tcp, path, awaited)
    elif tcp.lost:
        _back_off(tcp)
    elif tcp.window < tcp.threshold:
        _slow_start(tcp, path)
    elif (tcp.clocked or tcp.in_flight >= np.floor(tcp.window)) and (
        tcp.window <= path.most_in_flight
    ):
        _avoid_congestion(tcp, path, end)
    tcp.in_flight, tcp.lost, tcp.clocked = 0.0, False, awaited
    return end


@kernel
def _back_off(tcp: Any) -> None:
    # Fast convergence: a connection that fell short of its last peak aims lower still.
    tcp.peak = tcp.window * (1 + BETA) / 2 if tcp.window < tcp.peak else tcp.window
    tcp.window = tcp.threshold = max(2.0, np.floor(BETA * np.floor(tcp.window)))
    tcp.epoch = math.inf


@kernel
def _slow_start(tcp: Any, path: Path) -> None:
    """A segment more for each one acknowledged, up to twice what the sender had in flight."""
    before, most = tcp.window, 2 * (path.most_in_flight if tcp.clocked else tcp.in_flight)
    tcp.window = min(max(before, min(before + tcp.in_flight, most)), tcp.threshold)
    # HyStart ends the first one: at half a full path if acknowledgements come in close trains.
    full = max(path.round_trip, LEAST_QUEUE) / path.segment_time
    sign = full / 2 if path.segment_time < 1e-3 else full
    if tcp.threshold == math.inf and tcp.in_flight > sign and tcp.window >= 16:
        tcp.window = tcp.threshold = min(tcp.window, max(before, 2 * sign, 16.0))


@kernel
def _avoid_congestion(tcp: Any, path: Path, now: float) -> None:
    """W(t) = peak + C (t - climb)^3, aimed at a round trip ahead and rounded up."""
    window = tcp.window
    if tcp.epoch == math.inf:  # It began with the recovery, and that round trip added nothing.
        tcp.epoch, tcp.reno = now - 2 * path.round_trip, window - 1
        tcp.climb = (max(tcp.peak - window, 0.0) / C) ** (1 / 3)
        tcp.peak = max(tcp.peak, window) if tcp.peak else 0.0
    tcp.reno += RENO_GROWTH * tcp.in_flight / np.floor(window)
    if tcp.peak:
        cubic = tcp.peak + C * (now + path.round_trip - tcp.epoch - tcp.climb) ** 3 + 0.7
    else:  # With no loss so far, it gains 5% a round trip.
        cubic = 1.05 * window
    tcp.window = min(max(cubic, tcp.reno, window), window + tcp.in_flight / 2)


@kernel
def _follow_delivery_rate(tcp: Any, path: Path, awaited: bool) -> None:
    """BBR's window heeds no loss or pause. A short message shows it less than the path can take."""
    if awaited:
        interval = _flight_time(tcp.in_flight, path)
    else:
        sending = min(tcp.in_flight * _pace(tcp, path), tcp.last_sent - tcp.flight_start)
        interval = path.round_trip + sending
    rate = max(tcp.delivery_rate, tcp.in_flight / interval)
    if tcp.lost and awaited and rate < CRUISING_GAIN * tcp.delivery_rate:
        tcp.threshold = tcp.window  # It takes the path for full, and leaves its start-up.
    tcp.delivery_rate = min(rate, 1 / path.segment_time)
    aim = max(STARTUP_GAIN * tcp.delivery_rate * path.round_trip, INITIAL_WINDOW)
    tcp.window = min(tcp.window + tcp.in_flight, aim)


@kernel
def _uneventful_flights(tcp: Any, path: Path, before: float, segments: float) -> float:
    """How many full flights can be skipped, since the window would barely change in them."""
    window = _window(tcp, path)
    flights = np.floor(segments / window)
    if window > _room(tcp, path):
        return 0.0
    if tcp.window > path.most_in_flight or (path.transport == BBR and tcp.window <= before):
        return flights
    return min(flights, np.floor(_STRIDE * window / max(tcp.window - before, RENO_GROWTH)))
