"""What this machine, or its container, can hold, and refusals of what it cannot."""

import contextlib
import math
import os
import platform
import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from gossipnet.errors import InputError

MAX_AGENTS = 1_000_000
MAX_LINKS = 50_000_000
MAX_RING_AGENTS = 4096
"""An all-reduce has twice the square of this in messages, and each is priced."""
MAX_HOPS = 50_000_000
MAX_PARAMETERS = 10**13
MAX_ROUNDS = 2**31 - 1
MAX_RUNS = 100_000
MAX_BATCH = 10**9
MAX_FRAME_BYTES = 2**30
ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
"""The environment of processes that share the cores among themselves."""
ARRAYS_PER_AGENT = 12
"""Model-sized arrays held at once by a typical method, with its messages and a checkpoint."""
ARRAYS_PER_LARGE_AGENT = 4
"""The same where checkpoints go straight to the disk: x, Adam's two moments and a message."""
GATHERED_PER_AGENT = 4
"""Those that a coordinator needs to evaluate and checkpoint an agent that lives elsewhere."""

_SHARED_MEMORY = "/dev/shm"
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def _cgroups(controller: str) -> Iterator[tuple[int, Path]]:
    """The version and folder of this process's control group, and of each one above it.

    A container may see only its own group, as the root; the other folders then do not exist.
    """
    try:
        memberships = _OWN_CGROUPS.read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                yield 2, _CGROUP_ROOT / group
            elif controller in controllers.split(","):
                yield 1, _CGROUP_ROOT / controller / group


def _memory() -> tuple[int, int]:
    """The bytes that this process may have in all, and those of them that are free."""
    machine = psutil.virtual_memory()
    total, free = machine.total, machine.available
    for version, group in _cgroups("memory"):
        file = group / ("memory.max" if version == 2 else "memory.limit_in_bytes")
        with contextlib.suppress(OSError, ValueError, KeyError):  # No limit, or "max".
            limit = int(file.read_text())
            total = min(total, limit)
            free = min(free, limit)
            # Not the group's whole usage, which counts cached files that would give way.
            usage = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
            free = min(free, limit - int(usage["anon" if version == 2 else "total_rss"]))
    return total, free


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    counts = [count or 1]
    for version, group in _cgroups("cpu"):
        files = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with contextlib.suppress(OSError, ValueError):  # No quota, or "max".
            text = " ".join((group / file).read_text() for file in files)
            quota, period = map(int, text.split())
            if quota > 0:
                counts.append(math.ceil(quota / period))
    return min(counts)


def require_memory(needed: float, purpose: str) -> None:
    """Refuse, before allocating it, more memory than this process may have."""
    total, _ = _memory()
    if needed > total:
        limited = total < psutil.virtual_memory().total
        holder = "this container or job is limited to" if limited else "this machine has"
        raise InputError(
            f"{purpose} needs about {needed / 2**30:,.1f} GiB of memory, "
            f"and {holder} {total / 2**30:,.1f} GiB"
        )


def agent_memory(agents: int, problem: Any) -> int:
    arrays = ARRAYS_PER_LARGE_AGENT if problem.is_large else ARRAYS_PER_AGENT
    return arrays * agents * problem.x0.nbytes


def require_agent_memory(agents: int, problem: Any, data_bytes: int = 0) -> None:
    """Refuse to hold this many agents of a `Problem` here."""
    purpose = f"running {agents:,} agents with {problem.x0.size:,} parameters on {platform.node()}"
    require_memory(agent_memory(agents, problem) + data_bytes, purpose)


def fitting_in_memory(each: float) -> int:
    _, free = _memory()
    return int(free // each)


def require_temporary_folder() -> None:
    """Workers' sockets, a pool's data and matplotlib need one."""
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        # A read-only container still has this one.
        if not os.access(_SHARED_MEMORY, os.W_OK):
            raise InputError("no temporary folder is writable: name one in TMPDIR") from None
        os.environ["TMPDIR"] = _SHARED_MEMORY


def raise_descriptor_limit(needed: int, purpose: str) -> None:
    """Allow this process all the open files that it may have, and refuse if that is too few."""
    allowed, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = max(needed, 10_240) if hard == resource.RLIM_INFINITY else hard
    if needed > most:
        raise InputError(
            f"{purpose} need about {needed:,} open files in one process, and the limit is "
            f"{most:,}: raise `ulimit -Hn`, use more workers, or use the vector runtime"
        )
    if allowed != resource.RLIM_INFINITY and allowed < most:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
