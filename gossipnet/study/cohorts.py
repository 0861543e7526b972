"""Whose errors count, round by round, where agents leave, join or lie."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gossipnet.agent import Array
from gossipnet.runtime.spec import Setting

_MOST_NAMED = 8


class Cohort(NamedTuple):
    """The honest agents that are present from some round on, and the optimum of their data."""

    first_round: int
    agents: Array
    optimum: Array | None
    least_loss: float | None


def named(agents: Array) -> str:
    numbers = ", ".join(map(str, agents[:_MOST_NAMED])) + ", ..." * (len(agents) > _MOST_NAMED)
    return f"agent{'s' * (len(agents) > 1)} {numbers}"


def membership_notes(setting: Setting, rounds: int | None) -> list[str]:
    faults, notes = setting.faults, []
    if faults.absences or faults.byzantine:
        who = "honest agents" if faults.byzantine else "agents"
        notes.append(
            f"the errors are those of the {who}{' that are present' * bool(faults.absences)}, "
            "on their own data alone"
        )
    turnovers = faults.turnovers_within(rounds)
    if late := faults.turnovers[len(turnovers) :]:
        notes.append(f"the runs end before agents leave or join in round {late[0]:,}")
    if setting.topology.fresh is None:
        epochs = sorted({1, *turnovers})
        if faults.absences:
            notes += _splits(setting, epochs, faults.present, "the graph")
        if faults.forges:
            notes += _splits(setting, epochs, faults.judged, "the honest agents' graph")
    return notes


def _splits(
    setting: Setting, rounds: list[int], members: Callable[[int], Array], graph: str
) -> list[str]:
    from scipy.sparse.csgraph import connected_components

    links, notes, is_split = setting.topology.backbone.matrix(), [], False
    links.data = np.ones_like(links.data)
    for round in rounds:
        agents = np.flatnonzero(members(round))
        count, groups = connected_components(links[agents][:, agents], connection="strong")
        if count > 1 and not is_split:
            apart = named(agents[groups != np.bincount(groups).argmax()])
            notes.append(
                f"from round {round:,} {graph} falls into {count} parts, which cannot agree by "
                f"gossip: it cuts {apart} off from the largest"
            )
        elif is_split and count == 1:
            notes.append(f"from round {round:,} {graph} is connected again")
        is_split = count > 1
    return notes


def outnumbered_notes(setting: Setting, label: str, faulty: Any) -> list[str]:
    """If an aggregator expects fewer Byzantine neighbours than some honest agent has."""
    faults, graph = setting.faults, setting.topology.graph(1)
    if not (faults.byzantine and faults.attack and isinstance(faulty, int)):
        return []
    liars = np.bincount(graph.receivers, np.isin(graph.senders, faults.byzantine), setting.n)
    liars[faults.byzantine] = 0
    if liars.max() <= faulty:
        return []
    return [
        f"{label}: its aggregator has faulty = {faulty}, but agent {liars.argmax()} has "
        f"{liars.max():.0f} Byzantine neighbours"
    ]
