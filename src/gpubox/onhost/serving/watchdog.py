"""Restarts an engine that has died or hung inside a live process, and sends alerts. A timer runs it.

A completion takes the engine's slot and its cached prompt, so it is asked for one only after its own log has suggested
that it is dead.
"""

from __future__ import annotations

import contextlib
import os
import re
import time

from ..gateway import front_port, haproxy
from ..gateway import state as gateway
from ..runtime import files
from ..system import systemd
from . import api, health, logs, news, trial
from .running import live
from .server import Server, Watch, alerts_file, log_path, proof_stamp, restarts_stamp
from .watching import Memory, memory_files, recall

HANG_SECONDS = 120
MOST_REVIVALS, REVIVAL_PERIOD = 3, 3600  # of a hung engine


def last_work(server: Server) -> str:
    lines = logs.tail(log_path(server), logs.CHUNK // 4) if server["alive"] else []
    return next((line for line in reversed(lines) if re.search(server["alive"], line)), "")


def is_dead(server: Server, state: systemd.State) -> str:
    if not (line := logs.dying_line(server)):
        return ""
    return line if api.says(server["dead"], api.complete(server, live(server, state))[1]) else ""


def has_hung(server: Server, state: systemd.State, memory: Memory) -> bool:
    """One whose log shows it finishing answers is only too busy to reply."""
    status, _ = api.request(live(server, state), server["ready"], seconds=health.PATIENCE)
    has_answered = status == 200 or files.load(proof_stamp(server)).get("invocation") == state.invocation
    if has_answered and memory["answered"] != state.invocation:
        memory["answered"], memory["silent_since"] = state.invocation, 0
    if status or memory["answered"] != state.invocation:
        memory["silent_since"] = 0
        return False
    work = last_work(server)
    if not memory["silent_since"] or work != memory["last_work"]:
        memory["silent_since"], memory["last_work"] = time.monotonic() - health.PATIENCE, work
    return time.monotonic() - memory["silent_since"] >= HANG_SECONDS


def revive(server: Server, state: systemd.State, memory: Memory) -> str:
    """Restart it if it is dead or hung, and say why."""
    why = f"its engine was dead: {line}" if (line := is_dead(server, state)) else ""
    if not why and has_hung(server, state, memory):
        memory["revivals"] = [timestamp for timestamp in memory["revivals"] if timestamp > time.time() - REVIVAL_PERIOD]
        if len(memory["revivals"]) < MOST_REVIVALS:
            why = f"it had not answered for {HANG_SECONDS // 60} minutes"
            memory["revivals"].append(time.time())
    if not why or systemd.state(server["unit"]) != state:
        return ""
    with contextlib.suppress(OSError):  # on a full disk it is restarted all the same
        files.store(restarts_stamp(server), {"count": health.restarts(server) + 1})
    memory["silent_since"] = 0
    systemd.restart(server["unit"], unless_stopped=True)
    print(f"<4>restarted {server['unit']}.service, since {why}")
    return f"the watchdog restarted the server, since {why}"


def revive_gateway(server: Server, memory: Memory) -> str:
    """Restart a gateway that runs and has been silent at two looks in a row, and say so."""
    member = gateway.load()["members"].get(server["unit"])
    was_silent = memory["gateway_silent"]
    is_running = systemd.state(gateway.UNIT).running
    memory["gateway_silent"] = bool(member and is_running and not front_port.answers(member["front"], health.PATIENCE))
    if not (was_silent and memory["gateway_silent"]) or news.is_changing(server):
        return ""
    memory["gateway_silent"] = False
    haproxy.restart()
    print("<4>restarted the gateway, since it did not answer")
    return "the watchdog restarted the gateway, since it did not answer"


def check(server: Server, watch: Watch) -> None:
    state, memory = systemd.state(server["unit"]), recall(server)
    revived = revive(server, state, memory) if state.running and not trial.is_on(server) else ""
    restarted = filter(None, [revived, revive_gateway(server, memory)])
    if os.path.exists(alerts_file(server)):
        news.deliver(server, [*restarted, *news.gather(server, watch, memory)], memory)
    if memory != recall(server):
        for place in memory_files(server):
            with contextlib.suppress(OSError):
                files.store(place, memory)
