"""Stamps: records of costly work. An instance writes only its own, and reads everybody's, so that work is shared."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping

from . import files

LEFT = f"{files.STATE}/_left"  # in place of the state of instances that were purged while others shared their work


def everyones(stamp: str) -> list[dict[str, Any]]:
    """Every instance's record of this name, the latest last."""
    paths = {Path(stamp), *Path(files.STATE).glob(f"*/stamps/{Path(stamp).name}")}
    return [files.load(path) for path in sorted(paths, key=files.mtime_ns)]


def merged(stamp: str) -> dict[str, Any]:
    """Those records as one. They are tables by path, or hold such tables."""
    whole: dict[str, Any] = {}
    for record in everyones(stamp):
        for key, value in record.items():
            whole[key] = {**whole.get(key, {}), **value} if isinstance(value, dict) else value
    return whole


def note(stamp: str, path: str, record: Mapping[str, object]) -> None:
    files.store(stamp, {**files.load(stamp), path: record})


def hand_over(state: str) -> None:
    """Leave what this instance knows to the others."""
    for stamp in Path(state, "stamps").glob("*.json"):
        files.store(f"{LEFT}/stamps/{stamp.name}", merged(str(stamp)))


def remove_all(state: str) -> None:
    folder = Path(state, "stamps")
    for stamp in (*folder.glob("*.json"), *folder.glob("*.json.previous")):
        files.remove(stamp)
    files.remove_if_empty(folder)
    files.remove_if_empty(state)
