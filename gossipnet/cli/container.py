"""The `coordinator` and `worker` commands as docker-compose.yml starts them.

The coordinator writes a new secret into a shared volume and keeps it locked until its process
ends. So workers know which secret is current, and when they may exit: --exit-code-from stops
every container as soon as one exits, even while the report is being written.
"""

import atexit
import contextlib
import fcntl
import os
import secrets
import signal
import subprocess
import sys
import time
from pathlib import Path

from gossipnet.cli import main
from gossipnet.cli.commands import default_folder

_SECRET = Path("/run/gossipnet/secret")
_STUDY = Path("/study")
_RESULTS = Path("/results")
_IMAGE_USER = 1000
_START_SECONDS = 120


def _coordinate() -> None:
    fresh = _SECRET.with_suffix(".new")
    secret = secrets.token_hex(32)
    held = os.open(fresh, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    os.write(held, secret.encode())
    os.fchown(held, _IMAGE_USER, _IMAGE_USER)
    fcntl.flock(held, fcntl.LOCK_EX)
    fresh.replace(_SECRET)
    os.environ["GOSSIPNET_SECRET"] = secret

    owners = [(found.st_uid, found.st_gid) for found in (_RESULTS.stat(), _STUDY.stat())]
    owner = next((owner for owner in owners if owner[0]), (_IMAGE_USER, _IMAGE_USER))
    if not any(_RESULTS.iterdir()):
        os.chown(_RESULTS, *owner)
    if not any(argument.startswith("--out") for argument in sys.argv):
        os.chdir(_RESULTS.parent)
        folder = default_folder(Path(sys.argv[2]).stem, "--resume" in sys.argv).resolve()
        os.chown(folder, *owner)
        sys.argv += ["--out", str(folder)]
        atexit.register(_remove_if_empty, folder)
    os.setgroups([])
    os.setgid(owner[1])
    os.setuid(owner[0])
    os.chdir(_STUDY)
    main()


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _coordinator_runs() -> bool:
    try:
        with _SECRET.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _keep_a_worker() -> None:
    """One that dies is replaced."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    deadline = time.monotonic() + _START_SECONDS
    worker = None
    while not _coordinator_runs():
        if time.monotonic() > deadline:
            sys.exit(f"gossipnet: no coordinator started within {_START_SECONDS} s")
        time.sleep(0.1)
    while _coordinator_runs():
        if worker is None or worker.poll():
            worker = subprocess.Popen(["gossipnet", *sys.argv[1:], "--secret-file", _SECRET])
        time.sleep(0.5)
    time.sleep(3)  # Compose must see the coordinator's exit first.


if __name__ == "__main__":
    if sys.argv[1] == "coordinator":
        _coordinate()
    else:
        _keep_a_worker()
