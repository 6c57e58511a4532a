"""Repairing what a power cut leaves in a clone and its build."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from ..runtime import commands, files
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.meter import meter
from . import program
from .in_use import InUse


def restore_sources(clone: str) -> bool:
    """Put back the files that are gone, empty or cut short. The user may have cut one, so what is left is kept."""
    changed = commands.run("git", "-C", clone, "diff", "--name-only", "--no-renames", "-z", "HEAD")
    restored = False
    for name in filter(None, changed.text.split("\0") if not changed.code else ()):
        path = Path(clone, name)
        whole = subprocess.run(["git", "-C", clone, "show", f"HEAD:{name}"], capture_output=True).stdout
        if whole and not path.is_dir() and files.is_remnant(path, whole):
            if files.read(path).strip("\0"):
                kept = files.set_aside(path)
                meter.note(f"what was left of {name} is kept as {kept}")
            commands.check_output("git", "-C", clone, "checkout", "--quiet", "HEAD", "--", f":(literal){name}")
            meter.note(f"{path} was missing or cut short, and is put back")
            restored = True
    return restored


def remove_cut_objects(build: str) -> bool:
    """Remove object files that were cut short. Ninja goes by their times, and would never make them again."""
    cut = [path for path in Path(build).rglob("*.o") if not program.is_whole(path)]
    for path in cut:
        os.unlink(path)
        meter.note(f"{path} was cut short, and is made again")
    return bool(cut)


def is_damaged(path: str, commit: str) -> bool:
    """Whether the folder holds something that git cannot read, or could not fetch into."""
    if not (os.path.isdir(path) and os.listdir(path)):
        return False
    return not commit or "missing" in commands.run("git", "-C", path, "fsck", "--connectivity-only", seconds=600).text


def replace_git_folder(clone: Path, fresh: Path) -> None:
    """Take only .git from a fresh clone of the same commit, so that the user's edits and the build stay."""
    kept = files.aside_name(clone)
    kept.mkdir()
    if os.path.lexists(clone / ".git"):
        (clone / ".git").rename(kept / ".git")
    (fresh / ".git").rename(clone / ".git")
    commands.run("git", "-C", str(clone), "update-index", "-q", "--refresh")
    files.remove(fresh)
    meter.note(f"git could not read {clone}; its .git is new, its files are as they were, and the old is in {kept}")


def replace_clone(clone: Path, fresh: Path) -> None:
    if InUse().runs_from(clone):
        files.remove(fresh)
        message = f"git cannot read {clone}, and it cannot be set aside, since a server uses a file in it"
        raise Failure(message, "repair the clone, or set source.dir to another folder", code=NEEDS_PERSON)
    kept = files.set_aside(clone)
    fresh.rename(clone)
    meter.note(f"git could not read {clone}; it is cloned again, and kept with any edits of yours as {kept}")
