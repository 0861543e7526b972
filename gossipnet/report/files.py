"""Writing a report's files without touching anybody else's."""

import hashlib
from pathlib import Path

from gossipnet.errors import InputError
from gossipnet.packing import write_atomically

_LEDGER = "figures/.written"


def _entry(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode(errors="replace") + b"\0" + content).hexdigest().encode()


def replace_report(out: Path, files: dict[str, bytes]) -> None:
    """Only files still as a report wrote them are replaced, or removed if no longer wanted."""
    ledger = out / _LEDGER
    try:
        known = set(ledger.read_bytes().split()) if ledger.exists() else set()
        present = [out / "report.html", *ledger.parent.glob("*")]
        own = {
            path
            for path in present
            if path.is_file()
            and _entry(path.relative_to(out).as_posix(), path.read_bytes()) in known
        }
        wanted = {out / name: content for name, content in files.items()}
        if foreign := [path for path in wanted if path.exists() and path not in own]:
            raise InputError(
                f"{foreign[0]} was not written by a report, or was edited since; "
                "move it, or use `gossipnet report` with another --out"
            )
        ledger.parent.mkdir(parents=True, exist_ok=True)
        entries = [_entry(name, content) for name, content in files.items()]
        # Until all is written, old and new files both count as the report's own.
        write_atomically(ledger, [b"\n".join([*known, *entries])], durable=False)
        for path, content in wanted.items():
            write_atomically(path, [content], durable=False)
        for path in own - set(wanted):
            path.unlink()
        write_atomically(ledger, [b"\n".join(entries)], durable=False)
    except OSError as error:
        raise InputError(f"cannot write the report to {out}: {error.strerror}") from None
