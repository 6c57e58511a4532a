"""Replacing and removing files that a person may have edited, with a copy of their version."""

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


def record_of(state: str) -> str:
    """It has the text that gpubox last wrote to each file outside its own folders."""
    return f"{state}/written.json"


def keep_if_edited(state: str, path: str, text: str) -> None:
    """`text` is what gpubox would write there now. What a power cut has left of its own is no edit."""
    ours = [text, files.load(record_of(state)).get(path, "")]
    if os.path.isfile(path) and not any(files.read(path) == each or files.is_remnant(path, each) for each in ours):
        keep_copy(state, path)


def write(state: str, path: str, text: str) -> None:
    if files.read(path) != text:
        keep_if_edited(state, path, text)
        files.write(path, text)
    written = files.load(record_of(state))
    if written.get(path) != text:
        files.store(record_of(state), {**written, path: text})


def remove(state: str, path: str, text: str = "") -> None:
    """A file that gpubox has never written is left where it is."""
    if path in files.load(record_of(state)) or "gpubox" in files.read(path):
        keep_if_edited(state, path, text)
        files.remove(path)
