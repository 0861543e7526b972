"""Downloads from a local server that misbehaves."""

import hashlib
import os
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gossipnet.data import download

PIECE = 2**16
CONTENT = random.Random(0).randbytes(6 * PIECE)


class Moody(BaseHTTPRequestHandler):
    """Answers each request in the next of the server's `moods`, and then properly."""

    def do_GET(self):
        server = self.server
        mood = server.moods.pop(0) if server.moods else "well"
        start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        server.starts.append(start)
        if isinstance(mood, int):
            return self.send_error(mood)
        rest = CONTENT[start:] if server.resumes else CONTENT
        self.send_response(206 if server.resumes else 200)
        self.send_header("Content-Length", len(rest))
        self.end_headers()
        self.wfile.write(rest if mood == "well" else rest[:PIECE])
        if mood == "stalls":
            self.rfile.read()  # Until the client hangs up.


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "SILENCE_SECONDS", 0.5)
    monkeypatch.setattr(download, "PAUSE_SECONDS", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Moody) as server:
        server.moods = []
        server.starts = []
        server.resumes = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def fetch(server, path):
    url = f"http://127.0.0.1:{server.server_port}/file"
    download.download(url, path, hashlib.sha256(CONTENT).hexdigest())
    return path.read_bytes()


def test_a_download_goes_on_from_where_it_stopped(server, tmp_path):
    server.moods = ["stalls", "breaks", 503, "breaks", "breaks"]
    assert fetch(server, tmp_path / "file") == CONTENT
    assert server.starts == [pieces * PIECE for pieces in (0, 1, 2, 2, 3, 4)]
    assert os.listdir(tmp_path) == ["file"]


def test_a_server_that_cannot_resume_starts_over(server, tmp_path):
    server.resumes = False
    server.moods = ["breaks"]
    assert fetch(server, tmp_path / "file") == CONTENT


@pytest.mark.parametrize(
    ("mood", "reason", "attempts"), [(404, "HTTP 404", 3), ("breaks", "ChunkedEncodingError", 4)]
)
def test_attempts_that_get_no_further_end_it(server, tmp_path, mood, reason, attempts):
    server.resumes = False
    server.moods = [mood] * 10
    with pytest.raises(OSError, match=reason):
        fetch(server, tmp_path / "file")
    assert len(server.starts) == attempts
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600)])
def test_the_umask_decides_who_may_read(server, tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        fetch(server, tmp_path / "new/file")
    finally:
        os.umask(before)
    assert (tmp_path / "new/file").stat().st_mode & 0o777 == mode
