"""Emulated time and bytes against gossipnet's own workers on real TCP.

As root: python -m benchmarks.kernel_check [ring|uplinks|dumbbell]...
"""

import contextlib
import os
import secrets
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

import gossipnet
from benchmarks.testbed import CONTROL, Link, Testbed, data_address

AGENTS = 4
WARM_UP_ROUNDS = 3
TIME_TOLERANCES = {"ring": 0.3, "uplinks": 0.3, "dumbbell": 0.15}
BYTE_TOLERANCE = 0.02
_WITHIN_A_SITE = Link(5e-5, 1e10)


class Talk(gossipnet.Algorithm):
    pause: float
    all_reduce: bool

    async def step(self, agent, state):
        agent.gradient(state.x)
        time.sleep(self.pause)
        return gossipnet.State(x=await (agent.allreduce if self.all_reduce else agent.mix)(state.x))


class Case(NamedTuple):
    """Any worker may get any agent, so each layout looks the same from every host."""

    layout: str
    delay_ms: float
    mbits: float
    payload: int
    rounds: int
    loss: float = 0.0
    pause: float = 0.0
    all_reduce: bool = False

    def link(self, source: int, target: int) -> tuple[Any, Link]:
        link = Link(self.delay_ms / 1e3, self.mbits * 1e6, self.loss)
        if self.layout == "dumbbell":
            sides = source // 2, target // 2
            return sides, link if sides[0] != sides[1] else _WITHIN_A_SITE
        return source if self.layout == "uplinks" else (source, target), link

    def scenario(self) -> dict[str, Any]:
        topology: dict[str, Any] = {"graph": "ring" if self.layout == "ring" else "complete"}
        topology |= {"sites": list("aabb")} if self.layout == "dumbbell" else {"agents": AGENTS}
        network = {"bandwidth": "unlimited", "latency": f"{self.delay_ms}ms"}
        network["uplink" if self.layout == "uplinks" else "bandwidth"] = f"{self.mbits}Mbit/s"
        # Unpaced actors wait only for their neighbours, within a span.
        timing = {"packet_loss": self.loss, "compute": f"{self.pause}s", "barrier": "neighbors"}
        method = {"name": f"{__file__}:Talk", "pause": self.pause, "all_reduce": self.all_reduce}
        return {
            "rounds": WARM_UP_ROUNDS + self.rounds,
            "evaluate_every": 10**6,
            "data": {"source": "synthetic", "rows": AGENTS, "features": self.payload // 8},
            "problem": {"loss": "average", "reference": False},
            "topology": topology,
            "network": network | timing,
            "algorithm": [method],
        }


CASES = [
    Case("ring", 20, 1, 128, 800),
    Case("ring", 20, 4, 32_000, 100),
    Case("ring", 150, 4, 128_000, 30),
    Case("ring", 45, 100, 400_000, 30, pause=0.4),
    Case("ring", 20, 20, 200_000, 100, loss=0.002),
    Case("ring", 20, 20, 1_000_000, 20, all_reduce=True),
    Case("uplinks", 20, 16, 128_000, 60),
    Case("dumbbell", 20, 10, 25_000, 150),
    Case("dumbbell", 20, 10, 250_000, 30),
    Case("dumbbell", 20, 10, 2_500_000, 5),
]


def measure(case: Case) -> tuple[float, float, float]:
    """Emulated and measured seconds a round, without the pause, and metered over counted bytes."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "case.toml").write_text(tomli_w.dumps(case.scenario()))
        testbed, address = Testbed(AGENTS, stack), f"{CONTROL}:7700"
        testbed.connect(case.link, "cubic")
        commands = [f"worker {address} --host {data_address(host)}" for host in range(AGENTS)]
        commands.append(
            f"coordinator {folder}/case.toml --listen {address} --workers {AGENTS} "
            f"--out {folder}/out --no-report"
        )
        environment = os.environ | {"GOSSIPNET_SECRET": secrets.token_hex(16)}
        log = stack.enter_context((folder / "log").open("w"))
        options = {"env": environment, "stdout": log, "stderr": log}
        processes = [
            testbed.start(host, "-m", "gossipnet", *command.split(), **options)
            for host, command in enumerate(commands)
        ]
        if any(process.wait(300) for process in reversed(processes)):
            raise SystemExit(f"{case} failed:\n{(folder / 'log').read_text()}")
        rounds = gossipnet.load(folder / "out").rounds
        steady = rounds[rounds["round"] > WARM_UP_ROUNDS][["emulated_s", "wall_s"]].mean()
        share = rounds["network_bytes"].sum() / testbed.bytes_sent()
        return *(steady - case.pause), share


def main(layouts: list[str]) -> int:
    if os.geteuid() or not set(layouts) <= {case.layout for case in CASES}:
        raise SystemExit(__doc__)
    print("| Layout | Link | Payload | Emulated ms | Measured ms | Time | Bytes |")
    print("| --- " * 7 + "|")
    misses = 0
    for case in CASES:
        if layouts and case.layout not in layouts:
            continue
        emulated, measured, share = measure(case)
        late, extra = emulated / measured - 1, share - 1
        layout = case.layout + ", all-reduce" * case.all_reduce
        layout += f", {case.pause:g} s of computing" * bool(case.pause)
        link = f"{case.delay_ms:g} ms, {case.mbits:g} Mbit/s" + f", {case.loss:.1%} loss" * bool(
            case.loss
        )
        cells = [layout, link, f"{case.payload:,} B", f"{1e3 * emulated:,.1f}"]
        cells += [f"{1e3 * measured:,.1f}", f"{late:+.1%}", f"{extra:+.1%}"]
        print("|", " | ".join(cells), "|", flush=True)
        misses += abs(late) > TIME_TOLERANCES[case.layout] or abs(extra) > BYTE_TOLERANCE
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
