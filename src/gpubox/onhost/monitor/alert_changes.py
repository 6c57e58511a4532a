"""Send an alert when a problem begins or ends."""

from __future__ import annotations

import time

from ..pool import overview
from ..runtime import commands, jobs
from ..runtime.errors import Failure
from ..server.spec import Server, Watch
from ..system import processes, systemd
from . import alerts, health
from .watchdog_state import Memory

MOST_TRIES = 45  # of an alert, one at each check
COOL_SECONDS = 600
DOWN_DURING_A_CHANGE = {health.SERVER, health.GATEWAY, overview.BALANCER, overview.ADDRESS, overview.AUTHORITY}


def is_changing(server: Server) -> bool:
    """Whether a job is changing the server or the pool. A server is changed only by jobs that cannot be stopped."""
    own_jobs = jobs.reports(server["unit"]).values()
    return any(job["running"] and not job["stoppable"] for job in own_jobs) or overview.is_changing()


def is_loading(server: Server, memory: Memory) -> bool:
    """Whether it waits for the network at boot, or has started with no crash and is still within its time."""
    state = systemd.state(server["unit"])
    is_due = commands.run("systemctl", "show", "--value", "--property=Job", f"{server['unit']}.service").text.isdigit()
    is_young = state.running and time.time() - processes.started(state.pid) < server["start_seconds"]
    has_answered = state.running and memory["answered"] == state.invocation
    return (is_due or is_young) and not (state.restarts or has_answered)


def with_lingering_heat(now: dict[str, str], memory: Memory) -> dict[str, str]:
    """Keep a card that overheats again listed as hot until it has been cool for COOL_SECONDS, so alerts do not flap."""
    before = memory["troubles"]
    recently_hot = {name: when for name, when in memory["cooled"].items() if when > time.time() - COOL_SECONDS}
    problems = {name: before[name] for name in recently_hot if name in before}
    problems.update(now)
    just_cooled = [name for name in before if name.startswith(health.HOT) and name not in problems]
    hot_again = recently_hot.keys() & now.keys()
    memory["cooled"] = {**recently_hot, **dict.fromkeys([*just_cooled, *hot_again], time.time())}
    return problems


def changes(server: Server, watch: Watch, memory: Memory) -> list[str]:
    """Return a line for each problem that has begun or ended. Being down to change or load is not a new problem."""
    was_excused = is_changing(server) or is_loading(server, memory)
    before = memory["troubles"]
    now = with_lingering_heat(health.inspect(server, watch["cards"])["problems"], memory)
    newly_down = (now.keys() - before.keys()) & DOWN_DURING_A_CHANGE
    if newly_down and (was_excused or is_changing(server)):
        now = {name: text for name, text in now.items() if name not in newly_down}
    of_members = {name for name in now.keys() - before.keys() if name.startswith(overview.MEMBER)}
    if of_members and not overview.reports_members(server["unit"]):
        now = {name: text for name, text in now.items() if name not in of_members}
    memory["troubles"] = {name: before.get(name, text) for name, text in now.items()}
    begun = [f"trouble: {text}" for name, text in now.items() if name not in before]
    ended = [f"over: {text}" for name, text in before.items() if name not in now]
    return [*begun, *ended]


def send_alert(server: Server, lines: list[str], memory: Memory) -> None:
    """Send the lines. What fails is sent again at the next checks, since the network may be what is down."""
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
