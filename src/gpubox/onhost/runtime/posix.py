"""File locks and user accounts, which need modules that Windows lacks."""

from __future__ import annotations

import struct
import sys

if sys.platform != "win32":  # the controller imports this package too, for its types
    import fcntl
    import grp
    import pwd

FLOCK = "hhqqi"  # struct flock: type, whence, start, length, pid


def try_lock(descriptor: int) -> bool:
    """Take the file's lock if it is free. The lock ends when the descriptor is closed."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def wait_for_lock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_EX)


def lock_holder(path: str) -> int | None:
    """Return the pid that holds an fcntl lock on the file, which is the kind that apt takes."""
    query = struct.pack(FLOCK, fcntl.F_WRLCK, 0, 0, 0, 0)
    with open(path, "r+b") as file:
        kind, _, _, _, pid = struct.unpack(FLOCK, fcntl.fcntl(file, fcntl.F_GETLK, query))
    return None if kind == fcntl.F_UNLCK else int(pid)


def user(name: str) -> pwd.struct_passwd:
    return pwd.getpwnam(name)


def user_name(uid: int) -> str:
    return pwd.getpwuid(uid).pw_name


def group_id(name: str) -> int:
    return grp.getgrnam(name).gr_gid


def group_name(gid: int) -> str:
    return grp.getgrgid(gid).gr_name
