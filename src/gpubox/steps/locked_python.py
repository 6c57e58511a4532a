"""Python packages from a lock, which names every wheel by its hash and no index."""

import functools
from dataclasses import dataclass, field
from pathlib import Path

from gpubox.onhost.artifacts import archive, locked_venv
from gpubox.onhost.artifacts.artifact import Offer
from gpubox.onhost.net import hub
from gpubox.onhost.net.part import Item
from gpubox.onhost.runtime.files import digest
from gpubox.remote.calls import Call, call
from gpubox.step import CURL, Cache, Host, Job, Requirements
from gpubox.steps.python import PythonPackages

GROWTH = 3.2  # bytes on disk for a byte of wheel: the wheel itself, and what it unpacks to


@functools.cache
def read_lock(path: Path) -> list[Item]:
    """Read lines of a SHA-256, a size and a wheel's name. # starts a comment."""
    wheels: list[Item] = []
    for line in path.read_text("utf-8-sig").splitlines():
        if words := line.partition("#")[0].split():
            sha256, size, name = words
            wheels.append({"path": name, "size": int(size), "hash": sha256})
    return wheels


@dataclass
class LockedPackages(PythonPackages):
    """`pins` name the packages that matter, and `wheels` are all that is installed."""

    wheels: list[Item] = field(kw_only=True)

    downloads = True

    def inputs(self) -> str:
        return digest(self.base, self.wheels)

    def job(self, host: Host) -> Job:
        install = call(locked_venv.ensure, self.folder, self.base, self.wheels, self.index, host.network_options)
        requires = Requirements(disk=int(GROWTH * hub.total_size(self.wheels)))
        return Job(install, low_priority=True, packages=CURL, requires=requires)

    def fetch(self, cache: Cache, host: Host) -> None:
        cache.wheels(self.wheels, self.index)

    def offer(self, host: Host) -> Call[Offer]:
        paths = {wheel["hash"]: f"{self.folder}/{locked_venv.WHEELS}/{wheel['path']}" for wheel in self.wheels}
        return call(archive.offer, paths)
