"""The record of what gpubox has made on a host. Nothing else is ever deleted.

Each thing has a stamp of its own, since jobs run side by side.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

from . import files, stamps

STAMPS: list[Path] = []  # a job's instance's folder. On the controller there is none, and nothing is recorded


def identity(path: str | Path, grows: bool) -> list[int]:
    """Tells a thing from a person's that has taken its name."""
    signature = files.signature(path) or [0, 0, 0]
    return signature[2:] if grows else signature


def note(path: str | Path, grows: bool = False, now_at: Path | None = None) -> None:
    """Record a thing, which may yet have to be renamed to its path. One that `grows` is changed after it is made."""
    for folder in STAMPS:
        record = {"identity": identity(now_at or path, grows), "grows": grows}
        files.store(folder / f"made-{files.digest(str(path))}.json", {str(path): record})


def was_noted(path: str | Path) -> bool:
    return any((folder / f"made-{files.digest(str(path))}.json").exists() for folder in STAMPS)


def follow(path: Path, kept: Path) -> None:
    """A thing has been set aside. If it is still the one that was made, however damaged inside, so is its new name."""
    for stamp in Path(files.STATE).glob(f"*/stamps/made-{files.digest(str(path))}.json") if STAMPS else ():
        if entry := files.load(stamp).get(str(path)):
            now = identity(kept, entry["grows"])
            then = entry["identity"]
            if (now[0], now[-1]) == (then[0], then[-1]):  # whatever its mtime is
                note(kept, entry["grows"])


def recorded(instance: str) -> dict[str, Any]:
    """What this instance, or with "*" any, has made and is still there as it was made."""
    records = [files.load(path) for path in Path(files.STATE).glob(f"{instance}/stamps/made-*.json")]
    return {
        path: entry
        for record in records
        for path, entry in record.items()
        if os.path.lexists(path) and identity(path, entry["grows"]) == entry["identity"]
    }


STAMP = "spans.json"


class Span(NamedTuple):
    folder: str
    start: int  # nanoseconds, by the clock that stamps files
    end: int


def spans_of_job(job_folder: Path) -> list[Span]:
    """A job that was killed ends with the last sign of life in its folder."""
    place = files.load(job_folder / "job.json").get("place")
    if not place:
        return []
    times = [files.mtime_ns(path) for path in job_folder.iterdir()]
    return [Span(place, os.stat(job_folder / "job.json").st_mtime_ns, max(times))]


def note_span(stamps_folder: str | Path, span: Span) -> None:
    stamps.note(f"{stamps_folder}/{STAMP}", str(span.start), span._asdict())


def recorded_spans() -> list[Span]:
    """Those of all instances. Each step's last job still has its folder, and `jobs.start` notes the one before."""
    noted = [Span(**each) for each in stamps.merged(f"{stamps.PURGED}/stamps/{STAMP}").values()]
    return [*noted, *(span for folder in Path(files.STATE).glob("*/jobs/*") for span in spans_of_job(folder))]
