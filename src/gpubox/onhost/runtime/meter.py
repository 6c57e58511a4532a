"""The progress meter, by which long work reports how far it is."""

from __future__ import annotations

import contextlib
import threading
import time
from pathlib import Path
from typing import Protocol, TypedDict

from . import files, redaction


class Progress(TypedDict):
    label: str
    done: float
    total: float  # 0 when unknown
    unit: str  # "B", "%" or ""


class Meter(Protocol):
    def progress(self, label: str, done: float = 0, total: float = 0, unit: str = "") -> None: ...

    def note(self, text: str) -> None: ...


class JobMeter:
    """Writes progress and notes into the job's folder, for whichever controller is watching."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self.notes: list[str] = []
        self.now: Progress = {"label": "", "done": 0, "total": 0, "unit": ""}
        self.saved = 0.0
        self.lock = threading.Lock()

    def progress(self, label: str, done: float = 0, total: float = 0, unit: str = "") -> None:
        is_urgent = label != self.now["label"] or unit != "B"
        self.now = {"label": label, "done": done, "total": total, "unit": unit}
        if time.monotonic() - self.saved > (0 if is_urgent else 0.2):
            self.save()

    def note(self, text: str) -> None:
        text = redaction.redact(text)
        if text not in self.notes:
            with contextlib.suppress(OSError):
                print(text)
            self.notes.append(text)
            self.save()

    @property
    def cancelled(self) -> bool:
        return bool(self.path and self.path.with_name("cancelled").exists())

    def save(self) -> None:
        """Write the file. A full disk is ignored, since it must not stop a job that is putting a server back."""
        with self.lock, contextlib.suppress(OSError):
            self.saved = time.monotonic()
            if self.path:
                files.store(self.path, {"progress": self.now, "notes": self.notes}, durable=False)


meter = JobMeter()
