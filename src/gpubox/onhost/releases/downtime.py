"""Keeping requests from an engine while it is changed. The hold ends whatever happens to the job."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import Iterator

from ..gateway import holds, registration, state
from ..runtime import commands, files
from ..runtime.errors import Failure
from ..runtime.meter import meter
from ..server import access, engine_api, spec
from ..server.running import live
from ..server.spec import Server
from ..system import processes, systemd, units
from . import trial

SLACK = 60  # seconds for stopping and checking, beside the drain and two starts


def guard_of(server: Server) -> str:
    return f"gpubox-hold_{server['unit']}.service"


def post_guard(server: Server, seconds: float) -> None:
    arguments = [server, seconds, processes.unit_of(os.getpid()), os.getpid()]
    order = f"{files.VOLATILE}/{guard_of(server)}.json"
    files.store(order, {"call": ["releases.downtime:guard", arguments, {}]}, mode=0o600)
    commands.run("systemctl", "stop", guard_of(server))
    code = sys.argv[0]  # that of this job
    commands.check_output(
        "systemd-run", "--collect", f"--unit={guard_of(server)}", sys.executable, "-I", "-Xutf8", code, order
    )


def guard(server: Server, seconds: float, job_unit: str, job_pid: int) -> None:
    """In a unit of its own, this waits for the job to be killed or to overstay, and then ends its hold."""
    try:
        with state.changing(seconds):
            await_clean_up(job_unit, job_pid)
            put_back(server)
            reopen(server)
    except (Failure, OSError):
        let_in_anyway(server)


def await_clean_up(job_unit: str, job_pid: int) -> None:
    """systemd ends the trial of a killed tuning by itself. No client may be let in to that trial."""
    deadline = time.monotonic() + SLACK
    while time.monotonic() < deadline:
        job = systemd.state(job_unit)
        if job.pid != job_pid and job.active != "deactivating":
            return
        time.sleep(0.1)


def put_back(server: Server) -> None:
    if not access.has_gateway(server["unit"]):
        registration.leave(server)  # first, since it may have the old release's port
    if spec.is_on_trial(server):
        trial.retreat(server, had_server=bool(units.on_disk(server["unit"]).text))
    else:
        with contextlib.suppress(Failure):
            engine_api.await_answer(server)


def let_in_anyway(server: Server) -> None:
    if backend := registration.backend_of(server):
        holds.let_in(server["unit"], backend["slots"], is_up=systemd.state(server["unit"]).running)


def reopen(server: Server) -> None:
    """This may follow a failure or a commit, and must hide neither."""
    try:
        registration.settle(server)
    except (Failure, OSError) as error:
        with contextlib.suppress(Failure):
            let_in_anyway(server)
        meter.note(f"the gateway could not be brought up to date ({error}); to mend it: {{inv}} provision")


def drain(server: Server, seconds: float) -> None:
    """Wait for the answers in progress."""
    unit = systemd.state(server["unit"])
    deadline = time.monotonic() + seconds
    port = live(server, unit).port
    while count := processes.connections_to(unit.pid, port):
        if time.monotonic() > deadline:
            return meter.note(f"cutting {count} answers that have not ended in {seconds:g} s (gateway.drain)")
        meter.progress(f"waiting for {count} answers in progress")
        time.sleep(0.1)


@contextlib.contextmanager
def kept_out(server: Server, hold: bool = True, joining: bool = False, tuning: float = 0) -> Iterator[None]:
    """The block begins once the answers in progress have ended. New requests wait for its end, or else get a 503.

    With no gateway in front of the engine, and none that it is `joining`, this does nothing. `tuning` is the seconds
    that the block may take besides.
    """
    registration.repair(server)
    registration.upgrade()
    backend = registration.backend_of(server)
    if not (backend or joining):
        yield
        return
    stored = backend["frontend"]["drain"] if backend else 0
    drain_seconds = stored if server["drain"] is None else server["drain"]
    with state.changing():
        post_guard(server, drain_seconds + 2 * server["start_seconds"] + SLACK + tuning)
        try:
            if backend:
                keep_out = holds.hold if hold else holds.refuse
                keep_out(server["unit"])
                drain(server, drain_seconds)
            yield
        finally:
            reopen(server)
            commands.run("systemctl", "stop", guard_of(server))
