"""A key's distribution, drawn once for each link or agent."""

from typing import Any

import numpy as np

from gossipnet import draws
from gossipnet.agent import Array


def draw(distribution: Any, seed: int, key: str, owners: Array) -> Array:
    name, parameters = distribution
    if len(parameters) == 1:
        return np.full(len(owners), parameters[0], float)
    stream = draws.stream(seed, 0, key)
    if name == "lognormal":
        return parameters[0] * np.exp(parameters[1] * draws.normal(stream, owners, 0)[:, 0])
    uniform = draws.uniform(stream, owners, 0)[:, 0]
    if name == "uniform":
        return parameters[0] + uniform * (parameters[1] - parameters[0])
    return np.array(parameters)[(uniform * len(parameters)).astype(int)]
