"""What runtimes and evaluation ask of a problem."""

import contextlib
from abc import ABC, abstractmethod
from typing import Any, Protocol, Self

import numpy as np

from gossipnet.agent import Array, Sample, Shapes
from gossipnet.problems.proximal import Prox

Plain = dict[str, Any]


def penalty(models: Array, l2: float, nonconvex: float) -> Array:
    squares = models * models
    bounded = nonconvex * (squares / (1 + squares)).sum(-1) if nonconvex else 0
    return l2 / 2 * squares.sum(-1) + bounded


def penalty_gradient(x: Array, l2: float, nonconvex: float) -> Array:
    return (l2 + (2 * nonconvex / (1 + x * x) ** 2 if nonconvex else 0)) * x


def pass_seconds(operations: float) -> float:
    """About what one core needs for a call of a torch module. It only shares out work."""
    return 2e-4 + operations / 5e10


class Learner(Protocol):
    """Steps for a block whose agents keep more than x: an optimizer's state, a module's buffers."""

    has_optimizer: bool
    repeats: Array
    """The gradients that each agent took in the last `descend` beyond one a step."""

    def gradient(self, x: Array, sample: Sample) -> Array: ...

    def descend(
        self, x: Array, sample: Sample, step_size: float, steps: int, correction: Array | None
    ) -> Array: ...

    def apply(self, x: Array, gradient: Array, step_size: float, active: Array) -> Array: ...

    def statistics(self) -> Array: ...

    def set_statistics(self, values: Array, active: Array) -> None: ...

    def save(self) -> list[Plain]:
        """A copy of what each agent keeps."""

    def load(self, saved: list[Plain]) -> None: ...


class Problem(ABC):
    """f = the mean of the agents' f_i, built from a plain spec that can cross a socket.

    A spec has `kind`, `settings` (the [problem] table), `noise` (a sigma per agent) and `weights`
    (the factor on each f_i; their mean is 1). Problems on data add `rows` and `test`; a worker's
    copy holds only its own agents' rows.
    """

    x0: Array
    """The starting point, shape (d,). Its dtype is the one used in messages."""
    shard_sizes: Array
    """What a "full" gradient costs each agent in samples, shape (n,)."""
    starts: Array | None = None
    """Each agent's, shape (n, d), if they differ. x0 is then their mean."""
    regularizer: Prox | None = None
    """r, if f + r is to be minimized. The methods here are all about f alone."""
    given_optimum: Array | None = None
    is_convex = False
    has_minimizer = False
    """True if f is convex and its minimum is attained."""
    without_minimizer = ""
    """What to say otherwise, if anything."""
    doubt: str | None = None
    """What the user should be warned of, known once `objective` has been called."""
    statistics0: Array = np.empty(0, np.float32)
    """What training changes beside x, such as batch norm's running means, at the start."""
    is_large = False
    """True if the agents' states are too large to be copied together."""

    @property
    def shapes(self) -> Shapes:
        return [self.x0.shape]

    def working(self) -> contextlib.AbstractContextManager[Any]:
        """To stand around many calls, which then need not each set up a library."""
        return contextlib.nullcontext()

    def closed_form(self) -> Array | None:
        """The minimizer of f, if it `has_minimizer` and that needs no search."""
        return None

    def composite(self, models: Array) -> tuple[Array, Array, dict[str, Array]]:
        """`objective` for f + r, with x - prox(x - gradient) in place of the gradient."""
        if self.regularizer is None:
            return self.objective(models)
        models = self.regularizer.confined(models)  # Outside, f may lie below its least value.
        losses, gradients, more = self.objective(models)
        residuals = models - self.regularizer.of_rows(models - gradients, 1.0)
        return losses + self.regularizer.values(models), residuals, more

    def unweighted(self) -> Self:
        """The same problem, with gradients that leave out the agents' weights."""
        return self

    @abstractmethod
    def gradient(self, first: int, x: Array, sample: Sample) -> Array:
        """Stochastic gradients of agents first, first + 1, ... at the rows of x, noise included."""

    def descend(
        self, first: int, x: Array, sample: Sample, step_size: float, steps: int, correction: Array
    ) -> Array:
        """Corrected SGD steps on the samples that count up from `sample`."""
        for step in range(steps):
            batch = sample._replace(counter=sample.counter + step)
            x = x - step_size * (self.gradient(first, x, batch) + correction)
        return x

    @abstractmethod
    def objective(self, models: Array) -> tuple[Array, Array, dict[str, Array]]:
        """f, its gradient and further metrics at each row of `models`.

        A model's results must not depend on the others that it is evaluated with.
        """

    def test_metrics(self, models: Array) -> dict[str, Array]:
        """Metrics on held-out rows, at each row of `models`."""
        return {}

    def agents_less_mean(self, models: Array, means: Array) -> dict[str, Array]:
        """By how much the agents' own models, on average, score above their mean.

        `models` has a slice of shape (n, d) for each row of `means`, and no slice's results may
        depend on the others.
        """
        own = np.array([self.objective(agents)[0].mean() for agents in models])
        return {"loss": own - self.objective(means)[0]}
