"""alerts.command: storing it where only root can read it, and running it as the SSH user."""

from __future__ import annotations

import contextlib
import os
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
    digest: str  # of that command, its user and the box's name; "" if unknown or lost
    lost: bool


def digest_file(server: Server) -> str:
    """Return the file that tells the SSH user whether the command has changed."""
    return f"{server['state']}/alerts-digest.json"


def inspect(server: Server) -> Facts:
    known = files.load(digest_file(server))
    size = files.size(alerts_file(server))
    lost = bool(known) and known["size"] != size
    return {"present": bool(size or known), "digest": "" if lost else known.get("digest", ""), "lost": lost}


def differ(facts: Facts, command: str | None, user: str, box: str) -> bool:
    if command == NONE:
        return facts["present"]
    return bool(command) and facts["digest"] != files.digest(command, user, box)


def store(server: Server, command: str | None, user: str, box: str) -> None:
    """Store or remove the command. With None, the host keeps the one that it has."""
    if command == NONE:
        files.remove(alerts_file(server))
        files.remove(digest_file(server))
    elif command:
        files.store(alerts_file(server), {"command": command, "user": user, "box": box}, mode=0o600)
        size = files.size(alerts_file(server))
        files.store(digest_file(server), {"digest": files.digest(command, user, box), "size": size})


def send(server: Server, lines: list[str]) -> None:
    record = files.load(alerts_file(server))
    if not record:
        raise Failure("the host has no alerts.command", "set it, then: {inv} provision", code=NEEDS_PERSON)
    box = record.get("box") or os.uname().nodename
    message = "".join(f"{box} {server['unit']}: {line}\n" for line in lines)
    error, output = run_command(record["command"], record["user"], message)
    if error:
        evidence = redaction.redact_output(output, record["command"]).splitlines()[-10:]
        raise Failure(f"alerts.command {error}", "correct it, then: {inv} provision", evidence)


def run_command(command: str, user: str, message: str) -> tuple[str, str]:
    """Return how the command failed, or "" if it did not, and the end of its output."""
    # Anybody can read a process's arguments, so the command travels in a variable.
    argv = ["runuser", "-u", user, "--", "sh", "-c", 'eval "unset GPUBOX_ALERT; $GPUBOX_ALERT"']
    home = posix.user(user).pw_dir
    # A pipe would be held open by whatever the command leaves running.
    with open(os.memfd_create("output"), "w+", errors="replace") as output:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=home if os.path.isdir(home) else "/",
            env={**os.environ, "GPUBOX_ALERT": command},
            start_new_session=True,
        )
        try:
            process.communicate(message.encode(), SECONDS)
            error = f"exited {process.returncode}" if process.returncode else ""
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            error = f"was cut off after {SECONDS} s"
        output.seek(max(0, os.fstat(output.fileno()).st_size - 4000))
        return error, output.read(4000)
