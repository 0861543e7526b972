"""Workers that Ray places. They join and gossip over ZeroMQ like any others."""

import contextlib
import logging
import math
import os
import platform
import secrets
import socket
from typing import Any

from gossipnet.errors import InputError
from gossipnet.runtime.actors.protocol import Member
from gossipnet.runtime.actors.remote import RemotePlacement, host_and_port
from gossipnet.runtime.actors.worker import work

_CONNECT_SECONDS = 5


def connect(address: str) -> None:
    """Join a cluster, or for "local" start one. A connection that exists is kept."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs gossipnet[ray]: in a clone, pip install '.[ray]'") from None
    if ray.is_initialized():
        return
    try:
        if address not in ("auto", "local"):  # Ray itself would retry for minutes.
            socket.create_connection(host_and_port(address), _CONNECT_SECONDS).close()
        ray.init(address, include_dashboard=False, logging_level=logging.ERROR)
    except (OSError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot join a Ray cluster at {address}: {error}") from None


def cluster_cpus() -> int:
    import ray

    if not (cpus := int(ray.cluster_resources().get("CPU", 0))):
        raise InputError("the Ray cluster has no CPUs")
    return cpus


class _Host:
    def member(self) -> Member:
        return Member(platform.node(), os.getpid())

    def serve(self, address: str, secret: str, timeout: float) -> None:
        import ray

        work(address, secret, ray.util.get_node_ip_address(), timeout=timeout)


class RayPlacement(RemotePlacement):
    """`workers` Ray actors spread over the nodes, or one for each CPU."""

    def __init__(self, workers: int | None, timeout: float) -> None:
        import ray

        self._ray = ray
        self._cpus = cluster_cpus()
        self._secret = secrets.token_hex(32)
        self._timeout = timeout
        super().__init__(workers or self._cpus, f"{ray.util.get_node_ip_address()}:0", self._secret)
        self._hosts: dict[Any, tuple[Any, Any]] = {}
        """By the call that lasts as long as the worker: its actor, and its future `Member`."""

    def provide(self, count: int) -> int:
        if calls := list(self._hosts):
            ended, _ = self._ray.wait(calls, num_returns=len(calls), timeout=0)
            for serving in ended:
                host, _ = self._hosts.pop(serving)
                self._ray.kill(host)
        missing = max(0, count - len(self._hosts))
        # A share of a CPU cannot span two CPUs, so it is one over a whole number.
        workers_per_cpu = math.ceil(count / self._cpus)
        share = math.floor(1000 / workers_per_cpu) / 1000  # Rounded down, so that all fit.
        for _ in range(missing):
            host = self._ray.remote(num_cpus=share, scheduling_strategy="SPREAD")(_Host).remote()
            member = host.member.remote()
            serving = host.serve.remote(self.address, self._secret, self._timeout)
            self._hosts[serving] = host, member
        return missing

    def discard(self, member: Member) -> str:
        for serving, (host, named) in list(self._hosts.items()):
            with contextlib.suppress(self._ray.exceptions.RayError):  # Not started, or dead.
                if self._ray.get(named, timeout=0.1) == member:
                    self._ray.kill(host)
                    del self._hosts[serving]
        return "disconnected"

    def close(self) -> None:
        for host, _ in self._hosts.values():
            self._ray.kill(host)
        super().close()
