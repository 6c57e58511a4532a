"""Asking the engine, from its own host, for a real answer and for the settings that it runs with."""

from __future__ import annotations

import contextlib
import json
import re
import time
from typing import Any

from ..artifacts.model_traits import Task
from ..runtime import files
from ..runtime.errors import USAGE, Failure
from ..runtime.meter import meter
from ..system import processes, systemd
from . import answers, logs, vectors
from .isolation import PRIVATE
from .running import Process, process_of
from .spec import ExpectedValue, Server, answer_stamp, is_on_trial, load_stamp

CHAT = "/v1/chat/completions"
VERBS = {"chat": "generate", "embedding": "embed", "reranking": "rerank"}


def request(process: Process, path: str, body: object = None, seconds: float = 3) -> tuple[int, str]:
    """Return the status and the text. Status 0 is no answer: a loading engine accepts connections and says nothing."""
    return process.http.request(path, body, seconds)


def json_at(text: str, *keys: str | int) -> Any:
    """Return what the JSON text has at these keys, or None."""
    try:
        value = json.loads(text)
        for key in keys:
            value = value[key]
    except (ValueError, LookupError, TypeError):
        return None
    return value


def complete(server: Server, process: Process, task: Task | None = None) -> tuple[int, str]:
    """Send the small request that proves this task, or else the process's own."""
    proof = vectors.PROOFS.get(task or process.tasks[0])
    route, body = (proof.route, proof.request) if proof else (CHAT, server["request"])
    return request(process, route, {"model": process.model, **body}, seconds=90)


def chat_process(server: Server) -> Process:
    """Return the running process, or say why it cannot take a chat request now."""
    state = systemd.state(server["unit"])
    if not state.running:
        raise Failure(f"{server['unit']}.service is not running", "start it first: {inv} start")
    if is_on_trial(server):
        raise Failure("the server is on trial, for tuning or a change", "wait for that to end: {inv} status")
    process = process_of(server, state)
    if "chat" not in process.tasks:
        raise Failure(f"{process.model} is for {process.tasks[0]}, and does not chat", code=USAGE)
    return process


def wants_key(process: Process) -> bool | None:
    """Ask with no key and with nothing to do, so that the request takes no slot. None means that it is not ready."""
    status, _ = request(process._replace(keys=[]), CHAT, {"messages": None})
    return None if status in (0, 503) else status in (401, 403)


def matches(pattern: str, text: str) -> bool:
    """Search the text for an engine's pattern. An empty pattern matches nothing."""
    return bool(pattern and re.search(pattern, text))


def is_busy(server: Server, status: int, reply: str) -> bool:
    """Whether a completion did not get its turn."""
    return status in (0, 429) or matches(server["busy"], reply)


def models_in(reply: str) -> list[str]:
    return [entry.get("id") for entry in json_at(reply, "data") or []]


def listed_model(process: Process) -> str:
    """Return the id that the engine lists for its model, or "" if it does not answer."""
    return "".join(models_in(request(process, "/v1/models")[1])[:1])


def port_owner(server: Server, process: Process) -> str:
    """Say who listens on the engine's port. Nobody else can, in the engine's own network."""
    return server["unit"] if process.network == PRIVATE else processes.port_owner(process.port, server["unit"])


def wait_for_answer(server: Server) -> str:
    """Wait through loading and through other people's requests, and return the answer of the unit's own process."""
    unit = server["unit"]
    deadline = time.monotonic() + server["start_seconds"]
    state = systemd.state(unit)
    began = processes.started(state.pid)
    has_just_started = time.time() - began < 3
    busy = False
    while time.monotonic() < deadline:
        if not (state.running and processes.exists(state.pid)):
            raise failure_with_log(server, f"{unit}.service stopped before it answered")
        if processes.is_before_exec(state.pid):  # a unit of Type=simple is active by then
            time.sleep(0.1)
            continue
        process = process_of(server, state)
        meter.progress("waiting for a free slot" if busy else "waiting for the model to load")
        if is_ready(server, process):
            if answer := try_completion(server, process):
                if has_just_started:
                    record_load_time(server, time.time() - began)
                return answer
            busy = True
            meter.note("the server is busy with another request, not dead; waiting for a turn")
        time.sleep(1 if busy else 0.1)
    waited = f"{server['start_seconds']:g} s (serve.start_timeout)"
    if busy:
        raise Failure(f"the server is alive, but was busy for all of {waited}", "verify again when it is quieter")
    raise failure_with_log(server, f"the server did not answer within {waited}")


