"""Resuming notices every change to the user's code and objects, and nothing else."""

import hashlib
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gossipnet
from gossipnet import InputError, fingerprint
from gossipnet.runtime.actors import protocol
from gossipnet.study.plan import make_plan

SCENARIO = {
    "rounds": 2,
    "data": {"source": "synthetic", "rows": 12, "features": 3},
    "topology": {"graph": "ring", "agents": 3},
    "algorithm": [{"name": "dsgd", "step_size": 0.1}],
}
METHOD = """
import collections, dataclasses, enum, functools, logging, pathlib, re, threading, typing
import numpy as np
from gossipnet import Algorithm, State
Base, given = Algorithm, None
{setup}
class Mine(Base):
    option: typing.Any = None

    async def step(self, agent, s):
        {use}
        return State(x=await agent.mix(s.x - 0.1 * agent.gradient(s.x)))
"""
COLOR = "class Color(enum.Enum):\n RED = 1\n BLUE = 2\n GREEN = 3\n"
# Each has a setup and a use of it, and @ stands for 1 at first and then for 2.
READ_BY_THE_METHOD = {
    "constant": ("RATE = @", "RATE"),
    "text": ("", "str('mode @')"),
    "dict": ("RATES = {'a': [@]}", "RATES['a']"),
    "copied dict": ("RATES = {'a': @}", "RATES.copy().update(b=1)"),
    "array stored in another": ("W = np.ones(1) * @", "y = np.ones(1); y[:] = W"),
    "helper of a helper": ("def g(): return @\ndef f(): return g()", "f()"),
    "comprehension": ("RATE = @", "[RATE for _ in 'a']"),
    "closure": ("def make(a): return lambda: a\nf = make(@)", "f()"),
    "default": ("def f(a=@): pass", "f()"),
    "keyword default": ("def f(*, a=@): pass", "f()"),
    "swapped lambdas": ("f, g = [lambda: 3, lambda: 4][:: 3 - 2 * @]", "f() - g()"),
    "class attribute": ("class C: rate = @", "C.rate"),
    "property": ("class C:\n @property\n def a(self): return @", "C().a"),
    "static method": ("class C:\n @staticmethod\n def a(): return @", "C.a()"),
    "base class": ("class Base(Algorithm):\n def f(self): return '@'", "self.f()"),
    "private attribute": ("class Base(Algorithm): _rate = @", "self._rate"),
    "class from a call": ("Base = type('Base', (Algorithm,), {'f': lambda _: @})", "self.f()"),
    "array": ("W = np.zeros(5000); W[2500] = @", "W"),
    "array's shape": ("W = np.zeros(4).reshape(@, -1)", "W"),
    "frame": ("import pandas; T = pandas.DataFrame({'a': [0.5], 'b': [['@']]})", "T"),
    "sparse": ("import scipy.sparse; W = scipy.sparse.eye(3) * @", "W"),
    "set": ("S = {'a', @}", "S"),
    "enum": ("class E(enum.Enum): A = @", "E.A"),
    "unpicklable": ("class C: __reduce__ = None\nc = C(); c.a = @", "c"),
    "pattern": ("P = re.compile('@')", "P"),
    "cached function": ("@functools.cache\ndef f(): return @", "f()"),
    "numba": ("import numba\n@numba.njit\ndef f(): return @", "f"),
    "by name": ("RATE = @", "globals()['RATE']"),
    "overload": (
        "@functools.singledispatch\ndef f(a): pass\n@f.register(int)\ndef _(a): return @",
        "f(0)",
    ),
    "library function": ("f = [0, np.sin, np.cos][@]", "f(1)"),
    "seed": ("R = np.random.default_rng(@)", "R"),
    "cycle": ("L = [@]; L.append(L)\ndef f(): return f, L", "f()"),
    "long chain": ("L = [@]\nfor _ in range(3000): L = [L]", "L"),
}
GIVEN_AS_A_FIELD = {
    "frozenset": "given = frozenset({'a', @})",
    "enum": COLOR + "given = Color(@)",
    "dataclass": "@dataclasses.dataclass\nclass D: a: int\ngiven = D(@)",
    "slots": "@dataclasses.dataclass(slots=True)\nclass D: a: int\ngiven = D(@)",
    "partial": "given = functools.partial(max, @)",
    "lambda": "RATE = @; given = lambda: RATE",
    "method": "class C:\n def f(self): pass\nc = C(); c.a = @; given = c.f",
    "order": "given = {'a': [frozenset('a'), frozenset('b')][:: 3 - 2 * @]}",
}
LEFT_BY_A_RUN = {
    "dict": ("SEEN = {}", "SEEN[agent.round, 'a'] = s.x"),
    "dict read first": (
        "T = {}\ndef a(): T.setdefault(len(T))\ndef z(): return len(T)",
        "a(), z()",
    ),
    "list": ("LOG = []", "LOG.append(1)"),
    "counter": ("N = 0\ndef f():\n global N\n N += 1", "f()"),
    "counts": ("N = collections.Counter()", "N['a'] += 1"),
    "closure": ("def make(t): return lambda: t.add(len(t))\nf = make(set())", "f()"),
    "default": ("def f(_cache={}): _cache[1] = 2", "f()"),
    "attribute": ("class C: cache = {}", "C.cache[1] = 2"),
    "lru_cache": ("@functools.lru_cache\ndef f(a): return a", "f(agent.round)"),
    "cached_property": ("class C:\n @functools.cached_property\n def a(_): pass\nc = C()", "c.a"),
    "numba": ("import numba\n@numba.njit\ndef f(): return 1", "f()"),
    "logger and lock": (
        "log = logging.getLogger(__name__); L = threading.Lock()",
        "L, log.info('')",
    ),
    "generator": ("R = np.random.default_rng(0)", "R.random()"),
    "frame": ("import pandas; T = pandas.DataFrame({'a': [1]})", "T['a'].sum(), T.loc[0]"),
    "graph": ("import networkx; G = networkx.path_graph(3)", "G.degree[0], G.edges"),
}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    forget_modules()


