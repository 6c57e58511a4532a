"""Stamps: the records of costly work, one JSON file for each step.

An instance writes only its own stamps and reads everybody's, so that instances share work.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterable, Mapping

from . import files

PURGED = f"{files.STATE}/_left"  # the state of instances that were purged while others shared their work


def oldest_first(paths: Iterable[Path]) -> list[dict[str, Any]]:
    return [files.load(path) for path in sorted(paths, key=files.mtime_ns)]


def of_step(stamp: str) -> list[dict[str, Any]]:
    """Return every instance's stamp of this name, oldest first."""
    return oldest_first({Path(stamp), *Path(files.STATE).glob(f"*/stamps/{Path(stamp).name}")})


def of_instance(instance: str) -> list[dict[str, Any]]:
    """Return the stamps of all steps of this instance, or with "*" of all instances, oldest first."""
    return oldest_first(Path(files.STATE).glob(f"{instance}/stamps/*.json"))


def merged(stamp: str) -> dict[str, Any]:
    """Return every instance's stamp of this name as one. Of two entries with the same key, the later counts."""
    whole: dict[str, Any] = {}
    for record in of_step(stamp):
        for key, value in record.items():
            whole[key] = {**whole.get(key, {}), **value} if isinstance(value, dict) else value
    return whole


def note(stamp: str, path: str, record: Mapping[str, object]) -> None:
    """Set the stamp's entry for this path."""
    files.store(stamp, {**files.load(stamp), path: record})


def hand_over(state: str) -> None:
    """Keep this instance's stamps for the other instances, before it is purged."""
    for stamp in Path(state, "stamps").glob("*.json"):
        files.store(f"{PURGED}/stamps/{stamp.name}", merged(str(stamp)))


def remove_all(state: str) -> None:
    folder = Path(state, "stamps")
    for stamp in (*folder.glob("*.json"), *folder.glob("*.json.previous")):
        files.remove(stamp)
    files.remove_if_empty(folder)
    files.remove_if_empty(state)
