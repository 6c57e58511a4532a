"""Which of a box's troubles are news to its owner, and getting that to them."""

from __future__ import annotations

import time

from ..runtime import commands, jobs
from ..runtime.errors import Failure
from ..server.spec import Server, Watch
from ..system import processes, systemd
from . import alerts, health
from .watchdog_state import Memory

MOST_TRIES = 45  # of an alert, one at each look
COOL_SECONDS = 600


def is_changing(server: Server) -> bool:
    """Every job that starts or stops the server is one that cannot be stopped."""
    return any(job["running"] and not job["stoppable"] for job in jobs.reports(server["unit"]).values())


def is_loading(server: Server, memory: Memory) -> bool:
    """It waits for the network at boot; or has started, after no crash, and has not yet had its time."""
    state = systemd.state(server["unit"])
    is_due = commands.run("systemctl", "show", "--value", "--property=Job", f"{server['unit']}.service").text.isdigit()
    is_young = state.running and time.time() - processes.started(state.pid) < server["start_seconds"]
    has_answered = state.running and memory["answered"] == state.invocation
    return (is_due or is_young) and not (state.restarts or has_answered)


def steadied(now: dict[str, str], memory: Memory) -> dict[str, str]:
    """A card at its limit goes in and out of slowdown. The second time, it is hot until it has long been cool."""
    before = memory["troubles"]
    cooled = {name: timestamp for name, timestamp in memory["cooled"].items() if timestamp > time.time() - COOL_SECONDS}
    kept = {**{name: before[name] for name in cooled if name in before}, **now}
    just_over = [name for name in before if name.startswith(health.HOT) and name not in kept]
    memory["cooled"] = {**cooled, **dict.fromkeys([*just_over, *cooled.keys() & now.keys()], time.time())}
    return kept


def gather(server: Server, watch: Watch, memory: Memory) -> list[str]:
    """The troubles that have begun or ended. A server that is being changed or is loading counts as it did before."""
    was_excused = is_changing(server) or is_loading(server, memory)
    before = memory["troubles"]
    now = steadied(health.inspect(server, watch["cards"])["troubles"], memory)
    is_new = (now.keys() - before.keys()) & {health.SERVER, health.GATEWAY}
    if is_new and (was_excused or is_changing(server)):
        now = {name: text for name, text in now.items() if name not in is_new}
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
        memory["unsent"] = []
        memory["tries"] = 0
