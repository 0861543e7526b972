"""Torch models beside hand-written loops, as whole calls in one run, and a large model's memory."""

import json
import statistics
import sys

from benchmarks.contenders.neural import HUGE, WORKLOADS
from benchmarks.measure import measure, print_table

COMMAND = [sys.executable, "-m", "benchmarks.contenders.neural"]
CONTENDERS = ["loop", "vmap", "vector", "actors", "vector, evaluated", "actors, evaluated"]
METHODS = ["dsgd", "dadam", "allreduce-sgd", "fedavg", "diloco", "noloco"]


def main(repeats: int) -> None:
    runs = {(name, contender): [] for name in WORKLOADS for contender in CONTENDERS}
    for _ in range(repeats):  # Interleaved, so that a busy spell slows all alike.
        for key, own in runs.items():
            own.append(json.loads(measure([*COMMAND, *key]).output))

    def median(name: str, contender: str, field: str = "rate") -> float:
        return statistics.median(run[field] for run in runs[name, contender])

    def cell(name: str, contender: str) -> str:
        rate, best = median(name, contender), max(median(name, "loop"), median(name, "vmap"))
        return f"{rate:.3g}" + ("" if contender in ("loop", "vmap") else f" ({rate / best:.2f})")

    print_table(
        ["Rounds/s", *CONTENDERS], ([w, *(cell(w, c) for c in CONTENDERS)] for w in WORKLOADS)
    )
    typical = ([w, *(f"{median(w, c, 'typical'):.3g}" for c in CONTENDERS)] for w in WORKLOADS)
    print_table(["Rounds/s in the median round", *CONTENDERS], typical)
    losses = ([w, *(f"{median(w, c, 'loss'):.3f}" for c in CONTENDERS)] for w in WORKLOADS)
    print_table(["Final loss", *CONTENDERS], losses)

    def peak(method: str, runtime: str) -> str:
        return f"{measure([*COMMAND, method, runtime], memory=True).peak_mib:,.0f}"

    parameters = sum(p.numel() for p in HUGE.model().parameters())
    held = HUGE.agents * 12 * parameters / 2**20
    print(f"\n{parameters:,} parameters; with AdamW's moments, {held:,.0f} MiB")
    peaks = ([method, peak(method, "vector"), peak(method, "actors")] for method in METHODS)
    print_table(["Peak PSS, MiB", "vector", "actors"], peaks)
