"""A program or a model, known by its content."""

from __future__ import annotations

from typing import TypedDict


class File(TypedDict, total=False):
    size: int | None
    hash: str  # "" for a person's file, which is not read
    mtime: int  # of a program's copy


class Artifact(TypedDict):
    content: str  # the same for the same bytes, wherever they are; "" if unknown
    path: str  # what the command line names
    files: dict[str, File]
    since: float  # when this content came to be at the path, so that an older process has another; 0 if unknown


def unknown(path: str) -> Artifact:
    """One of which only the place is known."""
    return {"content": "", "path": path, "files": {path: {"size": None, "hash": ""}} if path else {}, "since": 0}
