"""`disk` and `prune`: each thing with its size and what still needs it, and removing the rest."""

from __future__ import annotations

import glob
import os
from typing import Iterator, TypedDict

from .. import ARCHIVE
from ..runtime import files, jobs
from ..runtime.agent import CODE
from ..runtime.errors import LOCKED, Failure
from ..server.instances import holds_any
from ..server.spec import Server
from . import items
from .items import Item


class Usage(TypedDict):
    path: str
    size: int
    needed_by: list[str]  # or what else keeps it. With none, it can be pruned


def size_of(path: str) -> int:
    """Return the bytes of a file or a folder. A file that has several names counts once."""
    names = filter(os.path.lexists, files.under(path) if os.path.isdir(path) else [path])
    return sum({(about.st_dev, about.st_ino): about.st_size for about in map(os.lstat, names)}.values())


def of_state() -> Iterator[Usage]:
    for state in jobs.states():
        yield {"path": str(state), "size": size_of(str(state)), "needed_by": [f"{state.name}'s releases and records"]}
    if os.path.exists(files.GATEWAY):
        yield {"path": files.GATEWAY, "size": size_of(files.GATEWAY), "needed_by": ["the gateway"]}
    for path in glob.glob(f"{CODE}/{'[0-9a-f]' * 12}.pyz"):
        yield {"path": path, "size": size_of(path), "needed_by": ["this gpubox"] if path == ARCHIVE else []}


def of_item(item: Item) -> Usage:
    needed_by = list(dict.fromkeys(claim.who for claim in item.claims))
    if not item.makers:
        needed_by.append("you: gpubox is not known to have made it")
    elif not needed_by and (work := item.user_changes()):
        needed_by.append(f"you: it holds {work}")
    return {"path": item.path, "size": size_of(item.path), "needed_by": needed_by}


def disk_usage(server: Server, named: dict[str, str], settings: list[str]) -> list[Usage]:
    """Return the rows, largest first. No row is inside another."""
    found = {item.path: item for item in items.all_items(server, named, settings)}
    ours = items.outermost(path for path, item in found.items() if item.makers)
    theirs = items.outermost(path for path in found if not (items.is_under(path, ours) or holds_any(path, ours)))
    rows = [*of_state(), *(of_item(found[path]) for path in (*ours, *theirs))]
    return sorted(rows, key=lambda row: (-row["size"], row["path"]))


def require_idle() -> None:
    """Refuse while a job runs, since what it is making is in no release yet."""
    for state in jobs.states():
        running = [name for name, job in jobs.reports(state.name).items() if job["running"]]
        if running:
            message = f"{state.name}'s job {running[0]} is running, so nothing is removed"
            raise Failure(message, "wait for it, or end it: {inv} cancel", code=LOCKED)


def prune(server: Server, named: dict[str, str], settings: list[str], agreed: list[str]) -> list[Usage]:
    """Remove those of the agreed paths that are still unneeded. This is no job, so that it works on a full disk."""
    require_idle()
    to_remove = [row for row in disk_usage(server, named, settings) if row["path"] in agreed and not row["needed_by"]]
    for path in items.with_records(row["path"] for row in to_remove):
        files.remove(path)
    return to_remove
