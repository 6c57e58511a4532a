"""Keeping gpubox's state from the host's other users.

Its folders are setgid, so each new file has the SSH user's group, and `files.write` gives other users no access.
"""

from __future__ import annotations

import os
import stat
from pathlib import Path

from . import files, posix
from .errors import NEEDS_PERSON, Failure

RECORDS = (".json", ".previous", ".cfg")


def is_private() -> bool:
    return os.path.isdir(files.STATE) and bool(os.stat(files.STATE).st_mode & stat.S_ISGID)


def make_private(login: str) -> None:
    """Give the state to the login's group, unless it has a group already. Programs stay open to whoever runs them."""
    if is_private():
        return
    group = posix.user(login).pw_gid
    os.makedirs(files.STATE, exist_ok=True)
    for folder, _, names in os.walk(files.STATE, topdown=False):
        for path in (Path(folder, name) for name in names if name.endswith(RECORDS)):
            if not path.is_symlink():
                os.chown(path, -1, group)
                path.chmod(path.stat().st_mode & ~stat.S_IRWXO)
        os.chown(folder, -1, group)
        os.chmod(folder, os.stat(folder).st_mode | stat.S_ISGID)


def require_readable() -> None:
    """Refuse a user who cannot read the records, to whom the host would look as if nothing were installed."""
    if not is_private() or os.geteuid() == 0:
        return
    group = os.stat(files.STATE).st_gid
    if group not in (os.getegid(), *os.getgroups()):
        message = f"only root and the group {posix.group_name(group)} can read {files.STATE}"
        fix = f"log in as one of those; or give it to a group of all the admins: sudo chgrp -R GROUP {files.STATE}"
        raise Failure(message, fix, code=NEEDS_PERSON)
