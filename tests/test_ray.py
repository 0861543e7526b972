"""Ray, on two nodes in network namespaces that reach each other and nothing else."""

import importlib.util
import secrets
import sys
from pathlib import Path

import pytest
from processes import SCENARIO, TROUBLED, lab_fixture, on_two_machines, run, tables, undisturbed  # noqa: F401

import gossipnet

NOTE_THE_NODE = """
import os
with open(os.path.join(os.path.dirname(__file__), "nodes"), "a") as file:
    print(os.readlink("/proc/self/ns/net"), file=file)
"""
TWO_NODES = """
start="$0 -m ray.scripts.scripts start --num-cpus 1 --object-store-memory 100000000"
$start --head --node-ip-address 10.9.0.1 --port 6379 --include-dashboard false
ip netns exec other $start --address 10.9.0.1:6379 --node-ip-address 10.9.0.2
for study in placed swept; do
    echo "os._exit(1)" > once
    $0 -m gossipnet run $study.toml --out $study --ray 10.9.0.1:6379 --no-report
    mv nodes $study.nodes
done
"""


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs gossipnet[ray]")
def test_two_nodes_place_workers_spread_a_sweep_and_replace_what_dies(lab):
    studies = {"placed": TROUBLED, "swept": TROUBLED | {"sweep": {"seed": list(range(8))}}}
    expected = {name: undisturbed(study) for name, study in studies.items()}
    for name, study in studies.items():
        Path(lab.write(study)).rename(f"{name}.toml")
    Path("trouble.py").write_text(Path("trouble.py").read_text() + NOTE_THE_NODE)
    settings = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    settings |= {"RAY_USAGE_STATS_ENABLED": "0", "HOME": str(lab.folder)}
    on_two_machines(TWO_NODES, settings)
    for name in studies:
        assert tables(name) == expected[name]
        assert len(set(Path(f"{name}.nodes").read_text().split())) == 2
        assert "went on from" in " ".join(gossipnet.load(name).notes)


def test_without_ray_the_message_says_what_to_install(lab, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(gossipnet.InputError, match=r"gossipnet\[ray\]"):
        run(SCENARIO, ray="auto")
    assert not Path("out").exists()
