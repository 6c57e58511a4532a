"""Telling a model's answer from the noise of a broken build or quant."""

from __future__ import annotations

import re

from ..runtime import files
from ..runtime.errors import Failure
from ..system import systemd
from . import records
from .spec import Server

LONGEST_TOKEN = 64  # characters
MARKUP = r"<\|channel\|>[a-z]+|<[^<>]{1,64}>"  # a chat template's own tags
FIX = "try another source.ref or quant. For a test model, add --skip-check answer"


def fault_of(answer: str) -> str:
    """Say what is wrong with the answer, if anything is."""
    whole = "".join(answer.split())
    text = re.sub(MARKUP, "", whole)
    if not re.search(r"[^\W_]", text):
        return "has no words"
    return "is one token over and over" if is_repetition(whole) or is_repetition(text) else ""


def is_repetition(text: str) -> bool:
    """Whether the text is one token three times or more, or mostly a run of six or more."""
    token = f"(.{{1,{LONGEST_TOKEN}}}?)"
    runs = re.finditer(rf"{token}\1{{5,}}", text)
    return bool(re.fullmatch(rf"{token}\1{{2,}}", text)) or any(len(run[0]) > len(text) / 2 for run in runs)


def waiver_stamp(server: Server) -> str:
    """Return the file that names the releases that passed by --skip-check answer, so that they can be restarted too."""
    return f"{server['state']}/stamps/any-answer.json"


def running_release(server: Server) -> str:
    release = records.launched(server, systemd.state(server["unit"]))
    return release["id"] if release else ""


def problem_with(server: Server, answer: str) -> str:
    """Say what is wrong with this answer of the running server's, unless its release is exempt."""
    fault = fault_of(answer)
    if not fault or running_release(server) in files.load(waiver_stamp(server)):
        return ""
    return f"the server's answer {fault}: {answer[:40]!r}"


def require_sense(server: Server, answer: str) -> None:
    if not (message := problem_with(server, answer)):
        return
    if not server["any_answer"]:
        raise Failure(message, FIX)
    files.store(waiver_stamp(server), {**files.load(waiver_stamp(server)), running_release(server): True})
