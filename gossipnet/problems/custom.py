"""A user's own loss on rows of data, with the built-in losses' samples, penalties and noise."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import model_validator

from gossipnet.agent import Array, Sample
from gossipnet.draws import key_of, uniform_at
from gossipnet.errors import InputError, unknown
from gossipnet.kernels import cached_njit, read_only
from gossipnet.plugins import blame
from gossipnet.problems.base import Plain, penalty, penalty_gradient
from gossipnet.problems.on_rows import ProblemOnRows
from gossipnet.problems.shards import Shards
from gossipnet.tables import Table

Task = Literal["binary", "multiclass", "regression", "none"]
# Larger batches are evaluated in parts, which bounds memory.
PART_ROWS = 1024
PART_VALUES = 2**22
_ANY_KEY = np.uint64(0)
Part = tuple[Array, Array, float]
"""Dense rows, their labels, and their share of a mean."""


class Loss(Table):
    """A loss of a model x, shape (d,), on dense `rows`, shape (b, features), and their `labels`.

    Subclasses define `value` and `gradient`. Their fields are keys of the [problem] table.
    """

    task: ClassVar[Task] = "regression"
    """Labels are -1 and +1, the integers 0, 1, ..., the data's own numbers, or unused."""
    convex: ClassVar[bool] = False
    """If true and l2 > 0, errors are also measured against the minimizer."""

    def value(self, x: Array, rows: Array, labels: Array) -> float:
        """The mean loss over the rows."""
        raise InputError(f"problem.loss: {type(self).__name__} needs value(x, rows, labels)")

    def gradient(self, x: Array, rows: Array, labels: Array) -> Array:
        """The gradient of `value`, shape (d,)."""
        raise InputError(f"problem.loss: {type(self).__name__} needs gradient(x, rows, labels)")

    def start(self, features: int, outputs: int) -> Array:
        """x0, the same at every call. `outputs` counts a multiclass task's classes, or is 1."""
        return np.zeros(features * outputs)

    def predict(self, x: Array, rows: Array) -> Array | None:
        """The predicted labels, shape (b,), from which accuracy is reported."""
        return None

    @model_validator(mode="after")
    def _task_is_known(self) -> Self:
        if self.task not in get_args(Task):
            raise ValueError(unknown("task", self.task, get_args(Task)))
        return self


class _Checked:
    """Calls a user's methods, and refuses results that numpy would quietly broadcast."""

    def __init__(self, loss: Loss, features: int, outputs: int) -> None:
        self._loss = loss
        start = loss.start(features, outputs)
        self.x0 = self._shaped("start", start, (max(np.size(start), 1),))
        if not np.array_equal(self.x0, loss.start(features, outputs)):
            raise self._refusal("start", "must give the same finite numbers at every call: seed it")

    def gradient(self, x: Array, rows: Array, labels: Array) -> Array:
        return self._shaped("gradient", self._loss.gradient(x, rows, labels), x.shape)

    def score(
        self, x: Array, rows: Array, labels: Array, differentiate: bool
    ) -> tuple[float, Array | None, Array | None]:
        """The loss, its gradient if asked for, and the predicted labels if there are any."""
        predicted = self._loss.predict(x, rows)
        return (
            float(self._shaped("value", self._loss.value(x, rows, labels), ())),
            self.gradient(x, rows, labels) if differentiate else None,
            None if predicted is None else self._shaped("predict", predicted, labels.shape),
        )

    @np.errstate(all="ignore")
    def review(self, rows: Array, labels: Array) -> str | None:
        # Away from x0, where a loss such as |x| has its corner.
        offset, step = np.random.default_rng(0).normal(size=(2, self.x0.size))
        x, step = self.x0 + 1e-2 * offset, 1e-6 * step
        above, below = (self._loss.value(end, rows, labels) for end in (x + step, x - step))
        predicted = 2 * self.gradient(x, rows, labels) @ step
        if abs(above - below - predicted) > 0.05 * abs(predicted) + 1e-12 * abs(above):
            return (
                f"{type(self._loss).__name__}.gradient is not the gradient of its value: the "
                f"slopes' ratio is {predicted / (above - below):.3g}. Both are means over the rows."
            )
        return None

    def _shaped(self, method: str, result: Any, shape: tuple[int, ...]) -> Array:
        array = np.asarray(result)
        if array.dtype.kind not in "biuf":
            raise self._refusal(method, f"must return numbers, not {result!r:.60}")
        if array.shape != shape:
            wanted = f"shape {shape}" if shape else "one number, the mean over the rows"
            raise self._refusal(method, f"must return {wanted}, not shape {array.shape}")
        return array

    def _refusal(self, method: str, reason: str) -> InputError:
        return InputError(f"problem.loss: {type(self._loss).__name__}.{method} {reason}")


