"""alerts.command: keeping it where only root can read it, and running it as the SSH user."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
from typing import TypedDict

from ..runtime import files, posix, redaction
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.redaction import NONE
from ..server.spec import Server, alerts_file

SECONDS = 20


class Facts(TypedDict):
    present: bool  # the host has had a command
    digest: str  # of that command and its user; "" if unknown or lost
    lost: bool


def digest_file(server: Server) -> str:
    """What the SSH user may know of the command."""
    return f"{server['state']}/alerts-digest.json"


def inspect(server: Server) -> Facts:
    known = files.load(digest_file(server))
    size = files.size(alerts_file(server))
    lost = bool(known) and known["size"] != size
    return {"present": bool(size or known), "digest": "" if lost else known.get("digest", ""), "lost": lost}


def differ(facts: Facts, command: str | None, user: str) -> bool:
    if command == NONE:
        return facts["present"]
    return bool(command) and facts["digest"] != files.digest(command, user)


def keep(server: Server, command: str | None, user: str) -> None:
    """Settings that say nothing of it leave the host's."""
    if command == NONE:
        files.remove(alerts_file(server))
        files.remove(digest_file(server))
    elif command:
        files.store(alerts_file(server), {"command": command, "user": user}, mode=0o600)
        files.store(
            digest_file(server), {"digest": files.digest(command, user), "size": files.size(alerts_file(server))}
        )


def send(server: Server, lines: list[str]) -> None:

    if not (record := files.load(alerts_file(server))):
        raise Failure("the host has no alerts.command", "set it, then: {inv} provision", code=NEEDS_PERSON)
    message = "".join(f"{os.uname().nodename} {server['unit']}: {line}\n" for line in lines)
    # Anybody can read a process's arguments, so the command travels in a variable.
    argv = ["runuser", "-u", record["user"], "--", "sh", "-c", 'eval "unset GPUBOX_ALERT; $GPUBOX_ALERT"']
    home = posix.user(record["user"]).pw_dir
    # A pipe would be held open by whatever the command leaves running.
    with open(os.memfd_create("said"), "w+", errors="replace") as said:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=said,
            stderr=said,
            cwd=home if os.path.isdir(home) else "/",
            env={**os.environ, "GPUBOX_ALERT": record["command"]},
            start_new_session=True,
        )
        try:
            process.communicate(message.encode(), SECONDS)
            trouble = f"exited {process.returncode}" if process.returncode else ""
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            trouble = f"was cut off after {SECONDS} s"
        said.seek(max(0, os.fstat(said.fileno()).st_size - 4000))
        text = said.read(4000)
    if trouble:
        for word in secret_words(record["command"]):
            text = text.replace(word, redaction.MASK)
        raise Failure(f"alerts.command {trouble}", "correct it, then: {inv} provision", text.splitlines()[-10:])


def secret_words(command: str) -> list[str]:
    """What may be its token: a longer word of a URL's path or query, or any that has a digit."""
    in_urls = re.findall(r"[\w-]{8,}", " ".join(re.findall(r"://[^/\s]*(\S*)", command)))
    return [*in_urls, *(word for word in re.findall(r"[\w-]{8,}", command) if re.search(r"\d", word))]
