"""Users' own asynchronous algorithms: what they can do, and what they are told when they err."""

import numpy as np
import pytest
import small
from pytest import approx

from gossipnet import AsyncAlgorithm, Condition, RunError, State, exact
from gossipnet.testing import check_algorithm

IDEAL = {"transport": "ideal", "latency": "10ms", "bandwidth": "1Mbit/s", "compute": "1ms"}


class Pushing(AsyncAlgorithm):
    tolerates = frozenset(Condition)

    def compute(self, agent, s):
        return agent.gradient(s.x)

    def computed(self, agent, s, g):
        s.x = s.x - 0.1 * g
        agent.send(agent.random_neighbor(), x=s.x)

    def received(self, agent, s, message):
        pass


class Everything(AsyncAlgorithm):
    tolerates = frozenset(Condition)

    def start(self, agent):
        agent.set_alarm(0.003)
        return State(x=agent.x0 + agent.normal(6), heard={}, losses=np.float32(0))

    def compute(self, agent, s):
        return agent.gradient(s.x, agent.sample(1 + len(s.heard))), np.float64(agent.time), None

    def computed(self, agent, s, result):
        agent.record(took=agent.time - result[1])
        agent.set_alarm(0.004 * agent.uniform())
        return State(**vars(s) | {"x": s.x - 0.1 * result[0]})

    def alarm(self, agent, s):
        counts = exact(np.arange(3, dtype=np.int16)[None])
        agent.send(agent.neighbors, "all", x=s.x, counts=counts, yes=True, k=np.int8(3), r=0.25)
        agent.send(agent.random_neighbor(), "nothing")

    def received(self, agent, s, message):
        if message.topic == "all":
            assert message.yes is True and message.counts.dtype == np.int16
            s.heard[message.sender] = message.x
            s.x = s.x + message.r * (message.x - s.x) * message.k / message.counts.sum()

    def lost(self, agent, s, message):
        s.losses += 1


@pytest.mark.slow
@pytest.mark.parametrize("codec", [None, "quantize"])
def test_all_kinds_of_values_survive_sockets_and_checkpoints(codec):
    network = {"compute": "1ms", "jitter": "1ms"}
    check_algorithm(Everything(codec=codec), 30, network=network, faults={"drop": 0.2})


def test_a_message_takes_its_time_by_hand():
    class Once(Pushing):
        def start(self, agent):
            if agent.id == 0:
                agent.send(1, x=agent.x0, age=3)
            return State(x=agent.x0, at=0.0)

        def computed(self, agent, s, g):
            pass

        def received(self, agent, s, message):
            s.at = agent.time

    results = small.run(Once, network=IDEAL)
    assert results.state("Once")["at"][1] == approx(0.01 + 8 * (6 * 8 + 8 + 32 + 66) / 1e6)
    assert results.metrics["emulated_s"].iloc[-1] == approx(0.012)
    assert results.agents["mean_message_staleness"][1] == 11 * 7


def test_a_new_alarm_replaces_the_old():
    class Snoozing(Pushing):
        def start(self, agent):
            agent.set_alarm(0.002)
            agent.set_alarm(0.0055)
            return State(x=agent.x0, rang=0.0)

        def alarm(self, agent, s):
            s.rang += agent.time

    assert small.run(Snoozing, network=IDEAL).state("Snoozing")["rang"] == approx(0.0055)


def wrong(handler):
    return type("Wrong", (Pushing,), {handler.__name__: handler})


def mistakes():
    def computed(self, agent, s, g):
        agent.gradient(s.x)

    yield wrong(computed), "belong in `compute`"

    def computed(self, agent, s, g):
        agent.send((agent.id + 3) % 7, x=s.x)

    yield wrong(computed), r"agent 0, round 1: .*can reach 1, 6, not 3"

    def computed(self, agent, s, g):
        agent.send(agent.neighbors, s.x)

    yield wrong(computed), "by name"

    def computed(self, agent, s, g):
        s.x -= g

    yield wrong(computed), "read-only"

    def computed(self, agent, s, g):
        s.queue = [g]

    yield wrong(computed), "state.queue must be an array or a number"

    async def computed(self, agent, s, g):
        pass

    yield wrong(computed), "not `async def`"

    def compute(self, agent, s):
        s.x = agent.descend(s.x, 0.1, 1)
        return 0

    yield wrong(compute), "changed state.x before its time"

    def compute(self, agent, s):
        agent.send(agent.neighbors, g=agent.gradient(s.x))

    yield wrong(compute), "belongs in `computed`"

    def compute(self, agent, s):
        agent.gradient(s.x)

    yield wrong(compute), "gave None"

    def compute(self, agent, s):
        return agent.gradient(s.x) if agent.round < 3 else None

    yield wrong(compute), "can never go on"
    yield wrong(AsyncAlgorithm.received), "defines no `received`"


@pytest.mark.parametrize(("method", "message"), list(mistakes()))
def test_a_mistake_is_named(method, message):
    with pytest.raises(RunError, match=message):
        small.run(method, network={"compute": "1ms"})


def test_a_flood_is_stopped(monkeypatch):
    def received(self, agent, s, message):
        agent.send(agent.neighbors, x=s.x)

    monkeypatch.setattr("gossipnet.network.events.clock._MOST_EVENTS", 1000)
    with pytest.raises(RunError, match="far more than they compute"):
        small.run(wrong(received), network={"compute": "1s"})
