"""The `gossipnet` command."""

import signal
import sys
from typing import NoReturn

from gossipnet.cli.commands import app
from gossipnet.errors import InputError, RunError
from gossipnet.streams import shield


def main() -> None:
    """Exit status: 0 done, 1 failed run or lost output, 2 bad input, 130 interrupted."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    output = shield("stdout")
    shield("stderr")
    try:
        app()
    except InputError as error:
        _fail(error, 2)
    except RunError as error:
        _fail(error, 1)
    except MemoryError:
        _fail("out of memory", 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except SystemExit as ending:
        failure = output.failure if output else None
        # A reader such as `head` leaves on purpose.
        if ending.code or failure is None or isinstance(failure, BrokenPipeError):
            raise
        _fail(f"finished, but could not write to standard output: {failure.strerror}", 1)


def _fail(reason: object, status: int) -> NoReturn:
    print(f"gossipnet: {reason}", file=sys.stderr)
    sys.exit(status)
