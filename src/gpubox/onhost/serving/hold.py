"""Keeping requests from an engine while it is changed. The hold ends whatever happens to the job."""

from __future__ import annotations

import contextlib
import sys
from typing import Iterator

from ..gateway import state, traffic
from ..runtime import commands, files
from ..runtime.errors import Failure
from ..runtime.meter import meter
from ..system import units
from . import api, front, trial
from .server import Server

SLACK = 60  # seconds for stopping and checking, beside the drain and two starts


def guard_of(server: Server) -> str:
    return f"gpubox-hold_{server['unit']}.service"


def post_guard(server: Server, seconds: float, mend: bool) -> None:
    order = f"{files.VOLATILE}/{guard_of(server)}.json"
    files.store(order, {"call": ["serving.hold:guard", [server, seconds, mend], {}]}, mode=0o600)
    commands.ask("systemctl", "stop", guard_of(server))
    code = sys.argv[0]  # that of this job
    commands.must("systemd-run", "--collect", f"--unit={guard_of(server)}", sys.executable, "-I", "-Xutf8", code, order)


def guard(server: Server, seconds: float, mend: bool) -> None:
    """In a unit of its own, this waits for the job to be killed or to overstay, and then ends its hold."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(Failure):
            stack.enter_context(state.changing(seconds))
            if mend:
                trial.retreat(server, had_server=True) if trial.is_on(server) else api.await_answer(server)
        release(server)


def release(server: Server) -> None:
    """This must not fail, since it may follow a failure or a commit."""
    if member := front.member_of(server):
        try:
            front.open_to(server, member["front"], state.load())
        except (Failure, OSError) as error:
            traffic.let_in(server["unit"], member, is_up=units.state(server["unit"]).running)
            meter.note(f"the gateway could not be brought up to date ({error}); to mend it: {{inv}} provision")


@contextlib.contextmanager
def kept_out(server: Server, hold: bool = True, seconds: float = 0) -> Iterator[None]:
    """The block begins once the answers in progress have ended. New requests wait for its end, or else get a 503.

    `seconds` is what it may take beside two starts. With no gateway in front of the engine, this does nothing.
    """
    if not (member := front.member_of(server)):
        yield
        return
    with state.changing():
        post_guard(server, member["front"]["drain"] + 2 * server["start_seconds"] + SLACK + seconds, mend=hold)
        try:
            traffic.shut(server["unit"], hold)
            traffic.drain(member)
            yield
        finally:
            release(server)
            commands.ask("systemctl", "stop", guard_of(server))
