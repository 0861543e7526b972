"""What the agents of an asynchronous run have spent, and how stale their work was."""

import copy
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from gossipnet.agent import Array
from gossipnet.network.meter import Columns

_OF_A_ROUND = ("updates", "samples", "staleness", "arrivals", "message_staleness", "compute_s")


@dataclass
class Ledger:
    """Running totals, as lists with an entry for each agent and one for the server.

    An agent that neither computes nor has an alarm set is held up by messages: that time counts as
    transfer. The rest, before an alarm or in a pause, is waiting.
    """

    updates: list[int]
    samples: list[int]
    staleness: list[int]
    """The updates that others made while its own were computed."""
    arrivals: list[int]
    message_staleness: list[int]
    """The updates that were made while its messages were on their way to it."""
    compute_s: list[float]
    """With all of a computation that is under way, until `computes_until`."""
    computes_until: list[float]
    transfer_s: list[float]
    occupied_until: list[float]
    stalest: int = 0
    """In this round."""
    closed: dict[str, float] = field(default_factory=dict)
    """The sums over all agents when the last round ended."""

    @classmethod
    def empty(cls, n: int) -> "Ledger":
        lists: list[Any] = [[0] * (n + 1) for _ in fields(cls)[:-2]]
        return cls(*lists)

    def save(self) -> dict[str, Any]:
        return {name: copy.copy(value) for name, value in vars(self).items()}

    def occupy(self, agent: int, now: float, until: float) -> None:
        if (since := self.occupied_until[agent]) < until:
            self.occupied_until[agent] = until
            if since < now:
                self.transfer_s[agent] += now - since

    def abort(self, agent: int, now: float) -> None:
        self.compute_s[agent] -= max(self.computes_until[agent] - now, 0.0)
        self.computes_until[agent] = now
        self.occupied_until[agent] = min(self.occupied_until[agent], now)

    def close_round(self, now: float, paused: Array) -> dict[str, float]:
        """What all agents together have spent since the last round ended."""
        occupied_until = np.array(self.occupied_until, float)
        idle = np.maximum(now - occupied_until, 0) * ~paused
        self.transfer_s = (self.transfer_s + idle).tolist()
        self.occupied_until = np.maximum(occupied_until, now).tolist()
        sums = {name: sum(getattr(self, name)) for name in _OF_A_ROUND}
        sums["compute_s"] -= float(self._still_to_compute(now).sum())
        sums["transfer_s"] = sum(self.transfer_s[:-1])
        sums["wait_s"] = (len(paused) - 1) * now - sums["compute_s"] - sums["transfer_s"]
        spent = {name: max(total - self.closed.get(name, 0), 0) for name, total in sums.items()}
        spent["max_staleness"] = self.stalest
        self.closed, self.stalest = sums, 0
        return spent

    def _still_to_compute(self, now: float) -> Array:
        return np.maximum(np.array(self.computes_until) - now, 0)

    def of_agents(self, now: float) -> Columns:
        """Some columns of agents.csv."""
        own = {name: np.array(getattr(self, name)) for name in (*_OF_A_ROUND, "transfer_s")}
        compute_s = own["compute_s"] - self._still_to_compute(now)
        columns = {
            "samples": own["samples"],
            "compute_s": compute_s,
            "transfer_s": own["transfer_s"].astype(float),
            "wait_s": np.maximum(now - compute_s - own["transfer_s"], 0),
        }
        return {name: values[:-1] for name, values in (columns | staleness_of(own)).items()}


@np.errstate(all="ignore")
def staleness_of(totals: Columns) -> Columns:
    return {
        "updates": totals["updates"],
        "mean_staleness": totals["staleness"] / totals["updates"],
        "mean_message_staleness": totals["message_staleness"] / totals["arrivals"],
    }
