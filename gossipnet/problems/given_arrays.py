"""Arrays that a [problem] table gives: in the scenario itself, from Python, or in a file."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet import draws
from gossipnet.agent import Array
from gossipnet.errors import InputError
from gossipnet.tables import Table


class Spread(Table):
    spread: float
    """The root of an agent's expected squared distance from the usual start."""


def read_array(given: Any, key: str, folder: Path) -> Array:
    """A file is .npy, or .npz with an array that is named as the key or is its only one."""
    try:
        if isinstance(given, str | Path):
            given = _load(folder / Path(given).expanduser(), key)
        if np.iscomplexobj(given):
            raise ValueError("its numbers are complex")
        array = np.array(given, float)
    except OSError as error:
        raise InputError(f"problem.{key}: {error.filename}: {error.strerror}") from None
    except Exception as error:  # A damaged archive fails in many ways.
        raise InputError(f"problem.{key}: needs numbers, or a .npy or .npz file: {error}") from None
    if not (array.size and np.isfinite(array).all()):
        raise InputError(f"problem.{key}: needs finite numbers")
    return array


def _load(path: Path, key: str) -> Any:
    if path.suffix.lower() not in (".npy", ".npz"):
        raise ValueError(f"{path.name} is neither")
    loaded = np.load(path, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return loaded
    with loaded:
        if key not in loaded and len(loaded.files) != 1:
            raise ValueError(f"{path.name} has {', '.join(loaded.files)}, and no {key}")
        return loaded[key if key in loaded else loaded.files[0]]


def described(array: Array) -> Any:
    """For the record, by which resuming notices a change."""
    if array.size <= 10:
        return array.tolist()
    return f"shape {array.shape}, checksum {hashlib.sha256(array.tobytes()).hexdigest()[:16]}"


def starts_of(start: Any, x0: Array, n: int, seed: int) -> Array:
    """Shape (1, d) if all agents have the same, and else (n, d)."""
    d = x0.size
    if isinstance(start, dict):
        offsets = draws.normal(draws.stream(seed, 0, "start"), np.arange(n), 0, d)
        return x0 + start["spread"] / np.sqrt(d) * offsets
    if start.shape not in ((), (d,), (n, d)):
        raise InputError(
            f"problem.start: is a number, or has shape ({d},) or ({n}, {d}), not {start.shape}"
        )
    return np.broadcast_to(start, (n if start.ndim == 2 else 1, d))