def is_ready(server: Server, process: Process) -> bool:
    """Whether the model has loaded. Fail on what waiting cannot cure."""
    owner = port_owner(server, process)
    if owner not in ("", server["unit"]):
        message = f"port {process.port} is held by {owner}, not by {server['unit']}.service"
        raise Failure(message, "stop it, or change serve.port")
    status, reply = request(process, server["ready"]) if owner else (0, "")
    if process.closed and (process.keys or status == 401):
        message = "the engine wants a key of its own, so the gateway could not pass requests to it"
        raise Failure(message, "take the key out of the script or the file that gives it to the engine")
    listed = models_in(reply) if status == 200 else []
    if listed and process.model not in ("", *listed):
        raise failure_with_log(server, f"{server['ready']} lists {listed}, and not {process.model}")
    return status == 200


def try_completion(server: Server, process: Process) -> str:
    """Return the answer, or "" if the server is busy."""
    errors = []
    for task in process.tasks:
        status, reply = complete(server, process, task)
        answer = answer_in(reply) if task == "chat" else vectors.answer_in(task, reply)
        if status == 200 and answer and (task != "chat" or server["expect"] in answer):
            return answer
        if is_busy(server, status, reply):
            return ""
        errors.append(f"error: HTTP {status}: {reply[:300]}")
    raise failure_with_log(server, f"the server listens but does not {VERBS[process.tasks[0]]}", errors[0])


def answer_in(reply: str) -> str:
    """Return the answer, or the reasoning of a model that has not come to its answer yet."""
    message = json_at(reply, "choices", 0, "message") or {}
    return str(message.get("content") or reasoning_in(message)).strip()


def reasoning_in(message: dict[str, Any]) -> str:
    """Return the reasoning in a message, or in a piece of one. Engines have two names for it."""
    return str(message.get("reasoning_content") or message.get("reasoning") or "")


def record_load_time(server: Server, seconds: float) -> None:
    with contextlib.suppress(OSError):  # a full disk is no fault of the server's
        files.store(load_stamp(server), {"seconds": seconds}, durable=False)


def failure_with_log(server: Server, message: str, *lines: str) -> Failure:
    return Failure(message, evidence=[*logs.evidence(server), *lines])


def read_settings(process: Process, expected: list[ExpectedValue], seconds: float = 3) -> dict[str, int]:
    """Return what the server reports for these settings, as far as it does."""
    reported = {}
    for each in expected:
        _, reply = request(process, each["route"], seconds=seconds)
        value = json_at(reply, *each["keys"])
        if isinstance(value, int):
            reported[each["setting"]] = value
    return reported


def require_settings(process: Process) -> dict[str, int]:
    """Read back the settings that an engine may shrink without a word."""
    given = read_settings(process, process.promises, seconds=30)
    for expected in process.promises:
        setting = expected["setting"]
        least = expected["least"]
        if setting not in given:
            field = ".".join(map(str, expected["keys"]))
            raise Failure(f"{expected['route']} does not give {field}, so {setting} is unconfirmed")
        if given[setting] < least:
            raise Failure(f"{setting} is {least}, and the server gives only {given[setting]}", expected["fix"])
    return given


def require_working(server: Server) -> Process:
    """Require an answer that makes sense, and the settings that the release expects."""
    answers.require_sense(server, wait_for_answer(server))
    process = process_of(server, systemd.state(server["unit"]))
    require_settings(process)
    return process


def verify(server: Server) -> None:
    """Like `require_working`, but record the answer for this run of the unit, even a bad one, for `status` to read."""
    files.remove(answer_stamp(server))
    answer = wait_for_answer(server)
    state = systemd.state(server["unit"])
    record = {
        "invocation": state.invocation,
        "answer": answer,
        "confirmed": require_settings(process_of(server, state)),
    }
    with contextlib.suppress(OSError):
        files.store(answer_stamp(server), record)
    answers.require_sense(server, answer)
