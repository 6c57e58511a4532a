"""Restarts an engine that has died inside a live process. A timer runs it, with no controller present.

No request reaches the engine without taking its slot and its cached prompt, so it is asked only after its own
log has suggested that it is dead.
"""

from __future__ import annotations

import os

from ..system import units
from . import api, logs
from .server import Server, live


def check(server: Server) -> None:
    name, state = server["unit"], units.state(server["unit"])
    if not state.running or os.path.exists(units.trial_path(name)) or not (line := logs.dying_line(server)):
        return
    _, reply = api.complete(server, live(server, state))
    if api.is_dead(reply) and units.state(name) == state:
        print(f"<4>restarting {name}.service, whose engine is dead: {line}")
        units.restart(name, unless_stopped=True)
