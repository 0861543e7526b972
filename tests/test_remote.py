"""A coordinator and its workers over TCP, on loopback or in network namespaces."""

import contextlib
import random
import select
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import zmq
from processes import (
    SCENARIO,
    SECRET,
    TROUBLED,
    ending,
    free_port,
    lab_fixture,  # noqa: F401
    on_two_machines,
    run,
    tables,
    undisturbed,
    until,
)

from gossipnet import InputError, RunError
from gossipnet.network import frames
from gossipnet.runtime.actors import protocol
from gossipnet.runtime.actors.coordinator import Coordinator
from gossipnet.runtime.actors.remote import host_and_port
from gossipnet.runtime.actors.transport import Sockets, read_secret
from gossipnet.runtime.actors.worker import Worker, work

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("lab")]
# The Slurm recipe on two machines. The first knows its own name as Debian does.
TWO_DEBIANS = """
hostname first
echo "127.0.1.1 first" > hosts
mount --bind hosts /etc/hosts
$0 -m gossipnet worker first:7700 &
ip netns exec other $0 -m gossipnet worker 10.9.0.1:7700 &
$0 -m gossipnet coordinator s.toml --listen first:7700 --workers 2 --restarts 0 \\
    --out out --no-report
"""


@pytest.fixture
def address():
    return f"127.0.0.1:{free_port()}"


@pytest.fixture
def sockets():
    with contextlib.closing(Sockets(SECRET)) as secured:
        yield secured


def coordinate(address, scenario=SCENARIO, workers=2, **options):
    return run(scenario, listen=address, secret=SECRET, workers=workers, **options)


def dial(sockets, address, kind=zmq.DEALER):
    client = sockets.make(kind, server=False)
    client.connect("tcp://{}:{}".format(*host_and_port(address)))
    return client


@contextlib.contextmanager
def worker_threads(sockets, address, count=2):
    workers = [Worker(sockets, dial(sockets, address), "tcp://127.0.0.1") for _ in range(count)]
    with ThreadPoolExecutor() as pool:
        ends = [pool.submit(worker.run) for worker in workers]
        try:
            yield
        finally:
            for worker in workers:
                worker.dismissed = True
    assert [end.exception() for end in ends] == [None] * count


def meddle(monkeypatch, change):
    """Let `change` see, or replace, the agents' addresses before the workers learn them."""
    broadcast = Coordinator._broadcast

    def meddling(self, kind, **content):
        if kind == "peers":
            content["addresses"] = change(content["addresses"])
        broadcast(self, kind, **content)

    monkeypatch.setattr(Coordinator, "_broadcast", meddling)


def test_workers_start_in_any_order_and_a_wrong_secret_stays_out(lab, address):
    early = lab.start("worker", address)
    stranger = lab.start("worker", address, secret="not the coordinator's secret")
    coordinator = lab.command("coordinator", SCENARIO, "--listen", address, "--workers", 2)
    status, errors = ending(stranger)
    assert status == 1 and "wrong secret" in errors
    late = lab.start("worker", address)
    assert ending(coordinator)[0] == 0
    assert ending(early) == ending(late) == (0, "")
    assert tables("out") == undisturbed(SCENARIO)


def test_workers_meet_although_the_hosts_name_is_a_loopback_address(lab):
    expected = undisturbed(SCENARIO)
    lab.write(SCENARIO)
    on_two_machines(TWO_DEBIANS, {"GOSSIPNET_SECRET": SECRET})
    assert tables("out") == expected


def test_the_survivor_takes_over_from_a_stopped_worker(lab, address):
    expected, workers = undisturbed(TROUBLED), [lab.start("worker", address) for _ in range(2)]
    Path("once").write_text("os.kill(os.getpid(), signal.SIGSTOP)")
    (note,) = coordinate(address, TROUBLED, timeout=1).notes
    assert "the worker of agents 3-5" in note
    assert tables("out") == expected
    for worker in workers:
        worker.send_signal(signal.SIGCONT)
    assert sorted(ending(worker)[0] for worker in workers) == [0, 1]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_busy_worker_exits_when_its_coordinator_is_gone(lab, address, blow):
    Path("once").write_text("time.sleep(600)")
    worker = lab.start("worker", address, "--timeout", 2)
    coordinator = lab.command("coordinator", TROUBLED, "--listen", address)
    until(lambda: not Path("once").exists())
    coordinator.send_signal(blow)
    status, errors = ending(worker, 20)
    assert status == 1 and "the coordinator is gone" in errors


def test_a_join_timeout_says_who_came_and_who_was_refused(address, sockets):
    old, sweep = dial(sockets, address), SCENARIO | {"sweep": {"seed": list(range(30))}}
    versions = protocol.versions() | {"gossipnet": "0.0.1"}
    sockets.send(old, {"type": "hello", "versions": versions, "host": "attic", "pid": 7})
    message = (
        r"1 of 2 workers did not join within 2 s \(joined: process .*attic has gossipnet 0.0.1"
    )
    began = time.monotonic()
    with worker_threads(sockets, address, 1), pytest.raises(RunError, match=message):
        coordinate(address, sweep, join_timeout=2)
    assert time.monotonic() - began < 60, "each run of the sweep waited again"
    assert b"refusal" in b"".join(old.recv_multipart(zmq.NOBLOCK))


