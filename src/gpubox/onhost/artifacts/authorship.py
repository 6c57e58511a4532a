"""Whether a folder that gpubox made still holds nothing of the user's."""

from __future__ import annotations

import os
import re
from typing import Iterator

from .. import migrate
from ..runtime import files, jobs, ownership
from ..runtime.ownership import Span
from . import cmake, git

BYTECODE = r".*/__pycache__/[^/]*\.pyc"  # Python makes it again whenever it runs
ASIDE = r"\.aside-[\d-]+"


def entries(folder: str) -> Iterator[str]:
    """Yield the folder's files and links, at any depth."""
    for top, folders, names in os.walk(folder):
        yield from (f"{top}/{name}" for name in names)
        yield from (f"{top}/{name}" for name in folders if os.path.islink(f"{top}/{name}"))


def all_spans() -> list[Span]:
    """Return when gpubox was writing in which folder, by real path."""
    spans = [span._replace(folder=os.path.realpath(span.folder)) for span in ownership.recorded_spans()]
    for state in jobs.states():
        spans += [Span("", start, end) for start, end in migrate.folder_job_spans(state.name)]
    return spans


def has_git_work(clone: str) -> bool:
    """Whether the clone has what gpubox's never do: a branch, an edit, a commit, or a file outside its builds."""
    builds = set(map(os.path.realpath, cmake.build_folders()))
    refs = git.run(clone, "for-each-ref", "--format=%(refname)")
    status = git.run(clone, "status", "--porcelain", "-z", "--ignored")
    changed = {os.path.normpath(f"{clone}/{entry[3:]}") for entry in status.text.split("\0") if entry}
    moves = set(re.findall(r"\t([\w-]+)", files.read(f"{clone}/.git/logs/HEAD")))
    has_refs = any(not ref.startswith("refs/gpubox/") for ref in refs.lines)
    return bool(refs.code or status.code or has_refs or changed - builds or moves - {"checkout", "reset"})


def user_changes(folder: str) -> str:
    """Say what the folder holds that gpubox did not write, or "" if there is nothing."""
    folder = os.path.realpath(folder)
    unchanged = set()
    if os.path.exists(f"{folder}/.git"):
        if has_git_work(folder):
            return "edits, commits or files of yours"
        listed = git.run(folder, "ls-files", "-v", "-z").text.split("\0")
        tracked = [entry[2:] for entry in listed if entry.startswith("H ")]  # not assume-unchanged or skip-worktree
        unchanged = {f"{folder}/{name}" for name in (*tracked, ".git/index")}
    known = all_spans()
    for path in entries(folder):
        if not (path in unchanged or re.fullmatch(BYTECODE, path) or was_written_in(known, path)):
            return f"edits or files of yours, such as {os.path.relpath(path, folder)}"
    return ""


def was_written_in(known: list[Span], path: str) -> bool:
    """Whether the file last changed in one of the spans. No `cp -p`, `mv` or `touch` can set its ctime back."""
    changed = os.lstat(path).st_ctime_ns
    first_name = re.sub(ASIDE, "", path)
    return any(span.start <= changed <= span.end and first_name.startswith(f"{span.folder}/") for span in known)
