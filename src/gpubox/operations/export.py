"""The inventory entry that reproduces a host."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from gpubox.onhost.artifacts import model, prebuilt
from gpubox.onhost.gateway import server_keys
from gpubox.onhost.runtime.errors import Failure
from gpubox.remote.calls import call
from gpubox.report.events import Progressed, Result
from gpubox.runner.target import Target
from gpubox.settings.document import plain
from gpubox.settings.draft import name_of_second
from gpubox.settings.layers import as_yaml, merge
from gpubox.settings.secrets import SECRET_SECTION, without_secrets
from gpubox.steps.git import Clone
from gpubox.steps.model import HubModel


def collect(target: Target) -> None:
    target.observe()
    if not target.service_facts["launch"]["command"]:
        message = f"{target.host.instance}.service is not installed, so there is nothing to export"
        raise Failure(message, "{inv} provision")
    left_out: list[str] = []
    entry = settings_of(target, left_out)
    if target.service_facts["auth"] == "engine":
        read_keys = call(server_keys.hashes_of_engine, target.service.server)
        entry.setdefault("gateway", {})["keys"] = target.session.ask(read_keys) or target.session.as_root(read_keys)
    target.result.data["entry"] = entry
    for text in warnings(target, entry, left_out):
        target.warn(text)


def settings_of(target: Target, left_out: list[str]) -> dict[str, Any]:
    """Return the settings as they were given, overlaid with what the host really has.

    They have no secret. The keys that had one are added to `left_out`.
    """
    facts = target.service_facts
    entry = plain(target.entry.given)
    entry.pop(SECRET_SECTION, None)
    if facts["alerts"]["present"]:
        left_out.append("alerts.command")
    without_secrets(entry, left_out)  # only to name them, since the host keeps some of them nowhere
    entry = with_program(target, with_steps(target, entry))
    model_path = target.service.engine.model_in(facts["launch"]["command"])
    if served := model_of(target, entry.get("model", {}), model_path):
        entry["model"] = served
    return dict(without_secrets(entry, left_out))


def with_steps(target: Target, entry: dict[str, Any]) -> dict[str, Any]:
    """Overlay what each step sees on the host."""
    for step in target.steps:
        seen = step.export(target.facts[step.name])
        entry = merge(entry, seen)
        if "gateway" in seen:
            entry["gateway"] |= seen["gateway"]  # so that a revoked key is left out
        if "serve" in seen:
            entry["serve"]["environment"] = seen["serve"]["environment"]
    entry["serve"] = {key: value for key, value in entry["serve"].items() if value not in ([], {}) or key == "devices"}
    return entry


def with_program(target: Target, entry: dict[str, Any]) -> dict[str, Any]:
    """Name the archives or the commit that the running program came from."""
    facts = target.service_facts
    clone = clone_step(target)
    entry.get("build", {}).pop("archives", None)
    stamp = target.host.stamp(target.service.engine.runs.name)
    if archives := target.session.ask(call(prebuilt.origin, stamp, facts["launch"]["command"][0])):
        entry.pop(clone, None)
        return merge(entry, {"build": {"archives": archives}})
    if clone and facts["release"] and facts["release"]["commit"]:
        entry[clone]["ref"] = facts["release"]["commit"]
        workdir = PurePosixPath(facts["release"]["workdir"])
        if not facts["release"]["by_hand"] and str(workdir) != target.service.engine.workdir:
            entry[clone]["dir"] = target.service.engine.path_setting(workdir)
    return entry


def clone_step(target: Target) -> str:
    return next((step.name for step in target.steps if isinstance(step, Clone)), "")


def warnings(target: Target, entry: dict[str, Any], left_out: list[str]) -> Iterator[str]:
    auth = target.service_facts["auth"]
    clone = clone_step(target)
    if clone and target.facts[clone]["edits"]:
        yield "the clone has local edits, which an inventory cannot hold"
    if auth == "left open":
        yield "the server is open, and a box that is built from this will need a key"
    if auth == "engine" and not entry["gateway"]["keys"]:
        yield "the server's API key cannot be found"
    if left_out:
        yield f"a secret is left out of {', '.join(dict.fromkeys(left_out))}; for a new box, put it back by hand"


def model_of(target: Target, written: dict[str, Any], path: str) -> dict[str, Any]:
    step = next((step for step in target.steps if isinstance(step, HubModel)), None)
    if not step:
        return written
    target.emit(Progressed(step.name, {"label": "reading its hash", "done": 0, "total": 0, "unit": ""}))
    seen = target.session.ask(call(model.describe, target.host.stamp(step.name), path))
    exported = step.exported(written, seen)
    if "path" in exported:
        target.warn(f"{path} is not from a hub, so copy it to the new box yourself")
    elif "repo" not in seen and seen.get("sha256") != step.settings.sha256:
        target.warn(f"where {path} came from is unknown; check model.repo and model.revision")
    return exported


def inventory(results: Sequence[Result], groups: Mapping[str, Collection[str]]) -> str:
    """Return the text of an inventory with these entries, in the groups that their hosts are in."""
    exported = [result for result in results if "entry" in result.data]
    hosts = {entry_name(result): result.data["entry"] for result in exported}
    members = {group: [name for name in names if name in hosts] for group, names in groups.items()}
    kept_groups = {group: {"hosts": names} for group, names in members.items() if names}
    if not hosts:
        return ""
    return as_yaml({"hosts": hosts, "groups": kept_groups} if kept_groups else {"hosts": hosts})


def entry_name(result: Result) -> str:
    return name_of_second(result.host, result.instance) if result.instance else result.host
