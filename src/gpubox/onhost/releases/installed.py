"""The box's instances, for a command that knows nothing of the box but its address."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, TypedDict, cast

from .. import migrate
from ..gateway import state
from ..gateway.state import Backend
from ..runtime import files, jobs, permissions, redaction
from ..server import access, remembered
from ..server.records import Release
from ..server.remembered import Remembered
from ..system import processes, units

UNIT_FOLDERS = ("/etc/systemd/system", "/usr/local/lib/systemd/system", "/lib/systemd/system")


class Instance(TypedDict):
    name: str
    recipe: str
    starts: str  # the text of a hand-written unit's command and scripts, without any key
    is_present: bool  # it has a unit, or a job that runs. Otherwise it was uninstalled, or never finished
    release: Release | None  # the latest, unless that is a hand-built server's
    remembered: Remembered | None
    has_failed: bool  # its first run did, and left no release
    is_closed: bool
    backend: Backend | None  # if it is behind the gateway now
    gateway: dict[str, Any]  # the settings of that section that it was given last


def unit_text(name: str) -> str | None:
    paths = [f"{folder}/{name}.service" for folder in UNIT_FOLDERS]
    return next(map(files.read, filter(os.path.isfile, paths)), None)


def command_text(unit: str) -> str:
    argv = units.Unit("", unit, {}).argv
    return "\n".join([" ".join(argv), *units.scripts_in(argv)])


def latest_release(name: str, unit: str) -> Release | None:
    """Return the release that the unit names, or else the one that was committed last."""
    for release in filter(None, (units.environment(unit).get(units.RELEASE), "current")):
        if record := files.load(Path(files.STATE, name, "releases", release, "release.json")):
            return cast(Release, migrate.release(record, name))
    return None


def describe(name: str, backend: Backend | None) -> Instance:
    unit = unit_text(name)
    release = latest_release(name, unit or "")
    own_release = release if release and not release["by_hand"] else None
    settings = remembered.load(name, own_release["id"] if own_release else "")
    last_given = remembered.load(name, "")
    with_recipe = settings or release
    reports = jobs.reports(name).values()
    is_closed = access.has_gateway(name)
    return {
        "name": name,
        "recipe": with_recipe["recipe"] if with_recipe else name,
        "starts": "" if with_recipe else redaction.redact(command_text(unit or "")),
        "is_present": unit is not None or any(job["running"] for job in reports),
        "release": own_release,
        "remembered": settings,
        "has_failed": not release and any("failure" in job["result"] for job in reports),
        "is_closed": is_closed,
        "backend": backend if is_closed else None,
        "gateway": last_given["settings"].get("gateway", {}) if last_given else {},
    }


def instances(likely_names: list[str]) -> list[Instance]:
    """Return those that have a record here, and any hand-built server whose unit has one of these names."""
    permissions.require_readable()
    records = [*Path(files.STATE).glob("*/releases"), *Path(files.STATE).glob(f"*/{remembered.FILE}")]
    names = {*(path.parent.name for path in records), *(name for name in likely_names if unit_text(name) is not None)}
    backends = state.load()["backends"]
    described = [describe(name, backends.get(name)) for name in sorted(names)]
    return [each for each in described if each["is_present"] or each["release"] or each["remembered"]]


def running_units(programs: list[str]) -> list[str]:
    """Name the units that run one of these programs, and whose own command or script names it."""
    found = set()
    for pid in processes.all_pids():
        for program in set(programs).intersection(map(os.path.basename, processes.argv(pid)[:3])):
            unit = processes.unit_of(pid)
            if program in command_text(unit_text(unit) or ""):
                found.add(unit)
    return sorted(found)
