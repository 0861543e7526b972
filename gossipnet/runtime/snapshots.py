"""A snapshot cut for other blocks. Only rowwise algorithms have blocks of several agents."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gossipnet.kernels import read_only
from gossipnet.problems.base import Plain
from gossipnet.runtime.spec import Snapshot

_OF_THE_BLOCK = ("size", "dtypes", "server")


def regroup(snapshot: Snapshot | None, groups: Sequence[range]) -> Iterator[Plain | None]:
    """It reads no further ahead than it must."""
    if snapshot is None:
        yield from [None] * len(groups)
        return
    blocks, held, count = iter(snapshot), [], 0
    for group in groups:
        while count < len(group):
            held.append(next(blocks))
            count += held[-1]["size"]
        whole = held[0] if len(held) == 1 else held[0] | _joined(held) | {"size": count}
        held = [cut(whole, len(group), count)] if count > len(group) else []
        count -= len(group)
        yield cut(whole, 0, len(group))


def cut(block: Plain, first: int, stop: int) -> Plain:
    """The part of a block's snapshot that is about these of its rows."""
    if stop - first == block["size"]:
        return block

    def rows(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: rows(item) for name, item in value.items()}
        return value[first:stop] if isinstance(value, np.ndarray | list) else value

    own = {key: rows(value) for key, value in block.items() if key not in _OF_THE_BLOCK}
    server = block.get("server") if first == 0 else None
    return own | {"size": stop - first, "dtypes": block["dtypes"], "server": server}


def _joined(blocks: list[Plain]) -> Plain:
    def join(values: list[Any]) -> Any:
        if isinstance(values[0], dict):
            return {name: join([value[name] for value in values]) for name in values[0]}
        if isinstance(values[0], list):
            return [item for value in values for item in value]
        return read_only(np.concatenate(values)) if isinstance(values[0], np.ndarray) else values[0]

    keys = [key for key in blocks[0] if key not in _OF_THE_BLOCK]
    return {key: join([block[key] for block in blocks]) for key in keys}
