"""A file that a recipe's `File` step wants on the host, with its text, mode and owner."""

from __future__ import annotations

import os
import stat
from pathlib import Path
from typing import TypedDict

from ..runtime import commands, files, posix
from ..runtime.backups import keep_copy
from ..runtime.errors import Failure


class Wanted(TypedDict):
    path: str
    text: str
    mode: int
    owner: str  # USER or USER:GROUP


def ids(owner: str) -> tuple[int, int] | None:
    user, _, group = owner.partition(":")
    try:
        account = posix.user(user)
        return account.pw_uid, posix.group_id(group) if group else account.pw_gid
    except KeyError:
        return None


def differences(stamp: str, wanted: Wanted) -> list[str]:
    """Name what is not as wanted. What this user cannot look at is taken to be as gpubox wrote it."""
    path = wanted["path"]
    record = files.load(stamp)
    try:
        about = os.stat(path)
    except PermissionError:
        return [] if record.get("wanted") == files.digest(wanted) else ["text"]
    except OSError:
        return ["text"]
    if stat.S_ISREG(about.st_mode) and os.access(path, os.R_OK):
        has_text = Path(path).read_bytes() == wanted["text"].encode()
    else:
        has_text = record.get("signature") == files.signature(path) and record["text"] == files.digest(wanted["text"])
    same = {
        "text": has_text,
        "mode": stat.S_IMODE(about.st_mode) == wanted["mode"],
        "owner": (about.st_uid, about.st_gid) == ids(wanted["owner"]),
    }
    return [name for name, is_same in same.items() if not is_same]


def ensure(state_folder: str, stamp: str, wanted: Wanted) -> None:
    path = Path(wanted["path"])
    data = wanted["text"].encode()
    owner = ids(wanted["owner"])
    if not owner:
        raise Failure(f"the host has no {wanted['owner']} to own {path}", "make that user or group in an earlier step")
    if path.exists() and not path.is_file():
        raise Failure(f"{path} is there, and is not a plain file", "move it away, or give the step another path")
    is_as_last_written = files.load(stamp).get("signature") == files.signature(path)
    if path.exists() and path.read_bytes() != data and not is_as_last_written:
        keep_copy(state_folder, str(path))
    as_owner = ["setpriv", f"--reuid={owner[0]}", f"--regid={owner[1]}", "--clear-groups"]
    commands.run(*as_owner, "mkdir", "-p", "--", str(path.parent))  # where the owner may not, root makes the folder
    files.write(path, data, wanted["mode"], owner=owner)
    record = {"wanted": files.digest(wanted), "text": files.digest(wanted["text"]), "signature": files.signature(path)}
    files.store(stamp, record)
