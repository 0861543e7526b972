"""A results folder of any format, opened for reading. It is never changed here."""

import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gossipnet.agent import Array
from gossipnet.network.trace import Trace
from gossipnet.store import files, migration
from gossipnet.store.checkpoints import models_of, read_checkpoint
from gossipnet.store.records import FORMAT, Checkpoint, RunRecord, Surroundings, TableRows


class Scratch:
    """A temporary folder that lasts as long as this object."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="gossipnet-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class Folder:
    def __init__(self, path: Path, scratch: Scratch | None = None) -> None:
        """`scratch` is kept alive with this object, if the folder is a temporary one."""
        self.path = self.source = path
        """`source` has the files in the current format: the folder itself, or a migrated copy."""
        self._scratches = [scratch]
        info = files.read_info(path)
        if info["format"] < FORMAT:
            self._scratches.append(copy := Scratch())
            migration.migrate(path, copy.path)
            self.source = copy.path
            info = files.read_info(self.source)
        self.header = files.as_header(info, path)
        migration.keep_old_defaults(self.header, FORMAT)

    def rows(self, run: RunRecord) -> Iterator[TableRows]:
        return files.read_records(files.rows_path(self.source, run.run), TableRows, run.rows_bytes)

    def traces(self, run: RunRecord) -> Iterator[Trace]:
        path = self._located(files.trace_path(self.source, run.run))
        return map(Trace.from_bytes, files.read_frames(path, run.trace_bytes))

    def surroundings(self, point: int, draw: int = 0) -> Surroundings:
        path = self._located(files.surroundings_path(self.source, point, draw))
        return files.read_record(path, Surroundings)

    def has_checkpoint(self, run: str) -> bool:
        return files.checkpoint_path(self.path, run).exists()

    def checkpoint(self, run: str) -> Checkpoint:
        self._located(files.checkpoint_path(self.source, run))
        return read_checkpoint(self.source, run)

    def models(self, run: str) -> Array:
        """A finished run's final models: from their own file, or else from its checkpoint."""
        path = files.model_path(self.path, run)
        if (models := read_models(path)) is not None:
            return models
        if not self.has_checkpoint(run):
            raise files.UnusableFile(path, "is missing or damaged")
        return models_of(self.checkpoint(run))["x"]

    def _located(self, path: Path) -> Path:
        """A file that could not be migrated is refused under its own name."""
        original = self.path / path.relative_to(self.source)
        if not path.exists():
            raise files.UnusableFile(original, "is damaged" if original.exists() else "is missing")
        return path


def defaults_in(path: Path) -> dict[str, Any]:
    """`Header.defaults` of the results in a folder, if there are any."""
    if not files.header_path(path).exists():
        return {}
    info = files.read_info(path)
    header = files.as_header(info, path)
    migration.keep_old_defaults(header, info["format"])
    return header.defaults


def read_models(path: Path) -> Array | None:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                return None
        with np.load(path) as stored:
            return stored["x"]
    except Exception:  # A damaged archive fails in many ways.
        return None
