"""Restarts an engine that has died or hung inside a live process, and sends alerts. A timer runs it.

A completion takes the engine's slot and its cached prompt, so it is asked for one only after a sign that it is dead or
stalled.
"""

from __future__ import annotations

import contextlib
import os
import time

from ..gateway import frontend_check, haproxy
from ..gateway import state as gateway
from ..runtime import files
from ..runtime.errors import Failure
from ..server import engine_api, logs, spec
from ..server.running import live
from ..server.spec import Server, Watch, alerts_file, log_path, proof_stamp, restarts_stamp
from ..system import processes, systemd, units
from . import health, liveness, problems, stalls
from .watchdog_state import Memory, recall, remember

HANG_SECONDS = 120
IDLE_CPU_SECONDS = 2  # what an engine that does nothing may use in that time
MOST_REVIVALS = 3
REVIVAL_PERIOD = 3600  # of a hung engine


def suspicion(server: Server, state: systemd.State) -> str:
    """On a full disk the log cannot show a death."""
    if server["dying"] and not files.file_system(log_path(server))[1]:
        return "its log's disk is full, and it refuses requests"
    return liveness.dying_line(server, state.pid)


def is_dead(server: Server, state: systemd.State, memory: Memory) -> str:
    """The sign that it is, once a request has borne that out."""
    if not (sign := suspicion(server, state)):
        return ""
    log_size = files.size(liveness.output_of(server, state.pid))
    status, reply = engine_api.complete(server, live(server, state))
    if status == 200:
        memory["answered_at"] = {str(state.pid): log_size}
    is_refusal = status >= 500 and not engine_api.is_busy(server, status, reply)
    confirmed = engine_api.matches(server["dead"], reply) if server["dead"] else is_refusal
    return sign if confirmed else ""


def last_work(server: Server, state: systemd.State) -> str:
    """This changes when it streams to a client, or logs a finished answer."""
    connections = stalls.connections_of(live(server, state), state.pid)
    return f"{sum(each.bytes_sent for each in connections.values())} {liveness.last_work(server, state.pid)}"


def has_hung(server: Server, state: systemd.State, memory: Memory) -> bool:
    """One that computes, streams or finishes answers is only too busy to reply."""
    status, _ = engine_api.request(live(server, state), server["ready"], seconds=health.PATIENCE)
    has_answered = status == 200 or files.load(proof_stamp(server)).get("invocation") == state.invocation
    if has_answered and memory["answered"] != state.invocation:
        memory["answered"] = state.invocation
        memory["silent_since"] = 0
    if status or memory["answered"] != state.invocation:
        memory["silent_since"] = 0
        return False
    work = last_work(server, state)
    cpu_seconds = processes.cpu_seconds(server["unit"])
    is_working = work != memory["last_work"] or abs(cpu_seconds - memory["cpu_seconds"]) > IDLE_CPU_SECONDS
    if is_working or not memory["silent_since"]:
        memory["silent_since"] = time.monotonic() - health.PATIENCE
        memory["last_work"] = work
        memory["cpu_seconds"] = cpu_seconds
    return time.monotonic() - memory["silent_since"] >= HANG_SECONDS


def revive(server: Server, state: systemd.State, memory: Memory) -> str:
    """Restart it if it is dead or hung, and say why."""
    why = f"its engine was dead: {line}" if (line := is_dead(server, state, memory)) else ""
    if not why and has_hung(server, state, memory):
        memory["revivals"] = [timestamp for timestamp in memory["revivals"] if timestamp > time.time() - REVIVAL_PERIOD]
        if len(memory["revivals"]) < MOST_REVIVALS:
            why = f"it had not answered for {HANG_SECONDS // 60} minutes"
            memory["revivals"].append(time.time())
    if not why or systemd.state(server["unit"]) != state:
        return ""
    with contextlib.suppress(OSError):  # on a full disk it is restarted all the same
        files.store(restarts_stamp(server), {"count": health.restarts(server) + 1})
    unit = units.on_disk(server["unit"])
    if unit.log and not os.path.exists(unit.log):
        with contextlib.suppress(Failure, OSError):
            logs.create(unit.log, unit.last("User") or "root")
    memory["silent_since"] = 0
    systemd.restart(server["unit"], unless_stopped=True)
    print(f"<4>restarted {server['unit']}.service, since {why}")
    return f"the watchdog restarted the server, since {why}"


def revive_gateway(server: Server, memory: Memory) -> str:
    """Restart a gateway that runs and has been silent at two looks in a row, and say so."""
    frontend = frontend_check.frontend_of(server["unit"])
    was_silent = memory["gateway_silent"]
    is_running = systemd.state(gateway.UNIT).running
    memory["gateway_silent"] = bool(frontend and is_running and not frontend_check.answers(frontend, health.PATIENCE))
    if not (was_silent and memory["gateway_silent"]) or problems.is_changing(server):
        return ""
    memory["gateway_silent"] = False
    haproxy.restart()
    print("<4>restarted the gateway, since it did not answer")
    return "the watchdog restarted the gateway, since it did not answer"


def check(server: Server, watch: Watch) -> None:
    state = systemd.state(server["unit"])
    memory = recall(server)
    revived = ""
    if state.running and not spec.is_on_trial(server):
        revived = revive(server, state, memory)
        memory["stall"] = None if revived else stalls.look(server, state, memory["stall"])
    restarted = filter(None, [revived, revive_gateway(server, memory)])
    remember(server, memory)  # first, since the alerts go by it as `status` does
    if os.path.exists(alerts_file(server)):
        problems.deliver(server, [*restarted, *problems.gather(server, watch, memory)], memory)
        remember(server, memory)
