"""The promise that every runtime gives the same numbers, and what `Agent` guarantees."""

import asyncio

import msgpack
import numpy as np
import pytest
import small

import gossipnet
from gossipnet import Algorithm, InputError, RunError, State
from gossipnet.network.frames import END
from gossipnet.runtime import vector
from gossipnet.runtime.actors import protocol
from gossipnet.runtime.actors.mailbox import PostOffice
from gossipnet.testing import assert_same, check_algorithm

MIXED = [
    {"name": "lmt", "step_size": 0.02},
    {"name": "d-nss-vr", "step_size": 0.1, "batch_size": 6, "gossip_rounds": 2},
    {"name": "dsgt", "step_size": 0.1, "codec": "float16"},
    {"name": "scaffold", "step_size": 0.02},
    {"name": "beer", "step_size": 0.05, "codec": "quantize"},
    {"name": "relaysum", "step_size": 0.1},
    {"name": "push-pull", "step_size": 0.1},
]
WORLD = {
    "problem": {"l2": 0.1, "noise": {"low": 0.1, "high": 2}},
    "topology": {"graph": "tree", "agents": 7},
    "network": {"profile": "mobile"},
}


@pytest.fixture(scope="module")
def reference():
    return small.run(*MIXED, **WORLD)


def assert_same_tables(expected, found):
    assert_same(expected, found)
    for name in ("rounds", "agents", "links"):
        one, other = (
            getattr(r, name).drop(columns="wall_s", errors="ignore") for r in (expected, found)
        )
        assert one.equals(other), name


@pytest.mark.parametrize("workers", [None, 1, 3, 7])
def test_any_number_of_workers_gives_the_vector_runtimes_bits(reference, workers):
    assert_same_tables(reference, small.run(*MIXED, runtime="actors", workers=workers, **WORLD))


@pytest.mark.parametrize("threads", [1, 3])
def test_blocks_and_threads_change_nothing(reference, monkeypatch, threads):
    monkeypatch.setattr(vector, "BLOCK_BYTES", 2 * 6 * 8)
    monkeypatch.setattr(vector.VectorEngine, "_choose_threads", lambda self: threads)
    assert_same_tables(reference, small.run(*MIXED, workers=threads, **WORLD))


@pytest.mark.parametrize("agents", [1, 2])
def test_the_smallest_networks_agree_in_float32(agents):
    world = {"problem": {"l2": 0.1, "dtype": "float32"}, "topology": {"agents": agents}}
    expected = small.run(*MIXED, **world)
    assert expected.models["lmt"].dtype == np.float32
    assert_same(expected, small.run(*MIXED, runtime="actors", **world))


@pytest.mark.parametrize("entry", MIXED, ids=lambda entry: entry["name"])
def test_metered_bytes_are_the_msgpack_frames_really_sent(entry, monkeypatch):
    sent, sender_to = [], PostOffice.sender_to

    def spying(office, owner):
        send = sender_to(office, owner)
        return lambda frame: (sent.append((owner, frame)), send(frame))

    monkeypatch.setattr(PostOffice, "sender_to", spying)
    results = small.run(entry, runtime="actors", **WORLD)
    seen = {}
    for target, frame in sent:
        _, source, _, _, _, payload = msgpack.unpackb(frame)
        seen[source, target] = seen.get((source, target), 0) + np.array(
            [1, len(payload), len(frame)]
        )
    counters = ["messages", "payload_bytes", "wire_bytes"]
    links = results.links.set_index(["source", "target"])[counters]
    assert {link: list(row) for link, row in links.iterrows()} == {
        k: list(v) for k, v in seen.items()
    }
    assert list(results.metrics.iloc[-1][counters]) == list(sum(seen.values()))
    assert list(results.rounds[counters].sum()) == list(sum(seen.values()))


class Probe(Algorithm):
    """Keeps what its agent shows it."""

    async def step(self, agent, s):
        letters = (10.0 * agent.ids[0] + agent.neighbors)[:, None]
        heard = await agent.exchange(letters)
        agent.gradient(s.x, agent.sample(agent.ids))
        agent.record(own_id=agent.ids, degree=agent.degree)
        return State(
            x=s.x,
            heard=heard[None],
            kept=1 - agent.weights.sum(),
            total=await agent.total(agent.ids[:, None] ** 2),
            mean=await agent.average(agent.ids[:, None]),
            own=agent.uniform(),
            common=np.array([[agent.common_uniform()]]),
        )


