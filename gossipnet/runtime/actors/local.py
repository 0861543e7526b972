"""Workers on this machine. They talk through sockets in a folder that only this user can enter."""

import contextlib
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from typing import Any

import numpy as np
import zmq

from gossipnet.errors import RunError
from gossipnet.limits import cores, raise_descriptor_limit, require_memory
from gossipnet.problems.shards import Shards
from gossipnet.runtime.actors import protocol
from gossipnet.runtime.actors.child import Child, fate
from gossipnet.runtime.actors.protocol import Member
from gossipnet.runtime.actors.transport import Sockets
from gossipnet.runtime.actors.worker import NOBODY, Worker
from gossipnet.runtime.reports import split
from gossipnet.runtime.spec import Job, Setting, gradient_seconds

_INPROC = "inproc://coordinator"
_TORCH = ("torch", "torch._dynamo")
"""Optimizers and tracing import the second, which would cost each worker 100 MiB."""
_WORKER_BYTES = 40 * 2**20
_LAUNCH_SECONDS = 1.0
_BARRIER_SECONDS = 100e-6


def fastest_worker_count(setting: Setting, job: Job, rounds: int) -> int:
    """More processes share the work, but must start, and messages between them cost more."""
    if job.asynchronous:  # Few of its events fall close enough together to be shared out.
        return 1
    width = Shards(*setting.problem["rows"]).width if "rows" in setting.problem else 0
    graph = setting.topology.backbone
    phases = job.build_algorithm().workload().phases
    messages = len(setting.topology.graph(0).senders) - setting.n
    gossip = setting.n * (4e-6 + 5e-9 * width) + messages * (1e-6 + 1e-9 * width)
    computing = setting.n * gradient_seconds(setting, job)

    def seconds(workers: int) -> float:
        homes = np.repeat(np.arange(workers), [len(part) for part in split(setting.n, workers)])
        crossing = messages * (homes[graph.senders] != homes[graph.receivers])[graph.is_link].mean()
        per_phase = (gossip + crossing * (15e-6 + 6e-9 * width)) / workers + _BARRIER_SECONDS
        return rounds * (phases * per_phase + computing / workers) + _LAUNCH_SECONDS

    most = min(cores(), setting.n)
    times = {1: rounds * (phases * gossip + computing)}
    count = 1
    while count < most:
        count = min(2 * count, most)
        times[count] = seconds(count)
    return min(times, key=times.__getitem__)


def check_limits(setting: Setting, workers: int) -> None:
    workers = min(workers, setting.n)
    require_memory(workers * _WORKER_BYTES, f"{workers:,} workers")
    needed = max(protocol.descriptors(setting, agents) for agents in split(setting.n, workers))
    purpose = f"{setting.n:,} actors in {workers:,} worker{'s' * (workers > 1)}"
    raise_descriptor_limit(needed + workers, purpose)


class LocalPlacement:
    """`workers` processes, or as many as are fastest. With `in_thread`, one is a thread here."""

    def __init__(
        self, workers: int | None, in_thread: bool, handed: bytes = b"", rounds: int = 0
    ) -> None:
        """`rounds` is the size of the whole study, for the default worker count."""
        self.sockets = Sockets()
        self._workers = workers
        self._handed = handed
        self._rounds = rounds
        self._in_thread = in_thread
        self._thread: threading.Thread | None = None
        self._folder: str | None = None
        self._launcher: Child | None = None
        self._ordered = 0
        self._running: set[int] = set()
        self._fates: dict[int, str] = {}

    def listen(self, control: Any) -> None:
        self._control = control
        self.sockets.bind(control, _INPROC)

    def wanted(self, setting: Setting, job: Job) -> int:
        self._dtype = setting.problem["settings"]["dtype"]
        return min(setting.n, self._workers or fastest_worker_count(setting, job, self._rounds))

    def provide(self, count: int) -> int:
        self._read_reports()
        if missing := max(0, count - self._in_thread - self._ordered - len(self._running)):
            self._order(missing)
        if self._in_thread and not (self._thread and self._thread.is_alive()):
            control = self.sockets.make(zmq.DEALER, server=False)
            control.connect(_INPROC)
            self._worker = Worker(self.sockets, control, None)
            self._thread = threading.Thread(target=self._worker.run, daemon=True)
            self._thread.start()
        if self._in_thread and self._folder:
            self._worker.place = f"ipc://{self._folder}"
        return missing

    def _order(self, count: int) -> None:
        if self._folder is None:
            # A socket's path holds about 100 bytes, which a long TMPDIR would use up.
            short = len(os.fsencode(tempfile.gettempdir())) < 60
            try:
                self._folder = tempfile.mkdtemp(prefix="gossipnet-", dir=None if short else "/tmp")
                self.sockets.bind(self._control, f"ipc://{self._folder}/coordinator")
            except (OSError, zmq.ZMQError) as error:
                raise RunError(f"cannot make the local workers' sockets: {error}") from None
        self._ordered += count
        with contextlib.suppress(ConnectionError):  # The next report says that it died.
            if self._launcher is None:
                self._launcher = Child("gossipnet.runtime.actors.launcher", self._folder)
                packages = ("gossipnet.algorithms", "gossipnet.problems")
                modules = [name for name in list(sys.modules) if name.startswith(packages)]
                modules += _TORCH if "gossipnet.problems.neural.learner" in modules else ()
                self._launcher.send(self._handed, modules, self._dtype)
            self._launcher.send(count)

    def _read_reports(self) -> None:
        while self._launcher and self._launcher.poll():
            try:
                pid, *end = self._launcher.receive()
            except (EOFError, ConnectionError):
                reason = f"ended with its launcher, which {fate(self._launcher.end(patience=1))}"
                self._fates |= dict.fromkeys(self._running, reason)
                self._launcher = None
                self._ordered = 0
                self._running.clear()
                return
            if not end:
                self._ordered -= 1
                self._running.add(pid)
            elif pid in self._running:
                self._running.remove(pid)
                code, agent = end
                culprit = "" if agent == NOBODY else f" while running agent {agent}"
                self._fates[pid] = fate(code) + culprit

    def discard(self, member: Member) -> str:
        deadline = time.monotonic() + 1
        self._read_reports()
        while member.pid not in self._fates and time.monotonic() < deadline:
            time.sleep(0.01)
            self._read_reports()
        if member.pid in self._running:
            self._running.remove(member.pid)
            with contextlib.suppress(ProcessLookupError):
                os.kill(member.pid, signal.SIGKILL)
        return self._fates.pop(member.pid, "stopped answering")

    def close(self) -> None:
        if self._thread is not None:
            self._worker.dismissed = True
            self._thread.join(1)
        if self._launcher is not None:
            self._launcher.end(patience=2 if self._running else 0)
        if not (self._thread and self._thread.is_alive()):  # It may be deep in a computation.
            self.sockets.close()
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
