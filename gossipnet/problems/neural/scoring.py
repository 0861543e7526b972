"""A module's error columns, on fixed samples of the rows, and what finding them costs."""

import contextlib
import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from gossipnet import draws
from gossipnet.agent import Array
from gossipnet.problems.base import pass_seconds, penalty, penalty_gradient
from gossipnet.problems.neural.fitted import FittedModule
from gossipnet.problems.neural.replica import Replica
from gossipnet.problems.neural.settings import one_thread, seeded
from gossipnet.problems.shards import Shards
from gossipnet.problems.spread import distance_sq, mean_of

Parts = list[tuple[Array, float]]
"""Row numbers, and their share of a mean."""
Scores = dict[str, float]
_FEWEST_ROWS_EACH = 16
_OWN_ROWS_OF_ALL = 2**15
_MOST_BYTES_TWICE = 2**26
"""A larger model is scored by one thread, to save memory."""
_SECONDS_WORTH_A_THREAD = 5e-4
_ITEM_OPERATIONS = 3e6
"""Fetching an item of a Dataset takes about as long as these."""


class Scorer:
    def __init__(self, problem: FittedModule, shard_shares: Array) -> None:
        self._problem, self._n = problem, len(shard_shares)
        self._sets = {"": (problem.rows, shard_shares)}
        if problem.test is not None:
            self._sets["test_"] = problem.test, np.ones(1)
        limit = problem.loss.evaluation_rows
        self._most = math.inf if limit == "all" else limit
        own = _OWN_ROWS_OF_ALL if limit == "all" else limit // 2
        self._most_each = max(own // self._n, _FEWEST_ROWS_EACH)
        self._parts = {prefix: self._sample(prefix, self._most, 0) for prefix in self._sets}
        self._replicas: dict[int, Replica] = {}
        self._halves = 2 if problem.x0.nbytes <= _MOST_BYTES_TWICE else 1

    @property
    def notes(self) -> list[str]:
        return [
            f"the {'test' if prefix else 'training'} errors are those of a fixed sample of "
            f"{self._most:,} of the {len(rows.labels):,} rows (problem.evaluation_rows)"
            for prefix, (rows, _) in self._sets.items()
            if len(rows.labels) > self._most
        ]

    def _sample(self, prefix: str, most: float, owner: int) -> Parts:
        """All rows, or a row at random from each of `most` runs that weigh the same in f."""
        rows, shares = self._sets[prefix]
        if len(rows.labels) <= most:
            shards = map(np.arange, rows.offsets[:-1], rows.offsets[1:])
            wholes = list(zip(shards, shares.tolist(), strict=True))
        else:
            count = int(most)
            steps = (np.arange(count) + draws.uniform(0, np.array([owner]), 0, count)[0]) / count
            places = np.interp(steps, np.append(0, np.cumsum(shares)), rows.offsets)
            wholes = [(np.minimum(places.astype(np.int64), len(rows.labels) - 1), 1.0)]
        parts = []
        for picks, share in wholes:
            count = math.ceil(len(picks) / self._problem.rows_at_once)
            # Each part gets rows from all over, since a mean may weigh them by their labels.
            own = [picks[first::count] for first in range(count)]
            parts += [(part, share * len(part) / len(picks)) for part in own]
        return parts

    def seconds(self, own_models: bool) -> float:
        """Roughly, of one evaluation. A forward pass is a third of a gradient."""
        total = 0.0
        for prefix, parts in self._parts.items():
            total += sum(self.seconds_for(len(part), 1 / 3 if prefix else 1) for part, _ in parts)
            for part, _ in self._sample(prefix, self._most_each, 0) if own_models else ():
                total += 2 * self._n * self.seconds_for(len(part), 1 / 3)
        return total

    def seconds_for(self, rows: float, share: float = 1) -> float:
        fetching = _ITEM_OPERATIONS * self._problem.has_items
        return pass_seconds(rows * (share * self._problem.fit["operations"] + fetching))

    def evaluate(self, agents: Iterable[Array], own_models: bool, threads: int) -> Scores:
        """`agents` gives each one's x with its statistics, and is passed over twice."""
        d = self._problem.x0.size
        mean = mean_of(agents)
        x, statistics = mean[:d], mean[d:]
        is_parallel = threads > 1 and self._halves > 1 and self._problem.loss.device == "cpu"
        with one_thread(), np.errstate(all="ignore"), ThreadPoolExecutor(2) as pool:
            each: Any = pool.map if is_parallel else map
            scores, gradient = self.on_training_rows(x, statistics, each)
            scores["grad_norm_sq"] = distance_sq(gradient, np.broadcast_to(np.float32(0), d))
            del gradient
            if "test_" in self._sets:
                tested, _ = self._in_halves(x, statistics, "test_", each)
                scores |= {f"test_{name}": value for name, value in tested.items()}
            if self.seconds_for(self._most_each, 1 / 3) < _SECONDS_WORTH_A_THREAD:
                each = map
            excess = self._agents_less_mean(agents, mean, own_models, each)
        scores["consensus_error"] = excess["consensus_error"]
        for name in ("loss", "accuracy", "test_accuracy") if own_models else ():
            if name in scores:
                own = scores[name] + excess.get(name, 0.0)
                scores[f"agent_{name}"] = own if name == "loss" else float(np.clip(own, 0, 1))
        return scores

    def _agents_less_mean(
        self, agents: Iterable[Array], mean: Array, own_models: bool, each: Callable[..., Any]
    ) -> Scores:
        """Each agent has its own sample, on which the mean is scored too. What is left of the
        sample's noise then vanishes as the agents agree."""
        d, sums, count = self._problem.x0.size, {"consensus_error": 0.0}, 0
        for row in agents:
            count += 1
            sums["consensus_error"] += (apart := distance_sq(row[:d], mean[:d]))
            if not own_models or (apart == 0 and np.array_equal(row[d:], mean[d:])):
                continue
            for prefix, (rows, _) in self._sets.items():
                parts = self._sample(prefix, self._most_each, count)

                def score(x: Array, half: int, rows: Shards = rows, parts: Parts = parts) -> Scores:
                    return self._score(x[:d], x[d:], rows, parts, None, half % self._halves)

                own, common = each(score, (row, mean), (0, 1))
                for name in own:
                    sums[prefix + name] = sums.get(prefix + name, 0.0) + own[name] - common[name]
            if any(self._problem.penalties):
                sums["loss"] += self._penalty(row[:d]) - self._penalty(mean[:d])
        return {name: total / count for name, total in sums.items()}

    def _penalty(self, x: Array) -> float:
        return float(penalty(x, *self._problem.penalties))

    def _in_halves(
        self, x: Array, statistics: Array, prefix: str, each: Callable[..., Any]
    ) -> tuple[Scores, Any]:
        """With the gradient, on training rows. The halves are the same with threads or without."""

        def half(which: int) -> tuple[Scores, Array | None]:
            gradient = None if prefix else np.zeros_like(x)
            rows, parts = self._sets[prefix][0], self._parts[prefix][which :: self._halves]
            return self._score(x, statistics, rows, parts, gradient, which), gradient

        (scores, gradient), *others = each(half, range(self._halves))
        for more, addend in others:
            scores = {name: value + more.get(name, 0.0) for name, value in scores.items()}
            gradient = None if prefix else gradient + addend
        return scores, gradient

    @np.errstate(all="ignore")
    def on_training_rows(
        self, x: Array, statistics: Array, each: Callable[..., Any] = map
    ) -> tuple[Scores, Array]:
        """With the penalties, and the gradient."""
        with one_thread():
            scores, gradient = self._in_halves(x, statistics, "", each)
        if any(self._problem.penalties):
            scores["loss"] += self._penalty(x)
            gradient += penalty_gradient(x, *self._problem.penalties)
        return scores, gradient

    def _score(
        self,
        x: Array,
        statistics: Array,
        rows: Shards,
        parts: Parts,
        gradient: Array | None = None,
        half: int = 0,
    ) -> Scores:
        """Adds to `gradient`, if that is given."""
        problem, differentiate = self._problem, gradient is not None
        if half not in self._replicas:
            self._replicas[half] = problem.replica()
        replica, scores = self._replicas[half], {"loss": 0.0}
        scores |= {"accuracy": 0.0} if problem.fit["has_accuracy"] else {}
        replica.set_mode(problem.fit["scoring_mode"])
        replica.load(x)
        totals = [] if gradient is None else replica.views(torch.from_numpy(gradient))
        for picks, share in parts:
            replica.set_statistics(problem.fit["statistics"], statistics)
            batch = problem.batches(rows, picks, int(picks[0]))
            if problem.criterion.ignores_all(batch.labels):
                continue
            with self._calling(int(picks[0]) + 1), torch.set_grad_enabled(differentiate):
                value, outputs = problem.criterion(replica.module, batch)
                value = value / len(picks) if problem.fit["is_sum"] else value
                tensors = replica.gradients(value) if differentiate else []
            for total, tensor in zip(totals, tensors, strict=True):
                if tensor is not None:
                    total.add_(tensor.cpu(), alpha=share)
            del tensors
            scores["loss"] += share * value.item()
            if "accuracy" in scores:
                accuracy = problem.criterion.accuracy(outputs, batch.labels)
                scores["accuracy"] += share * (math.nan if accuracy is None else accuracy)
        replica.unload()
        return scores

    def _calling(self, seed: int) -> Any:
        stack, device = contextlib.ExitStack(), self._problem.loss.device
        if self._problem.fit["draws_in_evaluation"]:
            stack.enter_context(seeded(seed, device))
        if device != "cpu":  # cuDNN's recurrent layers have no gradient outside training.
            stack.enter_context(torch.backends.cudnn.flags(enabled=False))
        return stack
