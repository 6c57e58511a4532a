"""Changing a live server, as one job: one trial, and a commit once the new release has answered."""

from __future__ import annotations

import contextlib
from typing import Iterator, Sequence, TypedDict

from .. import migrate
from ..artifacts import revert
from ..gateway import frontend_check, registration, server_keys, state
from ..gateway.state import Frontend
from ..monitor import alerts, watchdog_state
from ..pool import sync
from ..runtime import backups, commands, files, worker
from ..runtime.errors import NEEDS_PERSON, Failure
from ..server import access, engine_api, environment_file, isolation, logs, records, remembered
from ..server.records import Release
from ..server.remembered import Remembered
from ..server.running import process_of
from ..server.spec import Server, Watch, restarts_stamp
from ..system import apt_sources, systemd, units
from . import downtime, held_secrets, trial
from .precheck import Prerequisites, require_gpus, require_startable


class Change(TypedDict):
    """What the service step asks for."""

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
    box: str  # its name in alerts
    settings: Remembered | None
    keep: int  # releases
    force: bool
    restart: bool  # False when the running process is already right


def install(server: Server, change: Change, prerequisites: Prerequisites) -> None:
    """Stage the release, switch to it or commit it as it runs, and then tidy up."""
    release = change["release"]
    frontend = change["frontend"]
    key = change["key"] if frontend else None
    key_name = server_keys.name_for(server)  # before the server has joined the gateway
    restart = change["restart"] or not systemd.state(server["unit"]).running
    require_no_hidden_command_or_key(server, change)
    if key:
        server_keys.require_current(server, key, change["force"])
    if frontend:
        server_keys.import_engine_keys(server, may_be_lost=bool(key))
    if restart:
        require_gpus(prerequisites["gpu_check"])  # early, so that a GPU fault does not revert the git checkout
    if frontend:
        registration.require_accepted(server, frontend)
    variables = {**change["variables"], **held_secrets.values(server, change["kept_secrets"])}
    environment_file.write(server["state"], release["id"], variables)
    records.stage(server, release, change["origin"])
    if change["settings"] and not remembered.load(server["unit"], release["id"]):  # so that no commit lacks them
        remembered.store(server["unit"], release["id"], change["settings"])
    write_support_files(server, change)
    with discarding_on_failure(server, release):
        if restart:
            require_startable(release, release, prerequisites)
            switch(server, release, frontend)
        else:
            commit_running(server, release, frontend)
    if key:  # only now, so that a change that fails leaves the old key working
        server_keys.admit(key_name, [key])
    tidy(server, change)
    sync.after_change()


def tidy(server: Server, change: Change) -> None:
    """Do what follows a commit. The watchdog is told of the new release's cards only now."""
    if change["settings"]:
        remembered.store_committed(server["unit"], change["release"]["id"], change["settings"])
    alerts.store(server, change["alert"], change["release"]["user"], change["box"])
    watchdog_state.install(server, change["watch"])
    if not change["frontend"]:
        registration.leave(server)  # an earlier, failed run may have set the gateway up for it
    records.trim(server, change["keep"])
    for earlier in records.exposed(server):
        records.store_without_variables(server, earlier)
    migrate.hide_apt_logins(apt_sources.store_login)
    systemd.enable(server["unit"])


def require_no_hidden_command_or_key(server: Server, change: Change) -> None:
    """Refuse if root sees a command or a key that the probe, as the SSH user, could not."""
    if overriding := units.on_disk(server["unit"]).overriding:
        message = f"{overriding[0]} sets the command line, and {change['release']['user']} cannot read it"
        raise Failure(message, f"sudo chmod 644 {overriding[0]}, so that its flags can be compared", code=NEEDS_PERSON)
    if not (change["frontend"] or change["may_open"]) and server_keys.auth_of(server) == "engine":
        message = "the server has an API key in a file that only root can read"
        raise Failure(message, "this keeps the key: {inv} provision --set serve.auth=key", code=NEEDS_PERSON)


@contextlib.contextmanager
def discarding_on_failure(server: Server, release: Release) -> Iterator[None]:
    """If the block fails, take the clone back to its checkpoint, and remove a release that was never committed."""
    stamps = f"{server['state']}/stamps"
    try:
        yield
    except Exception:
        revert.go_back(stamps)
        if release["id"] not in records.history(server)["releases"]:
            records.remove(server, release["id"])
        raise
    revert.forget(stamps)


def rollback(server: Server, leaving: str, to: str, prerequisites: dict[str, Prerequisites], frontend: Frontend) -> str:
    """Go from the release `leaving` to the release `to`, or else back one. Run again, it goes no further.

    `prerequisites` are by release. `frontend` is for a server with a key that the gateway does not know yet.
    """
    release = records.installed(server, units.on_disk(server["unit"]))
    kept = records.kept(server)
    if not release and kept:
        fix = "provision first, which saves an edit as a release and repairs what is damaged"
        raise Failure("the unit is missing, or was edited by hand since its release", fix, code=NEEDS_PERSON)
    if not release or release["id"] == leaving:
        release = rollback_target(server, kept, leaving, to)
        require_startable(release, release, prerequisites[release["id"]])
        go_back(server, release, frontend, rejecting=kept[kept.index(release) + 1 :])
    verify(server)
    return f"back at release {release['id']}, from {leaving}; it answers on port {client_port(server, release)}"


def rollback_target(server: Server, kept: list[Release], leaving: str, to: str) -> Release:
    passed_over = [leaving, *records.history(server)["rejected"]]
    for release in reversed(kept):
        if release["id"] == to or (not to and release["id"] not in passed_over):
            return release
    raise Failure("there is no earlier release to go back to", "{inv} releases")


def client_port(server: Server, release: Release) -> int:
    backend = registration.backend_of(server)
    port = backend["frontend"]["port"] if backend else release["listen"]["port"]
    return port or process_of(server, systemd.state(server["unit"])).port


def go_back(server: Server, release: Release, frontend: Frontend, rejecting: Sequence[Release]) -> None:
    """Switch to an earlier release. A server that has a key keeps it, whatever that release had."""
    auth = server_keys.auth_of(server)
    backend = registration.backend_of(server)
    closed = auth in ("gateway", "engine")
    frontend = registration.frontend_for(backend["frontend"] if backend else frontend, release)
    if records.placement_of(server, release, closed).is_private:
        isolation.require_namespaces(fix="provision that release's settings, with serve.network=host: {inv} releases")
    if closed:
        registration.require_no_clash(server, release["endpoint"]["model"], frontend)
        server_keys.import_engine_keys(server)
    switch(server, release, frontend if closed else None, rejecting)
    if auth == "left open":  # the commit recorded "no key", which the user has not chosen
        files.remove(access.record_path(server["unit"]))


def verify(server: Server) -> None:
    """Require an answer from the engine, and that the gateway, if it has one, passes requests to it."""
    engine_api.verify(server)
    if access.is_closed(server["unit"]):
        frontend_check.require_working(server["unit"])


def write_support_files(server: Server, change: Change) -> None:
    """Make the working folder and the log, and write the log's rotation and the watchdog's units."""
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
    """Try the release, and commit it once it has answered."""
    closed = bool(frontend)
    with downtime.requests_kept_out(server, hold=closed, joining=closed):
        if not closed:  # the engine may want the port that the gateway has had
            registration.release_port(server, release["listen"]["port"])
        with trial.trial(server, release, closed), registration.listening(server, frontend):
            records.commit(server, release, closed, rejecting)
            files.remove(restarts_stamp(server))
            trial.end(server)
