"""The record of what gpubox has made on a host, and of when it was writing where. Nothing else is ever deleted."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

from . import files, stamps

SPANS = "spans.json"

_stamps_folder: Path | None = None  # of the job's instance. Outside a job, as on the controller, nothing is recorded


class Span(NamedTuple):
    """A time in which gpubox wrote in a folder. A file there that changed at any other time is the user's."""

    folder: str
    start: int  # nanoseconds, by the clock that files are stamped with
    end: int


def record_in(stamps_folder: Path) -> None:
    global _stamps_folder
    _stamps_folder = stamps_folder


def stamp_name(path: str | Path) -> str:
    """Name the path's stamp. Each path has its own, since jobs run side by side."""
    return f"made-{files.digest(str(path))}.json"


def identity(path: str | Path, may_change: bool) -> list[int]:
    """Return what tells a file from another of its name: its inode, and unless it `may_change` its size and time."""
    size, mtime, inode = files.signature(path) or [0, 0, 0]
    return [inode] if may_change else [size, mtime, inode]


def note(path: str | Path, may_change: bool = False, now_at: Path | None = None) -> None:
    """Record that gpubox made this path. With `now_at`, it has yet to be renamed from there."""
    if _stamps_folder:
        record = {"identity": identity(now_at or path, may_change), "grows": may_change}
        files.store(_stamps_folder / stamp_name(path), {str(path): record})


def was_noted(path: str | Path) -> bool:
    return bool(_stamps_folder and (_stamps_folder / stamp_name(path)).exists())


def follow(path: Path, new_path: Path) -> None:
    """After a rename, record the new name too, if the file has the recorded size and inode."""
    if not _stamps_folder:
        return
    for stamp in Path(files.STATE).glob(f"*/stamps/{stamp_name(path)}"):
        if entry := files.load(stamp).get(str(path)):
            now = identity(new_path, entry["grows"])
            then = entry["identity"]
            if now[0] == then[0] and now[-1] == then[-1]:
                note(new_path, entry["grows"])


def recorded(instance: str) -> dict[str, Any]:
    """Return the paths that this instance has made, and that nobody has replaced since."""
    found = {}
    for stamp in Path(files.STATE).glob(f"{instance}/stamps/made-*.json"):
        for path, entry in files.load(stamp).items():
            if os.path.lexists(path) and identity(path, entry["grows"]) == entry["identity"]:
                found[path] = entry
    return found


def spans_of_job(job_folder: Path) -> list[Span]:
    """Return the job's span, if it had a folder to write in. It ends when the job's files last changed."""
    written_in = files.load(job_folder / "job.json").get("place")
    if not written_in:
        return []
    end = max(files.mtime_ns(path) for path in job_folder.iterdir())
    return [Span(written_in, files.mtime_ns(job_folder / "job.json"), end)]


def note_span(stamps_folder: str | Path, span: Span) -> None:
    stamps.note(f"{stamps_folder}/{SPANS}", str(span.start), span._asdict())


def recorded_spans() -> list[Span]:
    """Return the spans of all instances: those that were noted, and those of the jobs whose folders remain."""
    spans = [Span(**entry) for entry in stamps.merged(f"{stamps.PURGED}/stamps/{SPANS}").values()]
    for job_folder in Path(files.STATE).glob("*/jobs/*"):
        spans += spans_of_job(job_folder)
    return spans
