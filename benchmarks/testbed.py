"""Hosts as Linux network namespaces, joined by the links of wire.py. Needs root."""

import contextlib
import json
import secrets
import subprocess
import sys
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.wire import ETHERNET_BYTES

CONTROL = "10.77.0.254"
ROOT = Path(__file__).parents[1]


class Link(NamedTuple):
    """One direction. Its queue holds one round trip."""

    delay: float
    rate: float
    loss: float = 0.0


def data_address(host: int) -> str:
    return f"10.78.0.{host + 1}"


class Testbed:
    """Hosts 0..n-1, and host n with a bridge that carries control traffic, unshaped."""

    def __init__(self, n: int, stack: contextlib.ExitStack) -> None:
        self.n, self._stack = n, stack
        name = secrets.token_hex(3)
        self._names = [f"gossip{name}-{host}" for host in range(n + 1)]
        for host, name in enumerate(self._names):
            subprocess.run(["ip", "netns", "add", name], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", name])
            self._in(host, "sysctl -q net.ipv6.conf.default.disable_ipv6=1")
            self._in(host, "ip link set lo up")
        self._in(n, "ip link add control up type bridge")
        self._in(n, f"ip address add {CONTROL}/24 dev control")
        for host in range(n):
            self._in(host, f"ip link add control type veth peer port{host} netns {self._names[n]}")
            self._in(n, f"ip link set port{host} master control up")
            self._in(host, f"ip address add 10.77.0.{host + 1}/24 dev control")
            self._in(host, "ip link set control up")

    def _in(self, host: int, command: str) -> bytes:
        return subprocess.check_output(["ip", "netns", "exec", self._names[host], *command.split()])

    def start(self, host: int, *arguments: str, nice: int = -10, **options: Any) -> Any:
        """Python, on this host. It is ended with the testbed."""
        line = ["ip", "netns", "exec", self._names[host], "nice", f"-n{nice}", sys.executable]
        process = subprocess.Popen([*line, *arguments], **{"cwd": ROOT} | options)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def connect(self, link_of: Callable[[int, int], tuple[Hashable, Link]], control: str) -> None:
        """`link_of(source, target)` gives a link and its name. Pairs share those of one name."""
        hosts = range(self.n)
        links = dict(link_of(a, b) for a in hosts for b in hosts)
        numbers = [[list(links).index(link_of(a, b)[0]) for b in hosts] for a in hosts]
        plan = json.dumps([[f"data{host}" for host in hosts], numbers, list(links.values())])
        wire = self.start(self.n, "-m", "benchmarks.wire", plan, nice=-20, stdout=subprocess.PIPE)
        if not wire.stdout.readline():
            raise SystemExit("the wire did not start")
        for host in hosts:
            self._in(self.n, f"ip link set data{host} netns {self._names[host]}")
            self._in(host, f"ip address add {data_address(host)} dev data{host}")
            self._in(host, f"ip link set data{host} txqueuelen 10000 up")
            self._in(host, f"ip route add 10.78.0.0/24 dev data{host} congctl {control}")

    def bytes_sent(self) -> int:
        """The kernel's count over the hosts' data interfaces, as an Ethernet would carry it."""
        total = 0
        for host in range(self.n):
            (shown,) = json.loads(self._in(host, f"ip -s -j link show data{host}"))
            sent = shown["stats64"]["tx"]
            total += sent["bytes"] + ETHERNET_BYTES * sent["packets"]
        return total
