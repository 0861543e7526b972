"""What a method costs, found by playing a few rounds on noise in place of data."""

import dataclasses
from typing import NamedTuple

import numpy as np

from gossipnet.agent import Array
from gossipnet.limits import MAX_ROUNDS, require_agent_memory
from gossipnet.network import frames
from gossipnet.network.meter import Columns
from gossipnet.problems.base import Problem
from gossipnet.runtime.spec import Job, Setting, Span
from gossipnet.runtime.vector import VectorEngine
from gossipnet.study.deadlines import PhaseTally

_MOST_VALUES = 5e6
_MOST_UPDATES = 2e4


class DryRun(NamedTuple):
    costs: Columns
    """The columns of rounds.csv, from round 0."""
    links: Columns
    """Those of links.csv."""
    links_at_once: Columns
    """The same for the slowest round alone, where the rounds differ in who sends to whom."""
    compute_seconds: Array
    """Of each agent."""
    phases: float
    payload_bytes: float
    """Per round, and to one neighbour or to the server. An asynchronous method has no phases."""
    all_reduces: bool
    batch_sizes: Array
    starved_phase: int | None
    """The first phase of a round in which a deadline lets no message through."""
    aggregates: bool = False

    def rounds_within(self, budgets: dict[str, float]) -> int | None:
        """How many rounds like these the budgets pay for; None if they cost nothing."""
        counts = [
            int((budget * (1 + 1e-9) - self.costs[key][0]) / self.costs[key][1:].mean())
            for key, budget in budgets.items()
            if self.costs[key][1:].any()
        ]
        return int(np.clip(min(counts), 1, MAX_ROUNDS)) if counts else None


def dry_run(
    setting: Setting, problem: Problem, sigmas: Array, job: Job, most_rounds: int | None = None
) -> DryRun:
    rounds = int(np.clip(_MOST_VALUES / (setting.n * problem.x0.size), 2, 50))
    rounds = min(rounds, most_rounds or rounds)
    require_agent_memory(setting.n, problem)
    spec = {
        "kind": "noise-only",
        "x0": problem.x0,
        "shapes": problem.shapes,
        "statistics": problem.statistics0,
        "shard_sizes": problem.shard_sizes,
        "noise": sigmas,
        "weights": setting.problem["weights"],
    }
    engine = VectorEngine()
    engine.open(dataclasses.replace(setting, problem=spec), job, None)
    if job.asynchronous:
        return _by_events(engine, setting, problem, job, rounds)
    meter = setting.meter(job)
    tally = PhaseTally(meter.copy().judge)
    judge = tally if setting.faults.deadline else None
    start = engine.advance(Span(0, 0), judge)
    report = engine.advance(Span(1, rounds, snapshot=True), judge)
    engine.close()
    parts = [meter.cost_of_rounds(start.trace(0)), meter.cost_of_rounds(report.trace(1))]
    costs = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    kinds = frames.kind_of(report.signatures)
    phases = sum(frames.waves_of(signature, setting.n) for signature in report.signatures.tolist())
    sizes = np.concatenate([block["batch_sizes"] for block in report.snapshot or []])
    payload = frames.payload_of(report.signatures[kinds != frames.DOWNLOAD]).sum()
    traffic = phases / rounds, float(payload / rounds), frames.ALLREDUCE in kinds
    links = at_once = meter.link_totals()
    if not meter.routes.constant:
        trace, alone = report.trace(1), setting.meter(job)
        slowest = np.flatnonzero(trace.rounds == 1 + costs["max_latency_s"][1:].argmax())
        alone.play(trace.part(slowest[0], slowest[-1] + 1))
        at_once = alone.link_totals()
    computing = meter.time_split()["compute_s"]
    return DryRun(
        costs,
        links,
        at_once,
        computing,
        *traffic,
        sizes,
        tally.starved(),
        engine.context.has_aggregated,
    )


def _by_events(
    engine: VectorEngine, setting: Setting, problem: Problem, job: Job, rounds: int
) -> DryRun:
    clock = setting.event_clock(job, problem.x0.nbytes)
    rounds = int(np.clip(_MOST_UPDATES / setting.n, min(rounds, 2), rounds))
    report, played = engine.react(Span(0, rounds, snapshot=True), clock)
    engine.close()
    sizes = np.concatenate([node["batch_sizes"] for node in report.snapshot])
    links, computing = clock.link_totals(), clock.agent_totals()["compute_s"]
    return DryRun(played.costs, links, links, computing, 0, 0, False, sizes, None)
