"""When gpubox was writing in which folder. A file there that last changed at any other time is a person's."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from . import files, stamps

STAMP = "spans.json"


class Span(NamedTuple):
    folder: str
    start: int  # nanoseconds, by the clock that stamps files
    end: int


def of_job(job_folder: Path) -> list[Span]:
    """A job that was killed ends with the last sign of life in its folder."""
    place = files.load(job_folder / "job.json").get("place")
    if not place:
        return []
    times = [files.mtime_ns(path) for path in job_folder.iterdir()]
    return [Span(place, os.stat(job_folder / "job.json").st_mtime_ns, max(times))]


def note(stamps_folder: str | Path, span: Span) -> None:
    stamps.note(f"{stamps_folder}/{STAMP}", str(span.start), span._asdict())


def recorded() -> list[Span]:
    """Those of all instances. Each step's last job still has its folder, and `jobs.start` notes the one before."""
    noted = [Span(**each) for each in stamps.merged(f"{stamps.LEFT}/stamps/{STAMP}").values()]
    return [*noted, *(span for folder in Path(files.STATE).glob("*/jobs/*") for span in of_job(folder))]
