"""Running programs, always as argument lists."""

from __future__ import annotations

import collections
import contextlib
import io
import os
import select
import shlex
import signal
import subprocess
from typing import Any, Callable, NamedTuple, Sequence

from .errors import Failure
from .probe_cache import cached

NOT_FOUND = 127
TIMED_OUT = 124


class Result(NamedTuple):
    code: int
    text: str

    @property
    def lines(self) -> list[str]:
        return self.text.splitlines()


class Pipe(io.RawIOBase):
    """The reading end of a pipe. A read raises TimeoutError after `silence` seconds with no data."""

    def __init__(self, descriptor: int, silence: float | None) -> None:
        self.descriptor = descriptor
        self.silence = silence

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        ready, _, _ = select.select([self.descriptor], [], [], self.silence)
        if not ready:
            raise TimeoutError
        return os.readv(self.descriptor, [buffer])


@cached
def run(*argv: str, seconds: float = 60) -> Result:
    """Run a short command, and return its output. If it fails, its errors are added."""
    try:
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    except (FileNotFoundError, PermissionError) as error:
        return Result(NOT_FOUND, str(error))
    try:
        out, errors = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        process.kill()  # and no waiting: a process stuck in a driver does not die
        return Result(TIMED_OUT, f"{argv[0]} gave no answer in {seconds:g} s")
    return Result(process.returncode, (out + errors if process.returncode else out).decode(errors="replace").rstrip())


def check_output(*argv: str, seconds: float = 300) -> str:
    """Run a command, and return its output. If it fails, raise a Failure."""
    result = run(*argv, seconds=seconds)
    if result.code:
        raise Failure(f"`{shlex.join(argv)}` exited {result.code}", evidence=result.lines)
    return result.text


def stream(
    argv: Sequence[str],
    on_line: Callable[[str], object] = print,
    silence: float | None = None,
    environment: dict[str, str] | None = None,
) -> Result:
    """Run a long command, handing over each line as it comes. The result holds the last lines.

    Anybody can read a command's arguments, so a secret goes in `environment`.
    """
    tail: collections.deque[str] = collections.deque(maxlen=400)
    process = subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,  # and no socket, which a script could not open as /dev/stdout or /dev/stderr
        stderr=subprocess.STDOUT,
        start_new_session=True,
        env={**os.environ, **(environment or {})},
    )
    assert process.stdout
    pipe = Pipe(process.stdout.fileno(), silence)
    with process.stdout, io.TextIOWrapper(io.BufferedReader(pipe), "utf-8", "replace") as output:
        try:
            for line in output:
                tail.append(line.rstrip())
                on_line(tail[-1])
        except TimeoutError:
            tail.append(f"{argv[0]} timed out: silent for {silence:g} s")
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return Result(process.wait(), "\n".join(tail))


def in_folder(folder: str, argv: list[str]) -> list[str]:
    return ["sh", "-c", 'cd "$0" && exec "$@"', folder, *argv]


def succeeds(folder: str, argv: list[str]) -> bool:
    return not run(*in_folder(folder, argv)).code


def run_script(folder: str, argv: list[str]) -> None:
    result = stream(in_folder(folder, argv))
    if result.code:
        raise Failure(f"its command exited {result.code}", evidence=result.lines)
