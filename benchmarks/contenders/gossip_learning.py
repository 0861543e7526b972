"""python -m benchmarks.contenders.gossip_learning CONTENDER AGENTS ROUNDS: a step for each message.

Logistic regression with d = 123 and batches of 32. Each agent pushes its model to one of 20
neighbours once a round, at its own moment; the receiver merges it and makes one step.
"""

import json
import sys
import time
import types

import networkx as nx
import numpy as np

DIMENSION, ROWS_EACH, BATCH_SIZE, DEGREE, STEP_SIZE = 123, 200, 32, 20, 0.5


def data(agents):
    generator = np.random.default_rng(0)
    features = generator.normal(size=(agents * ROWS_EACH, DIMENSION)) / DIMENSION**0.5
    margins = 4 * features @ generator.normal(size=DIMENSION)
    return features, 1.0 * (generator.logistic(size=len(margins)) < margins)


def with_gossipy(features, labels, graph, rounds, evaluated):
    """With 10 ticks a round, since it visits every node at each. If `evaluated`, a tenth of the
    models are scored on 1,000 rows after each round."""
    import torch

    # It imports this only to download data, and does not declare it.
    sys.modules["torchvision"] = types.ModuleType("torchvision")
    from gossipy.core import AntiEntropyProtocol, ConstantDelay, StaticP2PNetwork
    from gossipy.model import TorchModel
    from gossipy.model.handler import TorchModelHandler
    from gossipy.node import GossipNode
    from gossipy.simul import GossipSimulator

    steps = 0

    class Logistic(TorchModel):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(DIMENSION, 1))

        def init_weights(self):
            pass

        def forward(self, x):
            nonlocal steps
            steps += self.training
            return x @ self.weight

    rows, targets = torch.tensor(features).float(), torch.tensor(labels[:, None]).float()

    class TestSet:
        def has_test(self):
            return evaluated

        def get_eval_set(self):
            return rows[:1000], targets[:1000, 0].long()

    def handler():
        criterion = torch.nn.functional.binary_cross_entropy_with_logits
        return TorchModelHandler(
            Logistic(), torch.optim.SGD, {"lr": STEP_SIZE}, criterion, 0, BATCH_SIZE
        )

    torch.set_num_threads(1)
    network = StaticP2PNetwork(len(graph), nx.to_numpy_array(graph, range(len(graph))))
    columns = rows.split(ROWS_EACH), targets.split(ROWS_EACH)
    nodes = {
        agent: GossipNode(agent, (shard, None), 10, handler(), network)
        for agent, shard in enumerate(zip(*columns, strict=True))
    }
    simulator = GossipSimulator(
        nodes, TestSet(), 10, AntiEntropyProtocol.PUSH, delay=ConstantDelay(1), sampling_eval=0.1
    )
    simulator.init_nodes()
    simulator.start(rounds)
    models = [node.model_handler.model.weight.detach().numpy()[:, 0] for node in nodes.values()]
    return steps, np.array(models)


def ours(features, labels, graph, rounds, runtime):
    """With default evaluation, metering and checkpoints."""
    import gossipnet

    method = {"name": "gossip-learning", "step_size": STEP_SIZE, "batch_size": BATCH_SIZE}
    scenario = {
        "rounds": rounds,
        "data": {"source": (features, labels), "partition": "contiguous"},
        "topology": {"graph": graph},
        "network": {"profile": "wan"},
        "algorithm": [method],
    }
    runtime, _, workers = runtime.partition(" on ")
    results = gossipnet.run(scenario, runtime, workers=int(workers) if workers else None)
    return rounds * len(graph), results.models["gossip-learning"]


def main(contender, agents, rounds):
    features, labels = data(int(agents))
    graph = nx.random_regular_graph(DEGREE, int(agents), seed=0)
    graph = nx.Graph(nx.to_scipy_sparse_array(graph, range(len(graph))))

    def solve(count):
        if contender.startswith("gossipy"):
            return with_gossipy(features, labels, graph, count, contender.endswith("evaluated"))
        return ours(features, labels, graph, count, contender)

    _, models = solve(50)  # It also loads the libraries.
    loss = np.logaddexp(0, (1 - 2 * labels) * (features @ models.mean(0))).mean()
    began = time.perf_counter()
    steps, _ = solve(int(rounds))
    seconds = time.perf_counter() - began
    print(json.dumps({"rate": steps / seconds, "seconds": seconds, "loss": float(loss)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
