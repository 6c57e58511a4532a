"""A partial download, and the record of the byte ranges that it still lacks."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import IO, TypedDict

from ..runtime import files
from ..runtime.errors import NEEDS_PERSON, Failure

UNKNOWN = 1 << 60  # the end of a file whose size only the server knows


class Item(TypedDict):
    path: str
    size: int | None
    hash: str  # SHA-256, or the SHA-1 of a git blob, which is all that a hub has for small files


def part_name(name: str, content: str) -> str:
    return f"{name}.{content[:12]}.part"


class Part:
    """The file NAME.HASH.part, with its record beside it."""

    def __init__(self, target: Path, item: Item) -> None:
        self.item = item
        self.path = target.with_name(part_name(target.name, item["hash"]))
        self.record = self.path.with_name(self.path.name + ".json")
        state = files.load(self.record) if self.path.exists() else {}
        self.size: int = state.get("size", UNKNOWN if item["size"] is None else item["size"])
        self.missing: list[list[int]] = state.get("missing", [[0, self.size]])
        self.inherited: bool = state.get("inherited", False)  # it holds bytes that the user downloaded
        self.lock = threading.Lock()

    @property
    def lacking(self) -> int:
        return sum(end - start for start, end in self.missing)

    def gaps(self) -> list[list[int]]:
        with self.lock:
            return [[start, end] for start, end in self.missing if start < end]

    def save(self) -> None:
        gaps = self.gaps()
        if self.path.exists():
            with open(self.path, "r+b") as file:
                os.fsync(file.fileno())  # the record never claims bytes that a power cut could lose
        files.store(self.record, {"size": self.size, "missing": gaps, "inherited": self.inherited})

    def rename(self, target: Path) -> None:
        self.path.replace(target)
        files.remove(self.record)

    def put(self, file: IO[bytes], at: int, chunk: bytes) -> bool:
        """Write the parts of the chunk that are still missing, and say whether there were any.

        Bytes that are there already may have been hashed, so they are never written again.
        """
        with self.lock:
            covered = [gap for gap in self.missing if at <= gap[0] < min(at + len(chunk), gap[1])]
            for gap in covered:
                file.seek(gap[0])
                written = file.write(memoryview(chunk)[gap[0] - at : gap[1] - at])
                file.flush()
                gap[0] += written
        return bool(covered)

    def ends_at(self, size: int) -> None:
        with self.lock:
            self.size = size
            for gap in self.missing:
                gap[:] = min(gap[0], size), min(gap[1], size)


def require_space(path: Path, needed: int) -> None:
    mount, free = files.file_system(path)
    if free < needed:
        message = f"{mount} has {files.size_text(free)} free, and {path.name} needs {files.size_text(needed)} more"
        raise Failure(message, "make room and run again: what has arrived is kept", code=NEEDS_PERSON)
