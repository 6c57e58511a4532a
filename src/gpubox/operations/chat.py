"""Talking to a host's model over SSH, so that no key is needed."""

import re
from collections.abc import Callable
from typing import TextIO

from gpubox.onhost.measure import chat
from gpubox.remote.calls import call
from gpubox.report.events import Note
from gpubox.runner.target import Target

Messages = list[dict[str, str]]
HELP = "Type a message. /clear starts afresh, and /bye or Ctrl-D ends."
FAREWELLS = ("/bye", "/exit", "/quit")
CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"  # by which a model's text could command the terminal


def answer(target: Target, messages: Messages, out: TextIO, aside: TextIO) -> str:
    """Show the answer as it comes, with any reasoning on `aside`, and return it."""
    model = target.session.ask(call(chat.start, target.service.server, messages))
    text = ""
    has_reasoned = False
    ending = ""
    while not ending:
        part = target.session.ask(call(chat.more))
        ending = part["ending"]
        for piece in part["pieces"]:
            if piece["is_reasoning"]:
                has_reasoned = True
                write(piece["text"], aside)
                continue
            if has_reasoned and not text:
                write("\n\n", aside)
            text += piece["text"]
            write(piece["text"], out)
    write("\n", out)
    if ending == "length":
        target.warn("the answer was cut off, since the context is full or the engine limits an answer's length")
    target.result.data["chat"] = {"model": model, "answer": text}
    return text


def write(text: str, stream: TextIO) -> None:
    stream.write(re.sub(CONTROL, "", text))
    stream.flush()


def ask_once(target: Target, question: str, out: TextIO, aside: TextIO) -> None:
    answer(target, [{"role": "user", "content": question}], out, aside)


def converse(target: Target, read: Callable[[str], str | None], out: TextIO, aside: TextIO) -> None:
    """Answer each line with the earlier ones in mind. `read` gives None once the user has ended the input."""
    target.emit(Note(HELP))
    messages: Messages = []
    while (line := read(">>> ")) is not None and line.strip() not in FAREWELLS:
        if line.strip() == "/clear":
            messages = []
        elif line.strip() in ("/?", "/help"):
            target.emit(Note(HELP))
        elif line.strip():
            messages.append({"role": "user", "content": line})
            messages.append({"role": "assistant", "content": answer(target, messages, out, aside)})
