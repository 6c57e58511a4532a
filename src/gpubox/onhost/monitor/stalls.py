"""Noticing an engine that has requests and makes no progress on any.

From outside, a long answer that is not streamed looks the same, unless the engine shows its progress. So a stall raises
an alert, and leads to a restart only if the engine shows all of its work.
"""

from __future__ import annotations

import time

from ..runtime import files
from ..server import engine_api
from ..server.isolation import PRIVATE
from ..server.running import Process, process_of
from ..server.spec import Server
from ..system import processes, systemd
from . import liveness
from .watchdog_state import Stall, load_memory

SILENCE = 6  # seconds, after which a connection counts as a request that waits. Engines close an idle one after 5
LIMIT = 600  # seconds. OpenAI's and Anthropic's clients give up then
SHORT_LIMIT = 120  # for an engine that shows all of its work


def limit_of(server: Server) -> int:
    return SHORT_LIMIT if server["shows_all_progress"] else LIMIT


def progress_of(server: Server, process: Process, pid: int) -> str:
    """Return a digest that changes while the engine works, or "" if the engine does not show its progress."""
    status, reply = engine_api.request(process, server["progress"], seconds=10) if server["progress"] else (0, "")
    work = liveness.last_work(server, pid)
    return files.digest(reply, work) if status == 200 or work else ""


def connections_of(process: Process, pid: int) -> dict[str, processes.Connection]:
    return processes.connections(process.port, pid if process.network == PRIVATE else 0)


def check(server: Server, state: systemd.State, earlier: Stall | None) -> Stall | None:
    """Return the stall as it is now, given what the last check found."""
    process = process_of(server, state)
    connections = connections_of(process, state.pid)
    sent = {peer: connection.bytes_sent for peer, connection in connections.items()}
    if not earlier or earlier["invocation"] != state.invocation:
        if all(connection.silence < SILENCE for connection in connections.values()):
            return None
        progress = progress_of(server, process, state.pid)
        return Stall(invocation=state.invocation, since=time.monotonic(), sent=sent, progress=progress, confirmed=False)
    is_streaming = any(count > earlier["sent"].get(peer, count) for peer, count in sent.items())
    if is_streaming or progress_of(server, process, state.pid) not in ("", earlier["progress"]):
        return None
    is_due = time.monotonic() - earlier["since"] >= limit_of(server)
    if is_due and not engine_api.is_busy(server, *engine_api.complete(server, process)):
        return None
    return {**earlier, "sent": sent, "confirmed": is_due}


def of_server(server: Server) -> str:
    """Describe the stall that the watchdog has confirmed, if there is one."""
    stall = load_memory(server)["stall"]
    if not (stall and stall["confirmed"] and stall["invocation"] == systemd.state(server["unit"]).invocation):
        return ""
    return f"requests have waited for over {limit_of(server) // 60} minutes with no progress"
