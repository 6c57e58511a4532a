"""One run changes a host at a time. The lock is held by the run's agent, so it ends with the link."""

from __future__ import annotations

import contextlib
import os
import signal
import time

from . import files, posix
from .agent import SILENCE
from .errors import LOCKED, Failure

LOCK = f"{files.VOLATILE}/lock"
HOLDER = f"{files.VOLATILE}/holder.json"
_held: list[int] = []


def acquire(run: str, holder: str) -> None:
    """Take the host's lock.

    If its holder's controller still pings, fail and name it. If that has gone silent, wait for its agent to end.
    """

    os.makedirs(files.VOLATILE, exist_ok=True)
    lock = os.open(LOCK, os.O_RDWR | os.O_CREAT, 0o600)
    last_ping = os.fstat(lock).st_mtime_ns
    deadline = time.monotonic() + 3 * SILENCE
    while not posix.try_lock(lock):
        other = files.load(HOLDER)
        if other.get("run") == run:  # this run's own agent, from a connection that was lost
            with contextlib.suppress(ProcessLookupError):
                os.kill(other["pid"], signal.SIGKILL)
        elif os.fstat(lock).st_mtime_ns != last_ping or time.monotonic() > deadline:
            message = f"another run holds this host: {other.get('holder')}, since {other.get('since')}"
            raise Failure(message, "wait for it to end; its lock ends with it", code=LOCKED)
        time.sleep(0.1)
    files.store(HOLDER, {"run": run, "holder": holder, "pid": os.getpid(), "since": time.strftime("%F %T")})
    _held.append(lock)


def renew() -> None:
    """Touch the lock, to show that its holder's controller is still there."""
    for lock in _held:
        os.utime(lock)
