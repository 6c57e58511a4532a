"""Which files a kept release, a unit or a running program depends on. Those are never moved."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Iterable

from .. import migrate
from ..runtime import files
from ..system import processes, units

UNKNOWN = ""  # in place of a hash: whatever the file holds now


def stored_releases(instance: str = "*") -> list[dict[str, Any]]:
    """Return the release records of this instance, or of all. A 0.1.0 record gets a blank endpoint."""
    releases = []
    for path in Path(files.STATE).glob(f"{instance}/releases/*/release.json"):
        record = files.load(path)
        if record and path.parent.name != "current":
            releases.append(as_started(migrate.release(record, path.parents[2].name)))
    return releases


def as_started(release: dict[str, Any]) -> dict[str, Any]:
    """An adopted release records the user's command, but starts its own copy of the program if it has one."""
    if not (release["by_hand"] and release["binary"]):
        return release
    return {**release, "command": [release["binary"], *release["command"][1:]]}


class InUse:
    """The files that stored releases and units depend on. It reads the units in /etc, and those of `instances`."""

    def __init__(self, *instances: str) -> None:
        self.hashes: dict[str, set[str]] = {}  # by real path: what releases expect the file to hold
        self.named: set[str] = set()  # the real paths in any command
        for release in stored_releases():
            self.add_release(release)
        for unit in units.local(*instances).values():
            self.named |= real_paths(units.paths_in(unit.argv, unit.workdir))

    def add_release(self, release: dict[str, Any]) -> None:
        named = real_paths(units.paths_in(release["command"], release["workdir"]))
        self.named |= named
        model_files = release["artifacts"].get("model", {}).get("files", {})
        for path, file in model_files.items():
            self.hashes.setdefault(os.path.realpath(path), set()).add(file["hash"])
        if not model_files:  # then any path in its command may be its model
            for path in named:
                self.hashes.setdefault(path, set()).add(UNKNOWN)

    def expected(self, path: Path, entry: str) -> set[str]:
        """Return the hashes that its users expect of this file. `entry` is the model's path in a command."""
        names = real_paths([str(path), entry])
        hashes = {file_hash for name in names for file_hash in self.hashes.get(name, ())}
        if hashes:
            return hashes
        is_named = names & self.named or any(map(processes.is_in_any_command, names))
        return {UNKNOWN} if is_named else set()

    def runs_from(self, folder: Path) -> bool:
        """Whether a command names a file in the folder."""
        prefix = f"{os.path.realpath(folder)}/"
        return any(path.startswith(prefix) and os.path.lexists(path) for path in self.named)


def has_process_in(folder: str) -> bool:
    """Whether a running program was started by a path in this folder."""
    prefix = f"{os.path.realpath(folder)}/"
    programs = (path for pid in processes.all_pids() for path in processes.argv(pid)[:1])
    return any(os.path.realpath(os.path.dirname(program)).startswith(prefix) for program in programs)


def real_paths(paths: Iterable[str]) -> set[str]:
    """Resolve the paths. One that ends in a link, as an environment's Python does, also stands for that link."""
    return {real for path in paths for real in (os.path.realpath(path), files.real_location(path))}
