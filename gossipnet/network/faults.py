"""Which agents are paused and which messages are lost in a round, as stateless draws."""

import itertools
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet import choices, draws, plugins
from gossipnet.agent import Array, Condition
from gossipnet.errors import InputError
from gossipnet.limits import MAX_ROUNDS
from gossipnet.network.names import AgentNames, link_key, pair_key
from gossipnet.network.table import Episode, FaultTable
from gossipnet.robust.attacks import ATTACKS, Attack, LabelFlip
from gossipnet.topology import Topology

DELIVERED, DOWN, DROPPED, UNSENT, SKIPPED = range(5)
"""A link that is DOWN fails both ways and its ends know. Nobody knows of a DROPPED message. Only
the clock can tell that one is UNSENT, because its sender is still busy with an earlier round.
A SKIPPED one is left out by its sender's choice."""
_RARE = 1e-3


@dataclass(frozen=True)
class Faults:
    """A [faults] table with its agents resolved. Its fields are plain data."""

    n: int
    outage: float
    drop: float
    pause: float
    participation: float
    burst: int
    deadline: float | None
    window: list[int]
    partitions: list[Any]
    pauses: list[Any]
    absences: list[Any] = field(default_factory=list)
    """Episodes, each [first round, last round, agents]."""
    byzantine: list[int] = field(default_factory=list)
    attack: Any = None

    @classmethod
    def of(cls, table: FaultTable, topology: Topology, folder: Path = Path()) -> "Faults":
        names = AgentNames(topology)

        def episodes(listed: list[Episode], where: str) -> list[Any]:
            return [
                [e.first_round, e.last_round or MAX_ROUNDS, names.numbers(e.agents, where)]
                for e in listed
            ]

        liars, attack = [], None
        if table.byzantine:
            liars = sorted(set(names.numbers(table.byzantine.agents, "faults.byzantine")))
            try:
                attack = choices.spelled_out(
                    table.byzantine.attack, Attack, "attack", ATTACKS, folder
                )
            except InputError as error:
                raise InputError(f"faults.byzantine: {error}") from None
        faults = cls(
            topology.n,
            table.outage,
            table.drop,
            table.pause,
            table.participation,
            table.burst,
            table.deadline,
            [table.first_round, table.last_round or MAX_ROUNDS],
            episodes(table.partition, "faults.partition"),
            episodes(table.paused, "faults.paused"),
            _absences(table, names),
            liars,
            plugins.portable(attack, folder),
        )
        for round in (0, *faults.turnovers):
            if not faults.judged(round).any():
                raise InputError(f"faults: no honest agent is present in round {max(round, 1)}")
        return faults

    @property
    def turnovers(self) -> list[int]:
        """The rounds that begin with other agents than the one before had."""
        edges = {edge for first, last, _ in self.absences for edge in (first, last + 1)}
        return sorted(edges - {0, MAX_ROUNDS + 1})

    def turnovers_within(self, rounds: int | None) -> list[int]:
        return [round for round in self.turnovers if rounds is None or round <= rounds]

    def present(self, round: int) -> Array:
        present = np.ones(self.n, bool)
        for first, last, members in self.absences:
            if first <= round <= last:
                present[members] = False
        return present

    def judged(self, round: int) -> Array:
        """The agents whose errors count."""
        judged = self.present(round)
        judged[self.byzantine] = False
        return judged

    def build_attack(self) -> Attack | None:
        chosen = plugins.restored(self.attack) if self.byzantine else None
        return choices.built(chosen, Attack, "attack", ATTACKS)

    @property
    def forges(self) -> bool:
        """Whether any message is not what its sender's method made."""
        return bool(self.byzantine and self.attack) and not self.flips_labels

    @property
    def flips_labels(self) -> bool:
        return isinstance(self.build_attack(), LabelFlip)

    @property
    def spoil_allreduce(self) -> bool:
        """It would not feel them, unlike other messages."""
        return bool(self.conditions() or self.absences or self.forges)

    @property
    def _pauses_briefly(self) -> bool:
        return bool(self.pause or self.participation < 1 or self.pauses)

    @property
    def can_pause(self) -> bool:
        """To the others, an absent agent is a paused one."""
        return self._pauses_briefly or bool(self.absences)

    @property
    def can_lose(self) -> bool:
        return bool(self.outage or self.drop or self.partitions)

    @property
    def can_idle(self) -> bool:
        """Whether an agent may sit a round out, for any reason."""
        return self.can_pause or bool(self.deadline)

    @property
    def longest_gap(self) -> float:
        """The rounds for which a link may carry nothing, leaving aside very rare spells."""
        if self.deadline:
            return math.inf
        gaps: list[float] = [last - first + 1 for first, last, _ in self.partitions + self.pauses]
        window = self.window[1] - self.window[0] + 1
        chances = [(self.outage, self.burst), (self.pause, self.burst), (1 - self.participation, 1)]
        for chance, rounds in chances:
            if chance:
                repeats = math.log(_RARE) / math.log(chance) if chance < 1 else math.inf
                gaps.append(min(window, rounds * max(1, repeats)))
        return max(gaps, default=0)

    def conditions(self) -> dict[Condition, str]:
        """What these faults ask an algorithm to tolerate, and why."""
        causes = {
            "link outages": self.outage,
            "partitions": self.partitions,
            "paused agents": self._pauses_briefly,
            "deadlines": self.deadline,
        }
        symmetric = " and ".join(name for name, present in causes.items() if present)
        found = {Condition.CHANGING: f"{symmetric} change W"} if symmetric else {}
        return found | ({Condition.ONE_WAY: "faults.drop loses messages"} if self.drop else {})


