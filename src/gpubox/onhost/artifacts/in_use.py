"""Which files a kept release, a unit or a running program depends on. Those are never moved."""

from __future__ import annotations

import os
from pathlib import Path

from ..runtime import files
from ..system import processes, units

UNKNOWN = ""  # in place of a hash: whatever the file holds now


class InUse:
    """`instance` is the one that asks. Its unit counts wherever systemd has it."""

    def __init__(self, instance: str) -> None:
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
        for unit in units.local(instance).values():
            self.named |= real(unit.arguments_as_paths)

    def expected(self, path: Path, entry: str) -> set[str]:
        """The hashes that its users expect of this file. `entry` is the path by which a command names its model."""
        names = real([str(path), entry])
        hashes = {each for name in names for each in self.hashes.get(name, ())}
        is_named = names & self.named or any(map(processes.naming, names))
        return hashes or ({UNKNOWN} if is_named else set())

    def runs_from(self, folder: Path) -> bool:
        return any(path.startswith(f"{os.path.realpath(folder)}/") for path in self.named)


def real(paths: list[str]) -> set[str]:
    return set(map(os.path.realpath, paths))
