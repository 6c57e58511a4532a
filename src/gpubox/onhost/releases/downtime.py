"""Keeping requests from an engine while it is changed.

A guard in a unit of its own lets them in again if the job is killed or takes too long.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import Iterator

from ..gateway import holds, registration, state
from ..pool import balancer_config, record, sync
from ..runtime import commands, files
from ..runtime.errors import Failure
from ..runtime.meter import meter
from ..server import access, engine_api, spec
from ..server.running import process_of
from ..server.spec import Server
from ..system import processes, systemd, units
from . import trial

SLACK = 60  # seconds for stopping and checking, beside the drain and two starts


def guard_unit(server: Server) -> str:
    return f"gpubox-hold_{server['unit']}.service"


def start_guard(server: Server, seconds: float) -> None:
    arguments = [server, seconds, processes.unit_of(os.getpid()), os.getpid()]
    order = f"{files.VOLATILE}/{guard_unit(server)}.json"
    files.store(order, {"call": ["releases.downtime:guard", arguments, {}]}, mode=0o600)
    commands.run("systemctl", "stop", guard_unit(server))
    code = sys.argv[0]  # this job's .pyz
    commands.check_output(
        "systemd-run", "--collect", f"--unit={guard_unit(server)}", sys.executable, "-I", "-Xutf8", code, order
    )


def guard(server: Server, seconds: float, job_unit: str, job_pid: int) -> None:
    """Wait until the job has been killed or has taken too long, and then end its hold."""
    try:
        with state.changing(seconds):  # the job holds this lock until it ends
            wait_for_clean_up(job_unit, job_pid)
            put_back(server)
            let_requests_in(server)
    except (Failure, OSError):
        let_in_anyway(server)


def wait_for_clean_up(job_unit: str, job_pid: int) -> None:
    """Wait while systemd ends the trial of a killed `tune`. No client may be let in to that trial."""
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
        had_server = bool(units.on_disk(server["unit"]).text)
        trial.restore(server, had_server=had_server)
    else:
        with contextlib.suppress(Failure):
            engine_api.wait_for_answer(server)


def let_in_anyway(server: Server) -> None:
    """Let requests in by HAProxy's socket alone, which needs no lock and no disk."""
    if backend := registration.backend_of(server):
        holds.let_in(server["unit"], backend["slots"], is_up=systemd.state(server["unit"]).running)


def let_requests_in(server: Server) -> None:
    """Let requests in again. This raises nothing, since it follows a failure or a commit and must hide neither."""
    try:
        registration.sync_with_unit(server)
    except (Failure, OSError) as error:
        with contextlib.suppress(Failure):
            let_in_anyway(server)
        meter.note(f"the gateway could not be brought up to date ({error}); to repair it: {{inv}} provision")
    sync.after_change()


def warn_pool(server: Server) -> None:
    """Give the pool's balancers the time to see that this engine is to be changed, and to turn to other boxes."""
    if server["unit"] in state.pooled(state.load()):
        holds.announce(server["unit"])
        meter.progress("handing its requests to the pool")
        time.sleep(balancer_config.check_seconds(record.load()) + 1)


def drain(server: Server, seconds: float) -> None:
    """Wait for the answers in progress."""
    unit = systemd.state(server["unit"])
    deadline = time.monotonic() + seconds
    port = process_of(server, unit).port
    while count := processes.connections_to(unit.pid, port):
        if time.monotonic() > deadline:
            meter.note(f"cutting {count} answers that have not ended in {seconds:g} s (gateway.drain)")
            return
        meter.progress(f"waiting for {count} answers in progress")
        time.sleep(0.1)


@contextlib.contextmanager
def requests_kept_out(
    server: Server, hold: bool = True, joining: bool = False, extra_seconds: float = 0
) -> Iterator[None]:
    """Wait for the answers in progress, and keep new requests from the engine until the block ends.

    With `hold` they wait, and otherwise they get 503. If the server is neither behind the gateway nor `joining` it,
    this does nothing. `extra_seconds` is what the block may take besides two starts of the engine.
    """
    registration.restart_if_silent(server)
    registration.upgrade_older_gateway()
    backend = registration.backend_of(server)
    if not (backend or joining):
        yield
        return
    stored = backend["frontend"]["drain"] if backend else 0
    drain_seconds = stored if server["drain"] is None else server["drain"]
    with state.changing():
        start_guard(server, drain_seconds + 2 * server["start_seconds"] + SLACK + extra_seconds)
        try:
            if backend:
                warn_pool(server)
                keep_out = holds.hold if hold else holds.refuse
                keep_out(server["unit"])
                drain(server, drain_seconds)
            yield
        finally:
            let_requests_in(server)
            commands.run("systemctl", "stop", guard_unit(server))
