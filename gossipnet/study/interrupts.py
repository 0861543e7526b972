"""A first Ctrl-C that waits for the end of a round."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

_NOTICE = b"\nsaving the models when this round ends; Ctrl-C again stops at once\n"


@contextlib.contextmanager
def deferred_interrupt(wanted: bool) -> Iterator[threading.Event]:
    """The event is set by Ctrl-C, which takes its usual effect when the block is left."""
    asked, usual = threading.Event(), signal.getsignal(signal.SIGINT)
    if not (wanted and callable(usual) and threading.current_thread() is threading.main_thread()):
        yield asked
        return

    def remember(number: int, frame: Any) -> None:
        signal.signal(signal.SIGINT, usual)
        asked.set()
        with contextlib.suppress(OSError):
            os.write(2, _NOTICE)

    signal.signal(signal.SIGINT, remember)
    try:
        yield asked
    finally:
        signal.signal(signal.SIGINT, usual)
    if asked.is_set():
        usual(signal.SIGINT, None)
