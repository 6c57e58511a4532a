"""A host's kept releases, each with what it changed."""

import posixpath
import shlex
import time
from typing import Any

from gpubox.engine.engine import Engine
from gpubox.engine.installed import settings_of
from gpubox.onhost.artifacts.artifact import are_known_to_differ
from gpubox.onhost.releases import service
from gpubox.onhost.server import records
from gpubox.onhost.server.records import Release
from gpubox.operations.control import probe_own_service
from gpubox.remote.calls import call
from gpubox.report.events import Note, Table
from gpubox.runner.target import Target


def as_text(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{name}={item}" for name, item in value.items()]
    return (shlex.join(map(str, value)) if isinstance(value, list) else str(value)) or "none"


def changes(engine: Engine, before: Release, release: Release) -> list[str]:
    found = []
    if before["program"] != release["program"]:
        found.append("program")
    has_other_path = engine.models_in(before["command"]) != engine.models_in(release["command"])
    if has_other_path or are_known_to_differ(records.model_of(before), records.model_of(release)):
        found.append("model")
    old = settings_of(engine, before).get("serve", {})
    new = settings_of(engine, release).get("serve", {})
    for key in old | new:
        if old.get(key) != new.get(key):
            found.append(f"serve.{key}: {as_text(old.get(key, ''))} -> {as_text(new.get(key, ''))}")
    return found or ["the unit"]


def collect(target: Target) -> list[dict[str, Any]]:
    """Return the releases for the JSON, oldest first."""
    facts: service.Facts = probe_own_service(target)
    server = target.service.server
    engine = target.service.engine
    kept, dates = target.session.gather([call(records.kept, server), call(records.dates, server)])
    kept.sort(key=lambda release: dates.get(release["id"], 0))
    running = facts["process"] and facts["process"]["release"]
    return [
        {
            "id": release["id"],
            "date": time.strftime("%FT%TZ", time.gmtime(dates.get(release["id"], 0))),
            "commit": release["commit"] or None,
            "model": engine.model_in(release["command"]),
            "changes": changes(engine, before, release) if before else [],
            "running": bool(running and running["id"] == release["id"]),
            "installed": bool(facts["release"] and facts["release"]["id"] == release["id"]),
            "rolled_back": release["id"] in facts["rejected"],
        }
        for before, release in zip([None, *kept], kept, strict=False)
    ]


def row(release: dict[str, Any]) -> list[str]:
    states = [name.replace("_", " ") for name in ("running", "installed", "rolled_back") if release[name]]
    commit = (release["commit"] or "-")[:12]
    model = posixpath.basename(release["model"]) or "-"
    return [release["id"], "".join(states[:1]), release["date"], commit, model, ", ".join(release["changes"]) or "-"]


def show(target: Target) -> None:
    listed = collect(target)
    target.result.data["releases"] = listed
    titles = ["ID", "STATE", "DATE", "COMMIT", "MODEL", "CHANGED"]
    target.emit(Table([titles, *map(row, listed)]) if listed else Note("there is no release yet"))
