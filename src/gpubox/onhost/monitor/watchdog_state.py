"""The watchdog's files: its timer, its copy of the code, its settings, and what it remembers between checks."""

from __future__ import annotations

import contextlib
import os
from typing import TypedDict, cast

from .. import migrate
from ..runtime import commands, files, worker
from ..runtime.agent import is_intact
from ..server.spec import Server, Watch
from ..system import systemd


class Stall(TypedDict):
    """A request has been seen waiting, and nothing has been seen to move since."""

    invocation: str
    since: float  # by the monotonic clock
    sent: dict[str, int]  # bytes, by connection
    progress: str
    confirmed: bool  # the watchdog's own request has got no turn either


class Memory(TypedDict):
    """What the watchdog remembers from one check to the next."""

    answered: str  # the InvocationID of the last run of the unit that answered
    silent_since: float  # by the monotonic clock; 0 while it answers
    last_work: str  # its last sign of life at that time
    cpu_seconds: float  # what the engine had used by then
    answered_at: dict[str, int]  # by the engine's pid: its log's size when it last answered the watchdog
    stall: Stall | None
    revivals: list[float]  # when it restarted a hung engine
    gateway_silent: bool  # at the last check
    troubles: dict[str, str]  # the problems that it has sent an alert for
    cooled: dict[str, float]  # when a card's slowdown last ended, or was seen again
    unsent: list[str]  # the lines of an alert that could not be sent
    tries: int  # to send them


def timer(server: Server) -> str:
    return f"{server['unit']}-watch.timer"


def code_file(server: Server) -> str:
    return f"{server['state']}/watch.pyz"


def order_file(server: Server) -> str:
    return f"{server['state']}/watch.json"


def memory_files(server: Server) -> list[str]:
    """Return two files. The first can be written when the disk is full, and the second outlasts a reboot."""
    return [f"{files.VOLATILE}/{server['unit']}-watch.json", f"{server['state']}/watched.json"]


def load_memory(server: Server) -> Memory:
    blank = {
        "answered": "",
        "silent_since": 0,
        "last_work": "",
        "cpu_seconds": 0,
        "answered_at": {},
        "stall": None,
        "revivals": [],
        "gateway_silent": False,
        "troubles": {},
        "cooled": {},
        "unsent": [],
        "tries": 0,
    }
    return cast(Memory, {**blank, **next(filter(None, map(files.load, memory_files(server))), {})})


def store_memory(server: Server, memory: Memory) -> None:
    if memory != load_memory(server):
        for place in memory_files(server):
            with contextlib.suppress(OSError):
                files.store(place, memory)


def installed(server: Server) -> Watch | None:
    """Return what the watchdog was last told."""
    return settings_in(order_file(server))


def of_instance(name: str) -> Watch | None:
    return settings_in(f"{files.STATE}/{name}/watch.json")


def settings_in(order: str) -> Watch | None:
    return cast("Watch | None", migrate.watchdog_settings(files.load(order)))


def damage(server: Server) -> list[str]:
    link = f"{systemd.SYSTEM}/timers.target.wants/{timer(server)}"
    checks = {link: os.path.exists(link), code_file(server): is_intact(code_file(server))}
    return [path for path, passes in checks.items() if not passes]


def install(server: Server, watch: Watch) -> None:
    """Write its code and settings, and start its timer. The service step has written its units."""
    files.write(code_file(server), worker.own_code())
    files.store(order_file(server), {"call": ["monitor.watchdog:check", [server, watch], {}]})
    systemd.start_timer(timer(server))


def remove(server: Server) -> None:
    """Stop it and remove its files. Its units are removed with the service's."""
    commands.run("systemctl", "disable", "--now", timer(server))
    for path in (code_file(server), order_file(server), *memory_files(server)):
        files.remove(path)
