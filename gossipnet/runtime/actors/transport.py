"""ZeroMQ sockets: their options, their encryption, and control messages in bounded frames."""

import hashlib
import os
from pathlib import Path
from typing import Any

import msgpack
import zmq
from zmq.utils import z85

from gossipnet import packing
from gossipnet.errors import InputError
from gossipnet.limits import MAX_FRAME_BYTES

MAX_CONTROL_FRAME = 2**20
MIN_SECRET_LENGTH = 16
SECRET_VARIABLE = "GOSSIPNET_SECRET"


def read_secret(path: Path | None) -> str:
    """The shared secret, from a file or else from the environment."""
    try:
        secret = (path.read_text() if path else os.environ.get(SECRET_VARIABLE, "")).strip()
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read the secret in {path}: {error}") from None
    if len(secret) < MIN_SECRET_LENGTH:
        raise InputError(
            f"a shared secret of at least {MIN_SECRET_LENGTH} characters is needed: "
            f"name a file with --secret-file or set {SECRET_VARIABLE}"
        )
    return secret


class Sockets:
    """A context whose sockets all use CURVE if there is a secret. TCP is refused without one.

    Everyone derives the same key pair from the secret, and the authenticator admits only its
    public key.
    """

    def __init__(self, secret: str | None = None) -> None:
        self.context: Any = zmq.Context()
        self.context.set(zmq.MAX_SOCKETS, self.context.get(zmq.SOCKET_LIMIT))
        self.secure = secret is not None
        self._authenticator: Any = None
        if secret is not None:
            from zmq.auth.thread import ThreadAuthenticator

            key = hashlib.scrypt(secret.encode(), salt=b"gossipnet", n=2**14, r=8, p=1, dklen=32)
            self._private = z85.encode(key)
            self._public = zmq.curve_public(self._private)
            self._authenticator = ThreadAuthenticator(self.context)
            self._authenticator.start()
            self._authenticator.configure_curve_callback("*", self)

    def callback(self, domain: str, key: bytes) -> bool:
        """The authenticator's question: may this client connect?"""
        return key == self._public

    def make(self, kind: int, server: bool, silence: float | None = None) -> Any:
        """A socket. With `silence`, it drops a peer that is quiet for that many seconds."""
        socket = self.context.socket(kind)
        # No high-water marks: barriers bound the queues, and a full one would drop or block.
        socket.sndhwm = socket.rcvhwm = 0
        socket.linger = 0
        socket.backlog = 4096
        socket.maxmsgsize = MAX_FRAME_BYTES + 1024
        if silence is not None:
            # libzmq's own thread answers these, so a long computation does not look like death.
            socket.heartbeat_ivl = max(1, int(1000 * min(1.0, silence / 4)))
            socket.heartbeat_timeout = int(min(1000 * silence, 2**31 - 1))
            socket.maxmsgsize = 2 * MAX_CONTROL_FRAME if self.secure else -1
        if self.secure:
            socket.curve_secretkey = self._private
            socket.curve_publickey = self._public
            if server:
                socket.curve_server = True
            else:
                socket.curve_serverkey = self._public
        return socket

    def bind(self, socket: Any, address: str) -> str:
        assert self.secure or not address.startswith("tcp"), "TCP always needs the secret"
        socket.bind(address)
        return socket.last_endpoint.decode()

    def send(self, socket: Any, message: dict[str, Any], to: bytes | None = None) -> None:
        """Over TCP, arrays go in pieces, so that heartbeats can pass on a slow link."""
        parts = [memoryview(part) for part in packing.pack(message)]
        piece = MAX_CONTROL_FRAME if self.secure else 2**62
        frames: list[Any] = [to] if to else []
        frames.append(msgpack.packb([len(part) for part in parts]))
        for part in parts:
            frames += [part[at : at + piece] for at in range(0, len(part), piece)]
        socket.send_multipart(frames, zmq.NOBLOCK, copy=False)

    def close(self) -> None:
        if self._authenticator is not None:
            self._authenticator.stop()
        self.context.destroy()


def parse(frames: list[Any]) -> dict[str, Any]:
    """A control message from its frames. Raises packing.Malformed."""
    pieces = iter(frames[1:])
    parts = []
    try:
        for missing in msgpack.unpackb(frames[0].buffer):
            found = []
            while missing > 0:
                found.append(next(pieces).buffer)
                missing -= len(found[-1])
            parts.append(found[0] if len(found) == 1 else b"".join(found))
    except (ValueError, TypeError, IndexError, StopIteration):
        raise packing.Malformed("malformed message (its frames do not add up)") from None
    message = packing.unpack(parts)
    if not (isinstance(message, dict) and isinstance(message.get("type"), str)):
        raise packing.Malformed("malformed message (it has no type)")
    return message
