"""Attacks and aggregators at work.

Messages are forged where they arrive: an attack may know all that its victim hears, and the
Byzantine agents' own frames, of the same size, still travel and are metered.
"""

import numpy as np

from gossipnet import choices, draws
from gossipnet.agent import Algorithm, Array, RobustAlgorithm
from gossipnet.network.faults import Faults
from gossipnet.robust.aggregators import AGGREGATORS, Aggregator
from gossipnet.robust.attacks import Victim


def aggregator_of(algorithm: Algorithm) -> Aggregator | None:
    chosen = algorithm.aggregator if isinstance(algorithm, RobustAlgorithm) else None
    return choices.built(chosen, Aggregator, "aggregator", AGGREGATORS)


class Forger:
    def __init__(self, faults: Faults, stream: int) -> None:
        attack = faults.build_attack()
        assert attack is not None
        self._attack, self._stream, self._server = attack, stream, faults.n
        self.lies = np.isin(np.arange(faults.n + 1), faults.byzantine)

    def deceives(self, receiver: int, senders: Array) -> bool:
        return not self.lies[receiver] and bool(self.lies[senders].any())

    def forged(
        self,
        receiver: int,
        own: Array | None,
        senders: Array,
        values: Array,
        weights: Array,
        moment: tuple[int, ...],
    ) -> Array:
        """`values`, a row from each of `senders`, as the receiver gets them.

        `moment` begins with the round, and tells this array from the receiver's others.
        """
        if not self.deceives(receiver, senders):
            return values
        lying = self.lies[senders]
        victim = Victim(
            np.zeros_like(values[0]) if own is None else own.copy(),
            *(values[~lying], weights[~lying], values[lying], weights[lying]),
            receiver == self._server,
            moment[0],
            draws.stream(self._stream, receiver, str(moment)),
        )
        forgery, received = np.asarray(self._attack.forge(victim)), values.copy()
        if forgery.shape not in (victim.sent.shape, victim.own.shape, (1, *victim.own.shape)):
            raise ValueError(
                f"{type(self._attack).__name__}.forge must give shape {victim.sent.shape} "
                f"or {victim.own.shape}, not {forgery.shape}"
            )
        received[lying] = forgery
        return received
