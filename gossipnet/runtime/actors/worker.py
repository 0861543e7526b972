"""A worker: some actors on one event loop, obeying a coordinator."""

import asyncio
import contextlib
import os
import platform
import socket as system_sockets
import threading
import time
import types
from collections.abc import Coroutine, Generator, Sequence
from typing import Any

import numpy as np
import zmq
from zmq.utils.monitor import recv_monitor_message

from gossipnet import plugins
from gossipnet.errors import InputError, RunError, noting_warnings
from gossipnet.limits import raise_descriptor_limit, require_agent_memory
from gossipnet.network.events.clock import EventClock
from gossipnet.network.events.orders import Minutes, Order
from gossipnet.network.meter import PhaseTiming
from gossipnet.packing import Malformed
from gossipnet.problems import build_problem
from gossipnet.runtime import reports
from gossipnet.runtime.actors import protocol
from gossipnet.runtime.actors.actor import Actor
from gossipnet.runtime.actors.mailbox import PostOffice
from gossipnet.runtime.actors.socket_desk import SocketDesk
from gossipnet.runtime.actors.transport import Sockets, parse
from gossipnet.runtime.block import collector_paused
from gossipnet.runtime.keeper import Journal, Keeper
from gossipnet.runtime.oracle import RunContext
from gossipnet.runtime.spec import Job, Setting, Span

NOBODY = -1
_ANY_PORT = 9


@types.coroutine
def _marking(player: Any, agent: int, running: memoryview) -> Generator[Any, None, None]:
    """Await an agent's coroutine, and keep the agent's number in `running` while it runs."""
    with contextlib.closing(player), contextlib.suppress(StopIteration):
        while True:
            running[0] = agent
            try:
                awaited = player.send(None)
            finally:
                running[0] = NOBODY
            yield awaited


