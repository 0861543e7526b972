"""The one writer of a results folder.

A checkpoint is written after the rows and trace that it covers, so after a kill at any moment each
run's files can be cut back to its checkpoint, and the run continued.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from gossipnet.errors import InputError, RunError
from gossipnet.store import files, migration, resuming, set_aside
from gossipnet.store.checkpoints import CheckpointQueue, write_models
from gossipnet.store.csv_views import CsvViews
from gossipnet.store.folder import Folder, read_models
from gossipnet.store.records import TABLES, Checkpoint, Header, Progress, RunRecord, Surroundings
from gossipnet.store.state_files import StateFile

_OWN_NAMES = (
    *(f"{table}.csv" for table in TABLES),
    *("runs", "checkpoints", "models", "figures", "report.html", set_aside.NAME),
)


class Writer:
    def __init__(
        self, folder: Path, header: Header, chosen: Sequence[set[str]], resume: bool, durable: bool
    ) -> None:
        """Unless `durable`, the folder is temporary and nothing waits for the disk."""
        self._folder, self._header, self._durable = folder, header, durable
        self._header_due = 0.0
        self._checkpoints = CheckpointQueue(folder, durable)
        self._lock = _claim(folder)
        try:
            earlier = self._earlier_results(resume)
            edit = resuming.Edit([], [], [])
            if earlier is not None:
                edit = resuming.take_over(earlier, set_aside.folders_in(folder), header, chosen)
            self.runs = {run.run: run for run in header.runs}
            with self._writing():
                if earlier is not None and earlier.source != folder:
                    migration.install(earlier.source, folder)
                if earlier is not None:
                    self._rearrange(earlier, edit)
                self._write_header()
                files.make_subfolders(folder)
                for run in edit.dropped:
                    set_aside.remove_run(folder, run.run)
                for run in header.runs if earlier else ():
                    self._restore_files(run)
                self._views = CsvViews(folder, header)
                self._views.catch_up()
        except BaseException:
            os.close(self._lock)
            raise

    def _earlier_results(self, resume: bool) -> Folder | None:
        """They are continued or refused, and never replaced."""
        folder = self._folder
        if not files.header_path(folder).exists():
            if taken := [name for name in _OWN_NAMES if (folder / name).exists()]:
                raise InputError(
                    f"{folder} already holds {taken[0]}, but no run.json; choose another folder"
                )
            return None
        if not resume:
            raise InputError(
                f"{folder} already holds results; continue them with --resume, "
                "or choose another folder with --out"
            )
        return Folder(folder)

    def _rearrange(self, earlier: Folder, edit: resuming.Edit) -> None:
        """Only copies are made, so that the folder is as it was until its new header is written."""
        files.make_subfolders(self._folder)
        if begun := [run for run in edit.dropped if earlier.has_checkpoint(run.run)]:
            place = set_aside.keep(self._folder, earlier.header, begun, self._durable)
            reasons = "; ".join(edit.reasons[:5]) + "; ..." * (len(edit.reasons) > 5)
            self._header.notes.append(
                f"{len(begun)} earlier run{'s are' if len(begun) > 1 else ' is'} kept in "
                f"{place.relative_to(self._folder)}, since {reasons}"
            )
        for source, old, new in edit.fetched:
            set_aside.copy_run(source.source, old, self._folder, new)

    def _restore_files(self, run: RunRecord) -> None:
        """Cut the run's files back to its checkpoint, and make its model file again if need be."""
        for locate, length in (
            (files.rows_path, run.rows_bytes),
            (files.trace_path, run.trace_bytes),
        ):
            if (path := locate(self._folder, run.run)).exists():
                os.truncate(path, length)
        path = files.model_path(self._folder, run.run)
        if not run.finished:
            path.unlink(missing_ok=True)
        elif read_models(path) is None and (saved := self.checkpoint_of(run.run)):
            write_models(path, saved, self._durable)

    def checkpoint_of(self, id: str) -> Checkpoint | None:
        return self._checkpoints.get(id)

    def spill(self, id: str, round: int, snapshot: Iterable[Any]) -> StateFile:
        """For a checkpoint that is to follow."""
        with self._writing():
            path = files.state_path(self._folder, id, round)
            return StateFile.write(path, snapshot, self._durable)

    def add_surroundings(self, point: int, draw: int, surroundings: Surroundings) -> None:
        with self._writing():
            path = files.surroundings_path(self._folder, point, draw)
            files.write_record(path, surroundings, self._durable)

    def add(self, id: str, progress: Progress) -> None:
        run = self.runs[id]
        rows = [b"".join(files.framed(part)) for part in progress.rows]
        closing = b"".join(piece for part in progress.closing_rows for piece in files.framed(part))
        traces = [b"".join(files.frame(trace)) for trace in progress.traces]
        if progress.read_compute_time:
            run.read_compute_time = True
        with self._writing():
            rows_end = files.append_whole(
                files.rows_path(self._folder, id), b"".join(rows) + closing
            )
            trace_end = files.append_whole(files.trace_path(self._folder, id), b"".join(traces))
            if (checkpoint := progress.checkpoint) is not None:
                covered_rows, covered_traces = progress.checkpoint_covers
                checkpoint.rows_bytes = run.rows_bytes + sum(map(len, rows[:covered_rows]))
                checkpoint.trace_bytes = run.trace_bytes + sum(map(len, traces[:covered_traces]))
                checkpoint.closing_bytes = len(closing)
                checkpoint.read_compute_time = run.read_compute_time
                self._checkpoints.put(id, checkpoint)
            run.rows_bytes, run.trace_bytes = rows_end, trace_end
            run.status, run.round, run.reason = progress.status, progress.round, progress.reason
            run.notes = list(dict.fromkeys(run.notes + progress.notes))
            self._checkpoints.write(now=False)
            self._views.catch_up()
            if time.monotonic() > self._header_due:
                self._write_header()

    def _write_header(self) -> None:
        began = time.monotonic()
        files.write_header(self._folder, self._header, self._durable)
        self._header_due = time.monotonic() + max(0.3, 50 * (time.monotonic() - began))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(
                f"cannot write to {self._folder}: {error.strerror}. What was written is kept; "
                "continue with --resume"
            ) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            is_whole = all(run.finished for run in self._header.runs)
            self._header.status = "done" if is_whole else "interrupted"
        else:
            self._header.status = "interrupted" if issubclass(kind, KeyboardInterrupt) else "failed"
        for run in self._header.runs:
            if run.status == "running":
                run.status = "interrupted"
        try:
            self._finish()
        except RunError:
            if kind is None:  # Otherwise the first failure is the one to report.
                raise
        finally:
            os.close(self._lock)

    def _finish(self) -> None:
        with self._writing():
            try:
                self._checkpoints.write(now=True)
            finally:
                self._write_header()
            self._views.catch_up(to_the_end=True)


def _claim(folder: Path) -> int:
    """Create the folder and lock it for as long as this process lives or keeps the descriptor."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise InputError(f"cannot write results to {folder}: {error.strerror}") from None
    # Some network file systems have only the second kind of lock, and some neither.
    for lock in (fcntl.flock, fcntl.lockf):
        try:
            lock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except (BlockingIOError, PermissionError):
            os.close(descriptor)
            raise InputError(f"another run is writing to {folder}") from None
        except OSError:
            continue
    return descriptor
