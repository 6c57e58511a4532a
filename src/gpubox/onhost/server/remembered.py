"""The settings that a release was made with. They are the base of a run on a host that no inventory names."""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypedDict, cast

from ..runtime import files, permissions

FILE = "settings.json"


class Remembered(TypedDict):
    recipe: str  # its name
    recipe_file: str  # the name of its file on the controller, if it is not an installed recipe
    settings: dict[str, Any]


def path_of(instance: str, release: str) -> Path:
    """Return the release's record, or with no release the instance's, which has the settings that were given last."""
    state = Path(files.STATE, instance)
    return state / "releases" / release / FILE if release else state / FILE


def load(instance: str, release: str) -> Remembered | None:
    return cast("Remembered | None", files.load(path_of(instance, release)) or None)


def store(instance: str, release: str, remembered: Remembered) -> None:
    files.store(path_of(instance, release), remembered)


def store_committed(instance: str, release: str, remembered: Remembered) -> None:
    store(instance, release, remembered)
    store(instance, "", remembered)


def store_first(instance: str, login: str, remembered: Remembered) -> None:
    """Record what a first run is installing, so that other tasks can find its jobs and a later run can go on."""
    current = files.load(path_of(instance, "current").with_name("release.json"))
    if not current or current["by_hand"]:
        permissions.make_private(login)
        store(instance, "", remembered)
