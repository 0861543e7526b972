"""The control protocol, without sockets or clocks."""

from types import SimpleNamespace

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gossipnet.errors import InputError, RunError
from gossipnet.network import frames
from gossipnet.packing import Malformed
from gossipnet.runtime.actors import protocol
from gossipnet.runtime.actors.protocol import Barrier, Roster
from gossipnet.runtime.actors.transport import Sockets, parse
from gossipnet.runtime.spec import WorkersLost

GOSSIP = frames.signature_of(frames.GOSSIP, 80, "a layout")


def hello(pid, **versions):
    return {"type": "hello", "host": "h", "pid": pid, "versions": protocol.versions() | versions}


def done(epoch=1, phases=(GOSSIP, frames.END)):
    return {"type": "done", "epoch": epoch, "report": [0, np.array(phases)]}


def waiting(agent, progress=1, signature=GOSSIP):
    header = frames.sender_prefix(agent + 1) + frames.phase_tag(5, 0, signature)
    state = {"progress": progress, "agent": agent, "phases": [signature]}
    return {"type": "waiting", "epoch": 1, "awaited": [(agent, header)]} | state


@pytest.fixture
def barrier():
    return Barrier(size=2, epoch=1, first_round=5, timeout=10)


def test_the_roster_refuses_other_versions_and_says_who_is_missing():
    roster = Roster()
    assert roster.admit(b"a", hello(1)) is None
    assert "process 2 on h has numpy 1.0" in roster.admit(b"b", hello(2, numpy="1.0"))
    assert list(roster.members) == [b"a"]
    assert roster.shortfall(3, 5).startswith(
        "2 of 3 workers did not join within 5 s (joined: process 1 on h); refused: process 2"
    )


def test_the_roster_notes_a_place_that_other_machines_can_reach():
    roster = Roster()
    for place in (None, "ipc:///folder", "tcp://127.0.1.1"):
        roster.admit(b"a", hello(1) | {"place": place})
    assert roster.outside_place is None
    for place in ("tcp://10.9.0.2", "tcp://127.0.0.1"):
        roster.admit(b"a", hello(1) | {"place": place})
    assert roster.outside_place == "tcp://10.9.0.2"


def test_answers_come_in_order_of_rank_and_only_from_this_epoch(barrier):
    first, second = done(), done()
    barrier.receive(1, second, 0)
    barrier.receive(1, second, 0)
    barrier.receive(0, done(epoch=0), 0)
    barrier.receive(0, {"type": "failed", "epoch": 0}, 0)
    assert barrier.answers() is None
    barrier.receive(0, first, 0)
    assert list(map(id, barrier.answers())) == [id(first), id(second)]


@pytest.mark.parametrize(("bad_input", "error"), [(True, InputError), (False, RunError)])
def test_a_failure_is_raised_at_once(barrier, bad_input, error):
    with pytest.raises(error, match="why"):
        barrier.receive(
            0,
            {"type": "failed", "epoch": 1, "reason": "why", "round": 3, "bad_input": bad_input},
            0,
        )


def test_workers_that_all_wait_for_the_timeout_have_a_cut_link(barrier):
    barrier.receive(0, done(), 0)
    for now in range(11):
        barrier.receive(1, waiting(3), now)
        barrier.check_progress(now)
    barrier.receive(1, waiting(3), 11)
    with pytest.raises(WorkersLost, match="agent 3 heard nothing from agent 4 for 10 s in round 5"):
        barrier.check_progress(11)


@pytest.mark.parametrize("other", ["computes", "advances", "awaits a large frame"])
def test_a_slow_round_is_not_a_cut_link(barrier, other):
    large = frames.signature_of(frames.GOSSIP, 10**8, "a layout")
    signature = large if other == "awaits a large frame" else GOSSIP
    for now in range(100):
        barrier.receive(0, waiting(0, signature=signature), now)
        if other != "computes" or now == 0:
            barrier.receive(1, waiting(3, now * (other == "advances"), signature), now)
        barrier.check_progress(now)
    assert barrier.answers() is None


def test_different_phases_are_named_instead_of_awaited(barrier):
    barrier.receive(0, done(phases=[frames.END]), 0)
    with pytest.raises(
        RunError, match="round 5: agent 0 reached the end of the round where agent 3"
    ):
        barrier.receive(1, waiting(3), 0)


@pytest.mark.parametrize(
    "message", [{"type": "stop"}, {"type": "done"}, hello("1"), waiting(0) | {"phases": 3}]
)
def test_messages_without_their_fields_are_not_from_a_worker(message):
    protocol.require_from_a_worker(hello(1))
    protocol.require_from_a_worker(waiting(0))
    with pytest.raises(Malformed):
        protocol.require_from_a_worker(message)


def received(pieces):
    return parse([SimpleNamespace(buffer=memoryview(piece)) for piece in pieces])


def test_a_large_message_travels_in_bounded_frames():
    sent, values = [], np.arange(400_000.0)
    wire = SimpleNamespace(send_multipart=lambda pieces, *_, copy: sent.extend(pieces))
    Sockets.send(SimpleNamespace(secure=True), wire, {"type": "done", "x": [values, values[:0]]})
    assert max(map(len, sent)) == 2**20
    assert [array.tolist() for array in received(sent)["x"]] == [values.tolist(), []]
    with pytest.raises(Malformed):
        received(sent[:-1])


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.binary(max_size=30), max_size=3), st.booleans())
def test_arbitrary_frames_are_no_message(pieces, framed):
    with pytest.raises(Malformed):
        received([msgpack.packb(list(map(len, pieces)))] * framed + pieces)


def test_an_array_of_objects_is_no_message():
    array = msgpack.ExtType(1, msgpack.packb(["|O", [1]]))
    header = msgpack.packb({"type": "done", "report": array})
    with pytest.raises(Malformed):
        received([msgpack.packb([len(header), 8]), header, bytes(8)])
