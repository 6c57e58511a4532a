"""Changing a live server, as one job: one trial, and a commit once the new release has answered."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Sequence, TypedDict

from ..artifacts import revert
from ..gateway.state import Front
from ..runtime import commands, files, made
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.saved import keep_copy
from ..system import apt_sources, systemd, units
from . import alerts, api, default_key, hiding, hold, keys, loopback, membership, releases, trial, watching
from .releases import Release
from .running import live
from .server import Access, Server, Watch, restarts_stamp
from .successor import Needs, require_chance, require_gpus


class Change(TypedDict):
    release: Release
    origin: str  # the program to copy into it
    support: dict[str, str]  # other files, by path
    user: str
    workdir: str
    key: str | None  # None keeps the host's, and "" removes it
    secrets: dict[str, str]  # the release's secret variables
    front: Front | None  # what it asks of the gateway
    watch: Watch | None  # None for no watchdog
    alert: str  # alerts.command
    keep: int  # releases
    force: bool
    restart: bool  # False when the running process is already right


def install(server: Server, change: Change, needs: Needs) -> None:
    release = change["release"]
    if overriding := units.on_disk(server["unit"]).overriding:
        message = f"{overriding[0]} sets the command line, and {change['user']} cannot read it"
        raise Failure(message, f"sudo chmod 644 {overriding[0]}, so that its flags can be compared", code=NEEDS_PERSON)
    access = access_for(server, change)
    moves = access.loopback != loopback.port_of(server)
    restart = change["restart"] or moves or not systemd.state(server["unit"]).running
    stamps = f"{server['state']}/stamps"
    if restart:
        require_gpus(needs["gpu_check"])  # first, since that is no reason to take the clone back
    hiding.write(server["state"], release["id"], change["secrets"])
    releases.stage(server, release, change["origin"])
    prepare(server, change)
    try:
        if restart:
            require_chance(server, release, release, needs)
        if moves:
            move(server, release, access, change["front"])
        elif restart:
            switch(server, release, access)
        else:
            commit(server, release, access)
    except Exception:
        revert.settle(stamps, go_back=True)
        if release["id"] not in releases.history(server)["releases"]:
            files.remove(releases.folder(server, release["id"]))
        raise
    revert.settle(stamps, go_back=False)
    tidy(server, change, access)


def tidy(server: Server, change: Change, access: Access) -> None:
    """What follows a commit. The watchdog is told of the new release's cards only now."""
    alerts.keep(server, change["alert"], change["user"])
    if change["watch"]:
        watching.install(server, change["watch"])
    else:
        watching.remove(server)
    if not access.loopback:
        membership.leave(server)  # what a first attempt has left
    releases.trim(server, change["keep"])
    for earlier in releases.exposed(server):
        releases.store(server, earlier)
    apt_sources.hide_logins()
    systemd.systemctl("enable", f"{server['unit']}.service")


def access_for(server: Server, change: Change) -> Access:
    wanted, given, force = change["front"], change["key"], change["force"]
    if not (wanted or loopback.port_of(server)):
        return Access(keys.chosen(server, given, force))
    key = default_key.for_engine(server, bool(wanted), given, change["user"], force)
    return Access(key, wanted["engine_port"] if wanted else 0)


def rollback(server: Server, leaving: str, to: str, needs: dict[str, Needs]) -> str:
    """Go from this release to that one, or else back one. Run again, it goes no further. `needs` is by release."""
    current, kept = releases.installed(server, units.on_disk(server["unit"])), releases.kept(server)
    if not current and kept:
        fix = "provision first, which saves an edit as a release and mends what is damaged"
        raise Failure("the unit is missing, or was edited by hand since its release", fix, code=NEEDS_PERSON)
    if not current or current["id"] == leaving:
        passed_over = [leaving, *releases.history(server)["rejected"]]
        earlier = [each for each in kept if (each["id"] == to if to else each["id"] not in passed_over)]
        if not earlier:
            raise Failure("there is no earlier release to go back to", "{inv} releases")
        require_chance(server, earlier[-1], earlier[-1], needs[earlier[-1]["id"]])
        membership.require_own_name(server, earlier[-1]["endpoint"]["model"])
        switch(server, earlier[-1], keys.access(server), rejecting=kept[kept.index(earlier[-1]) + 1 :])
        current = earlier[-1]
    api.prove(server)
    member = membership.member_of(server)
    port = member["front"]["port"] if member else live(server, systemd.state(server["unit"])).port
    return f"back at release {current['id']}, from {leaving}; it answers on port {port}"


def prepare(server: Server, change: Change) -> None:
    """The log, its rotation and the watchdog's units."""
    log, user, support = Path(server["log"]), change["user"], change["support"]
    commands.must("runuser", "-u", user, "--", "mkdir", "-p", str(log.parent), change["workdir"])
    if not os.path.lexists(log):  # or systemd makes it, for root
        files.write(log, "", mode=0o600)
        made.note(log, grows=True)
    if not log.is_file():
        raise Failure(f"{log} is not a plain file", "correct serve.log")
    commands.must("chown", "--no-dereference", f"{user}:", str(log))
    for path, text in support.items():
        if os.path.exists(path) and "gpubox" not in files.read(path):
            keep_copy(server["state"], path)
        if files.read(path) != text:
            files.write(path, text)


def commit(server: Server, release: Release, access: Access, rejecting: Sequence[Release] = ()) -> None:
    releases.commit(server, release, access, rejecting)
    if trial.is_on(server):
        files.remove(restarts_stamp(server))
    trial.end(server)


def switch(server: Server, release: Release, access: Access, rejecting: Sequence[Release] = ()) -> None:
    with hold.kept_out(server), trial.trial(server, release, access):
        commit(server, release, access, rejecting)


def move(server: Server, release: Release, access: Access, wanted: Front | None) -> None:
    """Switch, and go behind the gateway or come out from it. Either may want the port that the other has had."""
    with hold.kept_out(server, hold=bool(wanted), joining=bool(wanted)):
        if not wanted:
            membership.give_up(server, release["endpoint"]["port"])
        with trial.trial(server, release, access):
            with membership.joined(server, wanted) if wanted else contextlib.nullcontext():
                commit(server, release, access)