@pytest.mark.parametrize("runtime", ["vector", "actors"])
def test_what_an_agent_offers_against_hand_counts(runtime):
    results = small.run(Probe(), runtime=runtime, rounds=1, topology={"graph": "path", "agents": 3})
    state, last = results.state("Probe"), results.metrics.iloc[-1]
    assert [row.ravel().tolist() for row in state["heard"]] == [[10], [1, 21], [12]]
    assert state["kept"] == pytest.approx([5 / 6, 4 / 6, 5 / 6])
    assert state["total"].ravel().tolist() == [5, 5, 5]
    assert state["mean"].ravel().tolist() == [1, 1, 1]
    assert (len(np.unique(state["own"])), len(np.unique(state["common"]))) == (3, 1)
    assert (last["own_id"], last["degree"]) == (1, 4 / 3)
    assert (last["samples"], last["messages"]) == (0 + 1 + 2, 4 + 4 + 6)


class Faulty(Algorithm):
    fault: str

    async def step(self, agent, s):
        x = await agent.mix(s.x)
        if (agent.ids[0], agent.round) == (2, 7):
            match self.fault:
                case "raises":
                    raise KeyError("no such thing")
                case "extra phase":
                    await agent.mix(x)
                case "other kind":
                    await agent.average(x)
                case "writes state":
                    s.x[0, 0] = 1
                case "wrong shape":
                    agent.gradient(x[0])
                case "writes self":
                    self._count = 1
                case "no state":
                    return x
        return State(x=x)


@pytest.mark.parametrize(
    ("runtime", "workers"), [("vector", None), pytest.param("actors", 3, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raises", r"agent 2, round 7: KeyError: 'no such thing' \(.*test_runtimes.py, line \d+"),
        ("extra phase", "round 7: .*agent 2 reached a neighbour exchange.* same sequence"),
        ("other kind", "round 7: .*agent 2 reached an average"),
        ("writes state", "agent 2, round 7: .*read-only"),
        ("wrong shape", r"agent 2, round 7: .*shape \(1, 6\).*agent.gradient\(x\[0\]\)"),
        ("writes self", "agent 2, round 7: .*keep _count in State"),
        ("no state", "agent 2, round 7: .*must return State"),
    ],
)
def test_a_faulty_algorithm_is_named_and_earlier_rounds_are_kept(runtime, workers, fault, message):
    with pytest.raises(RunError, match=message) as failure:
        small.run(Faulty(fault=fault), runtime=runtime, workers=workers, rounds=7)
    assert failure.value.results.runs["status"].tolist() == ["failed"]
    assert failure.value.results.rounds["round"].tolist() == list(range(7))


def test_a_fault_after_the_round_at_which_a_run_stops_does_not_matter():
    results = small.run(Faulty(fault="raises"), stop={"bytes": 5 * 14 * 80})
    assert results.runs[["status", "round"]].values.tolist() == [["spent budget", 5]]


def test_ticks_at_any_moment_see_no_mismatch(monkeypatch):
    """With no pause between them, a tick falls between a span's order and its agents' start."""
    monkeypatch.setattr(protocol, "TICK", 0)
    heard = []
    receive = protocol.Barrier.receive

    def spying(barrier, rank, message, now):
        if message["type"] == "waiting":
            heard.append((barrier._first_round, message["phases"]))
        receive(barrier, rank, message, now)

    monkeypatch.setattr(protocol.Barrier, "receive", spying)
    assert_same(small.run(trials=10), gossipnet.run(small.tables(trials=10), jobs=1))
    assert all(phases[:1] != [END] for first_round, phases in heard if first_round)


class Sleeper(Algorithm):
    async def step(self, agent, s):
        await asyncio.sleep(0)
        return s


def test_the_vector_runtime_refuses_foreign_awaits():
    with pytest.raises(RunError, match="only the methods of its agent"):
        small.run(Sleeper())


class Normalized(Algorithm):
    async def step(self, agent, s):
        g = agent.gradient(s.x)
        return State(x=await agent.mix(s.x - 0.1 * g / np.linalg.norm(g)))


class FalselyRowwise(Normalized):
    rowwise = True


class Heir(FalselyRowwise):
    pass


def test_rowwise_is_checked_and_not_inherited():
    with pytest.raises(InputError, match="says rowwise = True, but"):
        small.run(FalselyRowwise())
    assert np.array_equal(
        small.run(Heir()).models["Heir"], small.run(Normalized()).models["Normalized"]
    )


class Unseeded(Algorithm):
    async def step(self, agent, s):
        return State(x=await agent.mix(s.x + np.random.default_rng().normal()))


@pytest.mark.slow
def test_the_public_check_passes_sound_algorithms_and_fails_others():
    check_algorithm(Normalized())
    check_algorithm({"name": "relaysum", "step_size": 0.1})
    with pytest.raises(AssertionError, match="different on two workers"):
        check_algorithm(Unseeded())
