"""--via controller: the cache, served to the host's own download job through the SSH connection.

So sending resumes, runs in the background and is verified like any other download, with no code of its own.
"""

import contextlib
import functools
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpubox.delivery.cache import Cache, file_of, folder
from gpubox.onhost.runtime.errors import NEEDS_PERSON, Failure
from gpubox.runner.target import Target
from gpubox.runner.via import Via
from gpubox.step import Job, Plan, Step

PIECE = 1 << 15  # paramiko slows down sharply on larger buffers


class ViaController(Via):
    from_here = True

    def __init__(self, force: bool) -> None:
        self.refreshed: set[Path] | None = set() if force else None

    def cache(self, target: Target, step: str) -> Cache:
        return Cache(target.host.network_options, step, target.emit, self.refreshed)

    def store(self, target: Target) -> str:
        """The cache's URL on the host."""
        return f"http://127.0.0.1:{target.session.listen(functools.partial(self.serve, target))}"

    def supply(self, target: Target, step: Step[Any], job: Job) -> Job | None:
        if not downloads(step, target.plans[step.name]):
            return job
        cache = self.cache(target, step.name)
        delivery = step.resolved(target.facts[step.name]).fetch(cache, target.host, self.store(target))
        if cache.lacking:
            raise Failure(f"--offline, and {folder()} lacks {', '.join(cache.lacking)}", code=NEEDS_PERSON)
        return replace(job, call=job.call.plus(delivery=delivery))

    def serve(self, target: Target, channel: Any) -> None:
        """One request."""
        with contextlib.suppress(OSError, EOFError), channel:
            head = b""
            while b"\r\n\r\n" not in head and len(head) < PIECE and (more := channel.recv(PIECE)):
                head += more
            self.answer(target, channel, head.decode(errors="replace"))

    def answer(self, target: Target, channel: Any, head: str) -> None:
        name = re.match(r"GET /([0-9a-f]{40,64}) ", head)
        span = re.search(r"(?i)range: bytes=(\d+)-(\d*)", head)
        if name and span and (path := file_of(name[1])).is_file():
            send_file(channel, path, int(span[1]), int(span[2] or path.stat().st_size))
        else:
            channel.sendall(b"HTTP/1.0 404 Not Found\r\n\r\n")


def downloads(step: Step[Any], plan: Plan) -> bool:
    """A job that leaves the result as it is only mends something beside it."""
    return step.downloads and not (plan.present and plan.identity)


def send_file(channel: Any, path: Path, first: int = 0, last: int | None = None) -> None:
    """The whole, or with `last` a slice."""
    size = path.stat().st_size
    end = size if last is None else min(size, last + 1)
    status = "200 OK" if last is None else f"206 OK\r\nContent-Range: bytes {first}-{end - 1}/{size}"
    channel.sendall(f"HTTP/1.0 {status}\r\nContent-Length: {end - first}\r\n\r\n".encode())
    with path.open("rb") as file:
        file.seek(first)
        for start in range(first, end, PIECE):
            channel.sendall(file.read(min(PIECE, end - start)))
