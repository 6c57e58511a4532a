"""The service as it is: its unit, its release and its process. Changing it is the cutover's work."""

from __future__ import annotations

import os
import time
from typing import TypedDict

from ..runtime import files
from ..system import processes, units
from . import keys, logs, releases
from .releases import Release
from .server import Server, command_of, key_file, live, watchdog_files


class Facts(TypedDict):
    unit: str  # its text, with any key masked
    unreadable: bool
    argv: list[str]  # its effective command line, without the key
    environment: dict[str, str]  # set in the unit file itself
    keyed: bool
    release: Release | None  # None when the unit is absent, or a person's
    intact: bool  # the release's program is there
    rejected: list[str]
    support: dict[str, str]  # the text of the other files that are written for it
    missing_files: list[str]
    enabled: bool
    state: str
    restarts: int
    on_trial: bool
    strangers: list[tuple[int, str]]  # who else holds a wanted port
    process: list[str]  # the running command line without the key, [] when nothing runs
    executable: str
    uptime: float
    launched: Release | None
    key_matches: bool
    process_keyed: bool
    dying: str


def inspect(server: Server, support: list[str], ports: list[int], key: str) -> Facts:
    name = server["unit"]
    unit, state = units.on_disk(name), units.state(name)
    release, running_key = releases.installed(server, unit), live(server, state).key
    hidden = {units.RELEASE, *keys.in_environment(unit)}
    watchdog = [f"{units.SYSTEM}/timers.target.wants/{name}-watch.timer", *watchdog_files(server)]
    needed = [*(watchdog if server["dying"] else ()), *([key_file(server)] if release and keys.is_wanted(unit) else ())]
    executable = f"/proc/{state.pid}/exe"
    return {
        "unit": keys.masked(unit),
        "unreadable": os.path.exists(unit.path) and not os.access(unit.path, os.R_OK),
        "argv": units.without_key(unit.argv),
        "environment": {key: value for key, value in units.environment(unit.text).items() if key not in hidden},
        "keyed": keys.is_wanted(unit),
        "release": release,
        "intact": bool(release and os.path.exists(release["binary"] or "/")),
        "rejected": releases.history(server)["rejected"],
        "support": {path: files.read(path) for path in support},
        "missing_files": [path for path in needed if not os.path.exists(path)],
        "enabled": state.enabled,
        "state": f"{state.active} ({state.detail})",
        "restarts": state.restarts,
        "on_trial": os.path.exists(units.trial_path(name)),
        "strangers": [(port, owner) for port in ports if (owner := processes.port_owner(port, name)) not in ("", name)],
        "process": units.without_key(command_of(server, state.pid)) if state.running else [],
        "executable": os.path.realpath(executable) if os.access(executable, os.R_OK) else "",
        "uptime": time.time() - processes.started(state.pid),
        "launched": releases.launched(server, state) if state.running else None,
        "key_matches": not key or key == running_key,
        "process_keyed": bool(running_key),
        "dying": logs.dying_line(server) if state.running else "",
    }
