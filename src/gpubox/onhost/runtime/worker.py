"""The process of a job or a timer: the code that it runs from, and the call that it makes."""

from __future__ import annotations

import importlib.util
import io
import marshal
import os
import signal
import sys
from pathlib import Path
from typing import Any

from .. import ARCHIVE, SOURCES
from . import files, ownership, posix
from .agent import ENVIRONMENT, checksum_line, is_intact, perform
from .meter import meter


def code_archive() -> str:
    """Write this package as a zip that Python can run, unless it is there, and return its path."""
    if not is_intact(ARCHIVE):
        import zipfile  # heavy, and needed once for each version

        header = importlib.util.MAGIC_NUMBER + b"\1".ljust(12, b"\0")  # bytecode that is not checked against its source
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as out:
            out.writestr("__main__.py", "from onhost.runtime.worker import main\nmain()\n")
            for name, text in SOURCES.items():
                out.writestr(name, text)  # for when the host's Python is upgraded
                compiled = compile(text, name, "exec", dont_inherit=True)
                out.writestr(f"{name}c", header + marshal.dumps(compiled))
        files.write(ARCHIVE, checksum_line(archive.getvalue()) + archive.getvalue())
    return ARCHIVE


def own_code() -> bytes:
    """Return the code that this process runs, to copy it for a timer. The process is root's agent, or a job."""
    return Path(code_archive() if ARCHIVE else sys.argv[0]).read_bytes()


def folder_lock(folder: str) -> Path:
    """Return the folder's lock file. Its name must stay, since a job of an earlier release may still be running."""
    return Path(files.VOLATILE, f"turn-{files.digest(folder)}")


def lock_folder(folder: str) -> None:
    """Wait until no other job writes in this folder. The lock lasts until this process ends."""
    lock = os.open(folder_lock(folder), os.O_RDONLY)
    if not posix.try_lock(lock):
        meter.progress(f"waiting for another instance's job in {folder}")
        posix.wait_for_lock(lock)


def main() -> None:
    """Carry out the order in the file that the command line names."""
    order_file = sys.argv[1]
    order = files.load(order_file)
    os.environ.update({**ENVIRONMENT, **order.get("environment", {})})
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # unwinds, so that a download saves its place
    if "folder" in order:
        os.truncate(order_file, 0)  # it may hold secrets
        run_job(order, Path(order["folder"]))
    elif not os.path.exists(order.get("unless", "")):  # a timer's order or a clean-up, which logs to the journal
        failure = perform(*order["call"]).get("failure")
        sys.exit(failure["message"] if failure else 0)


def run_job(order: dict[str, Any], folder: Path) -> None:
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    os.dup2(log, 1)
    os.dup2(log, 2)
    meter.path = folder / "progress.json"
    ownership.record_in(folder.parents[1] / "stamps")
    if order["place"]:
        lock_folder(order["place"])
    try:
        result = perform(*order["call"])
    finally:
        os.utime(log)  # marks the end of the job's span, even if it is cancelled
    files.store(folder / "result.json", result)
    if "failure" in result:
        print(f"error: {result['failure']['message']}")
