"""The coordinator's side of the control protocol, without sockets or clocks.

    worker                          coordinator
    hello(versions, place)      ->
                                <-  ping(epoch)         also at every tick
                                <-  assign(epoch, agents, their shards) | stop(refusal)
    bound(addresses)            ->
                                <-  peers(everyone's addresses), open(job, saved state)
                                <-  advance(span)
    consult(phase)              ->                      only with deadlines or pacing
                                <-  verdict(late messages, times)
    waiting(phases, awaited)    ->                      at every tick without progress
    done(report) | failed(why)  ->
                                <-  fetch(agent) | restore(agent)   large models, one at a time
    fetched(content)            ->
                                <-  advance ... | open ... | assign ... | stop

An asynchronous span is react(span), then react(order) for each of the clock's orders to the
workers that it concerns, and react(in_flight). Each is answered by reacted(actions), the last with
a report. A lone worker is lent the clock instead, in react(span, clock), and gives it back.

Every assignment starts an epoch with new sockets, and messages of older epochs are ignored. A ping
announces it, so that a worker can report in that epoch that it cannot read its assignment.
"""

import platform
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np

from gossipnet import __version__, plugins
from gossipnet.errors import InputError, RunError
from gossipnet.network import frames
from gossipnet.packing import Malformed
from gossipnet.runtime.reports import longest_agreeing
from gossipnet.runtime.spec import Job, Setting, WorkersLost
from gossipnet.sources import Sources

TICK = 0.25
TIMEOUT = 10.0
JOIN_TIMEOUT = 120.0
_SLOWEST_LINK = 1e5
"""Bytes per second. A frame gets this long to arrive, on top of the timeout."""
Control = dict[str, Any]
_FIELDS: dict[str, dict[str, type]] = {
    "hello": {"versions": dict, "host": str, "pid": int},
    "bound": {"addresses": list},
    "consult": {"round": int, "signature": int, "work": list},
    "waiting": {"progress": int, "agent": int, "phases": list, "awaited": list},
    "done": {"report": list},
    "fetched": {},
    "reacted": {"actions": list},
    "failed": {"reason": str, "round": int, "bad_input": bool},
}


def require_from_a_worker(message: Control) -> None:
    if message["type"] not in _FIELDS:
        raise Malformed(f"malformed message (no worker sends {message['type']!r:.40})")
    for key, kind in _FIELDS[message["type"]].items():
        if not isinstance(message.get(key), kind):
            raise Malformed(f"malformed message ({message['type']} has no proper {key})")


def is_loopback(place: str) -> bool:
    return place.startswith("tcp://127.")


def versions() -> dict[str, str]:
    """What must match for all workers to compute the same bits."""
    return {"gossipnet": __version__, "numpy": np.__version__, "numba": numba.__version__}


class Software:
    """The versions, and digests of the user's files as they were when first needed."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}
        self._imports: dict[str, dict[str, str]] = {}

    def of(self, setting: Setting, job: Job) -> Control:
        settings = setting.problem["settings"]
        named = {job.method, job.codec or "", settings["loss"]}
        named |= plugins.references_in(
            [settings, job.fields, job.codec_fields, setting.faults.attack]
        )
        files = {reference for reference in named if ".py:" in reference}
        for file in files - self._digests.keys():
            self._digests[file], self._imports[file] = _digest(file), _imports(file)
        return {
            "versions": versions(),
            "files": {file: self._digests[file] for file in files},
            "imports": {file: self._imports[file] for file in files},
        }


def _imports(reference: str) -> dict[str, str]:
    sources = Sources()
    sources.add_file(Path(reference.rpartition(":")[0]))
    return dict(sources.digests())


def _digest(reference: str) -> str:
    try:
        return plugins.describe(reference)
    except OSError as error:
        raise InputError(
            f"{error.filename} on {platform.node()}: {error.strerror}; "
            "every worker needs this file at the same path"
        ) from None


def _mismatch(who: object, theirs: Control, expected: Control) -> str | None:
    for library, version in expected.items():
        if (found := theirs.get(library)) != version:
            return f"{who} has {library} {found!s:.40} and the coordinator has {version}"
    return None


def require_same(software: Control) -> None:
    """A stale copy of the user's code would give wrong results without any sign."""
    if reason := _mismatch(platform.node(), versions(), software["versions"]):
        raise InputError(reason)
    for reference, digest in software["files"].items():
        if _digest(reference) != digest:
            path = reference.rpartition(":")[0]
            raise InputError(f"{path} on {platform.node()} is not the file that the run began with")
        # A file that is missing here is either not needed, or its import will fail.
        for name, found in _imports(reference).items():
            if software["imports"][reference].get(name, found) != found:
                raise InputError(
                    f"{name} on {platform.node()} is not the file that the run began with"
                )


