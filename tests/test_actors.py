"""The mailbox, the actor and the worker, each driven directly on the test's event loop."""

import asyncio
import contextlib

import numpy as np
import pytest
import small
import zmq

from gossipnet import RunError, Scenario, limits
from gossipnet.network import frames
from gossipnet.problems import build_problem
from gossipnet.runtime.actors import protocol
from gossipnet.runtime.actors.actor import Actor
from gossipnet.runtime.actors.mailbox import PostOffice
from gossipnet.runtime.actors.transport import Sockets, parse
from gossipnet.runtime.actors.worker import Worker
from gossipnet.runtime.oracle import RunContext
from gossipnet.runtime.spec import Report, Span
from gossipnet.runtime.vector import VectorEngine
from gossipnet.study.plan import make_plan

pytestmark = pytest.mark.timeout(120)
AGENTS = 4
SPAN = Span(0, 5, evaluated=[*range(6)])


@pytest.fixture(scope="module")
def study():
    """The setting and job of DSGD on a ring, and its models after each round on `vector`."""
    tables = small.tables(topology={"graph": "ring", "agents": AGENTS})
    (run,) = make_plan(Scenario.of(tables)).runs
    with contextlib.closing(VectorEngine()) as engine:
        engine.open(run.point.world.setting, run.job, None)
        return run.point.world.setting, run.job, engine.advance(SPAN, None).models


@pytest.fixture
def sockets():
    with contextlib.closing(Sockets()) as sockets:
        yield sockets


@pytest.fixture
async def office(sockets):
    with contextlib.closing(PostOffice(sockets, list(range(AGENTS)), None)) as office:
        yield office


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


def letter(sender, round, payload):
    signature = frames.signature_of(frames.GOSSIP, len(payload), "a layout")
    return frames.sender_prefix(sender) + frames.phase_tag(round, 0, signature) + payload


def label(frame):
    return frame[: frames.HEADER_BYTES], len(frame)


async def test_a_mailbox_hands_out_frames_by_header_and_only_once(office):
    letters = [letter(1, 2, b"early"), letter(3, 1, b"other"), letter(1, 1, b"first")]
    for frame in letters:
        office.sender_to(0)(frame)
    mailbox = office.mailboxes[0]
    assert [mailbox.take(*label(frame)) for frame in letters[::-1]] == letters[::-1]
    assert [mailbox.take(*label(frame)) for frame in letters] == [None] * 3


async def test_a_mailbox_waits_through_other_and_broken_frames(office):
    mailbox = office.mailboxes[0]
    wanted = letter(1, 1, b"wanted")
    other = letter(3, 1, b"other")
    assert mailbox.take(*label(wanted)) is None
    waiting = asyncio.create_task(mailbox.wait_for(*label(wanted)))
    for frame in (b"", wanted[:-1], wanted + b"!", other):
        office.sender_to(0)(frame)
    await until(lambda: mailbox.frames)
    assert list(mailbox.frames.values()) == [other]
    assert mailbox.awaited == label(wanted)[0]
    office.sender_to(0)(wanted)
    assert await waiting == wanted
    assert mailbox.awaited is None


async def test_a_mailbox_loses_nothing_of_a_burst(office):
    letters = [letter(1, round, b"x") for round in range(3000)]  # ZeroMQ's default queue is 1,000.
    for frame in letters:
        office.sender_to(0)(frame)
    assert [office.mailboxes[0].take(*label(frame)) for frame in letters] == letters


@pytest.fixture
def actors(study, office):
    setting, job, _ = study
    context = RunContext(setting, build_problem(setting.problem), job)
    return [Actor(context, agent, None, office, consult=None) for agent in range(AGENTS)]


async def test_actors_mix_with_their_neighbors_by_weight(actors):
    values = [np.array([[value]]) for value in (3.0, 30.0, 300.0, 3000.0)]
    mixed = await asyncio.gather(*map(Actor.mix, actors, values))
    # The default weights on a ring are 2/3 for oneself and 1/6 for each neighbour.
    assert np.ravel(mixed) == pytest.approx([507, 70.5, 705, 2050.5])


