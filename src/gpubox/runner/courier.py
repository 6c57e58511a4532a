"""--via controller: the cache, served to the host's own download job through the SSH connection.

So sending resumes, runs in the background and is verified like any other download, with no code of its own.
"""

import contextlib
import re
from pathlib import Path
from typing import Any

from gpubox.runner.target import Target
from gpubox.steps.step import Step

PIECE = 1 << 15  # paramiko slows down sharply on larger buffers


class Courier:
    def __init__(self, force: bool) -> None:
        self.refreshed: set[Path] | None = set() if force else None

    def deliver(self, step: Step[Any], target: Target) -> object:
        from gpubox.runner.cache import Cache  # requests is slow to import

        cache = Cache(target.host.web, step.name, target.emit, self.refreshed)
        port = target.session.listen(lambda channel: serve(channel, cache.root / "files"))
        return step.settled(target.facts[step.name]).fetch(cache, target.host, f"http://127.0.0.1:{port}")


def serve(channel: Any, store: Path) -> None:
    """Answer one GET /HASH."""
    with contextlib.suppress(OSError, EOFError), channel:
        head = b""
        while b"\r\n\r\n" not in head and len(head) < PIECE and (more := channel.recv(PIECE)):
            head += more
        name, span = re.match(rb"GET /([0-9a-f]{40,64}) ", head), re.search(rb"(?i)range: bytes=(\d+)-(\d*)", head)
        if not (name and span and (path := store / name[1].decode()).is_file()):
            channel.sendall(b"HTTP/1.0 404 Not Found\r\n\r\n")
            return
        size = path.stat().st_size
        at, end = int(span[1]), min(size, int(span[2] or size) + 1)
        channel.sendall(
            b"HTTP/1.0 206 OK\r\nContent-Range: bytes %d-%d/%d\r\nContent-Length: %d\r\n\r\n"
            % (at, end - 1, size, end - at)
        )
        with path.open("rb") as file:
            file.seek(at)
            for start in range(at, end, PIECE):
                channel.sendall(file.read(min(PIECE, end - start)))
