"""Restart an engine that has died or hung inside a live process, and send alerts. A timer runs this.

A completion takes the engine's slot and evicts its cached prompt, so one is asked for only after a sign of a fault.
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
from ..server.running import process_of
from ..server.spec import Server, Watch, alerts_file, answer_stamp, log_path, restarts_stamp
from ..system import processes, systemd, units
from . import alert_changes, health, liveness, stalls
from .watchdog_state import Memory, load_memory, store_memory

HANG_SECONDS = 120
IDLE_CPU_SECONDS = 2  # what an engine that does nothing may use in that time
MOST_RESTARTS_AN_HOUR = 3  # of a hung engine


def sign_of_death(server: Server, state: systemd.State) -> str:
    """Return what suggests that the engine is dead. On a full disk its log could not show that."""
    if server["dying"] and not files.file_system(log_path(server))[1]:
        return "its log's disk is full, and it refuses requests"
    return liveness.dying_line(server, state.pid)


def confirmed_death(server: Server, state: systemd.State, memory: Memory) -> str:
    """Return the sign of death, if a request confirms it."""
    if not (sign := sign_of_death(server, state)):
        return ""
    log_size = files.size(liveness.output_of(server, state.pid))
    status, reply = engine_api.complete(server, process_of(server, state))
    if status == 200:
        memory["answered_at"] = {str(state.pid): log_size}
    is_refusal = status >= 500 and not engine_api.is_busy(server, status, reply)
    confirmed = engine_api.matches(server["dead"], reply) if server["dead"] else is_refusal
    return sign if confirmed else ""


def last_work(server: Server, state: systemd.State) -> str:
    """Return a text that changes when the engine streams to a client, or logs a finished answer."""
    connections = stalls.connections_of(process_of(server, state), state.pid)
    return f"{sum(each.bytes_sent for each in connections.values())} {liveness.last_work(server, state.pid)}"


def has_hung(server: Server, state: systemd.State, memory: Memory) -> bool:
    """Whether it has long been silent. One that computes, streams or finishes answers is only too busy to reply."""
    status, _ = engine_api.request(process_of(server, state), server["ready"], seconds=health.PATIENCE)
    has_answered = status == 200 or files.load(answer_stamp(server)).get("invocation") == state.invocation
    if has_answered and memory["answered"] != state.invocation:
        memory["answered"] = state.invocation
        memory["silent_since"] = 0
    is_silent = not status or processes.is_frozen(server["unit"])
    if not is_silent or memory["answered"] != state.invocation:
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


def hang_of(server: Server, state: systemd.State, memory: Memory) -> str:
    """Say how the engine hangs, if it does. A stall counts only if the engine's progress shows all of its work."""
    if has_hung(server, state, memory):
        return f"it had not answered for {HANG_SECONDS // 60} minutes"
    return stalls.of_server(server) if server["shows_all_progress"] else ""


def restart_reason(server: Server, state: systemd.State, memory: Memory) -> str:
    if sign := confirmed_death(server, state, memory):
        return f"its engine was dead: {sign}"
    reason = hang_of(server, state, memory)
    if not reason:
        return ""
    memory["revivals"] = [timestamp for timestamp in memory["revivals"] if timestamp > time.time() - 3600]
    if len(memory["revivals"]) >= MOST_RESTARTS_AN_HOUR:
        return ""
    memory["revivals"].append(time.time())
    return reason


def restart_if_needed(server: Server, state: systemd.State, memory: Memory) -> str:
    """Restart the server if it is dead or hung, and return the line for an alert."""
    reason = restart_reason(server, state, memory)
    if not reason or systemd.state(server["unit"]) != state:
        return ""
    with contextlib.suppress(OSError):  # on a full disk it is restarted all the same
        files.store(restarts_stamp(server), {"count": health.restarts(server) + 1})
    unit = units.on_disk(server["unit"])
    if unit.log and not os.path.exists(unit.log):
        with contextlib.suppress(Failure, OSError):
            logs.create(unit.log, unit.last("User") or "root")
    memory["silent_since"] = 0
    systemd.restart(server["unit"], unless_stopped=True)
    print(f"<4>restarted {server['unit']}.service, since {reason}")
    return f"the watchdog restarted the server, since {reason}"


def restart_gateway_if_silent(server: Server, memory: Memory) -> str:
    """Restart a gateway that runs and has been silent at two checks in a row, and say so."""
    frontend = frontend_check.frontend_of(server["unit"])
    was_silent = memory["gateway_silent"]
    is_running = systemd.state(gateway.UNIT).running
    memory["gateway_silent"] = bool(frontend and is_running and not frontend_check.answers(frontend, health.PATIENCE))
    if not (was_silent and memory["gateway_silent"]) or alert_changes.is_changing(server):
        return ""
    memory["gateway_silent"] = False
    haproxy.restart()
    print("<4>restarted the gateway, since it did not answer")
    return "the watchdog restarted the gateway, since it did not answer"


def check(server: Server, watch: Watch) -> None:
    state = systemd.state(server["unit"])
    memory = load_memory(server)
    server_restart = ""
    if state.running and not spec.is_on_trial(server):
        server_restart = restart_if_needed(server, state, memory)
        memory["stall"] = None if server_restart else stalls.check(server, state, memory["stall"])
    gateway_restart = restart_gateway_if_silent(server, memory)
    store_memory(server, memory)  # first, since the health check reads it
    if os.path.exists(alerts_file(server)):
        lines = [*filter(None, [server_restart, gateway_restart]), *alert_changes.changes(server, watch, memory)]
        alert_changes.send_alert(server, lines, memory)
        store_memory(server, memory)
