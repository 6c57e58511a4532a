"""Jobs: calls that run as transient systemd units, and so outlive the connection.

A job's folder holds job.json (its inputs' digest), log, progress.json and, at the end, result.json.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from pathlib import Path
from typing import Any, Mapping, Sequence, TypedDict

from .. import migrate
from . import commands, files, ownership, permissions, posix, worker
from .errors import Failure
from .meter import Progress

LOW_PRIORITY = [
    "Nice=19",
    "CPUWeight=10",
    "IOSchedulingClass=best-effort",
    "IOSchedulingPriority=7",
    "OOMScoreAdjust=1000",
]
UNSTORED = ("call", "environment", "if_killed")


class Order(TypedDict):
    """A job, as the controller asks for it."""

    ticket: str  # names this one start of the job
    call: list[Any]
    inputs: str  # a digest, by which a later run knows the job for its own
    user: str  # the login
    root: bool
    environment: dict[str, str]
    low_priority: bool
    stoppable: bool
    place: str  # the folder that it writes in. Only one job at a time does, of all instances
    purpose: str  # tells a later run what was asked for, such as a digest of tune's options
    if_killed: list[Any] | None  # a call that systemd makes if the job ends with no result


class Report(TypedDict):
    ticket: str
    inputs: str
    stoppable: bool
    place: str
    purpose: str
    seen: bool  # the user has seen how it ended
    running: bool
    progress: Progress | None
    notes: list[str]
    result: dict[str, Any]  # {} until the job ends, and for ever if it was killed


def folder_of(instance: str, name: str) -> Path:
    return Path(files.STATE, instance, "jobs", name)


def states() -> list[Path]:
    """Return the state folder of each instance that has run a job."""
    return sorted(path.parent for path in Path(files.STATE).glob("*/jobs"))


def unit_of(instance: str, name: str) -> str:
    return f"gpubox-{instance}-{name}.service"


def start(instance: str, name: str, order: Order) -> None:
    """Start the job, unless this very order arrived before, over a connection that was then lost."""
    earlier = report(instance, name)
    if earlier["ticket"] == order["ticket"] and (earlier["running"] or earlier["result"]):
        return
    stop(instance, name)
    permissions.make_private(order["user"])
    owner = 0 if order["root"] else posix.user(order["user"]).pw_uid
    make_folder(instance, name, order, owner)
    worker.folder_lock(order["place"]).touch()
    try:
        start_unit(instance, name, order, owner)
    except Failure:
        if commands.run("systemctl", "is-system-running").text.startswith(("stopping", "offline", "Failed")):
            time.sleep(120)  # the host is going down, and the controller will ask again once it is back
        raise


def make_folder(instance: str, name: str, order: Order, owner: int) -> None:
    """Replace the last job's folder, after noting when that job ran."""
    folder = folder_of(instance, name)
    stamps = Path(files.STATE, instance, "stamps")
    migrate.save_job_span(instance, name)
    for span in ownership.spans_of_job(folder):
        ownership.note_span(stamps, span)
    files.remove(folder)
    files.store(folder / "job.json", {key: value for key, value in order.items() if key not in UNSTORED})
    folder.chmod(0o2750)
    os.chown(folder, owner, -1)
    stamps.mkdir(exist_ok=True)
    os.chown(stamps, posix.user(order["user"]).pw_uid, -1)


def start_unit(instance: str, name: str, order: Order, owner: int) -> None:
    unit = unit_of(instance, name)
    folder = folder_of(instance, name)
    properties = [f"User={owner}", "Type=exec", "OOMPolicy=continue", "TimeoutStopSec=15"]
    if order["low_priority"]:
        properties += LOW_PRIORITY
    if order["if_killed"]:
        clean_up = {"call": order["if_killed"], "unless": str(folder / "result.json")}
        properties.append(f"ExecStopPost={' '.join(worker_command(f'{unit}.after', clean_up, owner))}")
    options = ["--collect", f"--unit={unit}", f"--description=gpubox {instance} {name}"]
    options += [f"--property={value}" for value in properties]
    commands.check_output("systemd-run", *options, *worker_command(unit, {**order, "folder": str(folder)}, owner))


def worker_command(name: str, order: Mapping[str, object], owner: int) -> list[str]:
    """Return the command that carries out the order. An order may hold secrets, so it is passed in a file in RAM."""
    path = f"{files.VOLATILE}/{name}.json"
    files.store(path, order, mode=0o600)
    os.chown(path, owner, 0)
    return [sys.executable, "-I", "-u", "-Xutf8", worker.code_archive(), path]


def stop(instance: str, name: str) -> None:
    commands.run("systemctl", "stop", unit_of(instance, name))


def cancel(instance: str) -> list[str]:
    """Stop the running jobs, keeping their progress. dpkg and a cutover are left to finish."""
    running = {name: job for name, job in reports(instance).items() if job["running"]}
    for name, job in running.items():
        with contextlib.suppress(OSError):  # on a full disk it is stopped all the same
            (folder_of(instance, name) / "cancelled").touch()
        if job["stoppable"]:
            stop(instance, name)
    while any(is_alive(instance, name) for name in running):
        time.sleep(0.2)
    return list(running)


def is_alive(instance: str, name: str) -> bool:
    state = commands.run("systemctl", "is-active", unit_of(instance, name)).text
    return state in ("active", "activating", "deactivating")


def report(instance: str, name: str) -> Report:
    folder = folder_of(instance, name)
    running = not os.path.exists(folder / "result.json") and is_alive(instance, name)
    job = files.load(folder / "job.json")
    result = files.load(folder / "result.json")
    state = files.load(folder / "progress.json")
    if not (running or result) and os.path.exists(folder / "cancelled"):
        result = {"failure": Failure("the job was cancelled; its progress is kept").as_json()}
    return {
        "ticket": job.get("ticket", ""),
        "inputs": job.get("inputs", ""),
        "stoppable": job.get("stoppable", False),
        "place": job.get("place", ""),
        "purpose": job.get("purpose", ""),
        "seen": os.path.exists(folder / "told"),
        "running": running and not result,
        "progress": state.get("progress"),
        "notes": state.get("notes", []),
        "result": result,
    }


def mark_seen(instance: str, name: str) -> None:
    """Note that the user has seen how the job ended."""
    with contextlib.suppress(OSError):  # it may never have started
        (folder_of(instance, name) / "told").touch()


def reports(instance: str) -> dict[str, Report]:
    """Return the latest job of each name, oldest first."""
    folders = sorted(Path(files.STATE, instance, "jobs").glob("*"), key=os.path.getmtime)
    return {folder.name: report(instance, folder.name) for folder in folders}


def watch(instance: str, names: Sequence[str], seconds: float = 0.4) -> dict[str, Report]:
    """Report on these jobs once one of them ends, or after a moment."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not any((folder_of(instance, n) / "result.json").exists() for n in names):
        time.sleep(0.01)
    return {name: report(instance, name) for name in names}
