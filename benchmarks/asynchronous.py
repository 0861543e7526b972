"""Gossip learning beside gossipy, as whole calls in one run, and with ten times the agents."""

import json
import statistics
import sys

from benchmarks.measure import measure, median_and_range, print_table
from benchmarks.peers import environment

AGENTS = 100
ROUNDS = {
    "gossipy": 300,
    "gossipy, evaluated": 100,
    "vector": 3000,
    "actors": 3000,
    "actors on 2": 100,
}
GROWN_ROUNDS = 500


def main(repeats: int) -> None:
    peer = environment("gossipy", sys.executable, ["gossipy-dfl==0.0.1"])

    def run(contender: str, agents: int, rounds: int) -> dict[str, float]:
        python = peer if contender.startswith("gossipy") else sys.executable
        command = [python, "-m", "benchmarks.contenders.gossip_learning", contender, agents, rounds]
        return json.loads(measure(command).output.splitlines()[-1])

    runs = {contender: [] for contender in ROUNDS}
    for _ in range(repeats):  # Interleaved, so that a busy spell slows all alike.
        for contender, own in runs.items():
            own.append(run(contender, AGENTS, ROUNDS[contender]))
    rates = {contender: [one["rate"] for one in own] for contender, own in runs.items()}
    peers = [statistics.median(rates[name]) for name in ("gossipy", "gossipy, evaluated")]
    rows = (
        [
            name,
            median_and_range(own),
            *(f"{statistics.median(own) / rate:.1f}" for rate in peers),
            f"{runs[name][0]['loss']:.3f}",
        ]
        for name, own in rates.items()
    )
    print_table(
        ["Gossip learning", "Steps/s", "Ratio", "To evaluated", "Loss after 50 rounds"], rows
    )

    def seconds(runtime: str, agents: int) -> float:
        return statistics.median(
            run(runtime, agents, GROWN_ROUNDS)["seconds"] for _ in range(repeats)
        )

    growth = (
        [r, f"{seconds(r, 10 * AGENTS) / seconds(r, AGENTS):.1f}"] for r in ("vector", "actors")
    )
    print_table(["Ten times the agents", "Times the time"], growth)
