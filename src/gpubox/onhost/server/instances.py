"""The box's other instances, and the files and ports that each of them has."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterable, TypedDict

from .. import migrate
from ..artifacts import in_use, ledger
from ..runtime import files, jobs, stamps
from ..system import processes, units
from . import access
from .spec import engine_socket


class Neighbour(TypedDict):
    name: str
    port: int  # the one that it takes on the host; 0 if it takes none, or that is unknown
    log: str
    uses: list[str]  # what its server, or its first one, is made from
    is_present: bool  # it has a unit, a release, a stamp or a running job


def holds_any(path: str, others: Iterable[str]) -> bool:
    """Whether one of the others is at this path, or under it."""
    return any(f"{other}/".startswith(f"{path.rstrip('/')}/") for other in others)


def absolute_paths(command: list[str], workdir: str, log: str) -> list[str]:
    return [word for word in (workdir, log, *command) if word.startswith("/")]


def stamped(state: Path) -> list[str]:
    """Return the paths that an instance has worked on."""
    keys = [key for stamp in stamps.of_instance(state.name) for key in stamp]
    return [key for key in (*keys, *ledger.verified_files(state.name)) if key.startswith("/")]


def describe(name: str) -> Neighbour:
    unit = units.on_disk(name)
    releases = {release["id"]: release for release in in_use.stored_releases(name)}
    current = releases.get(units.environment(unit.text).get(units.RELEASE, ""), {})
    worked_on = stamped(Path(files.STATE, name))
    was_uninstalled = bool(releases) and not unit.text
    uses = []
    if not was_uninstalled:
        uses = [*absolute_paths(unit.argv, unit.workdir, unit.log), *(current.get("uses") or worked_on)]
    is_busy = any(job["running"] and job["place"] for job in jobs.reports(name).values())
    return {
        "name": name,
        "port": host_port(name, current) if unit.text else 0,
        "log": unit.log,
        "uses": uses,
        "is_present": bool(uses or worked_on or is_busy or releases),
    }


def host_port(name: str, release: dict[str, Any]) -> int:
    record = access.recorded(name)
    if record["auth"]:
        return record["port"]
    return migrate.loopback_port(name) or int(release.get("endpoint", {}).get("port", 0))


def stranger_on(instance: str, port: int) -> str:
    """Say who listens on the port, unless that is this instance's engine or its socket unit."""
    if access.recorded(instance)["port"] == port and Path(engine_socket(instance)).exists():
        return ""
    owner = processes.port_owner(port, instance)
    return "" if owner == instance else owner


def others(instance: str, recipe: str) -> list[Neighbour]:
    """Return the instances that have state here.

    The recipe's name counts too, since a hand-built server may have it.
    """
    names = {state.name for state in jobs.states()}
    described = map(describe, sorted({*names, recipe} - {instance}))
    return [other for other in described if other["is_present"]]
