"""Runs side by side. A task advances one run from its checkpoint to a later one."""

import contextlib
import mmap
import os
import queue
import sys
import tempfile
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import psutil

from gossipnet import packing
from gossipnet.errors import InputError, RunError
from gossipnet.limits import require_agent_memory
from gossipnet.problems import build_problem
from gossipnet.problems.base import Plain, Problem
from gossipnet.runtime.actors import protocol
from gossipnet.runtime.actors.child import Child, accept_handed, fate, line_to_parent
from gossipnet.runtime.spec import Engine, Job, Setting
from gossipnet.runtime.vector import VectorEngine
from gossipnet.store.records import Checkpoint, Progress
from gossipnet.study.run import Run, RunSettings

SLICE_SECONDS = 3.0
ISOLATED = "isolated actors"
"""A runtime whose worker is a process of its own, so that a crash is traced to agent and round."""
_BUILT: dict[object, tuple[Setting, Problem]] = {}
_ENGINES: dict[str, Engine] = {}
"""These two keep what this process used last."""


class Pool(Protocol):
    appetite: int
    """How many tasks it should hold at once."""

    def submit(self, setting: Setting, request: bytes) -> Future[bytes]:
        """Have `advance_slice` called somewhere. The future fails if that process dies."""

    def close(self) -> None: ...


def make_request(
    runtime: str, job: Job, settings: RunSettings, checkpoint: Checkpoint | None, software: Plain
) -> bytes:
    if checkpoint and checkpoint.state_file:
        held = {"snapshot": list(checkpoint.snapshot), "state_file": None}
        checkpoint = checkpoint.model_copy(update=held)
    saved = checkpoint and checkpoint.model_dump()
    return packing.dumps([runtime, job, settings, saved, software, SLICE_SECONDS])


def read_answer(answer: bytes) -> Progress:
    fields = packing.loads(answer)
    if "bad_input" in fields:
        raise InputError(fields["bad_input"])
    if "unreadable" in fields:
        raise RunError(f"a run's process cannot read its orders: {fields['unreadable']}")
    return Progress(**fields)


def _engine(runtime: str, handed: bytes) -> Engine:
    """One that keeps to one core."""
    if runtime == "vector":
        return VectorEngine()
    from gossipnet.runtime.actors.coordinator import Coordinator
    from gossipnet.runtime.actors.local import LocalPlacement

    return Coordinator(LocalPlacement(1, runtime != ISOLATED, handed))


def advance_slice(key: object, packed_setting: Any, request: bytes, handed: bytes) -> bytes:
    """`key` stands for the setting, which is unpacked only when it changes."""
    try:
        return packing.dumps(_advance(key, packed_setting, request, handed).model_dump())
    except InputError as error:
        return packing.dumps({"bad_input": str(error)})
    except packing.Malformed as error:
        return packing.dumps({"unreadable": str(error)})


def _advance(key: object, packed_setting: Any, request: bytes, handed: bytes) -> Progress:
    runtime, job, settings, saved, software, seconds = packing.loads(request)
    engine = _ENGINES.pop(runtime, None) or _engine(runtime, handed)
    try:
        protocol.require_same(software)
        if key not in _BUILT:
            _BUILT.clear()
            setting = Setting.from_plain(packing.loads(packed_setting))
            _BUILT[key] = setting, build_problem(setting.problem)
        setting, problem = _BUILT[key]
        require_agent_memory(setting.n, problem)
        checkpoint = saved and Checkpoint(**saved)
        run = Run(setting, problem, Job(*job), RunSettings.from_plain(settings), engine, checkpoint)
        return run.advance(seconds + len(request) / 2e7, pausing=True)
    finally:
        if runtime == ISOLATED:
            engine.close()
        else:
            _ENGINES[runtime] = engine


class LocalPool:
    """Processes of this machine. They map one copy of the data from a file without a name.

    multiprocessing's pools would need a `__main__` guard in users' scripts, and never notice a
    process that is stopped.
    """

    def __init__(self, size: int, handed: bytes, timeout: float) -> None:
        self.appetite = size + 1  # One waits, so that no process idles while results are written.
        self._handed = handed
        self._timeout = timeout
        self._data = tempfile.TemporaryFile()  # noqa: SIM115
        self._places: dict[Setting, tuple[int, int]] = {}
        self._callers = ThreadPoolExecutor(size)
        self._closed = False
        self._idle: queue.SimpleQueue[Child] = queue.SimpleQueue()

    def submit(self, setting: Setting, request: bytes) -> Future[bytes]:
        if setting not in self._places:
            start = self._data.tell()
            try:
                self._data.writelines(packing.pieces(setting.to_plain()))
                self._data.flush()
            except OSError as error:
                folder = tempfile.gettempdir()
                raise RunError(f"cannot write to {folder}: {error.strerror}") from None
            self._places[setting] = start, self._data.tell()
        return self._callers.submit(self._call, self._places[setting], request)

    def _call(self, place: tuple[int, int], request: bytes) -> bytes:
        try:
            child = self._idle.get_nowait()
            is_new = False
        except queue.Empty:
            data = self._data.fileno()
            child = Child(__name__, f"{os.getpid()},{data}", (data,))
            is_new = True
        answered = threading.Event()
        threading.Thread(target=self._watch, args=(child, answered), daemon=True).start()
        try:
            if is_new:
                child.send(self._handed)
            child.send(place, request)
            (answer,) = child.receive()
        except (EOFError, OSError):
            raise RunError(f"it {fate(child.end(patience=1))}") from None
        finally:
            answered.set()
        self._idle.put(child)
        return answer

    def _watch(self, child: Child, answered: threading.Event) -> None:
        """Kill a busy process when the pool closes, or when it has been stopped for too long."""
        stopped_for = 0.0
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(child.process.pid)
            while not answered.wait(0.1):
                stopped_for = stopped_for + 0.1 if process.status() == psutil.STATUS_STOPPED else 0
                if self._closed or stopped_for > self._timeout:
                    process.kill()

    def close(self) -> None:
        self._closed = True
        self._callers.shutdown(cancel_futures=True)
        while not self._idle.empty():
            self._idle.get().end()
        with contextlib.suppress(OSError):  # A full disk has been reported already.
            self._data.close()


def _exit_when_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(1)


def _serve() -> None:
    line = line_to_parent()
    parent, data = map(int, sys.argv[1].split(","))
    threading.Thread(target=_exit_when_orphaned, args=(parent,), daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        (handed,) = line.receive()
        accept_handed(handed)
        while True:
            (start, stop), request = line.receive()
            mapped = memoryview(mmap.mmap(data, stop, access=mmap.ACCESS_READ))
            line.send(advance_slice(start, mapped[start:], request, handed))
    os._exit(0)


if __name__ == "__main__":
    _serve()
