"""Downloading a file over a connection that may stall or break."""

import hashlib
import sys
import time
import uuid
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO

import requests

CONNECT_SECONDS = 4
SILENCE_SECONDS = 15
PAUSE_SECONDS = 0.5
_FRUITLESS_ATTEMPTS = 3


def download(url: str, path: Path, sha256: str) -> None:
    """The file appears whole or not at all. Raises OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not from tempfile, whose files only their owner can read.
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("x+b") as file:
            print(f"Downloading {url} to {path.parent}", file=sys.stderr)
            _receive_all(url, file)
            file.seek(0)
            if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
                raise OSError("its checksum differs from the published one")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _receive_all(url: str, file: BinaryIO) -> None:
    furthest = 0
    fruitless = 0
    while True:
        try:
            return _receive_rest(url, file)
        except requests.RequestException as error:
            fruitless = 0 if file.tell() > furthest else fruitless + 1
            furthest = max(furthest, file.tell())
            if fruitless == _FRUITLESS_ATTEMPTS:
                reply = error.response
                reason = type(error).__name__ if reply is None else f"HTTP {reply.status_code}"
                raise OSError(reason) from None
        time.sleep(PAUSE_SECONDS)


def _receive_rest(url: str, file: BinaryIO) -> None:
    headers = {"Range": f"bytes={file.tell()}-", "Accept-Encoding": "identity"}
    timeouts = (CONNECT_SECONDS, SILENCE_SECONDS)
    with requests.get(url, headers=headers, timeout=timeouts, stream=True) as reply:
        reply.raise_for_status()
        if reply.status_code != HTTPStatus.PARTIAL_CONTENT:  # This server starts over.
            file.seek(0)
            file.truncate()
        file.writelines(reply.iter_content(2**16))
