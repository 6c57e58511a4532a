"""Restarts an engine that has died inside a live process. A timer runs it, with no controller present.

No request reaches the engine without taking its slot and its cached prompt, so it is asked only after its own
log has suggested that it is dead.
"""

from __future__ import annotations

from ..system import units
from . import api, logs, trial
from .running import live
from .server import Server


def check(server: Server) -> None:
    name, state = server["unit"], units.state(server["unit"])
    if not state.running or trial.is_on(server) or not (line := logs.dying_line(server)):
        return
    _, reply = api.complete(server, live(server, state))
    if api.says(server["dead"], reply) and units.state(name) == state:
        print(f"<4>restarting {name}.service, whose engine is dead: {line}")
        units.restart(name, unless_stopped=True)
