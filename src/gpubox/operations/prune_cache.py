"""Removing from the controller's cache what no entry needs."""

import re
from collections.abc import Sequence
from pathlib import Path

from gpubox.delivery import cache
from gpubox.onhost.net import hub
from gpubox.onhost.net.part import Item
from gpubox.onhost.runtime import files
from gpubox.onhost.storage.usage import Usage
from gpubox.operations.disk import list_and_confirm, outcome
from gpubox.recipe import Recipe
from gpubox.report.events import Emit, Note
from gpubox.runner.assemble import from_settings
from gpubox.runner.options import Confirm
from gpubox.settings.inventory import Entry
from gpubox.settings.secrets import Secrets

HASH = r"[0-9a-f]{40}|[0-9a-f]{64}"
SUFFIX = r"\.json|\.[0-9a-f]{12}\.part(\.json)?|\.aside-[\d-]+"  # a file's record, a partial download, a damaged copy
LOOKUP = r"requests/[0-9a-f]{12}\.json"  # what a revision, ref or URL resolved to
OURS = rf"files/({HASH})({SUFFIX})?|{LOOKUP}"


class NeededFiles:
    """It stands in for the cache, and only notes what the steps ask of that."""

    def __init__(self) -> None:
        self.names: set[str] = set()  # of files and of lookups, up to the first dot

    def includes(self, path: Path) -> bool:
        return path.name.partition(".")[0] in self.names and ".aside-" not in path.name

    def file(self, urls: list[str], sha256: str, hash_setting: str) -> None:
        self.names.add(sha256)

    def model(self, wanted: hub.Wanted) -> hub.Manifest:
        record = cache.record_of(hub.identity(wanted))
        pinned = hub.pinned(wanted)
        items = [*files.load(record).get("files", []), *(pinned["files"] if pinned else [])]
        self.names.update([record.stem, *(item["hash"] for item in items)])
        return {"commit": "", "files": items, "versions": {}}

    def wheels(self, wheels: list[Item], index: str) -> None:
        self.names.update(wheel["hash"] for wheel in wheels)

    def commit(self, urls: list[str], ref: str) -> str:
        """Note the lookups of this ref, and of any commit that it abbreviates."""
        for record in cache.folder().glob("requests/*.json"):
            known = files.load(record)
            is_this_ref = record == cache.record_of(urls[-1], ref)
            is_this_commit = "sha256" in known and known["commit"].startswith(ref)
            if is_this_ref or is_this_commit:
                self.names.update([record.stem, known.get("sha256", "")])
        return ""


def unneeded(entries: Sequence[Entry[Recipe]], secrets: Secrets) -> list[Usage]:
    needs = NeededFiles()
    top = cache.folder()
    for entry in entries:
        host, steps = from_settings(entry, secrets)
        for step in steps:
            step.fetch(needs, host)
    for record in top.glob("requests/*.json"):
        # "carried" lists packages and programs that were fetched for a host. Only that host knows if it needs them.
        if items := files.load(record).get("carried"):
            needs.names.update([record.stem, *(item["hash"] for item in items)])
    ours = [path for path in sorted(top.glob("*/*")) if re.fullmatch(OURS, path.relative_to(top).as_posix())]
    to_remove = [path for path in ours if not needs.includes(path)]
    return [{"path": str(path), "size": files.size(path), "needed_by": []} for path in to_remove]


def prune(
    entries: Sequence[Entry[Recipe]], secrets: Secrets, emit: Emit, confirm: Confirm, dry_run: bool
) -> list[Usage]:
    to_remove = unneeded(entries, secrets)
    if list_and_confirm(to_remove, "the cache", emit, confirm, dry_run):
        with cache.lock():
            for each in to_remove:
                Path(each["path"]).unlink(missing_ok=True)
    emit(Note(outcome(to_remove, dry_run)))
    return to_remove
