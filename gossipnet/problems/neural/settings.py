"""torch's process-wide settings, set so that every runtime computes the same bits."""

import random
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from gossipnet.errors import InputError

_DRAWING = threading.RLock()

# torch warns, once in a process, that it could write to a read-only array. Here it never does.
with warnings.catch_warnings(action="ignore"):
    torch.from_numpy(np.broadcast_to(np.zeros(1), 2))


@contextmanager
def one_thread() -> Iterator[None]:
    """A change empties torch's caches, so it pays to stand around many calls."""
    threads = torch.get_num_threads()
    if threads == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Known draws from torch, numpy and `random`, for one thread. The caller's come back after."""
    with _DRAWING:
        states = torch.get_rng_state(), np.random.get_state(), random.getstate()
        # Seeding every kind of device takes a hundred times as long.
        (torch.default_generator if device == "cpu" else torch).manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        try:
            yield
        finally:
            torch.set_rng_state(states[0])
            np.random.set_state(states[1])
            random.setstate(states[2])


def next_draws() -> tuple[Any, ...]:
    """After the same seed, these are other numbers if anything has been drawn."""
    return torch.rand(2).tolist(), np.random.random(), random.random()


def require_device(device: str) -> None:
    try:
        torch.ones(1, device=device).cpu()
    except Exception as error:  # Its type depends on the device, and on how torch was built.
        raise InputError(f"problem.device: {device} cannot be used: {error!s:.200}") from None
