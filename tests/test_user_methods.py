"""What belongs to a user's method: its fields, its state while paused, and what it has read."""

from typing import Any

import numpy as np
import pytest
import small

import gossipnet
from gossipnet import Algorithm, InputError, RunError, State
from gossipnet.testing import assert_same


class Adam(Algorithm):
    epsilon: float = 1e-2
    sigmas: float = 2.0
    allocation: str = "mine"
    preset: str = "plain"

    async def step(self, agent, s):
        agent.record(epsilon=self.epsilon, bold=self.preset == "bold")
        return State(x=await agent.mix(s.x - self.epsilon * agent.gradient(s.x)))


@pytest.mark.parametrize(("batch_size", "each"), [(1, 1), ("full", 20)])
def test_fields_with_the_names_of_common_keys_are_the_methods_own(batch_size, each):
    entry = {"name": Adam, "epsilon": 0.05, "preset": "bold", "batch_size": batch_size}
    last = small.run(entry).metrics.iloc[-1]
    assert (last["samples"], last["messages"]) == (7 * 12 * each, 14 * 12)
    assert (last["epsilon"], last["bold"]) == pytest.approx((0.05, 1))


class Hoarder(Algorithm):
    kept: Any

    async def step(self, agent, s):
        match self.kept:
            case {"log": log}:
                log.append(agent.round)
            case dict():
                self.kept["inner"][0] += 1
            case _:
                self.kept.normal()
        return s


@pytest.mark.parametrize(
    ("runtime", "kept"),
    [("actors", {"log": []}), ("vector", {"inner": [0]}), ("vector", np.random.default_rng(0))],
)
def test_a_method_that_changes_its_fields_is_stopped(runtime, kept):
    with pytest.raises(RunError, match=r"Hoarder changed its field 'kept'.*State"):
        small.run(Hoarder(kept=kept), runtime=runtime)


class Counting(Algorithm):
    tolerates = frozenset(gossipnet.Condition)

    async def start(self, agent):
        return State(x=agent.x0, steps=0)

    async def step(self, agent, s):
        x = s.x - agent.gradient(s.x) / (s.steps + 5)
        return State(x=await agent.mix(x), steps=s.steps + 1)


class CountingInBlocks(Counting):
    rowwise = True


@pytest.mark.parametrize("method", [Counting, CountingInBlocks])
def test_a_paused_agent_keeps_its_plain_numbers_too(method):
    faults = {"paused": [{"agents": [2], "first_round": 4, "last_round": 8}]}
    results = small.run(method(), faults=faults)
    assert results.state(method.__name__)["steps"] == [12, 12, 7, 12, 12, 12, 12]
    assert_same(results, small.run(method(), runtime="actors", faults=faults))


GRADIENTS = []


class Spy(gossipnet.Loss):
    def value(self, x, rows, labels):
        return np.square(rows @ x - labels).mean() / 2

    def gradient(self, x, rows, labels):
        GRADIENTS.append(len(rows))
        return (rows @ x - labels) @ rows / len(rows)


@pytest.mark.parametrize("name", ["local-dsgd", "fedavg"])
def test_paused_agents_compute_nothing(name):
    GRADIENTS.clear()
    entry = {"name": name, "step_size": 0.01, "batch_size": 3, "local_steps": 2}
    small.run(entry, problem={"loss": Spy}, faults={"participation": 2 / 7})
    assert GRADIENTS.count(3) == 12 * 2 * 2


class Hurried(Algorithm):
    looks: bool

    async def step(self, agent, s):
        fast = self.looks and agent.round == 5 and agent.compute_time[0, 0] < 1e-3
        return State(x=await agent.mix(agent.descend(s.x, 0.1, 3 if fast else 1)))


def test_repricing_notices_whether_compute_times_were_read(tmp_path):
    for runtime, rounds in (("actors", 6), ("vector", 12)):  # It is remembered across a resume.
        tables = small.tables(Hurried(looks=True), rounds=rounds)
        looked = gossipnet.run(tables, runtime, out=tmp_path, resume=True, report=False)
    with pytest.raises(InputError, match="Hurried read its agents' compute times"):
        looked.reprice({"compute": "1s"})
    assert looked.reprice({"latency": "1s"})["emulated_s"].iloc[-1] == pytest.approx(12, rel=1e-3)
    blind = small.run(Hurried(looks=False), {"name": "d-nss", "step_size": 0.1})
    assert blind.reprice({"compute": "1s"})["emulated_s"].iloc[3] == pytest.approx(12, rel=1e-2)
