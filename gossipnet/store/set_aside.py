"""Runs that an edit takes out of a study. Each edit's are a results folder within the study's."""

import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path

from gossipnet.store import files
from gossipnet.store.csv_views import CsvViews
from gossipnet.store.folder import Folder
from gossipnet.store.records import Header, RunRecord

NAME = "set-aside"


def folders_in(folder: Path) -> list[Folder]:
    """The latest first."""
    numbered = [path for path in (folder / NAME).glob("*") if path.name.isdecimal()]
    return [Folder(path) for path in sorted(numbered, key=lambda path: -int(path.name))]


def _files_of(folder: Path, run: str) -> Iterator[Path]:
    """Its checkpoint comes last, as when it was written."""
    states = (folder / "checkpoints").glob(files.state_path(folder, run, "*").name)
    places = (files.rows_path, files.trace_path, files.model_path, files.checkpoint_path)
    return filter(Path.exists, [*states, *(place(folder, run) for place in places)])


def copy_run(source: Path, old: str, target: Path, new: str) -> None:
    for path in _files_of(source, old):
        shutil.copyfile(path, target / path.parent.name / (new + path.name.removeprefix(old)))


def remove_run(folder: Path, run: str) -> None:
    for path in reversed(list(_files_of(folder, run))):
        path.unlink()


def keep(folder: Path, header: Header, runs: list[RunRecord], durable: bool) -> Path:
    """Copy these of the folder's runs. Until that is done, the copy has no name that counts."""
    target = next(
        path for number in itertools.count(1) if not (path := folder / NAME / str(number)).exists()
    )
    partial = target.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    files.make_subfolders(partial)
    places = {old: new for new, old in enumerate(sorted({run.point for run in runs}))}
    kept = [run.model_copy(update={"point": places[run.point]}) for run in runs]
    for old, new in zip(runs, kept, strict=True):
        new.status = "interrupted" if old.status == "running" else old.status
        copy_run(folder, old.run, partial, old.run)
        if (path := files.surroundings_path(folder, old.point, old.draw)).exists():
            shutil.copyfile(path, files.surroundings_path(partial, new.point, new.draw))
    points = [header.points[place] for place in places]
    changes = {"points": points, "runs": kept, "notes": [], "status": "done"}
    own = header.model_copy(update=changes)
    CsvViews(partial, own).catch_up(to_the_end=True)
    files.write_header(partial, own, durable)
    for path in partial.glob("*/*") if durable else ():
        files.sync(path)
    return partial.rename(target)
