"""docker-compose.yml, wherever there is an engine."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from processes import SCENARIO, TROUBLED, lab_fixture, tables, undisturbed  # noqa: F401

import gossipnet

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
CRASH_ONCE = """
class Trouble(Trouble):
    async def step(self, agent, s):
        assert os.getuid() != 0 and not Path("/study/rows.npz").exists()
        if agent.round == 20:
            first_time = not Path("/tmp/seen").exists()
            Path("/tmp/seen").touch()
            if first_time and agent.ids[0] == 4:
                time.sleep(1)  # Until every container has seen this round.
                os._exit(1)
        return await super().step(agent, s)
"""


def docker(*arguments, **variables):
    settings = {"COMPOSE_PROJECT_NAME": f"gossipnet-test-{os.getpid()}"}
    return subprocess.run(
        ["docker", *arguments],
        cwd=Path(__file__).parents[1],
        env=os.environ | settings | {key: str(value) for key, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.fixture(scope="module")
def up():
    def run(**variables):
        done = docker("compose", "up", "--build", "--exit-code-from", "coordinator", **variables)
        assert done.returncode == 0, done.stdout

    if not shutil.which("docker") or docker("compose", "ls").returncode:
        pytest.skip("needs a Docker engine with compose")
    yield run
    docker("compose", "down", "--volumes", "--rmi", "all")


def test_the_quickstart_on_three_workers_equals_the_local_run(up, lab):
    up(RESULTS=lab.folder / "new")
    assert tables("new/quickstart") == undisturbed("quickstart")
    assert Path("new/quickstart/report.html").stat().st_uid == (os.getuid() or 1000)


def test_asynchronous_methods_across_containers(up, lab):
    methods = [{"name": name, "step_size": 0.05} for name in ("ad-psgd", "r-fast", "fedbuff")]
    network = SCENARIO["network"] | {"compute": {"uniform": ["1ms", "8ms"]}}
    Path("study").mkdir()
    scenario = SCENARIO | {"algorithm": methods, "network": network, "faults": {"drop": 0.1}}
    Path(lab.write(scenario)).rename("study/s.toml")
    chosen = {"FOLDER": Path("study").resolve(), "SCENARIO": "s.toml", "WORKERS": 3}
    up(**chosen, RESULTS=lab.folder / "new", OPTIONS="--no-report")
    assert tables("new/s") == undisturbed("study/s.toml")


def test_a_users_study_with_a_container_per_agent_and_a_crash(up, lab):
    study, random = Path("study"), np.random.default_rng(0)
    study.mkdir()
    np.savez(study / "rows.npz", X=random.normal(size=(60, 5)), y=random.integers(2, size=60))
    Path(lab.write(TROUBLED | {"data": {"source": "rows.npz"}})).rename(study / "s.toml")
    Path("trouble.py").rename(study / "trouble.py")
    expected = undisturbed(study / "s.toml")
    with (study / "trouble.py").open("a") as file:
        file.write(CRASH_ONCE)
    chosen = {"FOLDER": study.resolve(), "SCENARIO": "s.toml", "CODE": "trouble.py", "WORKERS": 6}
    for folder in ("s", "s-2"):
        up(**chosen, RESULTS=lab.folder / "new", OPTIONS="--no-report")
        assert tables(f"new/{folder}") == expected
    assert "the worker of agent 4" in " ".join(gossipnet.load("new/s").notes)