async def test_actors_wait_for_a_late_neighbor_and_get_the_same_bits(study, actors, office):
    playing = [asyncio.create_task(actor.play(SPAN, judged=False)) for actor in actors[1:]]
    await until(lambda: all(office.mailboxes[agent].awaited for agent in (1, 2, 3)))
    # The agent opposite the late one gets a round further.
    assert [actor.round for actor in actors[1:]] == [1, 2, 1]
    await asyncio.gather(actors[0].play(SPAN, judged=False), *playing)
    models = np.concatenate([actor.journal.models for actor in actors], axis=1)
    np.testing.assert_array_equal(models, study[2])


class Desk:
    """The coordinator's end of one worker's control socket."""

    def __init__(self, sockets, study):
        self._sockets = sockets
        self._setting, self._job, _ = study
        self.socket = sockets.make(zmq.DEALER, server=True)
        control = sockets.make(zmq.DEALER, server=False)
        control.connect(sockets.bind(self.socket, "inproc://desk"))
        self.worker = Worker(sockets, control, None)
        self.serving = asyncio.create_task(self.worker.serve())
        self.epoch = 0

    def order(self, kind, **content):
        self._sockets.send(self.socket, {"type": kind, "epoch": self.epoch, **content})

    async def answer(self, kind):
        await until(lambda: self.socket.poll(0))
        message = parse(self.socket.recv_multipart(copy=False))
        if message["type"] == "waiting" != kind:
            return await self.answer(kind)
        protocol.require_from_a_worker(message)
        assert message["type"] == kind, message
        assert kind == "hello" or message["epoch"] == self.epoch
        return message

    def new_epoch(self):
        self.epoch += 1
        self.order("ping")

    def assign(self, count=AGENTS):
        self.new_epoch()
        setting = self._setting.to_plain(range(count))
        self.order("assign", agents=(0, count), setting=setting, outside_place=None)

    async def start(self, count=AGENTS):
        self.assign(count)
        *addresses, server = (await self.answer("bound"))["addresses"]
        self.order("peers", addresses=[*addresses, *["inproc://nobody"] * (AGENTS - count), server])
        software = protocol.Software().of(self._setting, self._job)
        self.order("open", job=self._job, saved=[None] * count, software=software)
        self.order("advance", span=SPAN, judged=False)

    async def models(self):
        return Report(*(await self.answer("done"))["report"]).models


@pytest.fixture
async def desk(sockets, study):
    desk = Desk(sockets, study)
    assert (await desk.answer("hello"))["versions"] == protocol.versions()
    yield desk
    desk.order("stop")
    await asyncio.wait([desk.serving])


async def test_a_worker_plays_a_span_and_leaves_when_dismissed(desk, study):
    await desk.start()
    np.testing.assert_array_equal(await desk.models(), study[2])
    desk.order("stop")
    assert await desk.serving is None


async def test_a_refused_worker_says_why(desk):
    desk.order("stop", refusal="too old")
    with pytest.raises(RunError, match="the coordinator refused: too old"):
        await desk.serving


async def test_a_stuck_worker_says_whom_it_awaits_and_can_start_anew(desk, study):
    await desk.start(count=3)
    while not (awaited := dict((await desk.answer("waiting"))["awaited"])):
        pass
    round, _, sender, _ = frames.read_header(awaited[0])
    assert (round, sender) == (1, 3)
    while desk.socket.poll(0):
        await desk.answer("waiting")
    await desk.start()
    np.testing.assert_array_equal(await desk.models(), study[2])


async def test_a_worker_reports_an_unreadable_assignment_and_serves_on(desk, study):
    desk.new_epoch()
    desk.socket.send_multipart([b"\x91\x01", b"\xc1"])
    assert "cannot read its orders" in (await desk.answer("failed"))["reason"]
    await desk.start()
    np.testing.assert_array_equal(await desk.models(), study[2])


async def test_a_worker_reports_an_answer_that_it_cannot_encode(desk, monkeypatch):
    monkeypatch.setattr("gossipnet.runtime.reports.report", lambda *_: [{1, 2}])
    await desk.start()
    assert "cannot encode a message: {1, 2}" in (await desk.answer("failed"))["reason"]


async def test_a_worker_needs_memory_for_its_own_agents_only(desk, monkeypatch):
    room = limits.ARRAYS_PER_AGENT * 2 * 6 * 8  # Two agents with six parameters.
    monkeypatch.setattr(limits, "_memory", lambda: (room, room))
    desk.assign(count=2)
    await desk.answer("bound")
    desk.assign(count=3)
    failure = await desk.answer("failed")
    assert failure["bad_input"]
    assert "running 3 agents with 6 parameters" in failure["reason"]
