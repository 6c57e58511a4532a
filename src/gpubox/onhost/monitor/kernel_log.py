"""This boot's kernel log, as far as it may bear on a server."""

from __future__ import annotations

import re

from ..runtime import commands
from ..server.logs import START
from ..system import systemd

# The journal has the whole boot, and the ring buffer perhaps only its end.
JOURNAL = "journalctl -k -b -q --no-pager -n100000 -o short-monotonic".split()
TELLING = r"(?i)nvrm|nvidia|error|corrupt|kill|lockdown|rejected|remount|EDAC|AER:|controller is down"
KEPT = 1000  # from each end


def whole() -> list[str] | None:
    for sudo in ([], ["sudo", "-n"]):  # -n asks for nothing
        journal = commands.run(*sudo, *JOURNAL)
        if journal.text and not journal.code:  # to a user who may not read them, it shows no lines
            return journal.lines
        if not (ring := commands.run(*sudo, "dmesg")).code:
            return ring.lines
    return None


def read(unit: str) -> list[str] | None:
    """With a line where the server's latest start was, or at the end if it has had none. None if it is closed to us."""
    log = whole()
    if log is None:
        return None
    lines = [line[:2000] for line in log if re.search(TELLING, line)]
    del lines[KEPT:-KEPT]
    began = systemd.state(unit).since / 1e6 or float("inf")
    stamps = (re.match(r"\[ *(\d+\.\d+)\]", line) for line in lines)
    at = next((number for number, stamp in enumerate(stamps) if stamp and float(stamp[1]) >= began), len(lines))
    return [*lines[:at], START, *lines[at:]]
