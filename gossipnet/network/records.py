"""The meter's state, as arrays of records that its kernels change in place."""

from typing import Any, NamedTuple

import numpy as np

from gossipnet.kernels import cached_njit

entry_point = cached_njit(nogil=True, error_model="numpy")
_INNER: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True}
_INNER["no_cfunc_wrapper"] = True
allocating_kernel = cached_njit(_nrt=True, **_INNER)
"""Quicker to compile, since only other kernels can call it."""
kernel = cached_njit(_nrt=False, forceinline=True, **_INNER)
"""Likewise, and without reference counts, which would cost more than a small message does."""


def record(*names: str) -> np.dtype:
    return np.dtype([(name, np.float64) for name in names], align=True)


TRAFFIC = ("messages", "payload_bytes", "network_bytes", "dropped", "late", "latency_sum")
SPLIT = ("samples", "compute_s", "transfer_s", "wait_s")
LINE = ("latency", "jitter", "bandwidth", "packet_loss", "round_trip", "price")
"""What a directed pair's whole path amounts to. The price is per byte."""
LINK = record(*LINE, "free_at", "last_arrival", *TRAFFIC)
NODE = record(
    *("uplink", "downlink", "compute", "now", "ready_at", "round_start", "uplink_free_at"),
    *("downlink_free_at", "was_late", *SPLIT, "phase_start", "limit", "behind", "busy"),
    *("overlapping", "resume_at", "pending"),
)
"""Under a deadline the others count a node's phase from `phase_start`, and wait until its `limit`.
A node that computes beyond that is `behind` for the rest of the round, and `busy` in later ones.

While it is `overlapping`, `now` follows its messages, and its own clock stays at `resume_at`.
Those messages have arrived by `pending`."""
ROUND = record("end", "latency_max", "cost", *TRAFFIC, *SPLIT)
_FLIGHT = ("payload", "bits", "forward_bits", "two_way", "rate", "start", "delay", "finish")
FLIGHT = np.dtype(
    [*record(*_FLIGHT, "crowd", "is_alike", "late", "limit").descr, ("key", np.uint64)], align=True
)
"""A message. Its `bits` are all that it costs, and `forward_bits` those that load its path.
It is `two_way` for the share of its time in which data comes the other way.
The `crowd` is how many times its rate was cut by sharing."""


class Rules(NamedTuple):
    global_barrier: bool
    transport: int
    window_bytes: float
    deadline: float
    slowdown: float
    slow_probability: float
    link_stream: int
    straggler_stream: int
