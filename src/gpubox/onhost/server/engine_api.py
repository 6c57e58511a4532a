"""Talking to the server from its own host: is it up, busy or dead, and does it really answer?"""

from __future__ import annotations

import contextlib
import json
import re
import time
from typing import Any

from ..runtime import files
from ..runtime.errors import Failure
from ..runtime.meter import meter
from ..system import processes, systemd
from . import answers, logs
from .isolation import PRIVATE
from .running import Process, live
from .spec import ExpectedValue, Server, load_stamp, proof_stamp

CHAT = "/v1/chat/completions"


def request(process: Process, path: str, body: object = None, seconds: float = 3) -> tuple[int, str]:
    """Return the status and the text. Status 0 is no answer: a loading engine accepts connections and says nothing."""
    return process.http.request(path, body, seconds)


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


def wants_key(process: Process) -> bool:
    """Asked with no key and with nothing to do, so that it takes no slot."""
    return request(process._replace(keys=[]), CHAT, {"messages": None})[0] in (401, 403)


def matches(pattern: str, text: str) -> bool:
    """Search the text for an engine's pattern. An empty pattern matches nothing."""
    return bool(pattern and re.search(pattern, text))


def is_busy(server: Server, status: int, reply: str) -> bool:
    """Whether a completion did not get its turn."""
    return status in (0, 429) or matches(server["busy"], reply)


def models_in(reply: str) -> list[str]:
    return [entry.get("id") for entry in dig(reply, "data") or []]


def port_owner(server: Server, process: Process) -> str:
    """As `processes.port_owner` tells it. Nobody else is in an engine's own network."""
    return server["unit"] if process.network == PRIVATE else processes.port_owner(process.port, server["unit"])


def await_answer(server: Server) -> str:
    """Wait through loading and through other people's requests, for text from the unit's own process."""
    unit = server["unit"]
    deadline = time.monotonic() + server["start_seconds"]
    first = systemd.state(unit)
    busy = False
    began = processes.started(first.pid)
    sees_it_load = time.time() - began < 3

    def failure(message: str, *lines: str) -> Failure:
        return Failure(message, evidence=[*logs.evidence(server), *lines])

    while time.monotonic() < deadline:
        state = systemd.state(unit)
        if not state.running or state.invocation != first.invocation:
            raise failure(f"{unit}.service stopped before it answered")
        process = live(server, state)
        owner = port_owner(server, process)
        if owner not in ("", unit):
            raise Failure(
                f"port {process.port} is held by {owner}, not by {unit}.service", "stop it, or change serve.port"
            )
        meter.progress("waiting for a free slot" if busy else "waiting for the model to load")
        status, reply = request(process, server["ready"]) if owner else (0, "")
        if process.closed and (process.keys or status == 401):
            message = "the engine wants a key of its own, so the gateway could not pass requests to it"
            raise Failure(message, "take the key out of the script or the file that gives it to the engine")
        if status == 200:
            listed = models_in(reply)
            if listed and process.model not in ("", *listed):
                raise failure(f"{server['ready']} lists {listed}, and not {process.model}")
            status, reply = complete(server, process)
            text = str(dig(reply, "choices", 0, "message", "content") or "").strip()
            if status == 200 and text and server["expect"] in text:
                if sees_it_load:
                    with contextlib.suppress(OSError):  # a full disk is no fault of the server's
                        files.store(load_stamp(server), {"seconds": time.time() - began}, durable=False)
                return text
            busy = is_busy(server, status, reply)
            if not busy:
                raise failure("the server listens but does not generate", f"error: HTTP {status}: {reply[:300]}")
            meter.note("the server is busy with another request, not dead; waiting for a turn")
        time.sleep(1 if busy else 0.1)
    waited = f"{server['start_seconds']:g} s (serve.start_timeout)"
    if busy:
        raise Failure(f"the server is alive, but was busy for all of {waited}", "verify again when it is quieter")
    raise failure(f"the server did not answer within {waited}")


def report(process: Process, promises: list[ExpectedValue], seconds: float = 3) -> dict[str, int]:
    """What the server gives for these settings, as far as it does."""
    given = {
        each["setting"]: dig(request(process, each["route"], seconds=seconds)[1], *each["keys"]) for each in promises
    }
    return {setting: value for setting, value in given.items() if isinstance(value, int)}


def confirm(process: Process) -> dict[str, int]:
    """Read back the settings that an engine may shrink without a word."""
    given = report(process, process.promises, seconds=30)
    for promise in process.promises:
        setting = promise["setting"]
        least = promise["least"]
        if setting not in given:
            raise Failure(f"{promise['route']} does not give {'.'.join(promise['keys'])}, so {setting} is unconfirmed")
        if given[setting] < least:
            raise Failure(f"{setting} is {least}, and the server gives only {given[setting]}", promise["fix"])
    return given


def examine(server: Server) -> Process:
    """Require a sound answer, and the settings that the release promises."""
    answers.require_sense(server, await_answer(server))
    process = live(server, systemd.state(server["unit"]))
    confirm(process)
    return process


def prove(server: Server) -> None:
    """Examine the server, and stamp this run of the unit with its answer. `status` goes by a bad one too."""
    files.remove(proof_stamp(server))
    answer = await_answer(server)
    state = systemd.state(server["unit"])
    proof = {"invocation": state.invocation, "answer": answer, "confirmed": confirm(live(server, state))}
    with contextlib.suppress(OSError):
        files.store(proof_stamp(server), proof)
    answers.require_sense(server, answer)
