"""A helper process on this machine, and the pipe to its parent."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe
from typing import Any

from gossipnet import packing, plugins
from gossipnet.limits import ONE_THREAD
from gossipnet.streams import shield


class Line:
    """Raises EOFError or ConnectionError when the other end is gone."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def send(self, *message: Any) -> None:
        self._pipe.send_bytes(packing.dumps(message))

    def poll(self, seconds: float = 0) -> bool:
        return self._pipe.poll(seconds)

    def receive(self) -> Any:
        return packing.loads(self._pipe.recv_bytes())

    def close(self) -> None:
        self._pipe.close()


class Child(Line):
    def __init__(self, module: str, argument: str, shared: tuple[int, ...] = ()) -> None:
        """Run `module` with `argument` as sys.argv[1], and the `shared` descriptors open."""
        ours, theirs = Pipe()
        super().__init__(ours)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, argument, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), *shared),
                env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is the parent's to handle.
            )

    def end(self, patience: float = 0) -> int:
        """End it and its own children. Gives its exit code."""
        self.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        if self.process.returncode != 0:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        return self.process.wait()


def line_to_parent() -> Line:
    shield("stdout")
    shield("stderr")
    return Line(Connection(int(sys.argv[2])))


def accept_handed(handed: bytes) -> None:
    """The one pickle in gossipnet: a script's own classes, from the parent over its pipe."""
    plugins.HANDED.update(pickle.loads(handed) if handed else {})


def fate(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"
