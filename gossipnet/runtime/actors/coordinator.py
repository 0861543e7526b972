"""The actors runtime as its driver sees it: a coordinator that commands workers."""

import itertools
import time
from collections.abc import Collection
from typing import Any, Protocol

import numpy as np
import zmq

from gossipnet.errors import RunError
from gossipnet.network.events.batches import Batches
from gossipnet.network.events.clock import EventClock, Rounds
from gossipnet.network.trace import Trace
from gossipnet.packing import Malformed
from gossipnet.runtime import reports, snapshots
from gossipnet.runtime.actors import protocol
from gossipnet.runtime.actors.protocol import Barrier, Control, Member, Roster
from gossipnet.runtime.actors.transport import Sockets, parse
from gossipnet.runtime.block import name_agents
from gossipnet.runtime.spec import Fetched, Job, Judge, Report, Setting, Snapshot, Span, WorkersLost


class Placement(Protocol):
    """Where workers come from."""

    sockets: Sockets

    def listen(self, control: Any) -> None:
        """Bind the coordinator's socket."""

    def wanted(self, setting: Setting, job: Job) -> int: ...

    def provide(self, count: int) -> int:
        """Start workers until this many are running or on their way. Gives the number started."""

    def discard(self, member: Member) -> str:
        """Make sure that a lost worker is gone, and say what became of it."""

    def close(self) -> None:
        """End the workers, and close `sockets`."""


