"""Copies of a person's files that are about to be replaced."""

from __future__ import annotations

import os
from pathlib import Path

from . import files
from .meter import meter


def keep_copy(state: str, path: str) -> Path:
    """Save the file where only root can read it, since it may hold a key."""
    copy = files.aside(Path(state, "saved", os.path.basename(path)))
    files.write(copy, Path(path).read_bytes(), mode=0o600)
    meter.note(f"a copy of {path} is kept as {copy}")
    return copy
