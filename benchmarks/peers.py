"""Rounds per second beside a numpy loop, decent-bench and DISROPT, in one run."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measure import measure, median_and_range, print_table
from benchmarks.workloads import WORKLOADS
from gossipnet.limits import ONE_THREAD

ENVIRONMENTS = Path(__file__).parent / ".peers"
SECONDS = 3
NUMPY, VECTOR, ACTORS = "numpy loop", "vector", "actors"
PER_AGENT, DECENT, DISROPT = "actors, a process each", "decent-bench", "DISROPT"
TARGETS = [
    *((ACTORS, DECENT, name, 2) for name in ("small", "wide", "gossip")),
    *((ACTORS, DISROPT, name, 5) for name in ("small", "wide", "gossip")),
    *((PER_AGENT, DISROPT, name, 2) for name in ("small", "wide")),
    *((VECTOR, NUMPY, name, 3) for name in ("local", "local-narrow", "local-deep")),
    (VECTOR, NUMPY, "wide", 2),
    (VECTOR, NUMPY, "small", 0.8),
    (ACTORS, NUMPY, "local", 1),
    (ACTORS, NUMPY, "small", 0.1),
]
_LOSS_TOLERANCE = 0.1


class Contender(NamedTuple):
    module: str
    python: object = sys.executable
    option: str = ""

    def run(self, workload: str, memory: bool = False) -> dict[str, float]:
        command = [self.python, "-m", f"benchmarks.contenders.{self.module}", workload, SECONDS]
        if self.module == "with_disropt":
            as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
            settings = {"btl": "self,vader", "oob_tcp_if_include": "lo", "mpi_yield_when_idle": 1}
            local = [word for pair in settings.items() for word in ("--mca", *pair)]
            ranks = ["--oversubscribe", "-n", WORKLOADS[workload].agents]
            command = ["mpiexec", *as_root, *local, *ranks, *command]
        # The peers' arrays are too small for BLAS threads to help.
        threads = ONE_THREAD if self.module.startswith("with_") else {}
        measured = measure([*command, self.option], threads, memory)
        return json.loads(measured.output.splitlines()[-1]) | {"memory": measured.peak_mib}


def environment(name: str, python: str, packages: list[str]) -> Path:
    folder = ENVIRONMENTS / name
    if not (folder / "installed").exists():
        subprocess.run([python, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", *packages], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"


def contenders() -> dict[str, Contender]:
    found = {
        NUMPY: Contender("numpy_loop"),
        VECTOR: Contender("ours", option="vector"),
        ACTORS: Contender("ours", option="actors"),
        PER_AGENT: Contender("ours", option="process-per-agent"),
    }
    if python := shutil.which(os.environ.get("PYTHON313", "python3.13")):
        packages = ["decent-bench==0.3.0", "jinja2"]
        found[DECENT] = Contender(
            "with_decent_bench", environment("decent-bench", python, packages)
        )
    else:
        print("decent-bench is left out: put python3.13 on PATH, or name it in PYTHON313")
    if shutil.which("mpiexec"):
        packages = ["disropt==0.1.9", "mpi4py"]
        found[DISROPT] = Contender("with_disropt", environment("disropt", sys.executable, packages))
    else:
        print("DISROPT is left out: install Open MPI")
    return found


def _check_losses(workload: str, losses: dict[str, float]) -> float:
    """Their random rows differ, so the loss's fall is compared. Gives the largest deviation."""
    start = 0.0 if WORKLOADS[workload].method == "gossip" else np.log(2)
    deviations = {
        name: abs((loss - start) / (losses[NUMPY] - start) - 1) for name, loss in losses.items()
    }
    if max(deviations.values()) > _LOSS_TOLERANCE:
        raise SystemExit(f"the contenders disagree on {workload}: {losses}")
    return max(deviations.values())


def main(repeats: int) -> None:
    entered = contenders()
    wanted = {
        (name, workload) for *pair, workload, _ in TARGETS for name in pair if name in entered
    }
    wanted |= {(name, "gossip") for name in (NUMPY, VECTOR)} | {(NUMPY, "wide")}
    runs: dict[tuple[str, str], list[dict[str, float]]] = {}
    for _ in range(repeats):  # Interleaved, so that a busy spell slows all alike.
        for key in ((name, workload) for workload in WORKLOADS for name in entered):
            if key in wanted:
                runs.setdefault(key, []).append(entered[key[0]].run(key[1]))

    def median(name: str, workload: str, field: str = "rate") -> float:
        return statistics.median(run[field] for run in runs[name, workload])

    def cell(name: str, workload: str) -> str:
        if (name, workload) not in runs:
            return ""
        rates = [run["rate"] for run in runs[name, workload]]
        return f"{median_and_range(rates)}, {median(name, workload, 'cores'):.1f} cores"

    print_table(
        ["Rounds/s", *entered], ([w, *(cell(name, w) for name in entered)] for w in WORKLOADS)
    )
    deviations = [
        _check_losses(w, {name: median(name, w, "loss") for name in entered if (name, w) in runs})
        for w in WORKLOADS
    ]
    print(f"\nThe loss's fall differs from the numpy loop's by at most {max(deviations):.1%}.")
    ratios = [
        (f"{ours} / {theirs}", w, target, median(ours, w) / median(theirs, w))
        for ours, theirs, w, target in TARGETS
        if theirs in entered
    ]
    print_table(
        ["Ratio", "Workload", "Target", "Measured"],
        (
            [*row, f"{ratio:.2f}" + ("" if ratio >= row[2] else " (missed)")]
            for *row, ratio in ratios
        ),
    )
    memory = (
        [name, f"{one.run('wide', memory=True)['memory']:,.0f}"] for name, one in entered.items()
    )
    print_table(["Memory on wide", "Peak PSS, MiB"], memory)