def forget_modules():
    for name in list(sys.modules):
        if name.startswith(("gossipnet_user_", "helpers", "deeper", "kit")):
            del sys.modules[name]
    importlib.invalidate_caches()


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    forget_modules()


def with_number(text, number):
    lines = (
        line if line.strip()[:1] == "@" else line.replace("@", str(number))
        for line in text.split("\n")
    )
    return "\n".join(lines)


def cell(source, number=1):
    names = {"__name__": "__main__"}
    exec(with_number(source, number), names)
    return SimpleNamespace(**names)


def method(setup="", use="pass", number=1):
    made = cell(METHOD.format(setup=setup, use=use), number)
    return {"algorithm": [{"name": made.Mine, "option": made.given}]}


def start(tables):
    gossipnet.run(SCENARIO | tables, "vector", out="out", report=False, jobs=1)


def resume(tables, edits=0):
    longer = SCENARIO | tables | {"rounds": 3}
    results = gossipnet.run(longer, "vector", out="out", report=False, jobs=1, resume=True)
    assert set(results.runs["round"]) == {3}
    assert len(list(results.folder.glob("set-aside/*"))) == edits
    return results


def assert_set_aside(tables, name):
    """In a copy, so that the folder can still show that the unchanged code goes on."""
    shutil.copytree("out", "kept")
    assert f"{name} changed" in " ".join(resume(tables, edits=1).notes)
    shutil.rmtree("out")
    Path("kept").rename("out")


def assert_refused(tables, name):
    with pytest.raises(InputError, match=f": {name} changed"):
        resume(tables)


@pytest.mark.parametrize("case", READ_BY_THE_METHOD)
def test_a_change_to_what_a_method_reads_is_noticed(case):
    start(method(*READ_BY_THE_METHOD[case]))
    assert_set_aside(method(*READ_BY_THE_METHOD[case], number=2), "Mine")
    resume(method(*READ_BY_THE_METHOD[case]))


@pytest.mark.parametrize("case", GIVEN_AS_A_FIELD)
def test_a_changed_field_value_is_noticed(case):
    start(method(GIVEN_AS_A_FIELD[case]))
    assert_set_aside(method(GIVEN_AS_A_FIELD[case], number=2), "the value of option")
    resume(method(GIVEN_AS_A_FIELD[case]))


