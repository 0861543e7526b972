"""Emulated transfer times against real Linux TCP between two hosts.

python -m benchmarks.tcp_check            compares the model with tcp_times.csv
python -m benchmarks.tcp_check measure    as root, first measures the rows that have no time
"""

import contextlib
import csv
import json
import math
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gossipnet
from benchmarks.testbed import Link, Testbed, data_address

TIMES = Path(__file__).with_name("tcp_times.csv")
REPEATS_UNDER_LOSS, MODEL_TRIALS = 5, 20
_WIDTH = 8
_FRAMING = 74
"""What gossipnet adds to a payload before it reaches the socket."""


class Setting(NamedTuple):
    group: str
    transport: str
    delay_ms: float
    mbits: float
    loss: float
    size: int
    pause_s: float
    flows: int
    """Each way, through the one link."""
    in_turn: int
    """1 if the hosts answer each other, as a client and a server do; 0 if both send at once."""
    rounds: int

    @property
    def parameters(self) -> int:
        return round((self.size - _FRAMING) / 8)


class Swap(gossipnet.Algorithm):
    """The first half of the agents are at one site, and each has a partner at the other."""

    in_turn: bool

    async def step(self, agent, state):
        half = agent.n // 2
        is_second, partner = agent.ids[0] >= half, (agent.ids + half) % agent.n
        for sends in (not is_second, is_second) if self.in_turn else (True,):
            if sends and (is_second or not self.in_turn):
                agent.gradient(state.x)
            await agent.exchange(state.x[: int(sends)], to=partner[: int(sends)])
        return state


def emulated(setting: Setting, trials: int = MODEL_TRIALS) -> float:
    """Seconds a round, without its pause. As in `measured`, the first round is left out."""
    scenario = {
        "rounds": 2,
        "data": {"source": "synthetic", "rows": 2 * setting.flows, "features": _WIDTH},
        "problem": {"loss": "average", "reference": False},
        "topology": {"graph": "complete", "sites": ["a"] * setting.flows + ["b"] * setting.flows},
        "network": {
            "transport": setting.transport,
            "latency": f"{setting.delay_ms}ms",
            "bandwidth": f"{setting.mbits}Mbit/s",
            "packet_loss": setting.loss,
            "compute": f"{setting.pause_s}s",
            "parameters": setting.parameters,
            "barrier": "neighbors" if setting.flows == 1 else "global",
        },
        "algorithm": [Swap(in_turn=setting.in_turn)],
    }
    length = {"rounds": setting.rounds + 1, "evaluate_every": 10**6}
    length["trials"] = trials if setting.loss else 1
    rounds = gossipnet.run(scenario | length, "vector", jobs=1).rounds
    return rounds["emulated_s"][rounds["round"] > 1].mean() - setting.pause_s


def measured(setting: Setting) -> float:
    link = Link(setting.delay_ms / 1e3, setting.mbits * 1e6, setting.loss)
    size = 8 * setting.parameters + _FRAMING
    with contextlib.ExitStack() as stack:
        testbed, hosts = Testbed(2, stack), []
        testbed.connect(lambda source, target: (source, link), setting.transport)
        for host, turn in enumerate(("first", "second") if setting.in_turn else ("both", "both")):
            ends = data_address(host), data_address(1 - host)
            plan = json.dumps([*ends, setting.flows, size, setting.pause_s, setting.rounds, turn])
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            hosts.append(testbed.start(host, "benchmarks/tcp_host.py", plan, **pipes))
            hosts[-1].stdout.readline()
        for process in hosts:
            process.stdin.write(b"go\n")
        seconds = [float(process.stdout.readline()) for process in hosts]
    return (seconds[0] if setting.in_turn else statistics.mean(seconds)) - setting.pause_s


def mean_of_runs(setting: Setting) -> float:
    """Lossy runs differ, so there are several: side by side, unless they would load the cores."""
    repeats = REPEATS_UNDER_LOSS if setting.loss or setting.flows > 1 else 1
    mbits = 8e-6 * setting.flows * setting.size / emulated(setting, 2)
    with ThreadPoolExecutor(math.ceil(100 / mbits)) as threads:
        return statistics.mean(threads.map(measured, [setting] * repeats))


def read_times() -> list[tuple[Setting, float | None]]:
    kinds = Setting.__annotations__
    with TIMES.open() as file:
        return [
            (
                Setting(*(kind(row[key]) for key, kind in kinds.items())),
                float(row["seconds"]) if row["seconds"] else None,
            )
            for row in csv.DictReader(file)
        ]


def measure_the_missing() -> None:
    times = read_times()
    for place, (setting, seconds) in enumerate(times):
        times[place] = setting, seconds or float(f"{mean_of_runs(setting):.4g}")
        with TIMES.open("w") as file:
            rows = [(*Setting._fields, "seconds"), *((*own, time) for own, time in times)]
            csv.writer(file, lineterminator="\n").writerows(rows)


def main(arguments: list[str]) -> None:
    if arguments not in ([], ["measure"]):
        raise SystemExit(__doc__)
    if arguments:
        measure_the_missing()
    errors: dict[str, list[float]] = {}
    for setting, seconds in read_times():
        if seconds:
            error = emulated(setting) / seconds - 1
            errors.setdefault(f"{setting.transport}, {setting.group}", []).append(error)
            print(*setting, f"{seconds:g} s", f"{error:+.1%}", sep="\t", flush=True)
    for name, own in errors.items():
        median, spread = np.median(np.abs(own)), f"{min(own):+.0%} to {max(own):+.0%}"
        print(f"{name}: {len(own)} settings, median error {median:.1%}, from {spread}")


if __name__ == "__main__":
    main(sys.argv[1:])
