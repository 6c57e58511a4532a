"""Starting, stopping and removing the service."""

from __future__ import annotations

from ..runtime import commands, files, stamps
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.saved import keep_copy
from ..system import systemd, units
from . import adoption, api, hold, key_store, keys, membership, releases, trial, watching
from .server import Server, restarts_stamp, stop_stamp
from .successor import Needs, require_chance


def start(server: Server, needs: Needs) -> None:
    """Start it, or start it again, if it could then serve; and prove it."""
    unit = units.on_disk(server["unit"])
    release = releases.installed(server, unit)
    if release and keys.is_wanted(server, unit) and not (key_store.read(server) or keys.of_person(server, unit)):
        message = "the file of the server's API key is empty, damaged or gone, so the server was left as it is"
        raise Failure(
            message,
            "this takes the key from GPUBOX_API_KEY or from the running server: {inv} provision",
            code=NEEDS_PERSON,
        )
    if key_store.has_key(server) and not keys.is_in(server, unit):
        message = "the server has had an API key, and its unit no longer takes one, so it was left as it is"
        raise Failure(message, "this puts the key back, unless serve.auth is none: {inv} provision", code=NEEDS_PERSON)
    if not (release or server["program"] in " ".join(unit.argv[:3])):  # a script's arguments are not the engine's
        needs["models"] = []
    require_chance(server, release or adoption.launch_of(server, unit), release, needs)
    with hold.kept_out(server):
        trial.end(server)
        files.remove(restarts_stamp(server))
        systemd.restart(server["unit"])
        api.prove(server)


def control(server: Server, verb: str, needs: Needs) -> str:
    name = server["unit"]
    if not releases.unit_of(server).text and not (verb == "stop" and systemd.state(name).running):
        raise Failure(f"{name}.service is not installed, or was cut short", "provision this host first")
    if verb in ("start", "restart"):
        if verb == "restart" or not systemd.state(name).running:
            start(server, needs)
        else:
            api.prove(server)
        membership.mend(server)
        return "the server answers"
    systemd.systemctl(verb, f"{name}.service")
    if verb == "stop":  # even one that had died by itself is now meant to be down
        commands.ask("systemctl", "reset-failed", f"{name}.service")
        files.store(stop_stamp(server), {"exited": systemd.state(name).exited})
    return {"stop": "stopped", "enable": "starts at boot", "disable": "does not start at boot"}[verb]


def uninstall(server: Server, support: list[str], purge: list[str] | None, shared: bool) -> str:
    """Remove the service and what was added for it, and the paths that the user has agreed to.

    This is no job, and writes nothing before it has made room, so that it works on a full disk.
    """
    name, unit = server["unit"], releases.unit_of(server)
    release, records = releases.installed(server, unit), f"{server['state']}/stamps"
    key = keys.find(server)
    watching.remove(server)
    commands.ask("systemctl", "disable", f"{name}.service")
    commands.ask("systemctl", "stop", f"{name}.service", seconds=300)
    membership.leave(server)
    for path in set(purge or ()) - {records}:
        files.remove(path)
    said = f"{name}.service is removed" + (", with its files" if purge else "; the model, source and releases are kept")
    if unit.text and unit.path == units.own_path(name) and not (release and not release["by_hand"]):
        said += f"; a copy of the unit is kept as {keep_copy(server['state'], unit.path)}"
    if key is None or (key and purge is not None):
        key_store.forget(server)
    elif key and key != key_store.read(server):
        key_store.write(server, key)
    for path in (units.own_path(name), *(path for path in support if "gpubox" in files.read(path))):
        files.remove(path)
    if purge is not None:
        if shared:
            stamps.hand_over(server["state"])
        for path in (records,) if shared else (records, stamps.LEFT):
            files.remove(path)
    trial.end(server)
    commands.ask("systemctl", "reset-failed", f"{name}.service")
    return said