class Coordinator:
    def __init__(
        self,
        placement: Placement,
        timeout: float = protocol.TIMEOUT,
        join_timeout: float = protocol.JOIN_TIMEOUT,
    ) -> None:
        self._placement = placement
        self._sockets = placement.sockets
        self._timeout = timeout
        self._join_timeout = join_timeout
        self._roster = Roster()
        self._crew: dict[bytes, range] = {}
        self._setting: Setting | None = None
        self._span: Span | None = None
        self._epoch = 0
        self._pinged_at = 0.0
        self._software = protocol.Software()
        self._loss = ""
        self._deserted = ""
        self._short_handed = False
        self._control = self._sockets.make(zmq.ROUTER, server=True, silence=timeout)
        self._control.router_mandatory = True
        try:
            placement.listen(self._control)
        except BaseException:
            self.close()
            raise

    def open(self, setting: Setting, job: Job, snapshot: Snapshot | None) -> None:
        self._span = None
        full = wanted = self._placement.wanted(setting, job)
        if self._short_handed and self._crew:  # Latecomers are used, but not waited for again.
            wanted = min(wanted, len(self._roster.members))
        if setting is not self._setting or wanted != len(self._crew):
            self._assign(setting, wanted)
        self._short_handed = len(self._crew) < full
        saved = snapshots.regroup(snapshot, reports.split(setting.n, setting.n))
        software = self._software.of(setting, job)
        is_held = isinstance(snapshot, list | None)
        for identity, agents in self._crew.items():
            own = [next(saved) if is_held else None for _ in agents]
            self._send(identity, "open", job=job, saved=own, software=software)
        if not is_held:
            for agent, state in enumerate(saved):
                self._ask_owner(agent, "restore", saved=state)

    def fetch(self, agent: int, what: Fetched) -> Any:
        return self._ask_owner(agent, "fetch", what=what)

    def _ask_owner(self, agent: int, kind: str, **content: Any) -> Any:
        """The other workers answer too, with nothing, as a barrier wants."""
        setting, self._setting = self._setting, None
        for identity, agents in self._crew.items():
            self._send(identity, kind, agent=agent, **(content if agent in agents else {}))
        answers = zip(self._gather(), self._crew.values(), strict=True)
        self._setting = setting
        return next(answer["content"] for answer, agents in answers if agent in agents)

    def advance(self, span: Span, judge: Judge | None) -> Report:
        self._span = span
        # Until the span is complete the workers are in no state to be used again.
        setting = self._setting
        self._setting = None
        self._broadcast("advance", span=span, judged=judge is not None)
        while (answers := self._gather())[0]["type"] == "consult":
            assert judge is not None
            work = reports.joined_work([answer["work"] for answer in answers])
            signature = np.array([answers[0]["signature"]])
            phase = Trace(answers[0]["round"], signature, *work)
            self._broadcast("verdict", verdict=judge(phase))
        merged = reports.merge([Report(*answer["report"]) for answer in answers], span.first)
        self._setting = setting
        return merged

    def react(self, span: Span, clock: EventClock) -> tuple[Report, Rounds]:
        self._span = span
        setting, self._setting = self._setting, None  # As in `advance`.
        if len(self._crew) == 1:
            (answer,) = answers = self._ask(self._crew, span=span, clock=clock.save())
            clock.load(answer["clock"])
            rounds = Rounds(*answer["rounds"])
        else:
            self._ask(self._crew, span=span)
            self._give_orders(span, clock)
            answers, rounds = self._ask(self._crew, in_flight=clock.in_flight()), clock.rounds
        merged = reports.merge([Report(*answer["report"]) for answer in answers], span.first)
        self._setting = setting
        return merged, rounds

    def _give_orders(self, span: Span, clock: EventClock) -> None:
        homes = [identity for identity, agents in self._crew.items() for _ in agents]
        homes.append(homes[0])  # The server's.
        batches = Batches(clock)
        for order in clock.orders(span.first, span.last, span.evaluated):
            for batch in batches.of(order):
                concerned = {homes[event[4]] for event in batch.events}
                concerned |= {homes[receiver] for receiver, *_ in batch.discarded}
                answers = self._ask(self._crew if batch.look else concerned, order=batch)
                batches.absorb([entry for answer in answers for entry in answer["actions"]])

    def _ask(self, workers: Collection[bytes], **content: Any) -> list[Control]:
        for identity in workers:
            self._send(identity, "react", **content)
        return self._gather(workers)

    def close(self) -> None:
        self._disband()
        deadline = time.monotonic() + protocol.TICK
        while self._control.poll(0) and time.monotonic() < deadline:
            self._receive(0)  # Those that have only just joined are dismissed too.
        for identity in self._roster.members:
            self._reaches(identity, {"type": "stop"})
        self._control.close(linger=1000)
        self._placement.close()

    def _disband(self) -> None:
        self._setting = None
        self._crew = {}

    def _assign(self, setting: Setting, wanted: int) -> None:
        self._disband()
        crew = self._muster(wanted)
        self._epoch += 1
        self._crew = dict(zip(crew, reports.split(setting.n, len(crew)), strict=True))
        self._broadcast("ping")
        for identity, agents in self._crew.items():
            self._send(
                identity,
                "assign",
                agents=(agents.start, agents.stop),
                setting=setting.to_plain(agents),
                outside_place=self._roster.outside_place,
            )
        bound = [answer["addresses"] for answer in self._gather()]
        server = bound[0].pop()
        self._broadcast("peers", addresses=[*itertools.chain(*bound), server])
        self._setting = setting

    def _muster(self, wanted: int) -> list[bytes]:
        """Once a study has begun, it goes on with the survivors if no replacement comes."""
        began = time.monotonic()
        members = self._roster.members
        started = 0
        self._ping(force=True)
        while len(members) < wanted:
            if self._deserted:  # The other runs of a sweep do not wait again.
                raise RunError(self._deserted)
            started += self._placement.provide(wanted)
            self._receive(0.02)
            self._ping()
            waited = time.monotonic() - began
            if self._loss and members and waited > self._timeout:
                break
            if started > 5 * wanted:
                self._deserted = "workers keep dying as they start"
            elif waited > self._join_timeout:
                shortfall = self._roster.shortfall(wanted, self._join_timeout)
                self._deserted = f"{self._loss}; then {shortfall}" if self._loss else shortfall
        return list(members)[:wanted]

    def _gather(self, workers: Collection[bytes] | None = None) -> list[Control]:
        asked = self._crew if workers is None else workers
        ranks = {identity: rank for rank, identity in enumerate(asked)}
        first_round = self._span.first if self._span else 0
        barrier = Barrier(len(ranks), self._epoch, first_round, self._timeout)
        while (answers := barrier.answers()) is None:
            identity, message = self._receive(protocol.TICK)
            if message and identity in ranks:
                barrier.receive(ranks[identity], message, time.monotonic())
            if self._ping():
                barrier.check_progress(time.monotonic())
        return answers

    def _receive(self, seconds: float) -> tuple[bytes, Control | None]:
        if not self._control.poll(1000 * seconds):
            return b"", None
        sender, *frames = self._control.recv_multipart(copy=False)
        identity = sender.bytes
        try:
            message = parse(frames)
            protocol.require_from_a_worker(message)
        except Malformed as error:
            if identity not in self._crew:
                return identity, None
            # It may be the answer that the barrier waits for.
            worker = self._roster.members[identity]
            self._disband()
            raise RunError(f"the coordinator cannot read what {worker} sent: {error}") from None
        if message["type"] == "hello" and (refusal := self._roster.admit(identity, message)):
            self._reaches(identity, {"type": "stop", "refusal": refusal})
        return identity, message

    def _ping(self, force: bool = False) -> bool:
        """Once a tick, find the workers whose connection has closed: sending to them fails."""
        if not force and time.monotonic() - self._pinged_at < protocol.TICK:
            return False
        self._pinged_at = time.monotonic()
        for identity in list(self._roster.members):
            self._send(identity, "ping")
        return True

    def _broadcast(self, kind: str, **content: Any) -> None:
        for identity in self._crew:
            self._send(identity, kind, **content)

    def _send(self, identity: bytes, kind: str, **content: Any) -> None:
        if self._reaches(identity, {"type": kind, "epoch": self._epoch, **content}):
            return
        member = self._roster.members.pop(identity)
        fate = self._placement.discard(member)
        if identity in self._crew:
            agents = self._crew[identity]
            self._disband()
            if self._span is None:
                when = "while starting"
            elif self._span.first == self._span.last:
                when = f"in round {self._span.first}"
            else:
                when = f"in rounds {self._span.first}-{self._span.last}"
            self._loss = f"the worker of {name_agents(agents)} ({member}) {fate} {when}"
            raise WorkersLost(self._loss)

    def _reaches(self, identity: bytes, message: Control) -> bool:
        try:
            self._sockets.send(self._control, message, identity)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EHOSTUNREACH, zmq.EAGAIN):
                raise
            return False
        return True
