"""What the agents did, phase by phase. It is all that the meter needs."""

import zlib
from typing import NamedTuple

import numpy as np

from gossipnet import packing
from gossipnet.agent import Array
from gossipnet.network.frames import END


class Trace(NamedTuple):
    first_round: int
    signatures: Array
    """One per phase, shape (P,). Every round closes with an END."""
    samples: Array
    """Gradient evaluations of each agent just before each phase, shape (P, n)."""
    seconds: Array | None = None
    """Measured compute time, likewise, when the scenario asks for it."""
    skipped: Array | None = None
    """The phase, sender and receiver of each message that an exchange left out, if any did."""
    timeline: Array | None = None
    """An asynchronous run has no phases, and keeps only this of its first rounds: see `Rounds`."""

    @property
    def rounds(self) -> Array:
        """The round of each phase."""
        ends = self.signatures == END
        return self.first_round + np.cumsum(ends) - ends

    def part(self, start: int, stop: int) -> "Trace":
        """Phases start..stop-1."""
        first_round = self.first_round + int((self.signatures[:start] == END).sum())
        seconds = None if self.seconds is None else self.seconds[start:stop]
        skipped = self.skipped
        if skipped is not None:
            skipped = skipped[(start <= skipped[:, 0]) & (skipped[:, 0] < stop)] - (start, 0, 0)
        return Trace(
            first_round, self.signatures[start:stop], self.samples[start:stop], seconds, skipped
        )

    def to_bytes(self) -> bytes:
        return zlib.compress(packing.dumps(list(self)), 1)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Trace":
        return cls(*packing.loads(zlib.decompress(content)))
