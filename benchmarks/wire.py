"""Links with a delay, a rate, a drop-tail queue and random loss, between tun devices.

Not every kernel has netem, and a queue in the sender's own host would slow its sockets without
dropping, which a bottleneck on the way does not. Run as a process of its own by testbed.py.
"""

import ctypes
import fcntl
import json
import os
import struct
import sys

import numpy as np

from gossipnet.kernels import cached_njit

ETHERNET_BYTES = 14
_LEAST_QUEUE = 0.01
_MTU, _HELD = 1500, 2**15
_TUNSETIFF, _BARE_TUN = 0x400454CA, 0x1001
_LAST_BYTE_OF_DESTINATION = 19
_MONOTONIC, _POLLIN = 1, 1
_LINK = np.dtype([(name, float) for name in ("delay", "rate", "loss", "queue", "free_at")])
_POLL = np.dtype([("descriptor", np.int32), ("wanted", np.int16), ("found", np.int16)])


def _libc(name: str, arguments: int):
    return ctypes.CFUNCTYPE(ctypes.c_long, *[ctypes.c_long] * arguments)((name, ctypes.CDLL(None)))


@cached_njit()
def _forward(tuns, link_of, links, read, write, ppoll, clock):
    packets = np.empty((len(links), _HELD, _MTU), np.uint8)
    due, sizes = np.empty((len(links), _HELD)), np.empty((len(links), _HELD), np.int64)
    taken, given = np.zeros(len(links), np.int64), np.zeros(len(links), np.int64)
    packet, time = np.empty(_MTU, np.uint8), np.zeros(2, np.int64)
    while True:
        clock(_MONOTONIC, time.ctypes.data)
        now = time[0] + 1e-9 * time[1]
        for source in range(len(tuns)):
            for _ in range(16):
                size = read(tuns[source].descriptor, packet.ctypes.data, _MTU)
                target = packet[_LAST_BYTE_OF_DESTINATION] - 1
                if size <= 0 or not 0 <= target < len(tuns):
                    break
                number = link_of[source, target]
                link, place = links[number], taken[number] % _HELD
                if link.free_at - now > link.queue:
                    continue
                link.free_at = max(link.free_at, now) + 8 * (size + ETHERNET_BYTES) / link.rate
                if np.random.random() >= link.loss:
                    for at in range(size):
                        packets[number, place, at] = packet[at]
                    due[number, place], sizes[number, place] = link.free_at + link.delay, size
                    taken[number] += 1
        wait = 0.1
        for number in range(len(links)):
            while given[number] < taken[number]:
                place = given[number] % _HELD
                if due[number, place] > now:
                    wait = min(wait, due[number, place] - now)
                    break
                held = packets[number, place]
                tun = tuns[held[_LAST_BYTE_OF_DESTINATION] - 1]
                write(tun.descriptor, held.ctypes.data, sizes[number, place])
                given[number] += 1
        clock(_MONOTONIC, time.ctypes.data)
        wait -= time[0] + 1e-9 * time[1] - now
        time[0], time[1] = 0, int(1e9 * max(wait, 0.0))
        ppoll(tuns.ctypes.data, len(tuns), time.ctypes.data, 0)


def main(devices: list[str], link_of: list[list[int]], links: list[list[float]]) -> None:
    tuns = np.zeros(len(devices), _POLL)
    for place, device in enumerate(devices):
        descriptor = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        fcntl.ioctl(descriptor, _TUNSETIFF, struct.pack("16sH", device.encode(), _BARE_TUN))
        tuns[place] = descriptor, _POLLIN, 0
    rows = [(delay, rate, loss, max(2 * delay, _LEAST_QUEUE), 0) for delay, rate, loss in links]
    records = np.array(rows, _LINK)
    calls = _libc("read", 3), _libc("write", 3), _libc("ppoll", 4), _libc("clock_gettime", 2)
    arguments = tuns, np.array(link_of), records, *calls
    _forward.compile(tuple(map(_forward.typeof_pyval, arguments)))
    print("ready", flush=True)
    _forward(*arguments)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
