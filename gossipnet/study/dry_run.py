"""What a method costs, found by playing a few rounds on noise in place of data."""

import dataclasses
from typing import NamedTuple

import numpy as np

from gossipnet.agent import Array
from gossipnet.limits import require_agent_memory
from gossipnet.network import frames
from gossipnet.network.meter import Columns, Meter
from gossipnet.network.trace import Trace
from gossipnet.problems.base import Problem
from gossipnet.runtime.spec import Job, Setting, Span
from gossipnet.runtime.vector import VectorEngine


class DryRun(NamedTuple):
    costs: Columns
    """The columns of rounds.csv, from round 0."""
    phases: float
    payload_bytes: float
    """Per round, and to one neighbour or to the server."""
    batch_sizes: Array


def dry_run(setting: Setting, problem: Problem, sigmas: Array, job: Job, rounds: int) -> DryRun:
    require_agent_memory(setting.n, problem.x0)
    spec = {
        "kind": "noise-only",
        "x0": problem.x0,
        "shard_sizes": problem.shard_sizes,
        "noise": sigmas,
    }
    engine = VectorEngine()
    engine.open(dataclasses.replace(setting, problem=spec), job, None)
    report = engine.advance(Span(0, rounds, rounds + 1, snapshot=True), None)
    engine.close()
    trace = Trace(0, report.signatures, report.samples, report.seconds)
    costs = Meter.restore(setting.network, setting.routes(0), 0, None).cost_of_rounds(trace)
    later = report.signatures[trace.rounds > 0]
    kinds = frames.kind_of(later)
    phases = (kinds != frames.END).sum() + (kinds == frames.AVERAGE).sum()
    sizes = np.concatenate([block["batch_sizes"] for block in report.snapshot or []])
    return DryRun(
        costs, float(phases / rounds), float(frames.payload_of(later).sum() / rounds), sizes
    )
