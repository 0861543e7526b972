"""A small model priced as a large one, and traffic priced in money."""

import pytest
import small
from pytest import approx

import gossipnet
from gossipnet import Scenario
from gossipnet.study.inspection import inspect_scenario

METHODS = [
    {"name": "dsgt", "step_size": 0.1},
    {"name": "push-diging", "step_size": 0.1},
    {"name": "d-nss", "step_size": 0.1, "gossip_rounds": 1, "allocation": "uniform"},
    {"name": "scaffold", "step_size": 0.01, "codec": "float16"},
    {"name": "allreduce-sgd", "step_size": 0.1, "codec": "float32"},
    {"name": "choco-sgd", "step_size": 0.1},
    {"name": "beer", "step_size": 0.1, "codec": "sign"},
    {"name": "fedavg", "step_size": 0.01, "codec": "top-k"},
    {"name": "diloco", "step_size": 0.01, "codec": "quantize", "optimizer": "none"},
    {"name": "noloco", "step_size": 0.01, "codec": "bfloat16", "optimizer": "none"},
]
PRICED = ["payload_bytes", "wire_bytes", "network_bytes", "emulated_s"]
WAN = {"profile": "wan", "uplink": "50Mbit/s"}


def run(features, *methods, **network):
    data = {"source": "synthetic", "rows": 21, "features": features}
    problem = {"l2": 0.1, "reference": False}
    return small.run(*methods, data=data, problem=problem, network=network, rounds=3)


def test_a_planned_model_costs_what_a_real_one_of_that_size_does():
    real, tiny = run(70_001, *METHODS, **WAN).metrics[PRICED], run(6, *METHODS, **WAN)
    planned = run(6, *METHODS, **WAN, parameters=70_001)
    repriced = tiny.reprice({"parameters": 70_001})
    assert (planned.metrics[PRICED] == real).all(axis=None)
    assert (repriced[PRICED] == real).all(axis=None)
    assert planned.metrics["loss"].equals(tiny.metrics["loss"])
    for notes in (planned.notes, repriced.attrs["notes"]):
        assert "Convergence is still that of the model of 6 parameters" in " ".join(notes)
    back = planned.reprice({"parameters": None})[PRICED]
    assert (back == tiny.metrics[PRICED]).all(axis=None)


@pytest.mark.parametrize("transport", ["cubic", "bbr", "ideal"])
def test_a_trillion_parameters(transport):
    last = run(6, METHODS[0], profile="wan", parameters=1e12, transport=transport).rounds.iloc[-1]
    assert last["payload_bytes"] == 14 * 2 * 8e12
    at_line_rate = 8 * 16e12 * 1514 / 1448 / 1e8
    assert 1 < last["emulated_s"] / at_line_rate < (6 if transport == "cubic" else 1.1)


@pytest.mark.parametrize("codec", [{"count": 1}, {"ratio": 1e-5}])
def test_a_sparse_codec_is_priced_at_the_share_that_it_really_sent(codec):
    results = run(8, METHODS[5] | {"codec": {"name": "top-k"} | codec}, parameters=8 * 10**6)
    assert results.rounds["payload_bytes"].iloc[-1] == 14 * 10**6 * (8 + 4)


class SendsAPiece(gossipnet.Algorithm):
    async def step(self, agent, state):
        await agent.mix(state.x[:, :4])
        return state


@pytest.mark.parametrize(("declared", "payload"), [("statistics", 32), ("pieces", 500)])
def test_what_a_short_message_holds_is_declared_and_never_guessed(declared, payload):
    method = type("Declared", (SendsAPiece,), {"other_arrays": declared, "__module__": __name__})
    assert run(64, method(), parameters=1000).rounds["payload_bytes"].iloc[-1] == 14 * payload
    repriced = run(64, method()).reprice({"parameters": 1000})
    assert repriced["payload_bytes"].iloc[-1] == 3 * 14 * payload
    with pytest.raises(gossipnet.InputError, match="other_arrays"):
        run(64, SendsAPiece(), parameters=1000)
    with pytest.raises(gossipnet.InputError, match="other_arrays"):
        run(64, SendsAPiece()).reprice({"parameters": 1000})


def test_only_what_leaves_a_site_costs_money():
    network = {
        "egress_price": 0.02,
        "site": [{"id": "b", "egress_price": 0.1}],
        "parameters": 10**8,
    }
    tables = small.tables(*METHODS[:2], topology={"sites": list("aabb")}, network=network)
    results = gossipnet.run(tables | {"target": 1e9}, "vector")
    links = results.links.query("algorithm == 'dsgt'")
    from_a, from_b = (
        links.query(way)["network_bytes"].sum() / 1e9
        for way in ("source < 2 <= target", "target < 2 <= source")
    )
    assert results.metrics.query("algorithm == 'dsgt'")["cost"].max() == approx(
        0.02 * from_a + 0.1 * from_b
    )
    assert "expected cost" in dict(inspect_scenario(Scenario(**tables)))["Algorithm dsgt"]


def test_money_joins_the_table_also_afterwards():
    methods = [{"name": name, "step_size": 0.3, "batch_size": "full"} for name in ("dsgt", "nids")]
    free = small.run(*methods, rounds=60)
    paid = small.run(*methods, rounds=60, network={"egress_price": 5})
    assert "cost" not in free.summary() and "cost" not in free.metrics
    assert paid.metrics["cost"].tolist() == approx(5e-9 * paid.metrics["network_bytes"])
    afterwards = free.summary(network={"egress_price": 5})
    assert afterwards["cost"].tolist() == approx(paid.summary()["cost"].tolist())
    assert "The traffic costs least with nids" in paid.answer()
    assert "Egress cost" in paid.to_latex()
    some = small.run(*methods, rounds=60, sweep={"cases": [{}, {"network.egress_price": 5}]})
    assert some.summary().query("algorithm == 'nids'")["cost"].isna().tolist() == [True, False]


@pytest.mark.parametrize(
    "codec", ["sign", "quantize", "bfloat16", {"name": "top-k", "ratio": 0.25}]
)
def test_fragments_cost_what_the_whole_model_does(codec):
    diloco = {"name": "diloco", "step_size": 0.01, "optimizer": "none", "codec": codec}
    results = run(64, diloco | {"fragments": [1, 8]}, parameters=10**9)
    whole, streamed = results.metrics.groupby("run")["payload_bytes"].last()
    assert streamed == approx(whole, rel=1e-4)


class SendsStatistics(gossipnet.Algorithm):
    other_arrays = "statistics"
    tolerates = frozenset(gossipnet.Condition)

    async def step(self, agent, state):
        await agent.mix(agent.normal(100))
        await agent.mix(state.x, agent.normal(3))
        return state


def test_statistics_do_not_grow_whatever_their_size():
    one_in_64 = {"name": "top-k", "count": 1}
    methods = SendsStatistics(), {"name": SendsStatistics, "label": "sparse", "codec": one_in_64}
    spent = run(64, *methods, parameters=640_000).rounds.groupby("run")["payload_bytes"].last()
    assert spent.tolist() == [14 * 8 * (640_000 + 103), 14 * (10_000 * 12 + 2 * 9)]
