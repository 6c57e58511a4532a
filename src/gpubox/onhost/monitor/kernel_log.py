"""This boot's kernel log, as far as it may bear on a server."""

from __future__ import annotations

import re

from ..runtime import commands
from ..server.logs import START
from ..system import systemd

# The journal has the whole boot, and the ring buffer perhaps only its end.
JOURNAL = "journalctl -k -b -q --no-pager -n100000 -o short-monotonic".split()
NOTABLE = r"(?i)nvrm|nvidia|error|corrupt|kill|lockdown|rejected|remount|EDAC|AER:|controller is down"
KEPT = 1000  # from each end


def read_whole() -> list[str] | None:
    for sudo in ([], ["sudo", "-n"]):  # -n asks for nothing
        journal = commands.run(*sudo, *JOURNAL)
        if journal.text and not journal.code:  # to a user who may not read them, it shows no lines
            return journal.lines
        ring = commands.run(*sudo, "dmesg")
        if not ring.code:
            return ring.lines
    return None


def read(unit: str) -> list[str] | None:
    """Return the notable lines, with a mark where the server last started. Return None if the log cannot be read."""
    log = read_whole()
    if log is None:
        return None
    lines = [line[:2000] for line in log if re.search(NOTABLE, line)]
    del lines[KEPT:-KEPT]
    started = systemd.state(unit).since / 1e6
    for number, line in enumerate(lines):
        timestamp = re.match(r"\[ *(\d+\.\d+)\]", line)
        if started and timestamp and float(timestamp[1]) >= started:
            return [*lines[:number], START, *lines[number:]]
    return [*lines, START]
