"""Starting, stopping and removing the service."""

from __future__ import annotations

from .. import migrate
from ..gateway import registration, server_keys
from ..monitor import alerts, watchdog_state
from ..runtime import backups, commands, files, permissions, stamps
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.redaction import NONE
from ..server import access, engine_api, isolation, records
from ..server.spec import Server, restarts_stamp, stop_stamp
from ..system import systemd, units
from . import adoption, cutover, downtime, trial
from .precheck import Prerequisites, require_chance


def start(server: Server, needs: Prerequisites) -> None:
    """Start it, or start it again, if it could then serve; and prove it."""
    unit = units.on_disk(server["unit"])
    release = records.installed(server, unit)
    migrate.require_key_in_force(server["state"], unit.text)
    if access.is_closed(server["unit"]) and isolation.NETWORK not in units.environment(unit.whole):
        message = "the server needs a key, and its unit no longer keeps it behind the gateway, so it was left as it is"
        raise Failure(message, "this puts it back, unless serve.auth is none: {inv} provision", code=NEEDS_PERSON)
    if not (release or server["program"] in " ".join(unit.argv[:3])):  # a script's arguments are not the engine's
        needs["models"] = []
    launch = release or adoption.launch_of(server, unit)
    require_chance(server, launch, release, needs)
    with downtime.kept_out(server):
        isolation.stop(server["unit"])
        trial.end(server)
        if isolation.NETWORK in units.environment(unit.whole) and (named := records.named_in(server, unit)):
            named["endpoint"] = launch["endpoint"]  # a person may have edited the engine's port
            placement = records.placement_of(server, named, access.is_closed(server["unit"]))
            isolation.install(server, placement)
        files.remove(restarts_stamp(server))
        systemd.restart(server["unit"])
        engine_api.await_answer(server)


def control(server: Server, verb: str, needs: Prerequisites) -> str:
    name = server["unit"]
    if not records.unit_of(server).text and not (verb == "stop" and systemd.state(name).running):
        raise Failure(f"{name}.service is not installed, or was cut short", "provision this host first")
    if verb in ("start", "restart"):
        if verb == "restart" or not systemd.state(name).running:
            start(server, needs)
        else:
            registration.repair(server)
        cutover.prove(server)
        return "the server answers"
    systemd.systemctl(verb, f"{name}.service")
    if verb == "stop":  # even one that had died by itself is now meant to be down
        commands.run("systemctl", "reset-failed", f"{name}.service")
        files.store(stop_stamp(server), {"exited": systemd.state(name).exited})
    return {"stop": "stopped", "enable": "starts at boot", "disable": "does not start at boot"}[verb]


def uninstall(server: Server, support: dict[str, str], purge: list[str] | None, shared: bool) -> str:
    """Remove the service and what was added for it, and the paths that the user has agreed to.

    This is no job, and a purge writes nothing before it has made room, so that it works on a full disk.
    """
    name = server["unit"]
    unit = records.unit_of(server)
    release = records.installed(server, unit)
    would_lose_keys = not migrate.has_key_file(server["state"]) and server_keys.auth_of(server) == "engine"
    if purge is None and would_lose_keys and server_keys.of_engine(server):
        permissions.make_private(server["login"])
        server_keys.bring_along(server)
    watchdog_state.remove(server)
    commands.run("systemctl", "disable", f"{name}.service")
    isolation.stop(name)
    registration.leave(server)
    for path in purge or ():
        files.remove(path)
    said = f"{name}.service is removed" + (", with its files" if purge else "; the model, source and releases are kept")
    if unit.text and unit.path == units.own_path(name) and not (release and not release["by_hand"]):
        said += f"; a copy of the unit is kept as {backups.keep_copy(server['state'], unit.path)}"
    files.remove(units.own_path(name))
    for path, text in support.items():
        backups.remove(server["state"], path, text)
    isolation.remove(name)
    if purge is not None:
        migrate.forget_key(server["state"])
        alerts.store(server, NONE, "")
        files.remove(access.record_path(name))
        files.remove(backups.record_of(server["state"]))
        if shared:
            stamps.hand_over(server["state"])
        for state in [server["state"]] if shared else [server["state"], stamps.PURGED]:
            stamps.remove_all(state)
    trial.end(server)
    commands.run("systemctl", "reset-failed", f"{name}.service")
    return said