@pytest.mark.parametrize("case", LEFT_BY_A_RUN)
def test_what_a_run_leaves_in_its_process_is_no_change(case):
    tables = method(*LEFT_BY_A_RUN[case])
    start(tables)
    resume(tables)


def test_other_lines_in_a_script_are_no_change():
    start(method("def f():\n 'One text.'\n return 1", "f()"))
    resume(method("x = mix = 5\n\n# A remark.\ndef f():\n 'Another.'\n return 1", "f()"))


def test_a_changed_loss_is_refused_and_a_changed_codec_noticed():
    source = """
from gossipnet import Loss
from gossipnet.network.codecs import CODECS
SCALE = @
class Square(Loss):
    def value(self, x, rows, labels): return SCALE * x.dot(x) / 2
    def gradient(self, x, rows, labels): return SCALE * x
class Rough(CODECS["sign"]):
    def scale(self): return SCALE
"""

    def tables(loss, codec):
        entry = {"name": "choco-sgd", "step_size": 0.1, "codec": cell(source, codec).Rough}
        return {"problem": {"loss": cell(source, loss).Square}, "algorithm": [entry]}

    start(tables(1, 1))
    assert_refused(tables(2, 1), "Square")
    assert_set_aside(tables(1, 2), "Rough")
    resume(tables(1, 1))


IMPORTED = {
    "helpers.py": "import deeper\ndef rate(): return deeper.RATE",
    "deeper.py": "RATE = 1",
    "kit/__init__.py": "",
    "kit/outer.py": "from . import inner",
    "kit/inner.py": "RATE = 1",
}
IN_A_FILE = {"algorithm": [{"name": "my.py:Mine"}]}


@pytest.mark.parametrize("in_a_file", [True, False])
@pytest.mark.parametrize(
    ("setup", "use", "changed"),
    [
        ("import helpers", "helpers.rate()", "helpers.py"),
        ("from helpers import rate", "rate()", "deeper.py"),
        ("", "import helpers", "deeper.py"),
        ("", "from kit import outer", "kit/inner.py"),
    ],
)
def test_a_changed_imported_file_is_noticed(setup, use, changed, in_a_file):
    write(IMPORTED | {"my.py": METHOD.format(setup=setup, use=use)})
    if not in_a_file:
        sys.path.append(os.getcwd())
    tables = IN_A_FILE if in_a_file else method(setup, use)
    start(tables)
    Path(changed).write_text(IMPORTED[changed] + "\nRATE = 2")
    assert_set_aside(tables, changed)
    Path(changed).write_text(IMPORTED[changed])
    resume(tables)


def test_a_value_that_a_script_sets_in_a_module_is_noticed():
    write(IMPORTED)
    sys.path.append(os.getcwd())
    code = "import deeper; deeper.RATE = @", "deeper.RATE"
    start(method(*code))
    assert_set_aside(method(*code, number=2), "Mine")


def test_a_moved_folder_resumes(tmp_path):
    setup = "import helpers; HERE = pathlib.Path(__file__).parent; NOTES = str(HERE / 'notes')"
    files = IMPORTED | {"my.py": METHOD.format(setup=setup, use="helpers.rate(), HERE, NOTES")}
    write({f"here/{name}": text for name, text in files.items()})
    os.chdir("here")
    start(IN_A_FILE)
    shutil.move(tmp_path / "here", tmp_path / "there")
    os.chdir(tmp_path / "there")
    forget_modules()
    resume(IN_A_FILE)


def test_an_installed_method_counts_and_an_upgraded_library_does_not():
    source = METHOD.format(setup="from helpers import f; RATE = 1", use="f(), RATE")
    write(
        {
            "site-packages/helpers.py": "def f(): return 1",
            "site-packages/kit.py": source,
            "site-packages/kit-1.dist-info/METADATA": "Name: kit\nVersion: 1",
            "site-packages/kit-1.dist-info/entry_points.txt": "[gossipnet.algorithms]\nm=kit:Mine",
        }
    )
    sys.path.append(os.path.abspath("site-packages"))
    tables = {"algorithm": [{"name": "m"}]}
    start(tables)
    write({"site-packages/kit.py": source.replace("RATE = 1", "RATE = 2")})
    assert_set_aside(tables, "kit.py")
    write({"site-packages/kit.py": source, "site-packages/helpers.py": "def f(): return 2 - 1.0"})
    resume(tables)


