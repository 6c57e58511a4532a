"""The inventory entry that reproduces a host."""

from collections.abc import Sequence
from typing import Any

from gpubox.onhost.artifacts import model, prebuilt
from gpubox.onhost.gateway import server_keys
from gpubox.onhost.runtime.errors import Failure
from gpubox.remote.calls import call
from gpubox.report.events import Note, Progressed, Result
from gpubox.runner.target import Target
from gpubox.settings.document import plain
from gpubox.settings.layers import as_inventory, merge
from gpubox.settings.secrets import SECRET_SECTION, without_secrets
from gpubox.steps.git import Clone
from gpubox.steps.model import HubModel


def collect(target: Target) -> None:
    """The settings as they were given, overlaid with what the host really has."""
    target.observe()
    engine = target.service.engine
    entry = plain(target.entry.given)
    facts = target.service_facts
    if not facts["launch"]["command"]:
        raise Failure(
            f"{target.host.instance}.service is not installed, so there is nothing to export", "{inv} provision"
        )
    entry.pop(SECRET_SECTION, None)
    left_out = ["alerts.command"] if facts["alerts"]["present"] else []
    without_secrets(entry, left_out)  # the host keeps some of them nowhere
    for step in target.steps:
        seen = step.export(target.facts[step.name])
        entry = merge(entry, seen)
        if "gateway" in seen:
            entry["gateway"] |= seen["gateway"]  # so that a revoked key is left out
        if "serve" in seen:
            entry["serve"]["environment"] = seen["serve"]["environment"]
    entry["serve"] = {key: value for key, value in entry["serve"].items() if value not in ([], {}) or key == "devices"}
    clone = next((step.name for step in target.steps if isinstance(step, Clone)), "")
    if clone and facts["release"] and facts["release"]["commit"]:
        entry[clone]["ref"] = facts["release"]["commit"]
    stamp = target.host.stamp(engine.runs.name)
    program = facts["launch"]["command"][0]
    entry.get("build", {}).pop("archives", None)
    if archives := target.session.ask(call(prebuilt.origin, stamp, program)):
        entry = merge({key: value for key, value in entry.items() if key != clone}, {"build": {"archives": archives}})
    if served := model_of(target, entry.get("model", {}), engine.model_in(facts["launch"]["command"])):
        entry["model"] = served
    if facts["auth"] == "engine":
        asking = call(server_keys.hashes_of_engine, target.service.server)
        entry.setdefault("gateway", {})["keys"] = target.session.ask(asking) or target.session.as_root(asking)
    cautions = {
        "the clone has local edits, which an inventory cannot hold": clone and target.facts[clone]["edits"],
        "the server is open, and a box that is built from this will need a key": facts["auth"] == "left open",
        "the server's API key cannot be found": facts["auth"] == "engine" and not entry["gateway"]["keys"],
    }
    for caution in filter(cautions.get, cautions):
        target.emit(Note(caution, "warning"))
    target.result.data["entry"] = without_secrets(entry, left_out)
    if left_out:
        target.emit(
            Note(
                f"a secret is left out of {', '.join(dict.fromkeys(left_out))}; for a new box, put it back by hand",
                "warning",
            )
        )


def model_of(target: Target, written: dict[str, Any], path: str) -> dict[str, Any]:
    step = next((step for step in target.steps if isinstance(step, HubModel)), None)
    if not step:
        return written
    target.emit(Progressed(step.name, {"label": "reading its hash", "done": 0, "total": 0, "unit": ""}))
    seen = target.session.ask(call(model.describe, target.host.stamp(step.name), path))
    exported = step.exported(written, seen)
    if "path" in exported:
        target.emit(Note(f"{path} is not from a hub, so copy it to the new box yourself", "warning"))
    elif "repo" not in seen and seen.get("sha256") != step.settings.sha256:
        target.emit(Note(f"where {path} came from is unknown; check model.repo and model.revision", "warning"))
    return exported


def inventory(results: Sequence[Result]) -> str:
    entries = {result.host: result.data["entry"] for result in results if "entry" in result.data}
    return as_inventory(entries) if entries else ""