def descriptors(setting: Setting, agents: range) -> int:
    """The open files that a worker needs for these agents."""
    if len(agents) == setting.n:
        return 2 * setting.n + 64
    graph = setting.topology.backbone
    senders = graph.senders[graph.starts[agents.start] : graph.starts[agents.stop]]
    remote = int(((senders < agents.start) | (senders >= agents.stop)).sum())
    return 3 * len(agents) + 3 * min(remote, setting.n) + 64


class Member(NamedTuple):
    host: str
    pid: int

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


@dataclass
class Roster:
    """The workers that have joined, in order."""

    members: dict[bytes, Member] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)
    outside_place: str | None = None
    """The place of the latest worker to join from another machine."""

    def admit(self, identity: bytes, hello: Control) -> str | None:
        """Gives the reason if the worker is refused."""
        member = Member(hello["host"][:255], hello["pid"])
        if reason := _mismatch(member, hello["versions"], versions()):
            self.refusals = [*self.refusals[-4:], reason]
        else:
            self.members[identity] = member
            place = str(hello.get("place"))
            if place.startswith("tcp://") and not is_loopback(place):
                self.outside_place = place
        return reason

    def shortfall(self, wanted: int, seconds: float) -> str:
        missing = wanted - len(self.members)
        present = ", ".join(map(str, self.members.values())) or "none"
        refused = "".join(f"; refused: {reason}" for reason in self.refusals)
        return (
            f"{missing} of {wanted} workers did not join within {seconds:g} s "
            f"(joined: {present}){refused}"
        )


class _Wait(NamedTuple):
    since: float
    last_heard: float
    report: Control


class Barrier:
    """Collects one answer from each worker, and tells a slow round from one that cannot end."""

    def __init__(self, size: int, epoch: int, first_round: int, timeout: float) -> None:
        self._size = size
        self._epoch = epoch
        self._first_round = first_round
        self._timeout = timeout
        self._answers: dict[int, Control] = {}
        self._waits: dict[int, _Wait] = {}

    def receive(self, rank: int, message: Control, now: float) -> None:
        kind = message["type"]
        if message.get("epoch") != self._epoch:
            return
        if kind == "failed":
            if message["bad_input"]:
                raise InputError(message["reason"])
            raise RunError(message["reason"], message["round"])
        if kind == "waiting":
            before = self._waits.get(rank)
            since = now
            if before and before.report["progress"] == message["progress"]:
                since = before.since
            self._waits[rank] = _Wait(since, now, message)
            self._check_phases()
        elif kind != "hello":
            self._answers[rank] = message

    def answers(self) -> list[Control] | None:
        """Everyone's answers, once they are all there and of one kind."""
        kinds = {(answer["type"], answer.get("signature")) for answer in self._answers.values()}
        if len(self._answers) < self._size or len(kinds) > 1:
            return None
        return [self._answers[rank] for rank in range(self._size)]

    def _check_phases(self) -> None:
        logs = [(wait.report["agent"], wait.report["phases"]) for wait in self._waits.values()]
        for answer in self._answers.values():
            if answer["type"] == "done":
                first_agent, signatures, *_ = answer["report"]
                logs.append((first_agent, signatures.tolist()))
        longest_agreeing(logs, self._first_round)

    def check_progress(self, now: float) -> None:
        """Raises if every worker has been idle, and said so, for the whole timeout.

        A worker that is computing says nothing, so it never counts as idle.
        """
        waits = [self._waits.get(rank) for rank in range(self._size) if rank not in self._answers]
        idle = [wait for wait in waits if wait and now - wait.last_heard < 4 * TICK]
        awaited = [pair for wait in idle for pair in wait.report["awaited"]]
        if len(idle) < len(waits) or not awaited:
            return
        headers = [(*frames.read_header(header), receiver) for receiver, header in awaited]
        largest = max(frames.payload_of(signature) for _, _, _, signature, _ in headers)
        if now - max(wait.since for wait in idle) > self._timeout + largest / _SLOWEST_LINK:
            round, _, sender, _, receiver = min(headers)
            raise WorkersLost(
                f"agent {receiver} heard nothing from agent {sender} for {self._timeout:g} s "
                f"in round {round}; the link between their workers seems cut"
            )
