"""Asking systemd for a unit's state, and telling it what to do."""

from __future__ import annotations

import glob
import re
from typing import NamedTuple

from ..runtime import commands

SYSTEM = "/etc/systemd/system"
PROPERTIES = """ActiveState SubState InvocationID Result FragmentPath MainPID NRestarts ExecMainStatus
InactiveExitTimestampMonotonic ActiveExitTimestampMonotonic ExecMainExitTimestampMonotonic""".split()


class State(NamedTuple):
    active: str
    detail: str
    enabled: bool
    pid: int
    invocation: str
    restarts: int
    result: str
    status: int
    since: int  # when the latest start began, in microseconds of the monotonic clock
    left: int  # when the unit last ceased to be active
    exited: int  # when its process did
    fragment: str  # the file that systemd has loaded

    @property
    def running(self) -> bool:
        return self.active == "active" and bool(self.pid)

    @property
    def was_stopped(self) -> bool:
        """Whether somebody stopped it. Then it ceased to be active before its process exited."""
        return self.active in ("inactive", "failed") and self.since < self.left < self.exited

    @property
    def died(self) -> bool:
        if self.detail.startswith("auto-restart"):
            return True
        has_exited = self.active == "inactive" and self.result == "success" and self.exited > 0
        return (self.active == "failed" or has_exited) and not self.was_stopped


def state(name: str) -> State:
    result = commands.run("systemctl", "show", f"--property={','.join(PROPERTIES)}", f"{name}.service")
    shown = dict.fromkeys(PROPERTIES, "")
    if not result.code:
        shown.update(re.findall(r"(?m)^(\w+)=(.*)", result.text))
    return State(
        active=shown["ActiveState"],
        detail=shown["SubState"],
        enabled=any(glob.glob(f"{SYSTEM}/*.target.{kind}/{name}.service") for kind in ("wants", "requires")),
        pid=int(shown["MainPID"] or 0),
        invocation=shown["InvocationID"],
        restarts=int(shown["NRestarts"] or 0),
        result=shown["Result"],
        status=int(shown["ExecMainStatus"] or 0),
        since=int(shown["InactiveExitTimestampMonotonic"] or 0),
        left=int(shown["ActiveExitTimestampMonotonic"] or 0),
        exited=int(shown["ExecMainExitTimestampMonotonic"] or 0),
        fragment=shown["FragmentPath"],
    )


def systemctl(*args: str) -> None:
    commands.check_output("systemctl", *args)


def enable(name: str) -> None:
    """Have a service start at boot."""
    if not state(name).enabled:
        systemctl("enable", f"{name}.service")


def start_timer(timer: str) -> None:
    """Start a timer, now and at boot. Enabling it makes systemd read all unit files again."""
    systemctl("enable", "--now", timer)


def restart(name: str, unless_stopped: bool = False) -> None:
    verb = ["try-restart", "--job-mode=fail"] if unless_stopped else ["restart"]
    commands.run("systemctl", "reset-failed", f"{name}.service")  # starts by hand count against the limit too
    commands.run("systemctl", *verb, f"{name}.service", seconds=300)  # a failure shows in the unit's state
