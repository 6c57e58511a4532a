"""Filling the controller's cache ahead of time."""

import filecmp
import functools
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from gpubox.delivery.cache import Cache, file_of, folder
from gpubox.onhost.net import hub
from gpubox.onhost.runtime import files
from gpubox.recipe import Recipe
from gpubox.report.console import Console
from gpubox.report.events import Emit, Note, Outcome, Result
from gpubox.runner.assemble import from_settings
from gpubox.runner.options import Options
from gpubox.runner.plan import choose, require_settings
from gpubox.settings.inventory import Entry
from gpubox.settings.secrets import Secrets
from gpubox.steps.model import HubModel


def fill(
    entries: Sequence[Entry[Recipe]],
    secrets: Secrets,
    console: Console,
    results: list[Result],
    force: bool,
    to: str,
    only: Sequence[str],
) -> None:
    refreshed: set[Path] | None = set() if force else None
    emit = functools.partial(console.show, "")
    for entry in entries:
        host, steps = from_settings(entry, secrets)
        result = Result(entry.name or "controller")
        results.append(result)
        chosen = choose([step for step in steps if step.downloads], Options(only), host.recipe)
        require_settings(steps, chosen)
        for step in chosen:
            began = time.monotonic()
            cache = Cache(host.network_options, step.name, emit, refreshed)
            before = contents()
            step.fetch(cache, host)
            if to and isinstance(step, HubModel):
                copy_model_to(cache.model(step.wanted(host)), Path(to).expanduser(), emit)
            seconds = round(time.monotonic() - began, 2)
            fresh = contents() - before
            result.steps.append(Outcome(step.name, "changed" if fresh else "ok", seconds, f"verified, in {folder()}"))
            emit(result.steps[-1])
        result.reached = True


def contents() -> set[tuple[int, ...]]:
    """Return the signatures of the cache's files."""
    return {tuple(files.signature(path) or ()) for path in folder().glob("files/*")}


def copy_model_to(manifest: hub.Manifest, top: Path, emit: Emit) -> None:
    for item in manifest["files"]:
        cached = file_of(item["hash"])
        path = top / item["path"]
        if path.is_file() and filecmp.cmp(cached, path, shallow=False):
            continue
        if path.exists():
            kept = files.set_aside(path)
            emit(Note(f"{path} was different; it is kept as {kept}"))
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.part")
        shutil.copyfile(cached, partial)
        partial.replace(path)
