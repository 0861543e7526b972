"""Joining what blocks and workers did into one report."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gossipnet.agent import Array
from gossipnet.errors import RunError, warning_texts
from gossipnet.network import frames
from gossipnet.runtime.keeper import Keeper
from gossipnet.runtime.oracle import RunContext
from gossipnet.runtime.spec import Report, Span

Work = tuple[Array, Array | None, Array | None]
"""A trace's `samples`, `seconds` and `skipped`."""


def longest_agreeing(
    logs: Sequence[tuple[int, list[int]]], first_round: int
) -> tuple[int, list[int]]:
    """The longest of some (agent, phases so far). Raises unless all the others are its prefixes."""
    leader, longest = max(logs, key=lambda log: len(log[1]))
    for agent, phases in logs:
        if phases != longest[: len(phases)]:
            place = next(p for p, phase in enumerate(phases) if phase != longest[p])
            round = first_round + phases[:place].count(frames.END)
            (a, one), (b, other) = sorted([(agent, phases[place]), (leader, longest[place])])
            raise RunError(
                f"round {round}: agent {a} reached {frames.describe(one)} where agent {b} reached "
                f"{frames.describe(other)}; all agents must await the same sequence of phases, "
                "with arrays of the same shapes",
                round,
            )
    return leader, longest


def phases_of(blocks: Sequence[Keeper], first_round: int) -> tuple[int, list[int]]:
    return longest_agreeing([(b.agents.start, b.journal.signatures) for b in blocks], first_round)


def _per_agent(blocks: Sequence[Keeper], column: str, phases: slice, dtype: Any) -> Array:
    """A journal column as (phases, agents). An entry is a number or has one per agent."""
    first = blocks[0].agents.start
    count = len(getattr(blocks[0].journal, column)[phases])
    table = np.empty((blocks[-1].agents.stop - first, count), dtype)
    for block in blocks:
        entries = getattr(block.journal, column)[phases]
        rows = table[block.agents.start - first : block.agents.stop - first]
        if len(rows) > 1 and np.ndarray in set(map(type, entries)):
            for phase, entry in enumerate(entries):
                rows[:, phase] = entry
        else:
            rows[:] = entries
    return np.ascontiguousarray(table.T)


def work_of(blocks: Sequence[Keeper], phases: slice) -> Work:
    seconds = _per_agent(blocks, "seconds", phases, float) if blocks[0].journal.seconds else None
    first = phases.indices(len(blocks[0].journal.signatures))[0]
    skipped = [
        (phase - first, block.agents.start, receiver)
        for block in blocks
        for phase in range(first, len(block.journal.signatures) if block.journal.skipped else 0)
        for receiver in block.journal.skipped.get(phase, ())
    ]
    samples = _per_agent(blocks, "samples", phases, np.int64)
    return samples, seconds, np.array(skipped, np.int64) if skipped else None


def joined_work(parts: Sequence[Work]) -> Work:
    samples, seconds, skipped = zip(*parts, strict=True)
    listed = [rows for rows in skipped if rows is not None]
    return side_by_side(samples), side_by_side(seconds), np.concatenate(listed) if listed else None


def report(
    context: RunContext, blocks: Sequence[Keeper], span: Span, began: float, caught: list[Any]
) -> Report:
    context.fields.check(span.last)
    _, signatures = phases_of(blocks, span.first)
    return Report(
        blocks[0].agents.start,
        np.array(signatures, np.int64),
        *work_of(blocks, slice(None)),
        _models(blocks, context.problem.statistics0.size),
        _recorded(blocks),
        np.array(blocks[-1].journal.finished_at) - began,
        None,
        [block.snapshot() for block in blocks] if span.snapshot and not span.lean else None,
        context.read_compute_time,
        warning_texts(caught),
    )


def _models(blocks: Sequence[Keeper], statistics: int) -> Array:
    x0, evaluations = blocks[0].x0, len(blocks[0].journal.models)
    sizes = [len(block.journal.models[0]) if evaluations else 0 for block in blocks]
    width = x0.shape[1] + statistics
    models = np.empty((evaluations, sum(sizes), width), x0.dtype)
    for block, size, stop in zip(blocks, sizes, itertools.accumulate(sizes), strict=True):
        if size:
            models[:, stop - size : stop] = block.journal.models
    return models


def _recorded(blocks: Sequence[Keeper]) -> dict[str, Array]:
    first = blocks[0].agents.start
    shape = (len(blocks[0].journal.recorded), blocks[-1].agents.stop - first)
    recorded: dict[str, Array] = {}
    for block in blocks:
        rows = slice(block.agents.start - first, block.agents.stop - first)
        for evaluation, metrics in enumerate(block.journal.recorded):
            for name, values in metrics.items():
                if name not in recorded:
                    recorded[name] = np.full(shape, np.nan)
                recorded[name][evaluation, rows] = values
    return recorded


def side_by_side(arrays: Sequence[Any]) -> Any:
    return None if arrays[0] is None else np.concatenate(arrays, axis=1)


def merge(reports: Sequence[Report], first_round: int) -> Report:
    if len(reports) == 1:
        return reports[0]
    longest_agreeing([(r.first_agent, r.signatures.tolist()) for r in reports], first_round)
    latencies = [r.latencies for r in reports if r.latencies is not None]
    return Report(
        0,
        reports[0].signatures,
        *joined_work([(r.samples, r.seconds, r.skipped) for r in reports]),
        side_by_side([r.models for r in reports]),
        {
            name: side_by_side([_recorded_or_nan(r, name) for r in reports])
            for name in dict.fromkeys(name for r in reports for name in r.recorded)
        },
        np.max([r.finished_after for r in reports], axis=0),
        np.sum(latencies, axis=0) if latencies else None,
        [block for r in reports for block in r.snapshot or []] or None,
        any(r.read_compute_time for r in reports),
        list(dict.fromkeys(text for r in reports for text in r.warnings)),
    )


def _recorded_or_nan(report: Report, name: str) -> Array:
    shape = (len(report.models) + 1, report.samples.shape[1])
    return report.recorded.get(name, np.full(shape, np.nan))


def split(n: int, parts: int) -> list[range]:
    """Consecutive agents, as evenly as possible."""
    return [range(n * part // parts, n * (part + 1) // parts) for part in range(parts)]