class Worker:
    def __init__(
        self, sockets: Sockets, control: Any, place: str | None, running: memoryview | None = None
    ) -> None:
        """`running` is shared memory, from which a launcher can tell which agent crashed."""
        self._sockets = sockets
        self._control = control
        self.place = place
        self._running = running
        self._epoch = -1
        self._office: PostOffice | None = None
        self._actors: list[Actor] = []
        self._desk: SocketDesk | None = None
        self._clock: EventClock | None = None
        self._warnings: list[Any] = []
        self._minutes = Minutes()
        self._playing: asyncio.Task[None] | None = None
        self._span = Span(0, 0)
        self._consulting: list[Actor] = []
        self.dismissed = False

    def run(self) -> None:
        """Serve until dismissed. Raises RunError if the coordinator refuses this worker."""
        with np.errstate(all="ignore"):  # A diverging run is a result.
            try:
                asyncio.run(self.serve())
            finally:
                self._control.close()

    async def serve(self) -> None:
        loop = self._loop = asyncio.get_running_loop()
        self._over: asyncio.Future[None] = loop.create_future()
        self._verdict: asyncio.Future[PhaseTiming] = loop.create_future()
        loop.add_reader(self._control.fd, self._read_control)
        versions = protocol.versions()
        self._tell(
            "hello", versions=versions, host=platform.node(), pid=os.getpid(), place=self.place
        )
        progress = -1
        try:
            while not self.dismissed:
                await asyncio.wait([self._over], timeout=protocol.TICK)
                before = progress
                progress = sum(actor.progress for actor in self._actors)
                sleeping = any(actor.sleeping for actor in self._actors)
                if self._playing and progress == before and not sleeping:
                    self._guarded(self._report_waiting, progress)
            if self._over.done():
                self._over.result()
        finally:
            loop.remove_reader(self._control.fd)
            self._abandon()

    def _tell(self, kind: str, **content: Any) -> None:
        with contextlib.suppress(zmq.Again):  # The coordinator has closed its socket.
            self._sockets.send(self._control, {"type": kind, "epoch": self._epoch, **content})
        # Sending can swallow the descriptor's signal that something has arrived.
        self._loop.call_soon(self._read_control)

    def _read_control(self) -> None:
        while not self._control.closed and self._control.get(zmq.EVENTS) & zmq.POLLIN:
            self._guarded(self._obey, self._control.recv_multipart(copy=False))

    def _obey(self, frames: list[Any]) -> None:
        try:
            message = parse(frames)
        except Malformed as error:
            raise RunError(
                f"a worker on {platform.node()} cannot read its orders: {error}"
            ) from None
        getattr(self, f"_on_{message['type']}")(message)

    def _guarded(self, action: Any, *arguments: Any) -> None:
        try:
            action(*arguments)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._stop_playing()
        known = isinstance(error, InputError | RunError)
        text = str(error) if known else f"worker on {platform.node()}: {plugins.blame(error)}"
        round = error.round if isinstance(error, RunError) else 0
        self._tell("failed", reason=text, round=round, bad_input=isinstance(error, InputError))

    def _stop_playing(self) -> None:
        if self._playing is not None:
            self._playing.cancel()
        self._playing = None
        self._consulting = []

    def _abandon(self) -> None:
        self._stop_playing()
        if self._office is not None:
            self._office.close()
        self._office = self._desk = self._clock = None
        self._actors = []

    @property
    def _keepers(self) -> Sequence[Keeper]:
        return self._desk.nodes if self._desk else self._actors

    def _on_ping(self, message: dict[str, Any]) -> None:
        if message["epoch"] != self._epoch:
            self._abandon()
            self._epoch = message["epoch"]

    def _on_stop(self, message: dict[str, Any]) -> None:
        if not self.dismissed:
            self.dismissed = True
            if refusal := message.get("refusal"):
                self._over.set_exception(RunError(f"the coordinator refused: {refusal}"))
            else:
                self._over.set_result(None)

    def _on_assign(self, message: dict[str, Any]) -> None:
        self._agents = range(*message["agents"])
        self._setting = Setting.from_plain(message["setting"])
        self._problem = build_problem(self._setting.problem)
        n = self._setting.n
        require_agent_memory(len(self._agents), self._problem)
        raise_descriptor_limit(protocol.descriptors(self._setting, self._agents), "a worker")
        owners = [*self._agents, n] if self._agents.start == 0 else list(self._agents)
        place = self.place if len(self._agents) < n else None
        if place and protocol.is_loopback(place) and message["outside_place"]:
            # Debian maps a machine's own name to 127.0.1.1, which other machines cannot dial.
            place = _place_facing(f"{message['outside_place']}:{_ANY_PORT}")
        self._office = PostOffice(self._sockets, owners, place)
        self._tell("bound", addresses=self._office.addresses)

    def _on_peers(self, message: dict[str, Any]) -> None:
        assert self._office is not None
        self._office.addresses = message["addresses"]

    def _on_open(self, message: dict[str, Any]) -> None:
        assert self._office is not None
        self._actors, self._desk, self._clock = [], None, None
        protocol.require_same(message["software"])
        self._context = context = RunContext(self._setting, self._problem, Job(*message["job"]))
        if context.job.asynchronous:
            self._desk = SocketDesk(context, self._agents, message["saved"], self._office)
            return
        self._actors = [
            Actor(context, agent, saved, self._office, self._consult)
            for agent, saved in zip(self._agents, message["saved"], strict=True)
        ]

    def _on_restore(self, message: dict[str, Any]) -> None:
        if message["agent"] in self._agents:
            self._keepers[message["agent"] - self._agents.start].restore(message["saved"])
        self._tell("fetched", content=None)

    def _on_fetch(self, message: dict[str, Any]) -> None:
        content = None
        if message["agent"] in self._agents:
            actor = self._keepers[message["agent"] - self._agents.start]
            content = actor.snapshot() if message["what"] == "snapshot" else actor.judged_models()
        self._tell("fetched", content=content)

    def _on_advance(self, message: dict[str, Any]) -> None:
        self._span = Span(*message["span"])
        self._verdict = self._loop.create_future()
        for actor in self._actors:  # A tick may come before they start, and must not see the last.
            actor.journal = Journal()
        if self._actors:
            self._playing = self._loop.create_task(self._play(self._span, message["judged"]))

    def _on_react(self, message: dict[str, Any]) -> None:
        """A step of an asynchronous span, which `protocol` describes."""
        if self._desk:
            self._playing = self._loop.create_task(self._react(self._desk, message))

    async def _react(self, desk: SocketDesk, message: dict[str, Any]) -> None:
        answer, minutes = {}, self._minutes
        minutes.entries = []
        try:
            with self._problem.working(), noting_warnings() as warnings:
                if "span" in message:
                    self._span, self._warnings = Span(*message["span"]), []
                if "clock" in message:
                    answer = await self._react_alone(desk, message["clock"])
                elif "span" in message:
                    desk.begin(self._span, minutes)
                elif "order" in message:
                    await desk.obey(Order(*message["order"]), self._span.origin, minutes)
                else:
                    await desk.collect(message["in_flight"])
            self._warnings += warnings
            if "clock" in message or "in_flight" in message:
                answer["report"] = list(desk.report(self._warnings))
            self._playing = None
            self._tell("reacted", actions=minutes.entries, **answer)
        except Exception as error:
            self._fail(error)

    async def _react_alone(self, desk: SocketDesk, saved: Any) -> dict[str, Any]:
        span, model_bytes = self._span, self._problem.x0.nbytes
        clock = self._clock = self._clock or self._setting.event_clock(
            self._context.job, model_bytes
        )
        with collector_paused(len(desk.nodes)):
            clock.load(saved)
            desk.begin(span, clock)
            for order in clock.orders(span.first, span.last, span.evaluated):
                await desk.obey(order, span.origin, None)
            await desk.collect(clock.in_flight())
            return {"clock": clock.save(), "rounds": list(clock.rounds)}

    async def _play(self, span: Span, judged: bool) -> None:
        assert self._office is not None
        began = time.perf_counter()
        self._office.in_step = len(self._agents) < self._setting.n and not judged
        # A large model's frames should rather wait for as short a time as possible.
        in_order = (
            self._actors if span.lean else sorted(self._actors, key=self._has_only_local_neighbors)
        )
        tasks = [self._loop.create_task(self._act(actor, span, judged)) for actor in in_order]
        try:
            with (
                self._problem.working(),
                collector_paused(len(tasks)),
                noting_warnings() as warnings,
            ):
                await asyncio.gather(*tasks)
            report = reports.report(self._context, self._actors, span, began, warnings)
            if span.origin is not None:
                report = report._replace(latencies=np.sum([a.latencies for a in self._actors], 0))
            for mailbox in self._office.mailboxes.values():
                mailbox.frames.clear()  # Whatever is left was not sent by an agent.
            self._playing = None
            self._tell("done", report=list(report))
        except Exception as error:
            self._fail(error)
        finally:
            for task in tasks:
                task.cancel()

    def _has_only_local_neighbors(self, actor: Actor) -> bool:
        """Agents with a neighbour elsewhere go first, so their frames travel while others work."""
        graph = self._setting.topology.backbone
        agent = actor.agents.start
        lowest, highest = graph.senders[[graph.starts[agent], graph.starts[agent + 1] - 1]]
        return self._agents.start <= lowest and highest < self._agents.stop

    def _act(self, actor: Actor, span: Span, judged: bool) -> Coroutine[Any, Any, None]:
        async def marked(running: memoryview) -> None:
            await _marking(actor.play(span, judged), actor.agents.start, running)

        # Marking costs time, and after a crash the rounds are played one by one anyway.
        if self._running is not None and span.first == span.last:
            return marked(self._running)
        return actor.play(span, judged)

    async def _consult(self, actor: Actor) -> PhaseTiming:
        verdict = self._verdict
        self._consulting.append(actor)
        if len(self._consulting) == len(self._actors):
            signatures = {actor.journal.signatures[-1] for actor in self._actors}
            if len(signatures) == 1:  # Otherwise the next tick names the mismatch.
                work = reports.work_of(self._actors, slice(-1, None))
                self._tell("consult", round=actor.round, signature=signatures.pop(), work=work)
        return await verdict

    def _on_verdict(self, message: dict[str, Any]) -> None:
        answered = self._verdict
        self._verdict = self._loop.create_future()
        self._consulting = []
        if not answered.done():
            answered.set_result(PhaseTiming(*message["verdict"]))

    def _report_waiting(self, progress: int) -> None:
        assert self._office is not None
        agent, phases = reports.phases_of(self._keepers, self._span.first)
        boxes = self._office.mailboxes.items()
        awaited = [(owner, box.awaited) for owner, box in boxes if box.awaited]
        self._tell("waiting", progress=progress, agent=agent, phases=phases, awaited=awaited)


