"""Attacks. A Byzantine agent runs the method like any other, but what it sends is replaced."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from pydantic import PositiveFloat

from gossipnet.agent import Array
from gossipnet.tables import Table


class Victim(NamedTuple):
    """What an attack knows of one array, as one honest receiver is about to get it."""

    own: Array
    """The receiver's own value, shape (d,). A server's is zero."""
    honest: Array
    """A row for each honest sender that it hears, without itself."""
    honest_weights: Array
    sent: Array
    """A row for each Byzantine sender that it hears: what the method would have sent."""
    sent_weights: Array
    is_server: bool
    round: int
    seed: int
    """For an attack that draws. It is another for each trial, receiver and message."""

    @property
    def all_honest(self) -> Array:
        """With the receiver's own value, unless that is a server's and there are others."""
        if self.is_server and len(self.honest):
            return self.honest
        return np.vstack([self.own, self.honest])


class Attack(Table):
    @abstractmethod
    def forge(self, victim: Victim) -> Array:
        """What arrives in place of `victim.sent`: that many rows, or one for all."""


class SignFlip(Attack):
    strength: PositiveFloat = 1.0

    def forge(self, victim: Victim) -> Array:
        return -self.strength * victim.sent


class ALIE(Attack):
    """A Little Is Enough: a shift that hides within the honest values' spread.

    The paper's formula for the strength gives none at all in a small neighbourhood.
    """

    strength: PositiveFloat = 1.5

    def forge(self, victim: Victim) -> Array:
        honest = victim.all_honest
        return honest.mean(0) - self.strength * honest.std(0)


class Dissensus(Attack):
    """A pull away from the honest neighbours. At a strength of 1 it just cancels theirs."""

    strength: PositiveFloat = 1.0

    def forge(self, victim: Victim) -> Array:
        pull = victim.honest_weights @ (victim.honest - victim.own)
        return victim.own - self.strength * pull / victim.sent_weights.sum()


class LabelFlip(Attack):
    """The agents are truthful, but their labels are mirrored: the least becomes the greatest."""

    def forge(self, victim: Victim) -> Array:
        return victim.sent


ATTACKS: dict[str, type[Attack]] = {
    "sign-flip": SignFlip,
    "label-flip": LabelFlip,
    "alie": ALIE,
    "dissensus": Dissensus,
}
