"""Starting, stopping and removing the service."""

from __future__ import annotations

import contextlib
import os

from ..runtime import commands, files, stamps
from ..runtime.errors import Failure
from ..runtime.saved import keep_copy
from ..system import units
from . import api, key_store, releases, trial
from .cutover import require_gpus
from .server import Server, stop_stamp, watchdog_files


def control(server: Server, verb: str, gpu_check: list[str]) -> str:
    name = server["unit"]
    if not units.on_disk(name).text:
        raise Failure(f"{name}.service is not installed", "provision this host first")
    if verb in ("start", "restart"):
        if verb == "restart" or not units.state(name).running:
            require_gpus(gpu_check)
            trial.end(server)
            units.restart(name)
        api.prove(server)
        return "the server answers"
    units.systemctl(verb, f"{name}.service")
    if verb == "stop":  # even one that had died by itself is now meant to be down
        commands.ask("systemctl", "reset-failed", f"{name}.service")
        files.store(stop_stamp(server), {"exited": units.state(name).exited})
    return {"stop": "stopped", "enable": "starts at boot", "disable": "does not start at boot"}[verb]


def uninstall(server: Server, support: list[str], purge: list[str], shared: bool) -> str:
    """Remove the service and what was added for it, and then the paths that the user has agreed to."""
    name, unit = server["unit"], units.on_disk(server["unit"])
    for path in support:
        if path.endswith(".timer"):
            commands.ask("systemctl", "disable", "--now", os.path.basename(path))
    commands.ask("systemctl", "disable", "--now", f"{name}.service", seconds=300)
    release = releases.installed(server, unit)
    if unit.text and not (release and not release["by_hand"]):
        keep_copy(server["state"], unit.path)
    ours = [*watchdog_files(server), units.own_path(name)]
    if purge and shared:
        stamps.hand_over(server["state"])
    elif purge:
        files.remove(stamps.LEFT)
    for path in (*ours, *(path for path in support if "gpubox" in files.read(path)), *purge):
        files.remove(path)
    if purge:
        key_store.forget(server)
    trial.end(server)
    with contextlib.suppress(Failure):
        units.systemctl("reset-failed", f"{name}.service")
    return f"{name}.service is removed" + (", with its files" if purge else "; the model, source and releases are kept")
