"""Changing a live server, as one job: one trial, and a commit once the new release has answered."""

from __future__ import annotations

from typing import Sequence, TypedDict

from .. import migrate
from ..artifacts import revert
from ..gateway import frontend_check, registration, server_keys, state
from ..gateway.state import Frontend
from ..monitor import alerts, watchdog_state
from ..runtime import backups, commands, files, worker
from ..runtime.errors import NEEDS_PERSON, Failure
from ..server import access, engine_api, environment_file, isolation, logs, records
from ..server.records import Release
from ..server.running import live
from ..server.spec import Server, Watch, restarts_stamp
from ..system import apt_sources, systemd, units
from . import downtime, held_secrets, trial
from .precheck import Prerequisites, require_chance, require_gpus


class Change(TypedDict):
    release: Release
    origin: str  # the program to copy into it
    support: dict[str, str]  # other files, by path
    key: str | None  # GPUBOX_API_KEY
    variables: dict[str, str]  # those that stay out of the release's unit
    kept_secrets: list[str]  # those of them whose values the host has
    frontend: Frontend | None  # what it asks of the gateway; None for a server with no key
    may_open: bool  # serve.auth is none
    watch: Watch
    alert: str | None  # alerts.command
    keep: int  # releases
    force: bool
    restart: bool  # False when the running process is already right


def install(server: Server, change: Change, needs: Prerequisites) -> None:
    release = change["release"]
    if overriding := units.on_disk(server["unit"]).overriding:
        message = f"{overriding[0]} sets the command line, and {release['user']} cannot read it"
        raise Failure(message, f"sudo chmod 644 {overriding[0]}, so that its flags can be compared", code=NEEDS_PERSON)
    frontend = change["frontend"]
    if not (frontend or change["may_open"]) and server_keys.auth_of(server) == "engine":
        message = "the server has an API key in a file that only root can read"
        raise Failure(message, "this keeps the key: {inv} provision --set serve.auth=key", code=NEEDS_PERSON)
    restart = change["restart"] or not systemd.state(server["unit"]).running
    key = change["key"] if frontend else None
    key_name = server_keys.name_for(server)  # before the server has joined the gateway
    if key:
        server_keys.require_current(server, key, change["force"])
    if frontend:
        server_keys.bring_along(server, may_be_lost=bool(key))
    stamps = f"{server['state']}/stamps"
    if restart:
        require_gpus(needs["gpu_check"])  # first, since that is no reason to take the clone back
    if frontend:
        registration.require_accepted(server, frontend)
    variables = {**change["variables"], **held_secrets.values(server, change["kept_secrets"])}
    environment_file.write(server["state"], release["id"], variables)
    records.stage(server, release, change["origin"])
    prepare(server, change)
    try:
        if restart:
            require_chance(server, release, release, needs)
            switch(server, release, frontend)
        else:
            commit_running(server, release, frontend)
    except Exception:
        revert.go_back(stamps)
        if release["id"] not in records.history(server)["releases"]:
            records.remove(server, release["id"])
        raise
    revert.forget(stamps)
    if key:  # only now, so that a change that fails leaves the old key working
        server_keys.admit(key_name, [key])
    tidy(server, change)


def tidy(server: Server, change: Change) -> None:
    """What follows a commit. The watchdog is told of the new release's cards only now."""
    alerts.store(server, change["alert"], change["release"]["user"])
    watchdog_state.install(server, change["watch"])
    if not change["frontend"]:
        registration.leave(server)  # what a first attempt has left
    records.trim(server, change["keep"])
    for earlier in records.exposed(server):
        records.store_hidden(server, earlier)
    migrate.hide_apt_logins(apt_sources.store_login)
    systemd.systemctl("enable", f"{server['unit']}.service")


def rollback(server: Server, leaving: str, to: str, needs: dict[str, Prerequisites], frontend: Frontend) -> str:
    """Go from this release to that one, or else back one. Run again, it goes no further.

    `needs` is by release. `frontend` is for a server with a key that the gateway does not know yet.
    """
    current = records.installed(server, units.on_disk(server["unit"]))
    kept = records.kept(server)
    if not current and kept:
        fix = "provision first, which saves an edit as a release and mends what is damaged"
        raise Failure("the unit is missing, or was edited by hand since its release", fix, code=NEEDS_PERSON)
    if not current or current["id"] == leaving:
        passed_over = [leaving, *records.history(server)["rejected"]]
        earlier = [each for each in kept if (each["id"] == to if to else each["id"] not in passed_over)]
        if not earlier:
            raise Failure("there is no earlier release to go back to", "{inv} releases")
        current = earlier[-1]
        require_chance(server, current, current, needs[current["id"]])
        go_back(server, current, frontend, rejecting=kept[kept.index(current) + 1 :])
    prove(server)
    backend = registration.backend_of(server)
    port = backend["frontend"]["port"] if backend else current["listen"]["port"]
    port = port or live(server, systemd.state(server["unit"])).port
    return f"back at release {current['id']}, from {leaving}; it answers on port {port}"


def go_back(server: Server, release: Release, frontend: Frontend, rejecting: Sequence[Release]) -> None:
    """A server that has a key keeps it, whatever the release had."""
    auth = server_keys.auth_of(server)
    backend = registration.backend_of(server)
    closed = auth in ("gateway", "engine")
    frontend = registration.frontend_for(backend["frontend"] if backend else frontend, release)
    if records.placement_of(server, release, closed).is_private:
        isolation.require_namespaces(fix="provision that release's settings, with serve.network=host: {inv} releases")
    if closed:
        registration.require_own_name(server, release["endpoint"]["model"], frontend)
        server_keys.bring_along(server)
    switch(server, release, frontend if closed else None, rejecting)
    if auth == "left open":  # a rollback is no answer to whether it should be
        files.remove(access.record_path(server["unit"]))


def prove(server: Server) -> None:
    """Require an answer from the engine, and that the gateway, if it has one, passes requests to it."""
    engine_api.prove(server)
    if access.is_closed(server["unit"]):
        frontend_check.require_working(server["unit"])


def prepare(server: Server, change: Change) -> None:
    """The log, its rotation and the watchdog's units."""
    commands.check_output("runuser", "-u", change["release"]["user"], "--", "mkdir", "-p", change["release"]["workdir"])
    logs.create(server["log"], change["release"]["user"])
    for path, text in change["support"].items():
        backups.write(server["state"], path, text)


def commit_running(server: Server, release: Release, frontend: Frontend | None) -> None:
    """Commit a release whose process is running already."""
    migrate.refresh_watchdogs(worker.own_code)
    with state.changing(), registration.listening(server, frontend):
        records.commit(server, release, closed=bool(frontend))
    trial.end(server)


def switch(server: Server, release: Release, frontend: Frontend | None, rejecting: Sequence[Release] = ()) -> None:
    """The engine and the gateway may each want the port that the other has had."""
    closed = bool(frontend)
    with downtime.kept_out(server, hold=closed, joining=closed):
        if not closed:
            registration.give_up(server, release["listen"]["port"])
        with trial.trial(server, release, closed), registration.listening(server, frontend):
            records.commit(server, release, closed, rejecting)
            files.remove(restarts_stamp(server))
            trial.end(server)
