"""Reading logs of any size in bounded memory, with colour codes and API keys taken out."""

from __future__ import annotations

import collections
import glob
import os
import re
import time
from typing import IO, Iterator, Sequence

from ..runtime import commands, files, jobs, ownership, redaction
from ..runtime.errors import Failure
from ..system import systemd
from .spec import Server, log_path

CHUNK = 1 << 20
REMOTE_WINDOW = 64 * CHUNK
START = "gpubox: starting"
NOTABLE_WORDS = ["rror", "RROR", "ail", "AIL", "atal", "illed", "E: ", "NVRM", "Linux version", START]
SYSTEMD_STATUS = {200: "CHDIR", 203: "EXEC", 209: "STDOUT", 217: "USER"}


def clean(text: str) -> str:
    return redaction.redact(re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text))


def notable_lines(chunk: bytes, words: Sequence[str]) -> Iterator[bytes]:
    """Yield the chunk's last lines that have one of these words, up to 50 for each word."""
    starts = set()
    for word in map(str.encode, words):
        at = len(chunk)
        for _ in range(50):
            if (at := chunk.rfind(word, 0, at)) < 0:
                break
            at = chunk.rfind(b"\n", 0, at) + 1
            starts.add(at)
    return (chunk[at : at + 2000].partition(b"\n")[0] for at in sorted(starts))


def excerpt(stream: IO[bytes], landmarks: Sequence[str] = ()) -> list[str]:
    """Return a log's last MiB or two, after the earlier lines that show an error or have a landmark."""
    earlier: collections.deque[bytes] = collections.deque(maxlen=2000)
    recent: collections.deque[bytes] = collections.deque()
    while chunk := stream.read(CHUNK) + stream.readline(CHUNK):
        recent.append(chunk)
        if len(recent) > 2:
            earlier.extend(notable_lines(recent.popleft(), [*NOTABLE_WORDS, *landmarks]))
    text = b"\n".join([*earlier, b"".join(recent)]).decode("utf-8-sig", errors="replace")
    return [line[:2000] for line in clean(text).splitlines()]


def tail(path: str, size: int, landmarks: Sequence[str] = ()) -> list[str]:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) - size))
            return excerpt(file, landmarks)
    except OSError:
        return []


def of_server(server: Server, landmarks: Sequence[str] = (), earlier: bool = False) -> dict[str, list[str]]:
    """Return the lines of the server's latest start, or of the one before it, by file. systemd may add some."""
    unit = server["unit"]
    state = systemd.state(unit)
    if state.status in SYSTEMD_STATUS and not state.running:  # the program never ran, so its log is about another start
        return {"systemd": [f"{unit}.service: exited, status={state.status}/{SYSTEMD_STATUS[state.status]}"]}
    began = time.time() - time.monotonic() + state.since / 1e6 - 1 if state.since and not earlier else 0
    main_log = log_path(server)
    found = {}
    for path in (main_log, *other_logs(server, began)):
        found[path] = lines_of_start(tail(path, REMOTE_WINDOW, landmarks), earlier)
    if state.result not in ("success", "exit-code", "") and not state.was_stopped:
        found["systemd"] = [f"{unit}.service: Failed with result '{state.result}'."]
    if state.invocation and not found[main_log]:
        found["journal"] = in_journal(f"_SYSTEMD_INVOCATION_ID={state.invocation}", 500)
    return {path: lines for path, lines in found.items() if lines}


def in_journal(match: str, count: int) -> list[str]:
    """Return the journal's last lines, which is where a hand-built unit's output goes by default."""
    journal = commands.run("journalctl", "-q", "-ocat", f"-n{count}", match)
    return [] if journal.code else clean(journal.text).splitlines()


def other_logs(server: Server, since: float) -> list[str]:
    """Return the engine's own logs that it has written to since then, oldest first."""
    paths = [path for pattern in server["other_logs"] for path in files.existing(glob.glob(pattern))]
    return sorted((path for path in paths if os.path.getmtime(path) > since), key=os.path.getmtime)


def lines_of_start(lines: list[str], earlier: bool) -> list[str]:
    starts = [number for number, line in enumerate(lines) if line.startswith(START)]
    previous, latest = [0, 0, *starts][-2:]
    return lines[previous:latest] if earlier else lines[latest:]


def evidence(server: Server) -> list[str]:
    """Return the last lines of the server's logs, for a failure's message."""
    return [line for lines in of_server(server).values() for line in lines[-300:] if line != START]


def create(path: str, user: str) -> None:
    """Make the server's log, if it is missing. systemd would make it for root, and would not make its folder."""
    commands.check_output("runuser", "-u", user, "--", "mkdir", "-p", os.path.dirname(path))
    if not os.path.lexists(path):
        files.write(path, "", mode=0o600)
        ownership.note(path, may_change=True)
    if not os.path.isfile(path):
        raise Failure(f"{path} is not a plain file", "correct serve.log")
    commands.check_output("chown", "--no-dereference", f"{user}:", path)


def read(server: Server, instance: str, step: str, offset: int | None, lines: int) -> tuple[str, int]:
    """Return the last lines of a step's log or the server's, or those since the offset. Also return the next offset."""
    path = str(jobs.folder_of(instance, step) / "log") if step else log_path(server)
    size = files.size(path)
    if not size:
        found = in_journal(f"_SYSTEMD_UNIT={server['unit']}.service", lines) if offset is None and not step else []
        return "".join(f"{line}\n" for line in found), 0
    if offset and offset > size:  # it was rotated
        offset = 0
    with open(path, "rb") as file:
        start = max(0, size - 8 * CHUNK) if offset is None else offset
        file.seek(start)
        data = file.read(8 * CHUNK)
    if offset is not None:
        data = data[: data.rfind(b"\n") + 1]
    shown = clean(data.decode(errors="replace")).splitlines(keepends=True)
    return "".join(shown[-lines:] if offset is None else shown), start + len(data)