def test_a_folder_without_fingerprints_resumes(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(fingerprint.Fingerprints, "of", lambda *_: {})
        start(method())
    resume(method())


def test_a_sweep_reads_an_array_once_for_each_method(monkeypatch):
    made = cell(METHOD.format(setup="W = np.ones(77); LOG = []", use="LOG.append(W)"))
    entries = [{"name": made.Mine, "label": label, "option": lambda: made.W} for label in "ab"]
    tables = SCENARIO | {"algorithm": entries, "sweep": {"topology.agents": [3, 4, 5]}}
    plan, sizes = make_plan(gossipnet.Scenario.of(tables)), []

    def sha256(content):
        sizes.append(len(content) if isinstance(content, memoryview) else 0)
        return hashlib.sha256(content)

    monkeypatch.setattr(fingerprint, "hashlib", SimpleNamespace(sha256=sha256))
    records = [point.record() for point in plan.points]
    assert sizes.count(np.ones(77).nbytes) == 2
    assert records[0].method_code == records[2].method_code != {}


def test_a_worker_refuses_another_copy_of_an_imported_file():
    write(IMPORTED | {"my.py": METHOD.format(setup="", use="import helpers")})
    planned = make_plan(gossipnet.Scenario.of(SCENARIO | IN_A_FILE)).runs[0]
    software = protocol.Software().of(planned.point.world.setting, planned.job)
    protocol.require_same(software)
    write({"deeper.py": "RATE = 2"})
    with pytest.raises(InputError, match=r"deeper\.py on .* is not the file that the run began"):
        protocol.require_same(software)


@pytest.mark.parametrize(
    ("source", "key"),
    [
        ("model = nn.Sequential(nn.Linear(3, 2), [0, nn.ReLU, nn.Sigmoid][@]())", "model"),
        ("model = nn.Sequential(nn.Linear(3, 2), nn.Dropout(@ / 10))", "model"),
        ("torch.manual_seed(@); model = nn.Linear(3, 2)", "model"),
        ("model = nn.Linear(3, 2); model.bias.requires_grad = @ == 1", "model"),
        ("model = nn.Sequential(nn.LazyLinear(@), nn.LazyLinear(2))", "model"),
        ("H = @; model = lambda: nn.Sequential(nn.Linear(3, H), nn.Linear(H, 2))", "model"),
        ("criterion = nn.CrossEntropyLoss(label_smoothing=@ / 10)", "criterion"),
        ("criterion = nn.CrossEntropyLoss(torch.tensor([1.0, @]))", "criterion"),
    ],
)
def test_a_changed_torch_module_is_refused(source, key):
    pytest.importorskip("torch")

    def tables(number):
        made = cell(f"import torch; from torch import nn; torch.manual_seed(0); {source}", number)
        two_classes = SCENARIO["data"] | {"rows": 60, "classes": [0, 1]}
        return {"data": two_classes, "problem": {"loss": "torch", key: getattr(made, key)}}

    first = tables(1)
    start(first)
    assert_refused(tables(2), f"the value of {key}")
    resume(first)
    resume(tables(1))


@pytest.mark.slow
def test_a_script_resumes_in_a_new_process():
    setup = COLOR + "given = frozenset(Color); S = {frozenset('abc'), 'd', 'e', object(), Color}"
    script = METHOD.format(setup=setup, use="S, 'a' in {'a', 'b', 'c'}, __file__")
    script += f"""
import sys, gossipnet
tables = {SCENARIO} | {{"algorithm": [{{"name": Mine, "option": given}}]}}
tables["rounds"] = rounds = int(sys.argv[1])
results = gossipnet.run(tables, "vector", out="out", report=False, jobs=1, resume=rounds > 1)
assert not (results.folder / "set-aside").exists()
"""
    for rounds in (1, 2):
        write({"script.py": "unrelated = 1\n" * rounds + script})
        variables = os.environ | {"PYTHONHASHSEED": str(rounds)}
        subprocess.run([sys.executable, "script.py", str(rounds)], env=variables, check=True)
