"""What all losses on rows of data have in common."""

import copy
import math
from abc import abstractmethod
from functools import cached_property
from typing import Self

import numpy as np

from gossipnet.agent import Array, Sample
from gossipnet.draws import add_normal, key_of
from gossipnet.problems.base import Plain, Problem, penalty, penalty_gradient
from gossipnet.problems.shards import Shards

_FEWEST_ROWS_EACH = 16
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class OnRows(Problem):
    def __init__(self, spec: Plain) -> None:
        settings = spec["settings"]
        self._rows = Shards(*spec["rows"])
        self._test = Shards(*spec["test"]) if spec.get("test") else None
        self._l2, self._nonconvex = settings["l2"], settings["nonconvex"]
        self._noise, self._weights = spec["noise"], spec["weights"]
        self._is_perturbed = self._noise.any() or (self._weights != 1).any()
        self.shard_sizes = np.diff(self._rows.offsets)

    def unweighted(self) -> Self:
        plain = copy.copy(self)
        plain._weigh(np.ones_like(self._weights))
        return plain

    def _weigh(self, weights: Array) -> None:
        self._weights = weights

    def _shard_shares(self, rows: Shards) -> Array:
        """What the mean over each shard counts for. The test rows are one shard."""
        return self._weights / len(self._weights) if rows is self._rows else np.ones(1)

    @property
    def has_extras(self) -> bool:
        return bool(self._l2 or self._nonconvex or self._is_perturbed)

    def add_extras(self, agent: int, x: Array, sample: Sample, row: int, gradient: Array) -> None:
        """Make the gradient of the data that of f_i: its penalties, its weight and its noise."""
        if self._l2 or self._nonconvex:
            gradient += penalty_gradient(x, self._l2, self._nonconvex)
        if self._weights[agent] != 1:
            gradient *= self._weights[agent]
        if (size := sample.sizes[row]) > 0 and self._noise[agent]:
            key = np.uint64(key_of(sample.stream, agent, sample.counter))
            add_normal(key, self._noise[agent] / math.sqrt(gradient.size * size), gradient)


class ProblemOnRows(OnRows):
    """One that scores many models at once."""

    scored_rows = 2**15
    """The rows that all agents' models are scored on together, unless that leaves each too few."""

    @abstractmethod
    def _differences(
        self, rows: Shards, models: Array, means: Array, picks: Array
    ) -> dict[str, Array]:
        """The data's part of `agents_less_mean`. Agent i has picks[i], or the only picks."""

    def agents_less_mean(self, models: Array, means: Array) -> dict[str, Array]:
        """Scoring every model on every row would cost n passes over the data. So each gets a fixed
        sample, on which the mean is scored too: what is left of the sample's noise then vanishes
        as the agents agree."""
        found = self._differences(self._rows, models, means, self._picks)
        if self._l2 or self._nonconvex:
            own, common = (penalty(x, self._l2, self._nonconvex) for x in (models, means))
            found["loss"] += own.mean(1) - common
        if self._test is not None and "accuracy" in found:
            tested = self._differences(self._test, models, means, self._test_picks)
            found["test_accuracy"] = tested["accuracy"]
        return found

    @cached_property
    def _picks(self) -> Array:
        return self._even_samples(self._rows)

    @cached_property
    def _test_picks(self) -> Array:
        assert self._test is not None
        return self._even_samples(self._test)

    def _even_samples(self, rows: Shards) -> Array:
        """Rows at even steps of their weight in f: other ones for each agent, or all for all."""
        n, total = len(self._weights), len(rows.labels)
        count = min(total, max(self.scored_rows // n, _FEWEST_ROWS_EACH))
        shifts = np.array([0.5]) if count == total else (0.5 + _GOLDEN_RATIO * np.arange(n)) % 1
        shares_before = np.append(0, np.cumsum(self._shard_shares(rows)))
        places = np.interp(
            (shifts[:, None] + np.arange(count)) / count, shares_before, rows.offsets
        )
        return np.minimum(places.astype(np.int64), total - 1)
