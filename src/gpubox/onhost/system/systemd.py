"""What systemd says of a unit now, and telling it what to do."""

from __future__ import annotations

import glob
from typing import NamedTuple

from ..runtime import commands

SYSTEM = "/etc/systemd/system"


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
        """A unit that is told to stop ceases to be active first, and its process exits afterwards."""
        return self.active in ("inactive", "failed") and self.since < self.left < self.exited

    @property
    def died(self) -> bool:
        exited_well = self.active == "inactive" and self.result == "success" and self.exited > 0
        return self.detail.startswith("auto-restart") or (
            (self.active == "failed" or exited_well) and not self.was_stopped
        )


def state(name: str) -> State:
    texts = ["ActiveState", "SubState", "InvocationID", "Result", "FragmentPath"]
    numbers = ["MainPID", "NRestarts", "ExecMainStatus"]
    numbers += [f"{event}TimestampMonotonic" for event in ("InactiveExit", "ActiveExit", "ExecMainExit")]
    result = commands.run("systemctl", "show", f"--property={','.join(texts + numbers)}", f"{name}.service")
    shown = dict(line.split("=", 1) for line in result.lines if "=" in line and not result.code)
    active, detail, invocation, outcome, fragment = (shown.get(key, "") for key in texts)
    pid, restarts, status, since, left, exited = (int(shown.get(key) or 0) for key in numbers)
    enabled = any(glob.glob(f"{SYSTEM}/*.target.{kind}/{name}.service") for kind in ("wants", "requires"))
    return State(active, detail, enabled, pid, invocation, restarts, outcome, status, since, left, exited, fragment)


def systemctl(*args: str) -> None:
    commands.check_output("systemctl", *args)


def restart(name: str, unless_stopped: bool = False) -> None:
    verb = ["try-restart", "--job-mode=fail"] if unless_stopped else ["restart"]
    commands.run("systemctl", "reset-failed", f"{name}.service")  # starts by hand count against the limit too
    commands.run("systemctl", *verb, f"{name}.service", seconds=300)  # a failure shows in the unit's state
