"""The command with an output that is full."""

import subprocess
import sys
from pathlib import Path

import pytest
from processes import TROUBLED, lab_fixture, tables, undisturbed  # noqa: F401

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full"),
]


def into_a_full_output(*words):
    with open("/dev/full", "w") as full:
        line = [sys.executable, "-m", "gossipnet", *words]
        ended = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, text=True, timeout=200)
    assert ended.returncode == 1
    assert ended.stderr == (
        "gossipnet: finished, but could not write to standard output: No space left on device\n"
    )


def test_a_full_output_costs_neither_results_nor_report(lab):
    expected = undisturbed(TROUBLED)
    Path("trouble").write_text("print('from a worker')")
    into_a_full_output("run", lab.write(TROUBLED), "--out", "out")
    assert tables("out") == expected
    assert Path("out/report.html").stat().st_size > 0


def test_help_into_a_full_output_is_one_line():
    into_a_full_output("--help")
