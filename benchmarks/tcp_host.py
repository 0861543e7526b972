"""One of two hosts that swap messages over plain TCP sockets, a connection for each direction."""

import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

_PORT = 7701


def main(own: str, other: str, flows: int, size: int, pause: float, rounds: int, turn: str) -> None:
    """`turn` is "both" to send at once, or else "first" or "second"."""
    listener = socket.create_server((own, _PORT))
    print("listening", flush=True)
    input()
    outgoing = [socket.create_connection((other, _PORT)) for _ in range(flows)]
    for connection in outgoing:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    # A thread for each connection keeps its messages in order, and always reads.
    senders = [(ThreadPoolExecutor(1), connection) for connection in outgoing]
    arrivals = []
    for _ in range(flows):
        thread, connection, room = ThreadPoolExecutor(1), listener.accept()[0], bytearray(size)
        read = connection.recv_into, room, size, socket.MSG_WAITALL
        arrivals.append([thread.submit(*read) for _ in range(rounds + 1)])

    message, ends = bytes(size), []
    for awaited in zip(*arrivals, strict=True):
        if turn == "second":
            assert all(arrival.result() == size for arrival in awaited)
        if turn != "first" and pause:
            time.sleep(pause)
        for thread, connection in senders:
            thread.submit(connection.sendall, message)
        if turn != "second":
            assert all(arrival.result() == size for arrival in awaited)
        ends.append(time.monotonic())
    print((ends[-1] - ends[0]) / rounds, flush=True)
    input()


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
