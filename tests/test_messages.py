"""Whole runs whose messages are unusual, or cannot be encoded or decoded."""

from pathlib import Path

import pytest
import small
from processes import lab_fixture, run, tables, undisturbed  # noqa: F401

from gossipnet import InputError, RunError, packing
from gossipnet.runtime.actors.transport import Sockets
from gossipnet.study import pool

pytestmark = [pytest.mark.usefixtures("lab"), pytest.mark.timeout(120)]
SCHEDULED = """
from gossipnet import Algorithm, State

class Scheduled(Algorithm):
    sizes: dict[int, float]

    async def step(self, agent, s):
        size = [size for since, size in self.sizes.items() if since <= agent.round][-1]
        return State(x=await agent.mix(s.x - size * agent.gradient(s.x)))
"""


def scheduled(sizes):
    Path("own.py").write_text(SCHEDULED)
    return small.tables({"name": "own.py:Scheduled", "sizes": sizes}, trials=2, rounds=15)


@pytest.mark.slow
def test_integer_keys_reach_workers_and_pools_and_resume():
    scenario = scheduled({"0": 0.1, "7": 0.01})
    run(scenario | {"rounds": 5}, workers=2)
    run(scenario, jobs=2, resume=True)
    assert tables("out") == undisturbed(scenario)


def test_a_value_that_cannot_be_encoded_is_named():
    with pytest.raises(InputError, match=f"cannot encode a message: {2**70} is not"):
        run(scheduled({0: 0.1, 2**70: 0.01}), jobs=2)


@pytest.mark.parametrize("kind", ["assign", "peers", "open", "advance", "bound", "done"])
def test_a_message_that_cannot_be_decoded_ends_the_run(monkeypatch, kind):
    send = Sockets.send

    def garbling(self, socket, message, to=None):
        unreadable = {("a list, when decoded",): 0} if message["type"] == kind else {}
        send(self, socket, message | unreadable, to)

    monkeypatch.setattr(Sockets, "send", garbling)
    with pytest.raises(RunError, match=r"cannot read .*: malformed message \(.*unhashable"):
        run(small.tables())


def test_a_pool_reports_an_unreadable_request():
    answer = pool.advance_slice(0, b"", packing.dumps(["vector"])[:20], b"")
    with pytest.raises(RunError, match="cannot read its orders: malformed message"):
        pool.read_answer(answer)
