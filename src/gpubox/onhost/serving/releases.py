"""Releases: a program and the unit that runs it, in a folder named by their inputs."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TypedDict, cast

from ..runtime import files
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.meter import meter
from ..system import processes, units
from . import keys
from .server import Server, key_file

KEPT = 3


class Release(TypedDict):
    id: str
    unit: str  # without the API key's lines: the key belongs to the host, and outlasts releases
    program: str  # the digest of the program's inputs, "" if unknown
    binary: str  # the release's copy of the program, "" if it runs from elsewhere
    commit: str
    by_hand: bool


class History(TypedDict):
    releases: list[str]  # oldest first
    rejected: list[str]  # the releases that a person rolled back from, and their programs and commits
    adopted: dict[str, str]  # the release of a process that was started by hand, by InvocationID


def folder(server: Server, name: str) -> Path:
    return Path(server["state"], "releases", name)


def find(server: Server, name: str) -> Release | None:
    return cast(Release, files.load(folder(server, name) / "release.json")) or None if name else None


def history(server: Server) -> History:
    return cast(
        History, {"releases": [], "rejected": [], "adopted": {}, **files.load(f"{server['state']}/history.json")}
    )


def marks(release: Release | None) -> set[str]:
    """What a release is known by. Rolling back rejects those that the earlier release does not share."""
    return {release["id"], release["program"], release["commit"]} - {""} if release else set()


def installed(server: Server, unit: units.Unit) -> Release | None:
    """The release that the unit is, to the letter."""
    release = find(server, units.environment(unit.text).get(units.RELEASE, ""))
    texts = (release["unit"], units.with_key(release["unit"], key_file(server))) if release else ()
    return release if unit.text in texts and not unit.overriding else None


def launched(server: Server, state: units.State) -> Release | None:
    """The release that the running process came from."""
    name = processes.environment(state.pid).get(units.RELEASE, "")
    return find(server, history(server)["adopted"].get(state.invocation, name))


def stage(server: Server, release: Release, origin: str) -> None:
    """Make the release's folder, with its own copy of the program."""
    import shutil

    binary = release["binary"]
    if binary and not os.path.exists(binary):
        meter.progress("copying the program")
        others = (find(server, name) for name in history(server)["releases"])
        twins = [other["binary"] for other in others if other and other["program"] == release["program"] != ""]
        scratch = Path(f"{binary}.new")
        scratch.parent.mkdir(parents=True, exist_ok=True)
        files.remove(scratch)
        if twin := next(filter(os.path.exists, twins), None):
            os.link(twin, scratch)
        else:
            with open(origin, "rb") as source, open(scratch, "wb") as copy:
                shutil.copyfileobj(source, copy)
                copy.flush()
                os.fsync(copy.fileno())
        scratch.chmod(0o755)
        scratch.replace(binary)
    files.store(folder(server, release["id"]) / "release.json", release)


def commit(server: Server, release: Release, key: str, rejecting: Release | None = None) -> None:
    """Make the release the one that the host boots with, and drop all but the last few."""
    name, past, unit = release["id"], history(server), server["unit"]
    if key:
        keys.write(key_file(server), key)
    files.write(
        f"{units.SYSTEM}/{unit}.service", units.with_key(release["unit"], key_file(server)) if key else release["unit"]
    )
    if not key:
        files.remove(key_file(server))
    past["releases"] = [
        *(other for other in past["releases"] if other != name and other not in marks(rejecting)),
        name,
    ][-KEPT:]
    past["rejected"] = sorted({*past["rejected"], *marks(rejecting)} - marks(release))
    files.store(f"{server['state']}/history.json", past)
    files.remove(folder(server, "current"))
    folder(server, "current").symlink_to(name)
    running = launched(server, units.state(unit))
    for old in folder(server, name).parent.iterdir():
        if old.name not in (*past["releases"], "current", running and running["id"]):
            files.remove(old)


def keep_copy(server: Server, path: str) -> None:
    """Save a person's file where only root can read it, since it may hold a key."""
    copy = files.aside(Path(server["state"], "saved", os.path.basename(path)))
    files.write(copy, Path(path).read_bytes(), mode=0o600)
    meter.note(f"a copy of {path} is kept as {copy}")


def adopt(server: Server, program_name: str, program: str, commit_id: str, given_key: str | None) -> None:
    """Save a unit that a person wrote or edited as a release, and point it at a copy of its program. No restart."""
    unit, state = units.on_disk(server["unit"]), units.state(server["unit"])
    if not unit.text or installed(server, unit):
        return
    key = keys.present(server, given_key)
    if "--api-key" in unit.last("ExecStart") and units.without_key(unit.argv) == unit.argv:
        message = "the unit starts the server through a shell, with its API key inside the shell's command"
        raise Failure(message, "make ExecStart run the program itself, then run again", code=NEEDS_PERSON)
    for path in (unit.path, *unit.overriding):
        keep_copy(server, path)
    if not unit.argv:
        return
    origin = f"/proc/{state.pid}/exe" if processes.argv(state.pid)[:1] == unit.argv[:1] else unit.argv[0]
    name = "hand-" + files.digest(unit, files.signature(origin))[:7]
    copied = os.path.basename(unit.argv[0]) == program_name and os.path.exists(origin)
    binary = str(folder(server, name) / program_name) if copied else ""
    release: Release = {
        "id": name,
        "unit": repointed(server, unit, name, binary),
        "program": program,
        "binary": binary,
        "commit": commit_id,
        "by_hand": True,
    }
    stage(server, release, origin)
    if state.running and not launched(server, state):
        files.store(f"{server['state']}/history.json", {**history(server), "adopted": {state.invocation: name}})
    commit(server, release, key)
    for path in unit.overriding:  # their command line now stands in the unit itself
        files.write(path, re.sub(units.START_LINE + r"\n?", "", unit.drop_ins[path]))
    units.systemctl("daemon-reload")
    meter.note(
        f"the hand-made server is saved as release {name}; its unit changes, with no restart:\n"
        f"    -ExecStart={re.sub(units.KEY_FLAG, '', unit.last('ExecStart'))}\n"
        f"    +ExecStart={units.settings(release['unit'], 'ExecStart')[-1]}"
    )


def repointed(server: Server, unit: units.Unit, name: str, binary: str) -> str:
    """The unit with its effective command line, as the person spelt it, but for the program and the key."""
    line = re.sub(units.KEY_FLAG, "", unit.last("ExecStart"))
    if binary:
        line = re.sub(r"""^("[^"]*"|'[^']*'|\S+)""", binary, line)
    ours = rf"(?m)^(Environment={units.RELEASE}=.*|EnvironmentFile={re.escape(key_file(server))})\n"
    before, *after = re.split(r"(?m)^[ \t]*ExecStart[ \t]*=.*\n?", re.sub(ours, "", keys.removed(unit)))
    return f"{before}Environment={units.RELEASE}={name}\nExecStart={line}\n{''.join(after)}"
