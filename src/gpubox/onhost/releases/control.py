"""Starting, stopping and removing the service."""

from __future__ import annotations

from .. import migrate
from ..gateway import registration, server_keys
from ..monitor import alerts, watchdog_state
from ..pool import membership, sync
from ..runtime import backups, commands, files, permissions, stamps
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.redaction import NONE
from ..server import access, engine_api, isolation, records, remembered
from ..server.spec import Server, restarts_stamp, stop_stamp
from ..system import systemd, units
from . import adoption, cutover, downtime, trial
from .precheck import Prerequisites, require_startable


def start(server: Server, prerequisites: Prerequisites) -> None:
    """Start or restart the server, if it could then serve, and wait for its answer."""
    unit = units.on_disk(server["unit"])
    release = records.installed(server, unit)
    is_closed = access.is_closed(server["unit"])
    is_isolated = isolation.NETWORK in units.environment(unit.whole)
    migrate.require_key_in_force(server["state"], unit.text)
    if is_closed and not is_isolated:
        message = "the server needs a key, and its unit no longer keeps it behind the gateway, so it was left as it is"
        raise Failure(message, "this puts it back, unless serve.auth is none: {inv} provision", code=NEEDS_PERSON)
    if not (release or server["program"] in " ".join(unit.argv[:3])):  # a script's arguments are not the engine's
        prerequisites["models"] = []
    launch = release or adoption.launch_of(server, unit)
    require_startable(launch, release, prerequisites)
    with downtime.requests_kept_out(server):
        isolation.stop(server["unit"])
        trial.end(server)
        named = records.named_in(server, unit)
        if is_isolated and named:
            named["endpoint"] = launch["endpoint"]  # the user may have edited the engine's port
            isolation.install(server, records.placement_of(server, named, is_closed))
        files.remove(restarts_stamp(server))
        systemd.restart(server["unit"])
        engine_api.wait_for_answer(server)


def control(server: Server, verb: str, prerequisites: Prerequisites) -> str:
    name = server["unit"]
    if not records.unit_of(server).text and not (verb == "stop" and systemd.state(name).running):
        raise Failure(f"{name}.service is not installed, or was cut short", "provision this host first")
    if verb in ("start", "restart"):
        if verb == "restart" or not systemd.state(name).running:
            start(server, prerequisites)
        else:
            registration.restart_if_silent(server)
        cutover.verify(server)
        return "the server answers"
    systemd.systemctl(verb, f"{name}.service")
    if verb == "stop":  # even one that had died by itself is now meant to be down
        commands.run("systemctl", "reset-failed", f"{name}.service")
        files.store(stop_stamp(server), {"exited": systemd.state(name).exited})
    return {"stop": "stopped", "enable": "starts at boot", "disable": "does not start at boot"}[verb]


def uninstall(server: Server, support: dict[str, str], purge: list[str] | None, shared: bool) -> str:
    """Remove the service and its support files, and with `purge` those paths and its state too.

    To work on a full disk, this does not run as a job, and a purge deletes before it writes anything. `shared` says
    that the box has other instances.
    """
    name = server["unit"]
    unit = records.unit_of(server)
    release = records.installed(server, unit)
    if purge is None:
        save_engine_keys(server)
    watchdog_state.remove(server)
    commands.run("systemctl", "disable", f"{name}.service")
    isolation.stop(name)
    registration.leave(server)
    membership.leave_if_unwanted()
    sync.after_change()
    for path in purge or ():
        files.remove(path)
    detail = f"{name}.service is removed"
    detail += ", with its files" if purge else "; the model, source and releases are kept"
    is_hand_written = not release or release["by_hand"]
    if is_hand_written and unit.text and unit.path == units.own_path(name):
        detail += f"; a copy of the unit is kept as {backups.keep_copy(server['state'], unit.path)}"
    files.remove(units.own_path(name))
    for path, text in support.items():
        backups.remove(server["state"], path, text)
    isolation.remove(name)
    if purge is not None:
        remove_state(server, shared)
    trial.end(server)
    commands.run("systemctl", "reset-failed", f"{name}.service")
    return detail


def save_engine_keys(server: Server) -> None:
    """Keep the keys that only the unit or the process has, so that a later provision still knows them."""
    if migrate.has_key_file(server["state"]) or server_keys.auth_of(server) != "engine":
        return
    if server_keys.of_engine(server):
        permissions.make_private(server["login"])
        server_keys.import_engine_keys(server)


def remove_state(server: Server, shared: bool) -> None:
    migrate.forget_key(server["state"])
    alerts.store(server, NONE, "", "")
    files.remove(remembered.path_of(server["unit"], ""))
    files.remove(access.record_path(server["unit"]))
    files.remove(backups.record_of(server["state"]))
    if shared:
        stamps.hand_over(server["state"])
    else:
        stamps.remove_all(stamps.PURGED)
    stamps.remove_all(server["state"])