def test_addresses_and_secrets_that_cannot_work_are_named(address, monkeypatch):
    with pytest.raises(RunError, match=f"no coordinator answered at tcp://{address} within 0.2 s"):
        work(f"tcp://{address}", SECRET, join_timeout=0.2)
    in_use = f"cannot listen on {address}: Address already in use"
    with socket.create_server(host_and_port(address)), pytest.raises(InputError, match=in_use):
        coordinate(address)
    assert not Path("out").exists()
    with pytest.raises(InputError, match="host:port"):
        coordinate("7700")
    monkeypatch.setenv("GOSSIPNET_SECRET", "short")
    with pytest.raises(InputError, match="at least 16 characters"):
        read_secret(None)


class Relay:
    """Carries one socket's connections, and swallows whatever passes after `capacity` bytes."""

    def __init__(self, target, capacity):
        self._listener, self._target = socket.create_server(("127.0.0.1", 0)), target
        self.address = "tcp://{}:{}".format(*self._listener.getsockname())
        self.seen, self._capacity = bytearray(), capacity
        threading.Thread(target=self._carry, daemon=True).start()

    def _carry(self):
        peers = {}
        with self._listener, contextlib.suppress(OSError):
            while ready := select.select([self._listener, *peers], [], [], 10)[0]:
                if (source := ready[0]) is self._listener:
                    near = source.accept()[0]
                    far = socket.create_connection(host_and_port(self._target))
                    peers |= {near: far, far: near}
                elif not (chunk := source.recv(65536)):
                    break
                elif len(self.seen) < self._capacity:
                    self.seen += chunk
                    peers[source].sendall(chunk)
        for end in peers:
            end.close()


def cut_the_link_to_agent_3(monkeypatch, times):
    relays = []

    def divert(addresses):
        if len(relays) < times:
            relays.append(Relay(addresses[3], capacity=6000))
            addresses[3] = relays[-1].address
        return addresses

    meddle(monkeypatch, divert)
    return relays


def test_a_link_that_is_cut_once_is_made_again(address, sockets, monkeypatch):
    relays = cut_the_link_to_agent_3(monkeypatch, 1)
    with worker_threads(sockets, address):
        notes = coordinate(address, timeout=1).notes
    assert "the link between their workers seems cut" in notes[0]
    assert tables("out") == undisturbed(SCENARIO)
    assert b"CURVE" in relays[0].seen and frames.sender_prefix(2) not in relays[0].seen


def test_a_link_that_stays_cut_ends_the_run(address, sockets, monkeypatch):
    cut_the_link_to_agent_3(monkeypatch, 2)
    message = "agent 3 heard nothing from agent 2 for 1 s in round .* after 1 restarts"
    with worker_threads(sockets, address), pytest.raises(RunError, match=message):
        coordinate(address, timeout=1, restarts=1)


def test_only_the_key_from_the_secret_is_admitted(sockets):
    server = sockets.make(zmq.PULL, server=True)
    address, strangers = sockets.bind(server, "tcp://127.0.0.1:*"), []
    for knows_the_public_key in (False, True):
        strangers.append(stranger := sockets.context.socket(zmq.PUSH))
        stranger.linger = 0
        if knows_the_public_key:
            stranger.curve_publickey, stranger.curve_secretkey = zmq.curve_keypair()
            stranger.curve_serverkey = sockets._public
        stranger.connect(address)
        with contextlib.suppress(zmq.Again):
            stranger.send(b"forged", zmq.NOBLOCK)
    member = dial(sockets, address, zmq.PUSH)
    member.send(b"real")
    assert server.recv() == b"real"
    assert not server.poll(500)


def test_garbage_changes_nothing(address, sockets, monkeypatch):
    noise, clients = random.Random(0).randbytes, []
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x01" + b"CURVE".ljust(52, b"\0")
    oversized = greeting + b"\x06" + (2**40).to_bytes(8)
    header = frames.sender_prefix(2) + frames.phase_tag(1, 0, 8 << 32)

    def bombard(addresses):
        for target in (address, *addresses):
            for raw in (
                noise(5000),
                b"GET / HTTP/1.0\r\n\r\n",
                oversized,
                greeting + noise(300),
                b"",
            ):
                clients.append(socket.create_connection(host_and_port(target)))
                clients[-1].sendall(raw)
            client = dial(sockets, target, zmq.DEALER if target == address else zmq.PUSH)
            clients.append(client)
            for junk in ([b""], [noise(9), noise(99)], [header + noise(8)], [header + noise(3)]):
                client.send_multipart(junk)
            for kind in ("hello", "done", "failed", "stop"):
                sockets.send(client, {"type": kind, "epoch": 1, "versions": 3})
            client.send(bytes(3 * 2**20))
        time.sleep(0.5)
        return addresses

    meddle(monkeypatch, bombard)
    with worker_threads(sockets, address):
        assert coordinate(address, restarts=0).notes == []
    assert len(clients) == 6 * 8
    for client in clients:
        client.close()
    assert tables("out") == undisturbed(SCENARIO)
