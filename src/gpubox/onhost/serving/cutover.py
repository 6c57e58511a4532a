"""Changing a live server, as one job: try the new release, and keep it only once it has answered.

The unit on trial lives in /run, and /etc changes last, so a power cut at any moment boots a server that worked.
"""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from typing import TypedDict

from ..artifacts import revert
from ..runtime import commands, files
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.meter import meter
from ..system import units
from . import api, keys, releases
from .releases import Release
from .server import Server, key_file, live, trial_key_file, watchdog_files


class Change(TypedDict):
    release: Release
    origin: str  # the program to copy into it
    support: dict[str, str]  # other files, by path
    user: str
    workdir: str
    key: str | None  # None keeps the host's, and "" removes it
    restart: bool  # False when the running process is already right


def install(server: Server, change: Change, gpu_check: list[str]) -> None:
    release = change["release"]
    if overriding := units.on_disk(server["unit"]).overriding:
        message = f"{overriding[0]} sets the command line, and {change['user']} cannot read it"
        raise Failure(message, f"sudo chmod 644 {overriding[0]}, so that its flags can be compared", code=NEEDS_PERSON)
    key = keys.present(server) if change["key"] is None else change["key"]
    restart = change["restart"] or not units.state(server["unit"]).running
    stamps = f"{server['state']}/stamps"
    if restart:
        require_gpus(gpu_check)
    releases.stage(server, release, change["origin"])
    prepare(server, change)
    try:
        switch(server, release, key, restart)
    except Failure:
        revert.settle(stamps, go_back=True)
        if release["id"] not in releases.history(server)["releases"]:
            files.remove(releases.folder(server, release["id"]))
        raise
    revert.settle(stamps, go_back=False)
    units.systemctl("enable", f"{server['unit']}.service")


def rollback(server: Server, leaving: str, gpu_check: list[str]) -> str:
    """Go back from this release. Run again after a reboot, it does not go back twice."""
    current, kept = releases.installed(server, units.on_disk(server["unit"])), releases.history(server)["releases"]
    if not current and kept:
        fix = "provision first, which saves the edit as a release"
        raise Failure("the unit was edited by hand since its release", fix, code=NEEDS_PERSON)
    if not current or current["id"] == leaving:
        earlier = [release for name in kept if name != leaving and (release := releases.find(server, name))]
        if not earlier:
            raise Failure("there is no earlier release to go back to")
        require_gpus(gpu_check)
        switch(server, earlier[-1], keys.present(server), restart=True, rejecting=current)
        current = earlier[-1]
    api.prove(server)
    port = live(server, units.state(server["unit"])).port
    return f"back at release {current['id']}, from {leaving}; it answers on port {port}"


def control(server: Server, verb: str, gpu_check: list[str]) -> str:
    name = server["unit"]
    if not units.on_disk(name).text:
        raise Failure(f"{name}.service is not installed", "provision this host first")
    if verb in ("start", "restart"):
        if verb == "restart" or not units.state(name).running:
            require_gpus(gpu_check)
            end_trial(server)
            units.restart(name)
        api.prove(server)
        return "the server answers"
    units.systemctl(verb, f"{name}.service")
    return {"stop": "stopped", "enable": "starts at boot", "disable": "does not start at boot"}[verb]


def require_gpus(gpu_check: list[str]) -> None:
    result = commands.ask(*gpu_check, seconds=30)
    if result.code not in (0, 14):  # 14 is a corrupt infoROM, on a card that works
        message = "a new process cannot reach the GPUs, so the server was left as it is"
        raise Failure(message, "reboot the host, or provision with --reboot", result.lines, NEEDS_PERSON)


def prepare(server: Server, change: Change) -> None:
    """The log, its rotation and the watchdog."""
    log, user, support = Path(server["log"]), change["user"], change["support"]
    commands.must("runuser", "-u", user, "--", "mkdir", "-p", str(log.parent), change["workdir"])
    if not os.path.lexists(log):  # or systemd makes it, for root
        files.write(log, "", mode=0o600)
    if not log.is_file():
        raise Failure(f"{log} is not a plain file", "correct serve.log")
    commands.must("chown", "--no-dereference", f"{user}:", str(log))
    for path, text in support.items():
        if os.path.exists(path) and "gpubox" not in files.read(path):
            releases.keep_copy(server, path)
        if files.read(path) != text:
            files.write(path, text)
    code, order = watchdog_files(server)
    files.write(code, Path(sys.argv[0]).read_bytes())  # the code that this job runs
    files.store(order, {"call": ["serving.watchdog:check", [server], {}]})
    if timers := [os.path.basename(path) for path in support if path.endswith(".timer")]:
        units.systemctl("enable", "--now", *timers)


def switch(server: Server, release: Release, key: str, restart: bool, rejecting: Release | None = None) -> None:
    name = server["unit"]
    if restart:
        had_server = units.state(name).active in ("active", "activating") and os.path.exists(
            f"{units.SYSTEM}/{name}.service"
        )
        keys.write(trial_key_file(server), key)
        files.write(
            units.trial_path(name), units.with_key(release["unit"], trial_key_file(server)) if key else release["unit"]
        )
        meter.progress(f"starting release {release['id']}")
        try:
            units.systemctl("daemon-reload")
            units.restart(name)
            api.await_answer(server)
        except Failure as failure:
            failure.message += retreat(server, had_server)
            raise
    releases.commit(server, release, key, rejecting)
    end_trial(server)


def end_trial(server: Server) -> None:
    files.remove(units.trial_path(server["unit"]))
    units.systemctl("daemon-reload")
    files.remove(trial_key_file(server))


def retreat(server: Server, had_server: bool) -> str:
    """Go back to the unit in /etc, and say how that went."""
    meter.progress("putting the previous release back")
    commands.ask("systemctl", "stop", f"{server['unit']}.service", seconds=300)
    end_trial(server)
    if not had_server:
        return ""
    units.restart(server["unit"])
    try:
        api.prove(server)
    except Failure as failure:
        return f"; the previous release is back, but does not answer either ({failure.message})"
    return "; the previous release is back, and answers"


def uninstall(server: Server, support: list[str], purge: list[str]) -> str:
    """Remove the service and what was added for it, and then the paths that the user has agreed to."""
    name, unit = server["unit"], units.on_disk(server["unit"])
    for path in support:
        if path.endswith(".timer"):
            commands.ask("systemctl", "disable", "--now", os.path.basename(path))
    commands.ask("systemctl", "disable", "--now", f"{name}.service", seconds=300)
    release = releases.installed(server, unit)
    if unit.text and not (release and not release["by_hand"]):
        releases.keep_copy(server, unit.path)
    ours = [*watchdog_files(server), key_file(server), unit.path]
    for path in (*ours, *(path for path in support if "gpubox" in files.read(path)), *purge):
        files.remove(path)
    end_trial(server)
    with contextlib.suppress(Failure):
        units.systemctl("reset-failed", f"{name}.service")
    return f"{name}.service is removed" + (", with its files" if purge else "; the model, source and releases are kept")