def _absences(table: FaultTable, names: AgentNames) -> list[Any]:
    """An agent whose first change is to join is absent from the start."""
    changes: dict[int, dict[int, str]] = {}
    for key in ("leave", "join"):
        for change in getattr(table, key):
            for agent in names.numbers(change.agents, f"faults.{key}"):
                if changes.setdefault(agent, {}).setdefault(change.round, key) != key:
                    raise InputError(
                        f"faults: agent {agent} both leaves and joins in round {change.round}"
                    )
    spells: dict[tuple[int, int], list[int]] = {}
    for agent, own in sorted(changes.items()):
        rounds = sorted(own)
        for earlier, later in itertools.pairwise(rounds):
            if own[earlier] == own[later]:
                raise InputError(
                    f"faults.{own[later]}: agent {agent} cannot {own[later]} in round {later}, "
                    f"having done so in round {earlier}"
                )
        edges = [0] * (own[rounds[0]] == "join") + rounds + [MAX_ROUNDS + 1]
        for first, back in zip(edges[::2], edges[1::2], strict=False):
            spells.setdefault((first, back - 1), []).append(agent)
    return [[first, last, agents] for (first, last), agents in spells.items()]


class FaultDraws:
    """The faults of one trial. Round 0 has none, but for the agents that have yet to join."""

    def __init__(self, faults: Faults, seed: int, trial: int) -> None:
        self.faults = faults
        purposes = ("outage", "drop", "pause", "participation")
        self._streams = {purpose: draws.stream(seed, trial, purpose) for purpose in purposes}

    def paused(self, round: int) -> Array:
        """A flag per agent, and a last one for the server, which never pauses."""
        faults, agents = self.faults, np.arange(self.faults.n)
        paused = np.zeros(faults.n + 1, bool)
        if faults.pause and self._in_window(round):
            paused[:-1] = self._in_burst("pause", agents, round, faults.pause)
        if faults.participation < 1 and self._in_window(round):
            order = draws.uniform(self._streams["participation"], agents, round)[:, 0].argsort()
            active = max(int(faults.participation * faults.n + 0.5), int(faults.participation > 0))
            paused[order[active:]] = True
        for first, last, members in faults.pauses + faults.absences:
            if first <= round <= last:
                paused[members] = True
        return paused

    def fates(self, round: int, senders: Array, receivers: Array) -> Array:
        """DELIVERED, DOWN or DROPPED, for this round's messages on each link."""
        faults, n = self.faults, self.faults.n
        fates = np.full(len(senders), DELIVERED, np.uint8)
        if faults.drop and self._in_window(round):
            chance = draws.uniform(self._streams["drop"], link_key(senders, receivers, n), round)
            fates[chance[:, 0] < faults.drop] = DROPPED
        if faults.outage and self._in_window(round):
            pairs = pair_key(senders, receivers, n)
            fates[self._in_burst("outage", pairs, round, faults.outage)] = DOWN
        for first, last, members in faults.partitions:
            if first <= round <= last:
                inside = np.zeros(n + 1, bool)
                inside[members] = True
                fates[inside[senders] != inside[receivers]] = DOWN
        return fates

    def _in_window(self, round: int) -> bool:
        return self.faults.window[0] <= round <= self.faults.window[1]

    def _in_burst(self, purpose: str, owners: Array, round: int, probability: float) -> Array:
        """Each owner draws once per `burst` rounds, on a cycle that starts at its own offset."""
        stream, burst = self._streams[purpose], self.faults.burst
        cycle = round // burst + 1
        chance = draws.uniform(stream, owners, cycle)[:, 0]
        if burst > 1:
            ahead = draws.uniform(stream, owners, 0)[:, 0] * burst < round % burst
            chance[ahead] = draws.uniform(stream, owners[ahead], cycle + 1)[:, 0]
        return chance < probability
