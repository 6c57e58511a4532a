"""alerts.command: keeping it where only root can read it, and running it as the SSH user."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess

from ..runtime import files, masks
from ..runtime.errors import NEEDS_PERSON, Failure
from .server import Server, alerts_file

SECONDS = 20


def keep(server: Server, command: str, user: str) -> None:
    if command:
        files.store(alerts_file(server), {"command": command, "user": user}, mode=0o600)
    else:
        files.remove(alerts_file(server))


def send(server: Server, lines: list[str]) -> None:
    import pwd

    if not (record := files.load(alerts_file(server))):
        raise Failure("the host has no alerts.command", "set it, then: {inv} provision", code=NEEDS_PERSON)
    message = "".join(f"{os.uname().nodename} {server['unit']}: {line}\n" for line in lines)
    # Anybody can read a process's arguments, so the command travels in a variable.
    argv = ["runuser", "-u", record["user"], "--", "sh", "-c", 'eval "unset GPUBOX_ALERT; $GPUBOX_ALERT"']
    # A pipe would be held open by whatever the command leaves running.
    with open(os.memfd_create("said"), "w+", errors="replace") as said:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=said,
            stderr=said,
            cwd=pwd.getpwnam(record["user"]).pw_dir,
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
            text = text.replace(word, masks.MASK)
        raise Failure(f"alerts.command {trouble}", "correct it, then: {inv} provision", text.splitlines()[-10:])


def secret_words(command: str) -> list[str]:
    """What may be its token: a longer word of a URL's path or query, or any that has a digit."""
    in_urls = re.findall(r"[\w-]{8,}", " ".join(re.findall(r"://[^/\s]*(\S*)", command)))
    return [*in_urls, *(word for word in re.findall(r"[\w-]{8,}", command) if re.search(r"\d", word))]