class CustomProblem(ProblemOnRows):
    def __init__(self, spec: Plain, loss: Loss) -> None:
        super().__init__(spec)
        self._dtype = spec["settings"]["dtype"]
        self._label_type = np.int64 if loss.task == "multiclass" else self._dtype
        self._classifies = loss.task in ("binary", "multiclass")
        self._reviewed = False
        self.is_convex = loss.convex and self._nonconvex == 0
        self.has_minimizer = self.is_convex and self._l2 > 0
        try:
            outputs = spec["classes"] if loss.task == "multiclass" else 1
            self._fitted = _Checked(loss, self._rows.width, outputs)
            self.x0 = self._fitted.x0.astype(self._dtype)
            if self.shard_sizes.any():
                self._fitted.score(read_only(self.x0), *self._few_rows(), True)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"problem.loss: {type(loss).__name__}: {blame(error)}") from None

    def gradient(self, first: int, x: Array, sample: Sample) -> Array:
        gradients, x = np.zeros(x.shape, self._dtype), read_only(x)
        for row in np.flatnonzero(sample.sizes):
            agent, size, out = first + int(row), sample.sizes[row], gradients[row]
            key = np.uint64(key_of(sample.stream, agent, sample.counter))
            for rows, labels, share in self._parts(self._rows, agent, size, key):
                gradient = self._fitted.gradient(x[row], rows, labels)
                out += gradient if share == 1 else share * gradient
            self.add_extras(agent, x[row], sample, int(row), out)
        return gradients

    def objective(self, models: Array) -> tuple[Array, Array, dict[str, Array]]:
        # Here rather than at construction, which every worker repeats.
        if not self._reviewed:
            self.doubt = self._fitted.review(*self._few_rows())
            self._reviewed = True
        gradients = penalty_gradient(models, self._l2, self._nonconvex)
        scores = self._scores(self._all_parts(self._rows), models, gradients)
        losses = scores.pop("loss") + penalty(models, self._l2, self._nonconvex)
        return losses, gradients, scores

    def test_metrics(self, models: Array) -> dict[str, Array]:
        if self._test is None:
            return {}
        scores = self._scores(self._all_parts(self._test), models)
        return {f"test_{name}": values for name, values in scores.items()}

    def _differences(
        self, rows: Shards, models: Array, means: Array, picks: Array
    ) -> dict[str, Array]:
        own = [
            self._scores(self._picked_parts(rows, picks[agent % len(picks)]), models[:, agent])
            for agent in range(models.shape[1])
        ]
        common = [self._scores(self._picked_parts(rows, picked), means) for picked in picks]

        def mean(found: list[dict[str, Array]], name: str) -> Array:
            # numpy's order of summation would depend on the number of evaluations.
            return np.asarray(sum(scores[name] for scores in found)) / len(found)

        return {name: mean(own, name) - mean(common, name) for name in own[0]}

    def _scores(
        self, parts: Iterable[Part], models: Array, gradients: Array | None = None
    ) -> dict[str, Array]:
        """Each model's loss and accuracy. Adds to `gradients`, if given."""
        models = read_only(models.astype(self._dtype, copy=False))
        losses, accuracy = np.zeros((2, len(models)))
        scores = {"loss": losses}
        differentiate = gradients is not None
        for rows, labels, share in parts:
            for index, x in enumerate(models):
                value, gradient, predicted = self._fitted.score(x, rows, labels, differentiate)
                losses[index] += share * value
                if gradients is not None and gradient is not None:
                    gradients[index] += share * gradient
                if predicted is not None and self._classifies:
                    accuracy[index] += share * np.mean(predicted == labels)
                    scores["accuracy"] = accuracy
        return scores

    def _all_parts(self, data: Shards) -> Iterator[Part]:
        for shard, shard_share in enumerate(self._shard_shares(data)):
            for rows, labels, share in self._parts(data, shard):
                yield rows, labels, share * shard_share

    def _picked_parts(self, data: Shards, picked: Array) -> Iterator[Part]:
        length = _part_length(data)
        for part in np.split(picked, range(length, len(picked), length)):
            yield *self._dense(data, part), len(part) / len(picked)

    def _few_rows(self) -> tuple[Array, Array]:
        return next(self._parts(self._rows, int(self.shard_sizes.argmax()), 7))[:2]

    def _parts(
        self, data: Shards, agent: int, size: int = -1, key: np.uint64 = _ANY_KEY
    ) -> Iterator[Part]:
        """A sample, or for size -1 the shard."""
        low, high = data.offsets[agent : agent + 2]
        count = int(size if size > 0 else high - low)
        length = _part_length(data)
        for begin in range(0, count, length):
            end = min(begin + length, count)
            if size > 0:
                picked = _draw_rows(key, begin, end, low, high)
            else:
                picked = np.arange(low + begin, low + end)
            yield *self._dense(data, picked), len(picked) / count

    def _dense(self, data: Shards, picked: Array) -> tuple[Array, Array]:
        return data.dense(picked), data.labels[picked].astype(self._label_type)


def _part_length(data: Shards) -> int:
    return max(1, min(PART_ROWS, PART_VALUES // data.width))


@cached_njit()
def _draw_rows(key: np.uint64, begin: int, end: int, low: int, high: int) -> Array:
    return np.array([low + int(uniform_at(key, at) * (high - low)) for at in range(begin, end)])
