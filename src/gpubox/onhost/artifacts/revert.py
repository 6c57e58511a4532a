"""When a new commit does not build or does not serve, the clone and its programs go back to how they were.

Otherwise a clone with no source.ref would stay on the bad commit, and fail every later run.
"""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import TypedDict, cast

from .. import migrate
from ..runtime import commands, files, ownership
from ..runtime.meter import meter

RECORD = "way-back.json"


class Checkpoint(TypedDict):
    clone: str
    commit: str
    stamp: str  # of the step that fetches into the clone
    files: list[str]  # programs and stamps, each with a hard link beside it as NAME.previous


def load(stamps: str) -> Checkpoint | None:
    record = files.load(f"{stamps}/{RECORD}")
    return cast(Checkpoint, migrate.checkpoint(record, stamps)) if record else None


def save_checkpoint(stamp: str, clone: str, commit: str, programs: list[str]) -> None:
    """Remember this commit and its programs, unless an earlier checkpoint is still waiting for a good commit."""
    stamps = os.path.dirname(stamp)
    if load(stamps) or not all(map(os.path.exists, programs)):
        return
    for program in programs:
        previous = Path(f"{program}.previous")
        if previous.exists() and not previous.samefile(program):  # it may be the user's own copy
            kept = files.set_aside(previous)
            meter.note(f"{previous} was in the way, and is kept as {kept}")
    checkpoint = Checkpoint(clone=clone, commit=commit, stamp=stamp, files=[*programs, stamp])
    for path in checkpoint["files"]:
        link_previous(path)
    files.store(f"{stamps}/{RECORD}", checkpoint)


def include(stamp: str, clone: str) -> None:
    """Add a stamp to this clone's checkpoint, if it has one. Call this before the stamp changes."""
    stamps = os.path.dirname(stamp)
    checkpoint = load(stamps)
    if checkpoint and checkpoint["clone"] == clone and stamp not in checkpoint["files"]:
        link_previous(stamp)
        files.store(f"{stamps}/{RECORD}", {**checkpoint, "files": [*checkpoint["files"], stamp]})


def link_previous(path: str) -> None:
    """Keep the file's content by a hard link. That works since the linker and `files.write` make a new file."""
    files.remove(f"{path}.previous")
    if os.path.exists(path):
        os.link(path, f"{path}.previous")


def go_back(stamps: str) -> None:
    """Put the checkpoint's commit and files back, if there is a checkpoint."""
    end_checkpoint(stamps, restore=True)


def forget(stamps: str) -> None:
    end_checkpoint(stamps, restore=False)


def end_checkpoint(stamps: str, restore: bool) -> None:
    checkpoint = load(stamps)
    if not checkpoint:
        return
    record = f"{stamps}/{RECORD}"
    os.utime(record)
    began = files.mtime_ns(record)  # by the clock that files are stamped with
    as_owner = owner_prefix(stamps)
    is_restored = restore and check_out(checkpoint, as_owner)
    for path in checkpoint["files"]:
        if is_restored:
            commands.run(*as_owner, "rm", "-f", "--", path)
            commands.run(*as_owner, "ln", "--", f"{path}.previous", path)
        commands.run(*as_owner, "rm", "-f", "--", f"{path}.previous")
    ownership.note_span(stamps, ownership.Span(checkpoint["clone"], began, time.time_ns()))
    files.remove(record)
    if is_restored:
        meter.note(f"the clone and its programs are back at {checkpoint['commit'][:12]}")


def owner_prefix(stamps: str) -> list[str]:
    """Return what runs a command as the owner of the stamps. Root must not act on paths that the owner can choose."""
    if os.getuid() != 0:
        return []
    owner = os.stat(stamps)
    return ["setpriv", f"--reuid={owner.st_uid}", f"--regid={owner.st_gid}", "--init-groups"]


def check_out(checkpoint: Checkpoint, as_owner: list[str]) -> bool:
    """Move the clone back, unless the user has committed in it since the fetch."""
    git = [*as_owner, "env", "-u", "HOME", "git", "-C", checkpoint["clone"]]
    fetched = files.load(checkpoint["stamp"]).get(checkpoint["clone"], {}).get("commit")
    if commands.run(*git, "rev-parse", "HEAD").text != fetched:
        return False
    return commands.run(*git, "checkout", "--quiet", "--detach", checkpoint["commit"]).code == 0
