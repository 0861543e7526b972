"""The values of a scenario that name files, when they are to be found from another folder."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gossipnet.data.table import NAMES
from gossipnet.topology import GENERATORS

_FILE_KEYS = ("source", "test", "graph", "latencies", "link_file", "agent_file")
_NO_FILES = {"source": NAMES, "graph": tuple(GENERATORS)}


def with_files_moved(key: str, value: Any, folder: Path, move: Callable[[Path], str]) -> Any:
    """`value`, with `move` applied to each relative path that leads somewhere from `folder`."""
    if isinstance(value, dict):
        return {own: with_files_moved(str(own), item, folder, move) for own, item in value.items()}
    if isinstance(value, list):
        return [with_files_moved(key, item, folder, move) for item in value]
    if not isinstance(value, str | os.PathLike) or not str(value) or os.path.isabs(value):
        return value
    key, text = key.rpartition(".")[2], os.fspath(value)
    if key == "label" or (text in _NO_FILES.get(key, ()) and isinstance(value, str)):
        return value
    if ".py:" in text:
        exists = os.path.isfile(folder / text.rpartition(":")[0])
    elif "*" in text or "?" in text:
        exists = key in _FILE_KEYS and any(folder.glob(text))
    else:
        exists = os.path.isfile(folder / text) and (key in _FILE_KEYS or "." in text)
    return move(folder / text) if exists else value
