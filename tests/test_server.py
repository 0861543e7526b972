"""Methods whose server holds the model, against the published recursions."""

import numpy as np
import pytest
import small
from matrix_forms import SETTINGS, A, Q, S, local
from matrix_world import OPTIMUM, SEED, D, N, World, run
from network_world import Net
from numpy.testing import assert_allclose
from pytest import approx

import gossipnet
from gossipnet import RunError, State
from gossipnet.network.faults import DELIVERED
from gossipnet.testing import check_algorithm

T = 20
SERVED = ("centralized-sgd", "fedavg", "scaffold")


def published(name, present):
    """With `present(t)` the sampled clients of round t."""
    w, x, c, c_i = World(), np.zeros(D), np.zeros(D), np.zeros((N, D))
    for t in w.rounds(T):
        if not len(sampled := present(t)):
            continue
        if name == "centralized-sgd":
            x = x - A * w.G(w.zero + x)[sampled].mean(0)
            continue
        U = local(w, w.zero + x, c - c_i)[sampled]
        if name == "scaffold":
            new = c_i[sampled] - c + (x - U) / (Q * A)
            c = c + len(sampled) / N * (new - c_i[sampled]).mean(0)
            c_i[sampled] = new
        x = x + S * (U - x).mean(0)
    return x


@pytest.mark.parametrize("runtime", ["vector", "actors"])
@pytest.mark.parametrize("faults", [{"participation": 0.17}, {"pause": 0.7}, {"outage": 0.4}])
def test_sampled_clients_start_from_the_servers_model(faults, runtime):
    routes = Net(n=N, faults=faults, seed=SEED).routes

    def present(t):
        up, _ = routes.star(t)
        return up.senders[up.fates == DELIVERED]

    results = run({name: SETTINGS[name] for name in SERVED}, T, runtime=runtime, faults=faults)
    last = results.metrics.groupby("algorithm").last()
    for name in SERVED:
        x = published(name, present)
        assert_allclose(results.models[name], np.tile(x, (N, 1)), atol=1e-12)
        assert last.loc[name, "distance_sq"] == approx(np.square(x - OPTIMUM).sum())
        steps = SETTINGS[name].get("local_steps", 1)
        assert last.loc[name, "samples"] == 2 * steps * sum(len(present(t + 1)) for t in range(T))


@pytest.mark.parametrize("name", ["centralized-sgd", "scaffold"])
def test_float16_does_not_stall_a_small_step(name):
    steps = {"step_size": 0.003 / SETTINGS[name].get("local_steps", 1)}
    table = SETTINGS[name] | steps | {"batch_size": "full", "codec": "float16"}
    assert run({name: table}, 6000, noise=0.0).metrics["distance_sq"].iloc[-1] < 1e-8


def unequal(entry, **problem):
    values = np.array([0.0] * 90 + [10.0] * 10)[:, None]
    return small.run(
        entry | {"batch_size": "full"},
        rounds=300,
        data={"source": [values[:90], values[90:]]},
        problem={"loss": "average"} | problem,
        topology={"agents": 2},
    )


@pytest.mark.parametrize("name", [*SERVED, "dsgt", "lmt"])
def test_agents_can_weigh_by_their_rows(name):
    entry = {"name": name, "step_size": 0.5 if name in SERVED else 0.05}
    by_agents, by_rows = unequal(entry), unequal(entry, weighting="rows")
    assert by_agents.models[name] == approx(5, abs=1e-4)
    assert by_rows.models[name] == approx(1, abs=1e-4)
    last = by_rows.metrics.iloc[-1]
    assert (last["loss"], last["distance_sq"]) == approx((0.9 / 2 + 0.1 * 81 / 2, 0), abs=1e-7)
    assert "from 10 to 90 rows" in by_agents.notes[0]
    assert by_rows.notes == unequal(entry, weighting="agents").notes == []


class Momentum(gossipnet.ServerAlgorithm):
    tolerates = frozenset(gossipnet.Condition)
    wanted: str = "x"

    def start_server(self, server):
        return State(x=server.x0, m=0 * server.x0, updates=0)

    async def step(self, agent, s):
        x = await agent.download(self.wanted)
        await agent.upload(agent.gradient(x))
        return s

    def serve(self, server, s, g):
        m = 0.5 * s.m + g
        return State(x=s.x - 0.1 * m, m=m, updates=s.updates + 1)


@pytest.mark.slow
def test_a_users_server_agrees_across_runtimes_and_resumes():
    faults = {"participation": 0.8, "drop": 0.2, "deadline": "4ms"}
    network = {"compute": "1ms", "stragglers": {"probability": 0.2}}
    check_algorithm(Momentum(codec="float16"), faults=faults, network=network)


@pytest.mark.parametrize("runtime", ["vector", "actors"])
def test_a_users_server_keeps_state_and_names_its_mistakes(runtime):
    assert small.run(Momentum(), runtime=runtime).state("Momentum")["server.updates"] == 12
    with pytest.raises(RunError, match=r"round 1: .*the server's state has no 'y'"):
        small.run(Momentum(wanted="y"), runtime=runtime)
