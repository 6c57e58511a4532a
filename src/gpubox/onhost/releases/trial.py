"""Running a release without committing to it.

Its unit lives in /run, and /etc is not touched, so a power cut at any moment boots the server that worked.
"""

from __future__ import annotations

import contextlib
from typing import Iterator

from ..runtime import commands, files
from ..runtime.errors import Failure
from ..runtime.meter import meter
from ..server import engine_api, isolation, records
from ..server.records import Release
from ..server.running import Process
from ..server.spec import Server, is_on_trial
from ..system import systemd, units


@contextlib.contextmanager
def trial(server: Server, release: Release, closed: bool) -> Iterator[Process]:
    """Yield the release's process once it has answered."""
    with guarded(server):
        start(server, release, closed)
        yield engine_api.require_working(server)


@contextlib.contextmanager
def guarded(server: Server) -> Iterator[None]:
    """Unless the block calls `end`, put back the server that was there and verify it, whatever is raised."""
    name = server["unit"]
    had_server = systemd.state(name).active in ("active", "activating") and bool(units.on_disk(name).text)
    try:
        yield
    except Exception as error:
        failure = Failure.of(error)
        failure.message += restore(server, had_server)
        raise failure from None
    finally:
        if is_on_trial(server):
            restore(server, had_server)


def start(server: Server, release: Release, closed: bool) -> None:
    files.write(units.trial_path(server["unit"]), records.unit_text(server, release, closed))
    isolation.try_out(server, records.placement_of(server, release, closed))
    meter.progress(f"starting release {release['id']}")
    isolation.stop(server["unit"])
    systemd.systemctl("daemon-reload")
    systemd.restart(server["unit"])


def end(server: Server) -> None:
    """Let the unit in /etc count again, and leave the process as it is."""
    isolation.end_trial(server["unit"])
    files.remove(units.trial_path(server["unit"]))
    systemd.systemctl("daemon-reload")


def restore(server: Server, had_server: bool) -> str:
    """Go back to the unit in /etc. Return the end of a message that says how that went."""
    meter.progress("putting the previous release back")
    isolation.stop(server["unit"])
    end(server)
    if not had_server:
        return ""
    systemd.restart(server["unit"])
    try:
        engine_api.verify(server)
    except Failure as failure:
        return f"; the previous release is back, but does not answer either ({failure.message})"
    return "; the previous release is back, and answers"


def abandon(server: Server) -> None:
    """End the trial of a job that was killed. There is little time, so do not wait for the server."""
    if is_on_trial(server):
        end(server)
        commands.run("systemctl", "reset-failed", f"{server['unit']}.service")
        commands.run("systemctl", "try-restart", "--no-block", isolation.unit_names(server["unit"]).network)
        systemd.systemctl("restart", "--no-block", f"{server['unit']}.service")
