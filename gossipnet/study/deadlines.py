"""Deadlines so short that a method becomes another one, or that they cut agents off."""

from collections import Counter

import numpy as np

from gossipnet.network.frames import END
from gossipnet.network.meter import Columns, PhaseTiming
from gossipnet.network.trace import Trace
from gossipnet.runtime.spec import Judge
from gossipnet.study.cohorts import named


class PhaseTally:
    """A judge that counts, for each phase of a round, the messages that come in time or late."""

    def __init__(self, judge: Judge) -> None:
        self._judge, self._phase = judge, 0
        self._arrived: Counter[int] = Counter()
        self._late: Counter[int] = Counter()

    def __call__(self, phase: Trace) -> PhaseTiming:
        verdict = self._judge(phase)
        self._phase = 0 if phase.signatures[0] == END else self._phase + 1
        if phase.first_round:
            self._arrived[self._phase] += verdict.arrived
            self._late[self._phase] += int(verdict.late.sum())
        return verdict

    def starved(self) -> int | None:
        """The first phase, counted from 1, in which every message was late."""
        return next((p for p, late in self._late.items() if late and not self._arrived[p]), None)


def cut_off_note(links: Columns, n: int) -> str:
    """Names the agents outside the largest group that the messages in time have joined."""
    if not links["late"].any():
        return ""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    used = links["delivered"] > 0
    ends = (links["source"][used], links["target"][used])
    graph = csr_array((np.ones(used.sum()), ends), shape=(n + 1, n + 1))
    groups = connected_components(graph, connection="strong")[1]
    outside = np.flatnonzero(groups[:n] != np.bincount(groups).argmax())
    if not len(outside):
        return ""
    return (
        f"the deadline cut off {named(outside)} in every round, "
        "so the others learned nothing of that data"
    )
