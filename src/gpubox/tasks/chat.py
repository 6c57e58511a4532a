"""The task chat, whose text needs no flag before it."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.operations.scope import Scope
from gpubox.tasks.command import command

if TYPE_CHECKING:
    from gpubox.tasks.request import Request

LONGEST_TEXT = 8 << 20  # characters
SWITCHES = ("--json", "--help", "-h")


@command
def chat(request: Request, text: str = "") -> None:
    """Ask the model something, or with no text have a conversation. It goes over SSH, so it needs no key."""
    from gpubox.operations import chat

    entries = [request.entry(Scope.ONE_THAT_CHATS)]
    out = request.console.out
    request.console.out = sys.stderr  # stdout is the answer alone
    if not text and sys.stdin.isatty():
        request.on_hosts(lambda target: chat.converse(target, request.read_line, out, sys.stderr), entries)
        return
    question = text or sys.stdin.read(LONGEST_TEXT + 1)
    if not question.strip() or len(question) > LONGEST_TEXT:
        raise Failure("give a text of up to 8 million characters, as an argument or on standard input", code=USAGE)
    request.on_hosts(lambda target: chat.ask_once(target, question, out, sys.stderr), entries)


def with_text_flag(arguments: list[str]) -> list[str]:
    """Join chat's bare words into the value of --text, since Invoke has no optional positional argument."""
    flags: list[str] = []
    words: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            words += remaining
        elif not argument.startswith("-") or " " in argument.partition("=")[0]:
            words.append(argument)
        elif argument in SWITCHES or "=" in argument:
            flags.append(argument)
        else:
            flags += filter(None, [argument, next(remaining, "")])
    return [*flags, f"--text={' '.join(words)}"] if words else flags
