"""When a new commit does not build or does not serve, the clone and its programs go back to how they were.

Otherwise a clone that "stays put" would stay on the bad commit, and fail every later run.
"""

from __future__ import annotations

import os
import time
from pathlib import Path

from ..runtime import commands, files, ownership
from ..runtime.meter import meter

RECORD = "way-back.json"


def mark(stamps: str, clone: str, commit: str, built: list[str]) -> None:
    """Remember this state, unless an earlier one still waits for a successor to prove itself."""
    record = f"{stamps}/{RECORD}"
    if files.load(record) or not all(map(os.path.exists, built)):
        return
    watched = [*built, f"{stamps}/source.json", f"{stamps}/build.json"]
    for path in watched:
        previous = Path(f"{path}.previous")
        if path in built and previous.exists() and not previous.samefile(path):  # it may be a person's own copy
            previous.rename(kept := files.aside(previous))
            meter.note(f"{previous} was in the way, and is kept as {kept}")
        files.remove(previous)
        if os.path.exists(path):
            os.link(path, previous)  # the linker makes a new file, so a link keeps the old one
    files.store(record, {"clone": clone, "commit": commit, "files": watched})


def settle(stamps: str, go_back: bool) -> None:
    """Go back to the marked state, or forget it. It acts as the owner of the stamps, never as root."""
    if not (record := files.load(f"{stamps}/{RECORD}")):
        return
    os.utime(f"{stamps}/{RECORD}")
    began = os.stat(f"{stamps}/{RECORD}").st_mtime_ns
    owner = os.stat(stamps)
    as_owner = [] if os.getuid() else ["setpriv", f"--reuid={owner.st_uid}", f"--regid={owner.st_gid}", "--init-groups"]
    git = [*as_owner, "env", "-u", "HOME", "git", "-C", record["clone"]]
    # A person who has committed since our fetch has made the clone their own.
    ours = files.load(f"{stamps}/source.json").get(record["clone"], {}).get("commit")
    go_back = go_back and commands.run(*git, "rev-parse", "HEAD").text == ours
    go_back = go_back and not commands.run(*git, "checkout", "--quiet", "--detach", record["commit"]).code
    for path in record["files"]:
        if go_back:
            commands.run(*as_owner, "rm", "-f", "--", path)
            commands.run(*as_owner, "ln", "--", f"{path}.previous", path)
        commands.run(*as_owner, "rm", "-f", "--", f"{path}.previous")
    ownership.note_span(stamps, ownership.Span(record["clone"], began, time.time_ns()))
    files.remove(f"{stamps}/{RECORD}")
    if go_back:
        meter.note(f"the clone and its programs are back at {record['commit'][:12]}")
