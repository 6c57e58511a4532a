"""The box's other instances, and which of its files each of them depends on."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterable, TypedDict

from .. import migrate
from ..runtime import files, jobs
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


def named_in(unit: units.Unit) -> list[str]:
    return [word for word in (unit.workdir, unit.log, *unit.argv) if word.startswith("/")]


def stamped(state: Path) -> list[str]:
    """The paths that an instance has worked on."""
    records = [files.load(path) for path in state.glob("stamps/*.json")]
    copies = [copy for record in records for copy in record.get("copies", {}).values()]
    return [key for table in (*records, *(copy["files"] for copy in copies)) for key in table if key.startswith("/")]


def release_records(state: Path) -> dict[str, dict[str, Any]]:
    """An instance's, as they are stored, by folder. The link `current` is among them."""
    return {path.parent.name: files.load(path) for path in state.glob("releases/*/release.json")}


def describe(name: str) -> Neighbour:
    state = Path(files.STATE, name)
    unit = units.on_disk(name)
    kept = release_records(state)
    current = kept.get(units.environment(unit.text).get(units.RELEASE, ""), {})
    worked_on = stamped(state)
    uses = [*named_in(unit), *(current.get("uses") or worked_on)] if unit.text or not kept else []
    is_busy = any(job["running"] and job["place"] for job in jobs.reports(name).values())
    record = access.recorded(name)
    engine_port = migrate.loopback_port(name) or current.get("endpoint", {}).get("port", 0)
    port = record["port"] if record["auth"] else engine_port
    return {
        "name": name,
        "port": port if unit.text else 0,
        "log": unit.log,
        "uses": uses,
        "is_present": bool(uses or worked_on or is_busy or kept),
    }


def stranger_on(instance: str, port: int) -> str:
    """Who listens on the port, unless that is this instance: its engine, or the socket unit in front of that."""
    if access.recorded(instance)["port"] == port and Path(engine_socket(instance)).exists():
        return ""
    owner = processes.port_owner(port, instance)
    return "" if owner == instance else owner


def others(instance: str, recipe: str) -> list[Neighbour]:
    """Those that have state here; and the recipe's own name, which a hand-built server may have."""
    names = {state.name for state in jobs.states()}
    described = map(describe, sorted({*names, recipe} - {instance}))
    return [other for other in described if other["is_present"]]
