"""The service as it is: its unit, its release and its process. Changing it is the cutover's work."""

from __future__ import annotations

import os
import re
import time
from typing import TypedDict

from . import files, logs, processes, releases, units
from .releases import Release
from .server import Server, live


class Facts(TypedDict):
    unit: str  # its text, with any key masked
    argv: list[str]  # its effective command line, without the key
    environment: dict[str, str]  # set in the unit file itself
    keyed: bool
    release: Release | None  # None when the unit is absent, or a person's
    intact: bool  # the release's program is there
    rejected: list[str]
    stale_files: list[str]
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


def inspect(server: Server, support: dict[str, str], ports: list[int], key: str) -> Facts:
    name = server["unit"]
    unit, state = units.on_disk(name), units.state(name)
    release, running_key = releases.installed(server, unit), live(server, state).key
    environment = units.environment(unit.text)
    environment.pop(releases.VARIABLE, None)
    return {
        "unit": re.sub(units.KEY_FLAG, " --api-key ${GPUBOX_API_KEY}", unit.text),
        "argv": units.without_key(unit.argv),
        "environment": environment,
        "keyed": bool(units.option(unit.argv, "--api-key")),
        "release": release,
        "intact": bool(release and os.path.exists(release["binary"] or "/")),
        "rejected": releases.history(server)["rejected"],
        "stale_files": [path for path, text in support.items() if files.read(path) != text],
        "enabled": state.enabled,
        "state": f"{state.active} ({state.detail})",
        "restarts": state.restarts,
        "on_trial": os.path.exists(units.trial_path(name)),
        "strangers": [(port, owner) for port in ports if (owner := processes.port_owner(port, name)) not in ("", name)],
        "process": units.without_key(processes.argv(state.pid)) if state.running else [],
        "executable": os.path.realpath(f"/proc/{state.pid}/exe")
        if os.access(f"/proc/{state.pid}/exe", os.R_OK)
        else "",
        "uptime": time.time() - processes.started(state.pid),
        "launched": releases.launched(server, state) if state.running else None,
        "key_matches": not key or key == running_key,
        "process_keyed": bool(running_key),
        "dying": logs.dying_line(server) if state.running else "",
    }
