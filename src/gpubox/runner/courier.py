"""--via controller: the cache, served to the host's own download job through the SSH connection.

So sending resumes, runs in the background and is verified like any other download, with no code of its own.
"""

import contextlib
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpubox.runner.cache import Cache, folder
from gpubox.runner.target import Target
from gpubox.runner.via import Via
from gpubox.steps.step import Job, Plan, Step

PIECE = 1 << 15  # paramiko slows down sharply on larger buffers


class Courier(Via):
    from_here = True

    def __init__(self, force: bool) -> None:
        self.refreshed: set[Path] | None = set() if force else None

    def cache(self, target: Target, step: str) -> Cache:
        return Cache(target.host.web, step, target.emit, self.refreshed)

    def store(self, target: Target) -> str:
        """The cache's URL on the host."""
        return f"http://127.0.0.1:{target.session.listen(lambda channel: serve(channel, folder() / 'files'))}"

    def supply(self, target: Target, step: Step[Any], job: Job) -> Job | None:
        if not downloads(step, target.plans[step.name]):
            return job
        settled = step.settled(target.facts[step.name])
        delivery = settled.fetch(self.cache(target, step.name), target.host, self.store(target))
        return replace(job, call=job.call.plus(delivery=delivery))


def downloads(step: Step[Any], plan: Plan) -> bool:
    """A job that leaves the result as it is only mends something beside it."""
    return step.downloads and not (plan.present and plan.identity)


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
