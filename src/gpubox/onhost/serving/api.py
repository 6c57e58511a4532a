"""Talking to the server from its own host: is it up, busy or dead, and does it really answer?"""

from __future__ import annotations

import json
import time
from typing import TYPE_CHECKING, Any, TypedDict

from ..runtime import files
from ..runtime.errors import Failure
from ..runtime.meter import meter
from ..system import processes, units
from . import logs
from .server import Process, Server, live, proof_stamp

if TYPE_CHECKING:
    import http.client

CHAT = "/v1/chat/completions"


class Facts(TypedDict):
    listening: bool
    answer: str  # what this very process once answered, "" if it has not been asked or seems unwell
    host: str
    port: int
    model: str
    keyed: bool


def send(process: Process, path: str, body: object = None, seconds: float = 3) -> http.client.HTTPResponse:
    import http.client  # slow to load, and the watchdog seldom needs it

    connection = http.client.HTTPConnection(process.address, process.port, timeout=seconds)
    headers = {"Content-Type": "application/json", "Connection": "close"}
    if process.key:
        headers["Authorization"] = f"Bearer {process.key}"
    connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
    return connection.getresponse()


def request(process: Process, path: str, body: object = None, seconds: float = 3) -> tuple[int, str]:
    """The status and the text. Status 0 is no answer: a loading engine accepts connections and says nothing."""
    import http.client

    try:
        with send(process, path, body, seconds) as response:
            return response.status, response.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        return 0, str(error)


def dig(text: str, *keys: str | int) -> Any:
    try:
        value = json.loads(text)
        for key in keys:
            value = value[key]
    except (ValueError, LookupError, TypeError):
        return None
    return value


def complete(server: Server, process: Process) -> tuple[int, str]:
    return request(process, CHAT, {"model": process.model, **server["request"]}, seconds=90)


def is_dead(reply: str) -> bool:
    return bool(dig(reply, "error", "code") == "service_unavailable")


def inspect(server: Server) -> Facts:
    """This never asks for a completion, which would queue behind a user's."""
    state, stamp = units.state(server["unit"]), files.load(proof_stamp(server))
    process = live(server, state)
    holds_port = state.running and processes.port_owner(process.port, server["unit"]) == server["unit"]
    listening = holds_port and request(process, "/v1/models")[0] == 200
    well = listening and stamp.get("invocation") == state.invocation and not logs.dying_line(server)
    return {
        "listening": listening,
        "answer": stamp["answer"] if well else "",
        "host": process.host,
        "port": process.port,
        "model": process.model,
        "keyed": bool(process.key),
    }


def await_answer(server: Server) -> str:
    """Wait through loading and through other people's requests, for text from the unit's own process."""
    unit, deadline = server["unit"], time.monotonic() + server["start_seconds"]
    first, busy = units.state(unit), False

    def failure(message: str, *lines: str) -> Failure:
        return Failure(message, evidence=[*logs.evidence(server), *lines])

    while time.monotonic() < deadline:
        state = units.state(unit)
        if not state.running or state.invocation != first.invocation:
            raise failure(f"{unit}.service stopped before it answered")
        process = live(server, state)
        owner = processes.port_owner(process.port, unit)
        if owner not in ("", unit):
            raise Failure(
                f"port {process.port} is held by {owner}, not by {unit}.service", "stop it, or change serve.port"
            )
        meter.progress("waiting for a free slot" if busy else "waiting for the model to load")
        status, reply = request(process, "/v1/models") if owner else (0, "")
        if status == 200:
            listed = [entry.get("id") for entry in dig(reply, "data") or []]
            if process.model not in listed:
                raise failure(f"/v1/models lists {listed}, and not {process.model}")
            status, reply = complete(server, process)
            text = str(dig(reply, "choices", 0, "message", "content") or "").strip()
            if status == 200 and text and server["expect"] in text:
                return text
            busy = status in (0, 429) or dig(reply, "error", "code") == "request_queue_timeout"
            if not busy:
                raise failure("the server listens but does not generate", f"error: HTTP {status}: {reply[:300]}")
            meter.note("the server is busy with another request, not dead; waiting for a turn")
        time.sleep(1 if busy else 0.1)
    waited = f"{server['start_seconds']:g} s (serve.start_timeout)"
    if busy:
        raise Failure(f"the server is alive, but was busy for all of {waited}", "verify again when it is quieter")
    raise failure(f"the server did not answer within {waited}")


def prove(server: Server) -> None:
    """Get a real answer, and stamp this run of the unit as good."""
    files.remove(proof_stamp(server))
    answer, state = await_answer(server), units.state(server["unit"])
    process = live(server, state)
    if process.key:
        status, _ = complete(server, process._replace(key=""))
        if status != 401:
            raise Failure(f"the server has an API key, yet answered HTTP {status} to a request without it")
    files.store(proof_stamp(server), {"invocation": state.invocation, "answer": answer})
