"""A host's kept releases, each with what it changed."""

import posixpath
import shlex
import time
from typing import Any

from gpubox.engine.engine import Engine
from gpubox.engine.installed import settings_of
from gpubox.onhost.releases import service
from gpubox.onhost.server import records
from gpubox.onhost.server.records import Release
from gpubox.operations.control import own_service
from gpubox.remote.calls import call
from gpubox.report.events import Note, Table
from gpubox.runner.target import Target


def spelt(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{name}={item}" for name, item in value.items()]
    return (shlex.join(map(str, value)) if isinstance(value, list) else str(value)) or "none"


def changes(engine: Engine, before: Release, release: Release) -> list[str]:
    old, new = (settings_of(engine, each).get("serve", {}) for each in (before, release))
    contents = {records.model_of(each)["content"] for each in (before, release)} - {""}
    parts = {
        "program": before["program"] != release["program"],
        "model": len(contents) > 1 or engine.models_in(before["command"]) != engine.models_in(release["command"]),
        **{
            f"serve.{key}: {spelt(old.get(key, ''))} -> {spelt(new.get(key, ''))}": old.get(key) != new.get(key)
            for key in old | new
        },
    }
    return [part for part, differs in parts.items() if differs] or ["the unit"]


def collect(target: Target) -> list[dict[str, Any]]:
    """Oldest first."""
    facts: service.Facts = own_service(target)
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
    listed = target.result.data["releases"] = collect(target)
    titles = ["ID", "STATE", "DATE", "COMMIT", "MODEL", "CHANGED"]
    target.emit(Table([titles, *map(row, listed)]) if listed else Note("there is no release yet"))
