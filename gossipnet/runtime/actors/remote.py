"""Workers that someone else starts, in containers or on other machines, and that join over TCP."""

import socket
import sys
from typing import Any

import zmq

from gossipnet.errors import InputError
from gossipnet.limits import raise_descriptor_limit
from gossipnet.runtime.actors.protocol import Member
from gossipnet.runtime.actors.transport import Sockets
from gossipnet.runtime.spec import Job, Setting


def host_and_port(given: str) -> tuple[str, int]:
    host, _, port = given.removeprefix("tcp://").rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"{given!r} is not an address of the form host:port")
    return host, int(port)


def _interface(host: str) -> str:
    """Debian maps a machine's own name to 127.0.1.1, but whoever gives it wants to be reached."""
    number = socket.gethostbyname(host)
    name = host.partition(".")[0]
    is_own_name = name == socket.gethostname().partition(".")[0] and name != "localhost"
    return "0.0.0.0" if is_own_name and number.startswith("127.") else number


class RemotePlacement:
    def __init__(self, workers: int, listen: str, secret: str) -> None:
        self._workers = workers
        self._host, self._port = host_and_port(listen)
        self._announced = False
        raise_descriptor_limit(workers + 64, f"{workers:,} workers")
        self.sockets = Sockets(secret)

    def listen(self, control: Any) -> None:
        try:
            number = _interface(self._host)
            self.address = self.sockets.bind(control, f"tcp://{number}:{self._port}")
        except (zmq.ZMQError, OSError) as error:
            reason = (error.strerror or str(error)).partition(" (addr=")[0]
            raise InputError(f"cannot listen on {self._host}:{self._port}: {reason}") from None

    def wanted(self, setting: Setting, job: Job) -> int:
        return min(self._workers, setting.n)

    def provide(self, count: int) -> int:
        """They come by themselves."""
        if not self._announced:
            self._announced = True
            place = self.address.removeprefix("tcp://")
            print(f"Waiting on {place} until {count} workers have joined", file=sys.stderr)
        return 0

    def discard(self, member: Member) -> str:
        print(f"Lost {member}", file=sys.stderr)
        self._announced = False
        return "disconnected"

    def close(self) -> None:
        self.sockets.close()
