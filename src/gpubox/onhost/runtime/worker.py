"""The process that a job or a timer is: the code that it runs from, and carrying out its order."""

from __future__ import annotations

import importlib.util
import io
import marshal
import os
import signal
import sys
import zipfile
from pathlib import Path

from .. import ARCHIVE, SOURCES
from . import files, ownership, posix
from .agent import ENVIRONMENT, is_sound, perform, sealed
from .meter import meter


def code() -> str:
    """This package as a file that Python can run, for what outlives the agent."""

    if not is_sound(ARCHIVE):
        header = importlib.util.MAGIC_NUMBER + b"\1".ljust(12, b"\0")  # bytecode that is not checked against its source
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as out:
            out.writestr("__main__.py", "from onhost.runtime.worker import main\nmain()\n")
            for name, text in SOURCES.items():
                out.writestr(name, text)  # for when the host's Python is upgraded
                compiled = compile(text, name, "exec", dont_inherit=True)
                out.writestr(f"{name}c", header + marshal.dumps(compiled))
        files.write(ARCHIVE, sealed(archive.getvalue()))
    return ARCHIVE


def own_code() -> bytes:
    """A copy of the code that this process runs, for a timer. The process is an agent of root's, or a job."""
    return Path(code() if ARCHIVE else sys.argv[0]).read_bytes()


def turn_file(place: str) -> Path:
    return Path(files.VOLATILE, f"turn-{files.digest(place)}")


def take_turn(place: str) -> None:
    """Wait until no other job writes in this place. The turn lasts until this process ends."""

    turn = os.open(turn_file(place), os.O_RDONLY)
    if not posix.try_lock(turn):
        meter.progress(f"waiting for another instance's job in {place}")
        posix.wait_for_lock(turn)


def main() -> None:
    """Carry out the order in the file that the command line names."""
    order = files.load(sys.argv[1])
    os.environ.update({**ENVIRONMENT, **order.get("environment", {})})
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # unwinds, so that a download saves its place
    if "folder" not in order:  # a standing order, such as the watchdog's, which logs to the journal
        failure = None if os.path.exists(order.get("unless", "")) else perform(*order["call"]).get("failure")
        sys.exit(failure and failure["message"])
    folder = Path(order["folder"])
    os.truncate(sys.argv[1], 0)
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    os.dup2(log, 1)
    os.dup2(log, 2)
    meter.path = folder / "progress.json"
    ownership.STAMPS.append(folder.parents[1] / "stamps")
    if order["place"]:
        take_turn(order["place"])
    try:
        result = perform(*order["call"])
    finally:
        os.utime(log)  # the end of its span, also if it is cancelled
    files.store(folder / "result.json", result)
    if "failure" in result:
        print(f"error: {result['failure']['message']}")
