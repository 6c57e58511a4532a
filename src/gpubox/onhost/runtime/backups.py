"""Replacing and removing files that the user may have edited, with a backup of their version."""

from __future__ import annotations

import os
from pathlib import Path

from . import files
from .meter import meter


def keep_copy(state: str, path: str) -> Path:
    """Copy the file to where only root can read it, since it may hold a key."""
    copy = files.aside_name(Path(state, "saved", os.path.basename(path)))
    files.write(copy, Path(path).read_bytes(), mode=0o600)
    meter.note(f"a copy of {path} is kept as {copy}")
    return copy


def record_of(state: str) -> str:
    """Return the file that holds the text of all that gpubox last wrote outside its own folders."""
    return f"{state}/written.json"


def keep_if_edited(state: str, path: str, text: str) -> None:
    """Back the file up unless it is `text`, what gpubox last wrote there, or what a power cut has left of either."""
    if not os.path.isfile(path):
        return
    last_written = files.load(record_of(state)).get(path, "")
    if not any(files.read(path) == ours or files.is_remnant(path, ours) for ours in (text, last_written)):
        keep_copy(state, path)


def write(state: str, path: str, text: str) -> None:
    if files.read(path) != text:
        keep_if_edited(state, path, text)
        files.write(path, text)
    written = files.load(record_of(state))
    if written.get(path) != text:
        files.store(record_of(state), {**written, path: text})


def remove(state: str, path: str, text: str = "") -> None:
    """Remove the file, unless gpubox never wrote it."""
    if path in files.load(record_of(state)) or "gpubox" in files.read(path):
        keep_if_edited(state, path, text)
        files.remove(path)