def work(
    address: str,
    secret: str | None = None,
    host: str | None = None,
    join_timeout: float = protocol.JOIN_TIMEOUT,
    timeout: float = protocol.TIMEOUT,
    running: memoryview | None = None,
) -> None:
    """Be a worker of the coordinator at `address`. The process ends if that disappears."""
    host = host and _local_address(host)
    sockets = Sockets(secret)
    control = sockets.make(zmq.DEALER, server=False, silence=timeout)
    control.reconnect_ivl = 200
    failures = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    failures |= zmq.EVENT_HANDSHAKE_FAILED_AUTH
    events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | failures
    monitor = control.get_monitor_socket(events)
    try:
        control.connect(address)
    except zmq.ZMQError:
        raise InputError(f"{address!r} is not an address such as host:7700") from None
    _await_handshake(monitor, address, join_timeout)
    if address.startswith("tcp"):
        place = f"tcp://{host}" if host else _place_facing(address)
    else:
        place = address.rpartition("/")[0]
    worker = Worker(sockets, control, place, running)
    threading.Thread(target=_exit_when_orphaned, args=(monitor, worker), daemon=True).start()
    worker.run()


def _await_handshake(monitor: Any, address: str, join_timeout: float) -> None:
    deadline = time.monotonic() + join_timeout
    refusals = 0
    while monitor.poll(1000 * max(0, deadline - time.monotonic())):
        event = recv_monitor_message(monitor)["event"]
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            return
        refusals += event != zmq.EVENT_DISCONNECTED
        final = (zmq.EVENT_HANDSHAKE_FAILED_AUTH, zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL)
        if refusals >= 5 or event in final:
            break
    if refusals:
        raise RunError(f"the handshake with {address} failed: wrong secret, or not a coordinator")
    raise RunError(f"no coordinator answered at {address} within {join_timeout:g} s")


def _exit_when_orphaned(monitor: Any, worker: Worker) -> None:
    """On its own thread, since the agents may be deep in a computation."""
    while recv_monitor_message(monitor)["event"] != zmq.EVENT_DISCONNECTED:
        pass
    time.sleep(0.5)  # A dismissal may still be unread.
    if not worker.dismissed:
        with contextlib.suppress(OSError):
            os.write(2, b"gossipnet worker: the coordinator is gone, or has given up on this one\n")
        os._exit(1)


def _local_address(host: str) -> str:
    try:
        with system_sockets.socket() as probe:
            probe.bind((host, 0))
            return probe.getsockname()[0]
    except OSError as error:
        raise InputError(f"--host {host} is not this machine: {error.strerror}") from None


def _place_facing(peer: str) -> str:
    """This machine's address on the route to "tcp://host:port". Nothing is sent."""
    host, _, port = peer.removeprefix("tcp://").rpartition(":")
    with system_sockets.socket(system_sockets.AF_INET, system_sockets.SOCK_DGRAM) as probe:
        probe.connect((host, int(port)))
        return f"tcp://{probe.getsockname()[0]}"
