"""A torch module as a `Problem`. Runs use a learner and the scorer, and not these methods."""

from functools import cached_property

import numpy as np

from gossipnet.agent import Array, Sample
from gossipnet.problems.neural.fitted import FittedModule
from gossipnet.problems.neural.module_learner import ModuleLearner
from gossipnet.problems.neural.scoring import Scorer


class NeuralProblem(FittedModule):
    def gradient(self, first: int, x: Array, sample: Sample) -> Array:
        return ModuleLearner(self, range(first, first + len(x)), None, None).gradient(x, sample)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self, self._shard_shares(self.rows))

    def objective(self, models: Array) -> tuple[Array, Array, dict[str, Array]]:
        found = [self.scorer.on_training_rows(x, self.statistics0) for x in models]
        columns = {name: np.array([scores[name] for scores, _ in found]) for name in found[0][0]}
        return columns.pop("loss"), np.array([gradient for _, gradient in found]), columns
