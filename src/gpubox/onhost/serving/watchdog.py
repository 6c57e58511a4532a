"""Restarts an engine that has died or hung inside a live process, and sends alerts. A timer runs it.

A completion takes the engine's slot and its cached prompt, so it is asked for one only after its own log has suggested
that it is dead.
"""

from __future__ import annotations

import contextlib
import re
import time
from typing import TypedDict, cast

from ..runtime import commands, files, jobs
from ..runtime.errors import Failure
from ..system import processes, units
from . import alerts, api, health, logs, trial
from .running import live
from .server import Server, Watch, log_path, proof_stamp, restarts_stamp
from .watching import memory_files

HANG_SECONDS = 120
MOST_REVIVALS, REVIVAL_PERIOD = 3, 3600  # of a hung engine
MOST_TRIES = 45  # of an alert, one at each look
COOL_SECONDS = 600


class Memory(TypedDict):
    """From one look to the next."""

    answered: str  # the last run of the unit that did
    silent_since: float  # by the monotonic clock; 0 while it answers
    last_work: str  # the log's last sign of life at that time
    revivals: list[float]
    troubles: dict[str, str]
    cooled: dict[str, float]  # when a card's slowdown last ended, or was seen again
    unsent: list[str]
    tries: int


def recall(server: Server) -> Memory:
    blank = {
        "answered": "",
        "silent_since": 0,
        "last_work": "",
        "revivals": [],
        "troubles": {},
        "cooled": {},
        "unsent": [],
        "tries": 0,
    }
    return cast(Memory, {**blank, **next(filter(None, map(files.load, memory_files(server))), {})})


def last_work(server: Server) -> str:
    lines = logs.tail(log_path(server), logs.CHUNK // 4) if server["alive"] else []
    return next((line for line in reversed(lines) if re.search(server["alive"], line)), "")


def is_dead(server: Server, state: units.State) -> str:
    if not (line := logs.dying_line(server)):
        return ""
    return line if api.says(server["dead"], api.complete(server, live(server, state))[1]) else ""


def has_hung(server: Server, state: units.State, memory: Memory) -> bool:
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


def revive(server: Server, state: units.State, memory: Memory) -> str:
    """Restart it if it is dead or hung, and say why."""
    why = f"its engine was dead: {line}" if (line := is_dead(server, state)) else ""
    if not why and has_hung(server, state, memory):
        memory["revivals"] = [moment for moment in memory["revivals"] if moment > time.time() - REVIVAL_PERIOD]
        if len(memory["revivals"]) < MOST_REVIVALS:
            why = f"it had not answered for {HANG_SECONDS // 60} minutes"
            memory["revivals"].append(time.time())
    if not why or units.state(server["unit"]) != state:
        return ""
    with contextlib.suppress(OSError):  # on a full disk it is restarted all the same
        files.store(restarts_stamp(server), {"count": health.restarts(server) + 1})
    memory["silent_since"] = 0
    units.restart(server["unit"], unless_stopped=True)
    print(f"<4>restarted {server['unit']}.service, since {why}")
    return f"the watchdog restarted the server, since {why}"


def is_changing(server: Server) -> bool:
    """Every job that starts or stops the server is one that cannot be stopped."""
    return any(job["running"] and not job["stoppable"] for job in jobs.reports(server["unit"]).values())


def is_loading(server: Server, memory: Memory) -> bool:
    """It waits for the network at boot; or has started, after no crash, and has not yet had its time."""
    state = units.state(server["unit"])
    is_due = commands.ask("systemctl", "show", "--value", "--property=Job", f"{server['unit']}.service").text.isdigit()
    is_young = state.running and time.time() - processes.started(state.pid) < server["start_seconds"]
    return (
        (is_due or is_young) and not state.restarts and not (state.running and memory["answered"] == state.invocation)
    )


def steadied(now: dict[str, str], memory: Memory) -> dict[str, str]:
    """A card at its limit goes in and out of slowdown. The second time, it is hot until it has long been cool."""
    before = memory["troubles"]
    cooled = {name: moment for name, moment in memory["cooled"].items() if moment > time.time() - COOL_SECONDS}
    kept = {**{name: before[name] for name in cooled if name in before}, **now}
    just_over = [name for name in before if name.startswith(health.HOT) and name not in kept]
    memory["cooled"] = {**cooled, **dict.fromkeys([*just_over, *cooled.keys() & now.keys()], time.time())}
    return kept


def news(server: Server, watch: Watch, memory: Memory) -> list[str]:
    """The troubles that have begun or ended. A server that is being changed or is loading counts as it did before."""
    was_excused = is_changing(server) or is_loading(server, memory)
    before, now = memory["troubles"], steadied(health.inspect(server, watch["cards"])["troubles"], memory)
    if health.SERVER in now and health.SERVER not in before and (was_excused or is_changing(server)):
        del now[health.SERVER]
    memory["troubles"] = {name: before.get(name, text) for name, text in now.items()}
    begun = [f"trouble: {text}" for name, text in now.items() if name not in before]
    return [*begun, *(f"over: {text}" for name, text in before.items() if name not in now)]


def deliver(server: Server, lines: list[str], memory: Memory) -> None:
    """What fails is sent again at the next looks, since the network may be what is down."""
    memory["unsent"] += lines
    if memory["unsent"]:
        try:
            alerts.send(server, memory["unsent"])
        except Failure as failure:
            print(f"<4>{failure.message}")
            memory["tries"] += 1
            if memory["tries"] < MOST_TRIES:
                return
        memory["unsent"], memory["tries"] = [], 0


def check(server: Server, watch: Watch) -> None:
    state, memory = units.state(server["unit"]), recall(server)
    revived = revive(server, state, memory) if state.running and not trial.is_on(server) else ""
    if watch["alerts"]:
        deliver(server, [*filter(None, [revived]), *news(server, watch, memory)], memory)
    if memory != recall(server):
        for place in memory_files(server):
            with contextlib.suppress(OSError):
                files.store(place, memory)
