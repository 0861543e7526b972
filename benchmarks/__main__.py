"""python -m benchmarks [SUITE ...]: prints the tables of docs/benchmarks.md."""

import argparse
from importlib import import_module

SUITES = ("peers", "scale", "features", "neural", "asynchronous")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", default=SUITES[:2], help=" | ".join(SUITES))
parser.add_argument("--repeats", type=int, default=3)
arguments = parser.parse_args()
for suite in arguments.suites:
    if suite not in SUITES:
        parser.error(f"no suite is called {suite}")
    import_module(f"benchmarks.{suite}").main(arguments.repeats)
