"""A program or a model, known by its content."""

from __future__ import annotations

from typing import Any, TypedDict


class File(TypedDict, total=False):
    size: int | None
    hash: str  # "" for a person's file, which is not read
    mtime: int  # of a program's copy


class Artifact(TypedDict):
    content: str  # the same for the same bytes, wherever they are; "" if unknown
    path: str  # what the command line names
    files: dict[str, File]
    since: float  # when this content arrived at the path (0 if unknown); a process started earlier has the old one


class Offer(TypedDict):
    """A step's result, as other hosts can use it."""

    kind: str  # the same on all hosts that want the same result; "" if no other could use it
    files: dict[str, str]  # paths by hash, once it is there
    manifest: Any  # if not None, a receiver's job is given it under this name


def unknown(path: str) -> Artifact:
    """Return an artifact of which only the path is known."""
    return {"content": "", "path": path, "files": {path: {"size": None, "hash": ""}} if path else {}, "since": 0}


def are_known_to_differ(one: Artifact, other: Artifact) -> bool:
    return bool(one["content"] and other["content"]) and one["content"] != other["content"]
