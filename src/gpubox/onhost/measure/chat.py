"""One chat answer, passed to the controller piece by piece. The agent holds it between calls."""

from __future__ import annotations

import queue
import threading
from typing import TypedDict

from ..net import plain_http
from ..runtime.errors import Failure
from ..server import engine_api
from ..server.running import Process
from ..server.spec import Server

LONGEST_SILENCE = 3600  # seconds. The request may have to wait for a slot


class Piece(TypedDict):
    text: str
    is_reasoning: bool


class Part(TypedDict):
    pieces: list[Piece]
    ending: str  # the engine's finish_reason, or "" while the answer goes on


_answers: list[queue.SimpleQueue[Part | Failure]] = []


def start(server: Server, messages: list[dict[str, str]]) -> str:
    """Send the conversation to the engine, and return its model's id."""
    process = engine_api.chat_process(server)
    _answers[:] = [queue.SimpleQueue()]
    threading.Thread(target=receive, args=[process, messages, _answers[0]], daemon=True).start()
    return process.model


def receive(process: Process, messages: list[dict[str, str]], parts: queue.SimpleQueue[Part | Failure]) -> None:
    body = {"model": process.model, "messages": messages, "stream": True}
    try:
        with process.http.send(engine_api.CHAT, body, LONGEST_SILENCE) as response:
            if response.status != 200:
                raise refusal(response.read().decode(errors="replace"))
            for line in response:
                part = part_in(line.decode(errors="replace").partition("data:")[2].strip())
                parts.put(part)
                if part["ending"]:
                    return
        raise Failure("the server broke off its answer", "{inv} doctor")
    except plain_http.ERRORS as error:
        parts.put(Failure(f"the server does not answer: {error}", "{inv} doctor"))
    except Failure as failure:
        parts.put(failure)


def refusal(reply: str) -> Failure:
    return Failure(f"the server refused: {engine_api.json_at(reply, 'error', 'message') or reply[:300]}")


def part_in(event: str) -> Part:
    if engine_api.json_at(event, "error"):
        raise refusal(event)
    choice = engine_api.json_at(event, "choices", 0) or {}
    delta = choice.get("delta") or {}
    pieces = [
        Piece(text=engine_api.reasoning_in(delta), is_reasoning=True),
        Piece(text=delta.get("content") or "", is_reasoning=False),
    ]
    ending = "stop" if event == "[DONE]" else choice.get("finish_reason") or ""
    return {"pieces": [piece for piece in pieces if piece["text"]], "ending": ending}


def more() -> Part:
    """Return what has come since the last call, after waiting a moment for something."""
    if not _answers:
        raise Failure("the connection was lost in the middle of the answer")
    whole: Part = {"pieces": [], "ending": ""}
    while not whole["ending"]:
        try:
            part = _answers[0].get(block=not whole["pieces"], timeout=1)
        except queue.Empty:
            break
        if isinstance(part, Failure):
            raise part
        whole = {"pieces": [*whole["pieces"], *part["pieces"]], "ending": part["ending"]}
    return whole
