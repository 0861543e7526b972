"""A process that imports everything once and forks a local worker whenever its parent asks.

Workers so start in milliseconds and share their memory. It reports [pid] for a start and
[pid, exit code, agent that was running] for an exit. When its parent is gone it ends the workers
and removes their folder.
"""

import contextlib
import gc
import math
import mmap
import os
import shutil
import signal
import sys
import traceback
from importlib import import_module
from typing import Any

from gossipnet.errors import RunError
from gossipnet.problems.linear import load_kernels
from gossipnet.runtime.actors.child import Line, accept_handed, line_to_parent
from gossipnet.runtime.actors.worker import NOBODY, work
from gossipnet.runtime.mixing import combiner


def _serve(parent: Line, folder: str, children: dict[int, Any]) -> None:
    handed, modules, dtype = parent.receive()
    accept_handed(handed)
    for module in modules:
        import_module(module)
    load_kernels(dtype)
    combiner(dtype)
    gc.freeze()  # A collection would write to the pages that the workers share.
    while True:
        if parent.poll(0.05):
            (count,) = parent.receive()
            for _ in range(count):
                running = memoryview(mmap.mmap(-1, 8)).cast("q")
                running[0] = NOBODY
                if not (pid := os.fork()):
                    _be_worker(parent, folder, running)
                children[pid] = running
                parent.send(pid)
        while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = ended
            parent.send(pid, os.waitstatus_to_exitcode(status), children.pop(pid)[0])


def _be_worker(parent: Line, folder: str, running: memoryview) -> None:
    status = 1
    try:
        parent.close()
        # No timeout: a coordinator that is suspended with Ctrl-Z will come back.
        work(f"ipc://{folder}/coordinator", timeout=math.inf, running=running)
        status = 0
    except RunError as error:
        print(f"gossipnet worker: {error}", file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def main() -> None:
    parent = line_to_parent()
    folder = sys.argv[1]
    children: dict[int, Any] = {}
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(parent, folder, children)
    for pid in children:
        os.kill(pid, signal.SIGKILL)
    for pid in children:
        os.waitpid(pid, 0)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
