"""The kernel cache, on a small package that holds a copy of kernels.py."""

import importlib
import shutil
import sys

import numba
import numpy as np
import pytest

from gossipnet import draws, kernels

KERNEL = """
from toy.constants import FACTOR
from toy.kernels import cached_njit

@cached_njit()
def scale(x):
    return FACTOR * x
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    package = tmp_path / "toy"
    package.mkdir()
    shutil.copy(kernels.__file__, package)
    (package / "__init__.py").write_text(KERNEL)
    (package / "constants.py").write_text("FACTOR = 2")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    yield package
    forget()


def forget():
    for name in ("toy", "toy.constants", "toy.kernels"):
        sys.modules.pop(name, None)


def fresh_kernel():
    forget()
    return importlib.import_module("toy").scale


def outcome():
    scale = fresh_kernel()
    return scale(10), "cached" if scale.stats.cache_hits else "compiled"


def test_a_change_to_another_file_renews_a_kernel_in_place(toy):
    assert [outcome(), outcome()] == [(20, "compiled"), (20, "cached")]
    (toy / "constants.py").write_text("FACTOR = 3")
    assert [outcome(), outcome()] == [(30, "compiled"), (30, "cached")]
    assert len(list(toy.glob("__pycache__/*.nbc"))) == 1


def test_a_process_from_before_an_upgrade_leaves_the_cache_alone(toy):
    old = fresh_kernel()
    (toy / "constants.py").write_text("FACTOR = 3")
    assert outcome() == (30, "compiled")
    assert old(10) == 20
    assert outcome() == (30, "cached")


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_is_rebuilt(toy, pattern):
    outcome()
    (file,) = (toy / "__pycache__").glob(pattern)
    file.write_bytes(file.read_bytes()[:40])
    assert [outcome(), outcome()] == [(20, "compiled"), (20, "cached")]


@pytest.mark.parametrize("when", ["at import", "at the first call"])
def test_kernels_run_with_no_writable_folder(toy, monkeypatch, when):
    scale = fresh_kernel()
    # A file in a folder's place stops root too.
    shutil.rmtree(toy / "__pycache__")
    (toy / "__pycache__").touch()
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(toy / "__pycache__"))
    if when == "at import":
        scale = fresh_kernel()
    assert scale(10) == 20


@pytest.mark.parametrize("key", [0, np.uint64(0)])
def test_draws_are_splitmix64_whatever_the_type_of_the_key(key):
    assert draws.uniform_at(key, 0) == (0xE220A8397B1DCDAF >> 11) / 2**53
