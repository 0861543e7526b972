"""Real gossipnet processes in a private folder, and comparisons of results folders."""

import contextlib
import csv
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
import tomli_w

import gossipnet

SECRET = "only for these tests, 0123456789"
SCENARIO = {
    "rounds": 60,
    "evaluate_every": 7,
    "data": {"source": "synthetic", "rows": 120, "features": 12},
    "problem": {"l2": 0.1},
    "topology": {"graph": "ring", "agents": 6},
    "network": {"latency": "5ms", "jitter": "2ms", "bandwidth": "1Mbit/s"},
    "algorithm": [
        {"name": "dsgt", "step_size": 0.05, "batch_size": 2},
        {"name": "lmt", "step_size": 0.02, "local_steps": 3, "batch_size": 2},
    ],
}
TROUBLE = '''
import ctypes, os, signal, time
from pathlib import Path
from gossipnet import Algorithm, State

class Trouble(Algorithm):
    """Gossip SGD, but agent 4 runs the file `trouble` in round 20, or once the file `once`."""

    async def start(self, agent):
        return State(x=agent.x0)

    async def step(self, agent, s):
        if agent.round == 20 and agent.ids[0] == 4:
            for file in (Path("trouble"), Path("once")):
                if file.exists():
                    code = file.read_text()
                    Path("once").unlink(missing_ok=True)
                    exec(code)
        return State(x=await agent.mix(s.x - 0.1 * agent.gradient(s.x)))
'''
TROUBLED = SCENARIO | {"algorithm": [{"name": "trouble.py:Trouble"}]}
TWO_MACHINES = """
set -e
mount -t tmpfs tmpfs /run
ip netns add other
ip link add here type veth peer name there netns other
ip address add 10.9.0.1/24 dev here
ip -n other address add 10.9.0.2/24 dev there
for link in lo here; do ip link set $link up; done
for link in lo there; do ip -n other link set $link up; done
"""


def contents(folder):
    """The bytes of every file but the lock, by its path in the folder."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def tables(folder):
    """The text of every cell of the four CSV files, but for wall time."""
    found = {}
    for name in ("metrics", "rounds", "agents", "links"):
        with Path(folder, f"{name}.csv").open(newline="") as file:
            rows = list(csv.reader(file))
        wall = rows[0].index("wall_s") if "wall_s" in rows[0] else len(rows[0])
        found[name] = [row[:wall] + row[wall + 1 :] for row in rows]
    return found


def undisturbed(scenario):
    results = gossipnet.run(scenario, "vector", jobs=1)
    return tables(results.folder)


def run(scenario, runtime="actors", out="out", **options):
    return gossipnet.run(scenario, runtime, out=out, report=False, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def on_two_machines(script, variables):
    """Run a shell script on 10.9.0.1, with Python as $0. `ip netns exec other` is 10.9.0.2."""
    tools = all(map(shutil.which, ("ip", "unshare")))
    if not tools or subprocess.run(["unshare", "--net", "--mount", "true"]).returncode:
        pytest.skip("needs root and iproute2")
    # As the first process of its own PID namespace, the script takes all others with it.
    isolated = ["unshare", "--net", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"]
    line = [*isolated, "sh", "-c", TWO_MACHINES + script, sys.executable]
    subprocess.run(line, env=os.environ | variables, check=True, timeout=400)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.01)
    return found


def has_checkpoint(folder="out"):
    return any(Path(folder).glob("checkpoints/*.checkpoint"))


class Lab:
    """The current folder of a test. Its processes are known by it, even once they are orphans."""

    def __init__(self, folder):
        self.folder, self.temporary = folder, folder / "tmp"
        self.temporary.mkdir()
        (folder / "trouble.py").write_text(TROUBLE)

    def write(self, scenario):
        (self.folder / "s.toml").write_text(tomli_w.dumps(scenario))
        return "s.toml"

    def start(self, *arguments, program=("-m", "gossipnet"), secret=SECRET, **options):
        return subprocess.Popen(
            [sys.executable, *program, *map(str, arguments)],
            env=os.environ | {"GOSSIPNET_SECRET": secret},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def command(self, name, scenario, *arguments, **options):
        common = (self.write(scenario), "--out", "out", "--no-report")
        return self.start(name, *common, *arguments, **options)

    def processes(self):
        everyone = psutil.process_iter(["cwd"])
        return [p for p in everyone if p.info["cwd"] == str(self.folder) and p.pid != os.getpid()]

    def assert_clean(self, seconds=20):
        until(lambda: not self.processes() and not any(self.temporary.iterdir()), seconds)


def ending(process, seconds=120):
    """The exit status and the error output, which never holds a traceback."""
    errors = process.communicate(timeout=seconds)[1]
    assert "Traceback" not in errors, errors
    return process.returncode, errors


@pytest.fixture(name="lab")
def lab_fixture(monkeypatch):
    # Not tmp_path, which is too long for the workers' sockets.
    lab = Lab(Path(tempfile.mkdtemp(prefix="lab-", dir="/tmp")).resolve())
    monkeypatch.chdir(lab.folder)
    monkeypatch.setenv("TMPDIR", str(lab.temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(lab.temporary))
    yield lab
    for process in lab.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    shutil.rmtree(lab.folder, ignore_errors=True)
