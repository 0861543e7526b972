"""`gossipnet new`."""

import shutil
from pathlib import Path

from gossipnet.errors import InputError, unknown
from gossipnet.study.paths import with_files_moved
from gossipnet.study.scenario import Scenario, bundled_scenarios
from gossipnet.study.schema import schema_text

_SCHEMA = "gossipnet.schema.json"


def write_starter(path: Path, like: str | None) -> Path:
    """With the files that the scenario reads. Only an earlier schema is ever replaced."""
    path = path if path.suffix else path.with_suffix(".toml")
    if like is not None and like not in bundled_scenarios():
        raise InputError(unknown("scenario", like, bundled_scenarios()))
    scenario, needed = Scenario.load(bundled_scenarios()[like or "starter"]), set()

    def note(file: Path) -> str:
        needed.add(file)
        return file.name

    with_files_moved("", scenario.tables, scenario.folder, note)
    copies = {file: path.parent / file.name for file in needed}
    differing = [
        own
        for file, own in copies.items()
        if own.exists() and own.read_bytes() != file.read_bytes()
    ]
    if taken := [path] * path.exists() + differing:
        raise InputError(f"{taken[0]} already exists; name another file or folder")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for file, own in copies.items():
            shutil.copyfile(file, own)
        (path.parent / _SCHEMA).write_text(schema_text(), "utf-8")
        path.write_text(f"#:schema ./{_SCHEMA}\n{scenario.text}", "utf-8")
    except OSError as error:
        raise InputError(f"cannot write {error.filename or path}: {error.strerror}") from None
    return path
