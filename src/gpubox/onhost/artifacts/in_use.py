"""Which files a kept release, a unit or a running program depends on. Those are never moved."""

from __future__ import annotations

import os
from pathlib import Path

from ..runtime import files
from ..system import processes, units

UNKNOWN = ""  # in place of a hash: whatever the file holds now


class InUse:
    """The units of `instances` count wherever systemd has them."""

    def __init__(self, *instances: str) -> None:
        records = [files.load(path) for path in Path(files.STATE).glob("*/releases/*/release.json")]
        self.hashes: dict[str, set[str]] = {}
        self.named: set[str] = set()
        for record in records:
            model_files = record.get("artifacts", {}).get("model", {}).get("files", {})
            for path, file in model_files.items():
                self.hashes.setdefault(os.path.realpath(path), set()).add(file["hash"])
            paths = real(units.Unit("", record.get("unit", ""), {}).arguments_as_paths)
            self.named |= paths
            for path in () if model_files else paths:
                self.hashes.setdefault(path, set()).add(UNKNOWN)
        for unit in units.local(*instances).values():
            self.named |= real(unit.arguments_as_paths)

    def expected(self, path: Path, entry: str) -> set[str]:
        """The hashes that its users expect of this file. `entry` is the path by which a command names its model."""
        names = real([str(path), entry])
        hashes = {each for name in names for each in self.hashes.get(name, ())}
        is_named = names & self.named or any(map(processes.naming, names))
        return hashes or ({UNKNOWN} if is_named else set())

    def runs_from(self, folder: Path) -> bool:
        """Whether a command names a file in it."""
        return any(path.startswith(f"{os.path.realpath(folder)}/") and os.path.lexists(path) for path in self.named)


def has_process_in(folder: str) -> bool:
    """Whether a running program was started by a path in this folder."""
    programs = (path for pid in processes.everyone() for path in processes.argv(pid)[:1])
    return any(os.path.realpath(os.path.dirname(path)).startswith(f"{os.path.realpath(folder)}/") for path in programs)


def real(paths: list[str]) -> set[str]:
    """Where they lead. One that ends in a link, as an environment's Python does, also stands for that link."""
    return {*map(os.path.realpath, paths), *map(files.real_location, paths)}
