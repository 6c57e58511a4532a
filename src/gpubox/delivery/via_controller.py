"""--via controller: the cache is served to the host's own download job, through the SSH connection.

So a transfer resumes, runs in the background and is verified like any other download.
"""

import contextlib
import functools
import re
from pathlib import Path
from typing import Any

from gpubox.delivery.cache import Cache, Reporter, by_requests, file_of, folder
from gpubox.onhost.artifacts import model_info
from gpubox.onhost.artifacts.model_info import ModelInfo
from gpubox.onhost.net import web
from gpubox.onhost.runtime.errors import NEEDS_PERSON, Failure
from gpubox.report.events import Emit, Progressed
from gpubox.runner.target import Target
from gpubox.runner.via import ORIGINS, Supply, Via
from gpubox.step import Host, Job, Plan, Step
from gpubox.steps.model import HubModel

PIECE = 1 << 15  # paramiko slows down sharply on larger buffers


class ViaController(Via):
    def __init__(self, force: bool) -> None:
        self.refreshed: set[Path] | None = set() if force else None

    def cache(self, target: Target, step: str) -> Cache:
        return Cache(target.host.network_options, step, target.emit, self.refreshed)

    def cache_url(self, target: Target) -> str:
        """Return the URL at which the host reaches the cache."""
        port = target.session.listen(functools.partial(self.serve, target))
        return f"http://127.0.0.1:{port}"

    def supply(self, target: Target, step: Step[Any], job: Job) -> Supply | None:
        if not will_download(step, target.plans[step.name]):
            return ORIGINS
        url = self.cache_url(target)
        cache = self.cache(target, step.name)
        manifest = step.resolved(target.facts[step.name]).fetch(cache, target.host)
        if cache.lacking:
            raise Failure(f"--offline, and {folder()} lacks {', '.join(cache.lacking)}", code=NEEDS_PERSON)
        return Supply(manifest, cache=url)

    def model_info(self, target: Target, model: HubModel) -> ModelInfo:
        return read_model_info(model, target.host, target.emit)

    def paths_at_hub(self, target: Target, model: HubModel) -> list[str]:
        if self.is_offline:
            return [item["path"] for item in self.cache(target, model.name).model(model.wanted(target.host))["files"]]
        return list_paths(model, target.host, target.emit)

    def require_at_hub(self, target: Target, model: HubModel) -> str:
        client = web.Client(target.host.network_options, by_requests, Reporter(model.name, target.emit))
        return model_info.require_at_hub(client, model.wanted(target.host))

    def serve(self, target: Target, channel: Any) -> None:
        """Answer the one request on this SSH channel."""
        with contextlib.suppress(OSError, EOFError), channel:
            self.answer(target, channel, read_head(channel))

    def answer(self, target: Target, channel: Any, head: str) -> None:
        wanted = re.match(r"GET /([0-9a-f]{40,64}) ", head)
        span = re.search(r"(?i)range: bytes=(\d+)-(\d*)", head)
        if wanted and span and file_of(wanted[1]).is_file():
            path = file_of(wanted[1])
            send_file(channel, path, int(span[1]), int(span[2] or path.stat().st_size))
        else:
            channel.sendall(b"HTTP/1.0 404 Not Found\r\n\r\n")


def will_download(step: Step[Any], plan: Plan) -> bool:
    """Whether the step's job downloads. One whose result is there and stays the same only repairs something."""
    return step.downloads and not (plan.present and plan.identity)


def read_model_info(model: HubModel, host: Host, emit: Emit) -> ModelInfo:
    """Read the model's header at the hub, from the controller."""
    client = web.Client(host.network_options, by_requests, Reporter("fit", emit))
    try:
        return model_info.read_from_hub(client, model.wanted(host))
    finally:
        emit(Progressed("fit", None))


def list_paths(model: HubModel, host: Host, emit: Emit) -> list[str]:
    """List the repository's files, from the controller."""
    client = web.Client(host.network_options, by_requests, Reporter(model.name, emit))
    try:
        return model_info.list_paths(client, model.wanted(host))
    finally:
        emit(Progressed(model.name, None))


def read_head(channel: Any) -> str:
    """Read an HTTP request's line and headers."""
    head = b""
    while b"\r\n\r\n" not in head and len(head) < PIECE:
        more = channel.recv(PIECE)
        if not more:
            break
        head += more
    return head.decode(errors="replace")


def send_file(channel: Any, path: Path, first: int = 0, last: int | None = None) -> None:
    """Send the whole file as an HTTP response, or with `last` a range of it."""
    size = path.stat().st_size
    end = size if last is None else min(size, last + 1)
    status = "200 OK" if last is None else f"206 OK\r\nContent-Range: bytes {first}-{end - 1}/{size}"
    channel.sendall(f"HTTP/1.0 {status}\r\nContent-Length: {end - first}\r\n\r\n".encode())
    with path.open("rb") as file:
        file.seek(first)
        for start in range(first, end, PIECE):
            channel.sendall(file.read(min(PIECE, end - start)))
