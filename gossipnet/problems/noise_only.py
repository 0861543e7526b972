"""A stand-in for dry runs: it has a problem's size and variances, and no data."""

import numpy as np

from gossipnet import draws
from gossipnet.agent import Array, Sample, Shapes
from gossipnet.problems.base import Plain, Problem


class NoiseOnly(Problem):
    def __init__(self, spec: Plain) -> None:
        self.x0, self.shard_sizes, self._sigmas = spec["x0"], spec["shard_sizes"], spec["noise"]
        self._shapes, self.statistics0 = spec["shapes"], spec["statistics"]

    @property
    def shapes(self) -> Shapes:
        return self._shapes

    def gradient(self, first: int, x: Array, sample: Sample) -> Array:
        agents = np.arange(first, first + len(x))
        deviations = self._sigmas[agents] / np.sqrt(x.shape[1] * np.maximum(sample.sizes, 1))
        noise = draws.normal(sample.stream, agents, sample.counter, x.shape[1])
        return (noise * deviations[:, None]).astype(x.dtype)

    def descend(
        self, first: int, x: Array, sample: Sample, step_size: float, steps: int, correction: Array
    ) -> Array:
        return x.copy()

    def objective(self, models: Array) -> tuple[Array, Array, dict[str, Array]]:
        return np.zeros(len(models)), np.zeros_like(models), {}
