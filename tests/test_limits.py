"""What a container allows, on made-up control groups and folders."""

import os
import tempfile
from types import SimpleNamespace

import psutil
import pytest
import small

from gossipnet import InputError, Scenario, limits
from gossipnet.study.engines import Options, Resources
from gossipnet.study.inspection import inspect_scenario
from gossipnet.study.plan import make_plan

GIB = 2**30
VERSION_1 = "5:pids:/\n4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/"
LAYOUTS = {
    "a container, version 2": (
        "0::/",
        {
            "memory.max": 2 * GIB,
            "memory.stat": f"anon {GIB}\nfile {GIB}",
            "cpu.max": "250000 100000",
        },
    ),
    "a job's step, version 2": (
        "0::/job/step",
        {
            "job/memory.max": 2 * GIB,
            "job/memory.stat": f"anon {GIB}",
            "job/cpu.max": "150000 50000",
            "job/step/memory.max": "max",
            "job/step/cpu.max": "max 100000",
        },
    ),
    "a container, version 1": (
        VERSION_1,
        {
            "memory/memory.limit_in_bytes": 2 * GIB,
            "memory/memory.stat": f"rss 0\ntotal_rss {GIB}",
            "cpu/cpu.cfs_quota_us": 250000,
            "cpu/cpu.cfs_period_us": 100000,
        },
    ),
}
UNLIMITED = {
    "memory/memory.limit_in_bytes": 2**63 - 4096,
    "cpu/cpu.cfs_quota_us": -1,
    "cpu/cpu.cfs_period_us": 100000,
}


@pytest.fixture
def confine(tmp_path, monkeypatch):
    """A machine of 64 GiB and 16 cores, and a function that puts this process in its groups."""
    machine = SimpleNamespace(total=64 * GIB, available=32 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)

    def confine(memberships, files):
        for name, content in (files | {"own": memberships}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return confine


@pytest.mark.parametrize("layout", LAYOUTS)
def test_quotas_bound_memory_and_cores(confine, layout):
    confine(*LAYOUTS[layout])
    assert limits.cores() == 3
    assert limits.fitting_in_memory(GIB / 4) == 4
    limits.require_memory(2 * GIB, "this")
    with pytest.raises(InputError, match=r"3\.0 GiB .* container or job is limited to 2\.0 GiB"):
        limits.require_memory(3 * GIB, "this")


@pytest.mark.parametrize("has_groups", [False, True])
def test_without_a_quota_the_machine_is_the_limit(confine, has_groups):
    if has_groups:
        confine(VERSION_1, UNLIMITED)
    assert limits.cores() == 16
    assert limits.fitting_in_memory(GIB) == 32
    with pytest.raises(InputError, match=r"this machine has 64\.0 GiB"):
        limits.require_memory(65 * GIB, "this")


def test_a_read_only_container_uses_shared_memory_for_temporary_files(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", lambda: [os.environ["TMPDIR"]])
    monkeypatch.setattr(limits, "_SHARED_MEMORY", str(tmp_path / "shm"))
    with pytest.raises(InputError, match="name one in TMPDIR"):
        limits.require_temporary_folder()
    (tmp_path / "shm").mkdir()
    limits.require_temporary_folder()
    assert tempfile.gettempdir() == str(tmp_path / "shm")


def test_a_coordinator_needs_room_only_to_gather_remote_agents(confine, monkeypatch):
    monkeypatch.setattr("gossipnet.runtime.actors.on_ray.connect", lambda address: None)
    data = {"source": "synthetic", "rows": 70, "features": 10_000, "density": 1e-3}
    scenario = Scenario.of(small.tables(data=data, problem={"l2": 0}))
    one_copy = 7 * 10_000 * 8
    confine("0::/", {"memory.max": 6 * one_copy})
    plan = make_plan(scenario)
    for elsewhere in ({"listen": "127.0.0.1:0"}, {"ray": "auto"}):
        Resources(plan, Options(**elsewhere)).check()
    refusal = "running 7 agents with 10,000 parameters"
    for runtime in ("actors", "vector"):
        with pytest.raises(InputError, match=refusal):
            Resources(plan, Options(runtime=runtime)).check()
    with pytest.raises(InputError, match=refusal):
        list(inspect_scenario(scenario))
    confine("0::/", {"memory.max": 3 * one_copy})
    with pytest.raises(InputError, match="a run of 7 agents"):
        make_plan(scenario)
