"""Whether the engine is alive and has answered, found out without taking one of its slots."""

from __future__ import annotations

import os
import re
from typing import TypedDict

from ..gateway import frontend_check
from ..runtime import files
from ..runtime.probe_cache import cached
from ..server import answers
from ..server.engine_api import models_in, port_owner, request
from ..server.logs import CHUNK, START, tail
from ..server.running import process_of
from ..server.spec import Server, answer_stamp, log_path
from ..system import processes, systemd
from . import watchdog_state


def output_of(server: Server, pid: int) -> str:
    """Return the file that the process writes to, even if that has been removed or renamed."""
    return f"/proc/{pid}/fd/1" if os.path.isfile(f"/proc/{pid}/fd/1") else log_path(server)


@cached
def dying_line(server: Server, pid: int) -> str:
    """Return the log line that suggests a dead engine, unless a later line or the watchdog has shown it working."""
    if not server["dying"]:
        return ""
    path = output_of(server, pid)
    answered_at = watchdog_state.load_memory(server)["answered_at"].get(str(pid), 0)
    since_then = files.size(path) - answered_at
    for line in reversed(tail(path, since_then if 0 <= since_then < CHUNK // 4 else CHUNK // 4)):
        if line.startswith(START) or (server["alive"] and re.search(server["alive"], line)):
            break
        if re.search(server["dying"], line):
            return line
    return ""


def last_work(server: Server, pid: int) -> str:
    """Return the last log line that shows the engine working."""
    lines = tail(output_of(server, pid), CHUNK // 4) if server["alive"] else []
    return next((line for line in reversed(lines) if re.search(server["alive"], line)), "")


class Facts(TypedDict):
    listening: bool
    has_answered: bool
    answer: str  # what this very process once answered, "" if it has not been asked or seems unwell
    answer_problem: str  # what was wrong with that answer
    host: str
    port: int
    model: str
    confirmed: dict[str, int]  # the settings that it read back


def inspect(server: Server, seconds: float = 3) -> Facts:
    """Probe the server for the verify step. No completion is asked for, since it would queue behind a user's."""
    state = systemd.state(server["unit"])
    process = process_of(server, state)
    status = 0
    reply = ""
    if state.running and port_owner(server, process) == server["unit"] and not processes.is_frozen(server["unit"]):
        status, reply = request(process, server["ready"], seconds=seconds)
    listening = status in (200, 401)  # it may have a key that this user cannot see
    stamp = files.load(answer_stamp(server))
    has_answered = stamp.get("invocation") == state.invocation
    answer_problem = answers.problem_with(server, stamp["answer"]) if has_answered else ""
    is_well = listening and has_answered and not answer_problem and not dying_line(server, state.pid)
    if is_well and process.closed:
        is_well = not frontend_check.problem(server["unit"])
    return {
        "listening": listening,
        "has_answered": has_answered,
        "answer": stamp["answer"] if is_well else "",
        "answer_problem": answer_problem,
        "host": process.host,
        "port": process.port,
        "model": process.model or "".join(models_in(reply)[:1]),
        "confirmed": stamp.get("confirmed", {}) if is_well else {},
    }
