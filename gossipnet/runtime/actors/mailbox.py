"""An actor's own bound socket, and the sockets through which a worker reaches the others."""

import asyncio
import types
import uuid
from collections.abc import Callable, Generator
from typing import Any

import zmq
from zmq.backend import Socket

from gossipnet.network.frames import HEADER_BYTES, is_whole
from gossipnet.runtime.actors.transport import Sockets

_NOBLOCK = int(zmq.NOBLOCK)
_MORE = int(zmq.SNDMORE)
_BLOCKING_MS = 50


@types.coroutine
def let_others_run() -> Generator[None, None, None]:
    yield


def as_part(array: Any, is_lent: bool) -> Any:
    """One that can be sent many times. A lent array must not be written to again."""
    return zmq.Frame(array, copy=not is_lent, track=False)


def send_in_parts(send: Callable[..., Any], header: bytes, parts: list[Any]) -> None:
    send(header, _MORE)
    for part in parts:
        send(part, 0 if part is parts[-1] else _MORE, False)


class Mailbox:
    """Frames are kept by header until they are asked for, so arrival order never matters."""

    def __init__(self, socket: Any, office: "PostOffice") -> None:
        self.socket = socket
        self._office = office
        self.frames: dict[bytes, Any] = {}
        """Each as bytes, or if it came in parts, as the list of those after the header."""
        self.awaited: bytes | None = None
        socket.rcvtimeo = _BLOCKING_MS
        self._receive = types.MethodType(Socket.recv, socket)
        self._loop = asyncio.get_running_loop()
        self._watching = False
        self._waiter: asyncio.Future[None] | None = None

    def take(self, header: bytes, size: int, blocking: bool = False) -> bytes | None:
        """The frame with this header and size, if it has arrived or, when `blocking`, soon does."""
        while header not in self.frames:
            try:
                frame = self._receive(0 if blocking else _NOBLOCK)
            except zmq.Again:
                return None
            if len(frame) == size and frame.startswith(header):
                return frame
            if len(frame) == HEADER_BYTES and self.socket.rcvmore:
                parts = self.frames[frame] = [self._receive(0, False)]
                while parts[-1].more:
                    parts.append(self._receive(0, False))
            elif is_whole(frame):
                self.frames[frame[:HEADER_BYTES]] = frame
        return self.frames.pop(header)

    async def wait_for(self, header: bytes, size: int) -> bytes:
        """Like `take`, after a `take` that found nothing: only then will the descriptor signal."""
        self.awaited = header
        self._office.in_step = False
        while True:
            self._waiter = self._loop.create_future()
            if not self._watching:
                self._loop.add_reader(self.socket.fd, self._wake)
                self._watching = True
            await self._waiter
            if frame := self.take(header, size):
                self.awaited = self._waiter = None
                return frame

    def _wake(self) -> None:
        if self._waiter is None:
            self._stop_watching()
        elif not self._waiter.done():
            self._waiter.set_result(None)

    def _stop_watching(self) -> None:
        if self._watching:
            self._loop.remove_reader(self.socket.fd)
            self._watching = False

    def close(self) -> None:
        self._stop_watching()
        self.socket.close()


class PostOffice:
    """One worker's sockets. Its agents share one outgoing socket per destination."""

    def __init__(self, sockets: Sockets, owners: list[int], place: str | None) -> None:
        """`place` is "tcp://host" or "ipc://folder"; None if there is no other worker."""
        self._sockets = sockets
        self._name = uuid.uuid4().hex[:12]
        self._outgoing: dict[int, Any] = {}
        self._senders: dict[int, Callable[[bytes], Any]] = {}
        self.mailboxes: dict[int, Mailbox] = {}
        self.in_step = False
        """True while the agents take turns, so that all have sent when one receives. Only other
        workers' frames can then be missing, and blocking for them beats the event loop."""
        self.addresses: list[str] = []
        """Those of `owners`, until the coordinator replaces them by everyone's."""
        for owner in owners:
            socket = sockets.make(zmq.PULL, server=True)
            self.mailboxes[owner] = Mailbox(socket, self)
            address = sockets.bind(socket, self._inproc(owner))
            if place is not None:
                ending = ":*" if place.startswith("tcp") else f"/{self._name}-{owner}"
                address = sockets.bind(socket, place + ending)
            self.addresses.append(address)

    def _inproc(self, owner: int) -> str:
        return f"inproc://{self._name}-{owner}"

    def sender_to(self, owner: int) -> Callable[[bytes], Any]:
        if owner not in self._senders:
            socket = self._outgoing[owner] = self._sockets.make(zmq.PUSH, server=False)
            socket.connect(
                self._inproc(owner) if owner in self.mailboxes else self.addresses[owner]
            )
            self._senders[owner] = types.MethodType(Socket.send, socket)
        return self._senders[owner]

    def close(self) -> None:
        for socket in (*self._outgoing.values(), *self.mailboxes.values()):
            socket.close()
