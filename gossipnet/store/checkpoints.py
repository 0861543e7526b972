"""What a checkpoint holds for its reader, and checkpoints on their way to the disk."""

import itertools
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet import packing
from gossipnet.agent import Array
from gossipnet.problems.spread import mean_of
from gossipnet.store import files
from gossipnet.store.records import Checkpoint
from gossipnet.store.state_files import StateFile

GROUP_SECONDS = 0.5
_THREADS = 16


def state_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """The agents' state by name: an array with a row per agent, or else a list of their values."""
    blocks = [block["state"] for block in checkpoint.snapshot]
    state: dict[str, Any] = {}
    for name in dict.fromkeys(name for block in blocks for name in block):
        values = [block.get(name) for block in blocks]
        shapes = {np.shape(value)[1:] if np.ndim(value) else None for value in values}
        if shapes == {None}:
            state[name] = values[0] if len(set(map(repr, values))) == 1 else values
        else:
            state[name] = np.concatenate(values) if len(shapes) == 1 else values
    server = next(iter(checkpoint.snapshot)).get("server") or {"state": {}}
    return state | {f"server.{name}": value for name, value in server["state"].items()}


def models_of(checkpoint: Checkpoint) -> dict[str, Array]:
    """The content of the run's model file. A server's model stands for every agent."""
    state = state_of(checkpoint)
    x = np.broadcast_to(state.get("server.x", state["x"]), state["x"].shape).copy()
    with np.errstate(all="ignore"):
        models = {"mean": np.delete(x, checkpoint.left_out, 0).mean(0), "x": x}
    return models | {name: state[name] for name in checkpoint.outputs if name in state}


def write_models(path: Path, checkpoint: Checkpoint, durable: bool) -> None:
    with packing.replacing(path, durable) as file:
        if isinstance(checkpoint.snapshot, StateFile):
            checkpoint.snapshot.write_models(file, checkpoint.outputs, checkpoint.left_out)
        else:
            np.savez(file, **models_of(checkpoint))  # type: ignore[arg-type]


def mean_model(checkpoint: Checkpoint) -> Array:
    """The x that the run is judged by, followed by any statistics."""

    def rows(holder: Any) -> Array:
        x = holder["state"]["x"]
        return np.hstack([x, holder.get("statistics", x[:, :0])])

    if server := next(iter(checkpoint.snapshot)).get("server"):
        return rows(server)[0]
    every = itertools.chain.from_iterable(map(rows, checkpoint.snapshot))
    return mean_of(every, checkpoint.left_out)


def read_checkpoint(folder: Path, run: str) -> Checkpoint:
    saved = files.read_record(files.checkpoint_path(folder, run), Checkpoint)
    if saved.state_file:
        saved.snapshot = StateFile(files.state_path(folder, run, saved.round), *saved.state_file)
    return saved


class CheckpointQueue:
    """Those of short runs are written in groups, so that they wait for the disk together."""

    def __init__(self, folder: Path, durable: bool) -> None:
        self._folder, self._durable = folder, durable
        self._waiting: dict[str, Checkpoint] = {}
        self._due = 0.0

    def get(self, run: str) -> Checkpoint | None:
        if run in self._waiting:
            return self._waiting[run]
        path = files.checkpoint_path(self._folder, run)
        return read_checkpoint(self._folder, run) if path.exists() else None

    def put(self, run: str, checkpoint: Checkpoint) -> None:
        """The rows and trace that it covers must have been written."""
        if isinstance(state := checkpoint.snapshot, StateFile):
            checkpoint.state_file = [state.nbytes, state.agents]
        self._waiting[run] = checkpoint

    def write(self, now: bool) -> None:
        if not self._waiting or not (now or time.monotonic() > self._due):
            return
        if self._durable:
            places = (files.rows_path, files.trace_path)
            self._each(
                files.sync, [at(self._folder, run) for run in self._waiting for at in places]
            )
        self._each(self._write_one, self._waiting)
        self._waiting = {}
        self._due = time.monotonic() + GROUP_SECONDS

    def _each(self, action: Callable[[Any], None], items: Iterable[Any]) -> None:
        with ThreadPoolExecutor(_THREADS if self._durable else 1) as threads:
            list(threads.map(action, items))

    def _write_one(self, run: str) -> None:
        checkpoint = self._waiting[run]
        if checkpoint.status != "running":
            write_models(files.model_path(self._folder, run), checkpoint, self._durable)
        stored = checkpoint.model_copy(update={"snapshot": None} if checkpoint.state_file else {})
        files.write_record(files.checkpoint_path(self._folder, run), stored, self._durable)
        if checkpoint.state_file:
            own = checkpoint.snapshot.path
            for path in own.parent.glob(files.state_path(self._folder, run, "*").name):
                if path != own:
                    path.unlink()
