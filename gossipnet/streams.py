"""Standard output and error that cannot end a run when they are full or their reader has left."""

import io
import sys
from typing import Any


class Outlet(io.FileIO):
    failure: OSError | None = None

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            self.failure = error
            return len(content)


def shield(name: str) -> Outlet | None:
    """Replace sys.stdout or sys.stderr, unless it is closed or a caller has redirected it."""
    stream = getattr(sys, name)
    if stream is None or stream is not getattr(sys, f"__{name}__"):
        return None
    outlet = Outlet(stream.fileno(), "w", closefd=False)
    # By lines, since a helper process ends by a kill.
    shielded = io.TextIOWrapper(
        io.BufferedWriter(outlet), stream.encoding, "backslashreplace", line_buffering=True
    )
    setattr(sys, name, shielded)
    return outlet
