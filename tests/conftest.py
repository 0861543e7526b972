"""A slow test with several cases runs every third, unless --all-cases is given, as it is in CI."""

from collections import Counter

_EVERY = 3


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="run every case of the slow tests")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--all-cases"):
        return
    seen, kept, left_out = Counter(), [], []
    for item in items:
        test = item.nodeid.partition("[")[0]
        is_left_out = item.get_closest_marker("slow") and seen[test] % _EVERY
        (left_out if is_left_out else kept).append(item)
        seen[test] += 1
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept
