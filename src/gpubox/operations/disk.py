"""Showing what gpubox holds on a host or in the controller's cache, and pruning what nothing needs."""

import time
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from gpubox.onhost.artifacts.artifact import Artifact
from gpubox.onhost.net.part import part_name
from gpubox.onhost.runtime.files import size_text
from gpubox.onhost.storage import usage
from gpubox.onhost.storage.usage import Usage
from gpubox.operations.control import report_outcome
from gpubox.remote.calls import call
from gpubox.report.events import Emit, Note, Status, Table
from gpubox.runner.options import Confirm, require_consent
from gpubox.runner.target import Target


def named_paths(target: Target) -> dict[str, str]:
    """Return the step of each path that the settings lead to."""
    return {path: name for name, planned in target.plans.items() for path in planned.owns}


def of_settings(target: Target) -> tuple[dict[str, str], list[str]]:
    """Probe the host. Return `named_paths`, and the paths that the settings need even if no release uses them yet."""
    target.observe()
    model = target.service.engine.serves
    needed = []
    for name, planned in target.plans.items():
        if planned.artifact:
            needed += [*planned.paths, *partial_downloads(planned.artifact)]
        elif not (model and name == model.name):  # a model with no artifact has only its earlier copies as paths
            needed += planned.paths
    return named_paths(target), needed


def total(found: Sequence[Usage]) -> str:
    return size_text(sum(each["size"] for each in found))


def partial_downloads(artifact: Artifact) -> Iterator[str]:
    for name, file in artifact["files"].items():
        path = PurePosixPath(name)
        yield str(path.with_name(part_name(path.name, file.get("hash", ""))))


def show(target: Target) -> None:
    found = target.session.ask(call(usage.disk_usage, target.service.server, *of_settings(target)))
    target.result.data["disk"] = found
    rows = [[size_text(each["size"]), each["path"], ", ".join(each["needed_by"]) or "nothing"] for each in found]
    target.emit(Table([["SIZE", "PATH", "NEEDED BY"], *rows]))
    unneeded = [each for each in found if not each["needed_by"]]
    target.emit(Note(f"{total(found)} in all" + (f"; to free {total(unneeded)}: {{inv}} prune" if unneeded else "")))


def list_and_confirm(to_remove: Sequence[Usage], place: str, emit: Emit, confirm: Confirm, dry_run: bool) -> bool:
    """List them, and say whether to go on."""
    if to_remove:
        lines = [f"{size_text(each['size']):>9}  {each['path']}" for each in to_remove]
        emit(Note("nothing needs these:", lines=lines))
    if not to_remove or dry_run:
        return False
    require_consent(confirm, f"Remove them from {place}?", "nothing was removed")
    return True


def outcome(to_remove: Sequence[Usage], dry_run: bool) -> str:
    if not to_remove:
        return "all that is there is needed"
    return f"{'would free' if dry_run else 'freed'} {total(to_remove)}"


def prune(target: Target, confirm: Confirm, dry_run: bool) -> None:
    began = time.monotonic()
    server = target.service.server
    named, needed = of_settings(target)
    target.session.ask(call(usage.require_idle))
    found = target.session.ask(call(usage.disk_usage, server, named, needed))
    to_remove = [each for each in found if not each["needed_by"]]
    if list_and_confirm(to_remove, target.entry.name, target.emit, confirm, dry_run):
        target.session.lock()
        agreed = [each["path"] for each in to_remove]
        to_remove = target.session.as_root(call(usage.prune, server, named, needed, agreed))
    target.result.data["pruned"] = to_remove
    removal: Status = "pending" if dry_run else "changed"
    report_outcome(target, "prune", outcome(to_remove, dry_run), began, removal if to_remove else "ok")
