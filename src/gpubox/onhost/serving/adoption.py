"""Saving what a person made, before anything of it is changed."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..artifacts import artifact, program
from ..artifacts.artifact import Artifact
from ..runtime import files
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.meter import meter
from ..runtime.saved import keep_copy
from ..system import processes, systemd, units
from . import instances, key_style, keys, loopback, releases
from .releases import Launch, Release
from .server import Server, key_file

SEARCH_PATH = "LD_LIBRARY_PATH"


def launch_of(server: Server, unit: units.Unit) -> Launch:
    """What a person's unit starts, with its key left out of the variables too."""
    return releases.launch_of(server, unit._replace(text=keys.removed(server, before_moving(server, unit))))


def before_moving(server: Server, unit: units.Unit) -> units.Unit:
    """A unit that was edited behind the gateway, at its release's own address."""
    variables = units.environment(unit.text)
    if not (loopback.port_in(variables) and (release := releases.find(server, variables.get(units.RELEASE, "")))):
        return unit
    endpoint = release["endpoint"]
    return unit._replace(text=loopback.unit_at(server, unit.text, endpoint["host"], endpoint["port"]))


def adopt(server: Server, program_name: str, inputs: str, commit: str, given_key: str | None) -> None:
    """Save a unit that a person wrote or edited as a release, and point it at a copy of its program. No restart."""
    unit, state = releases.unit_of(server), systemd.state(server["unit"])
    if not unit.text or releases.installed(server, unit):
        return
    access, unit = keys.access(server, given_key), before_moving(server, unit)
    key_flag = key_style.in_line(server["key"])
    if re.search(key_flag, unit.last("ExecStart")) and launch_of(server, unit)["command"] == unit.argv:
        message = "the unit starts the server through a shell, with its API key inside the shell's command"
        raise Failure(message, "make ExecStart run the program itself, then run again", code=NEEDS_PERSON)
    for path in (unit.path, *unit.overriding):
        keep_copy(server["state"], path)
    if not unit.argv:
        return
    release = as_release(server, unit, state.pid, program_name, inputs, commit)
    name = release["id"]
    releases.store(server, release)
    if state.running and not releases.launched(server, state):
        history = {**releases.history(server), "adopted": {state.invocation: name}}
        files.store(f"{server['state']}/history.json", history)
    releases.commit(server, release, access)
    for path in unit.overriding:  # their command line now stands in the unit itself
        files.write(path, re.sub(units.START_LINE + r"\n?", "", unit.drop_ins[path]))
    systemd.systemctl("daemon-reload")
    meter.note(
        f"the hand-made server is saved as release {name}; its unit changes, with no restart:\n"
        f"    -ExecStart={re.sub(key_flag, '', unit.last('ExecStart'))}\n"
        f"    +ExecStart={units.settings(release['unit'], 'ExecStart')[-1]}"
    )


def as_release(server: Server, unit: units.Unit, pid: int, program_name: str, inputs: str, commit: str) -> Release:
    """The program is saved from the process, if that runs, since its file may have been rebuilt."""
    origin = f"/proc/{pid}/exe" if processes.argv(pid)[:1] == unit.argv[:1] else unit.argv[0]
    name = "hand-" + files.digest(unit, files.signature(origin))[:7]
    saved = artifact.unknown("")
    if os.path.basename(unit.argv[0]) == program_name and os.path.exists(origin):
        saved = saved_program(unit, origin, releases.folder(server, name) / program_name)
    return {
        **launch_of(server, unit),
        "id": name,
        "recipe": server["recipe"],
        "unit": repointed(server, unit, name, saved),
        "program": inputs,
        "binary": saved["path"],
        "commit": commit,
        "by_hand": True,
        "artifacts": {"program": saved},
        "promises": [],
        "uses": instances.named_in(unit),
    }


def search_path(unit: units.Unit, program_path: str) -> str:
    return ":".join(filter(None, [os.path.dirname(program_path), units.environment(unit.whole).get(SEARCH_PATH)]))


def saved_program(unit: units.Unit, origin: str, path: Path) -> Artifact:
    """A copy of the program and the libraries beside it. One that runs only where it is installed is left there."""
    saved = program.copy(origin, str(path), program.libraries_beside(os.path.realpath(unit.argv[0])))
    if program.finds_libraries(str(path), search_path(unit, str(path)), unit.last("User") or "root"):
        return saved
    files.remove(path.parent)
    return artifact.unknown("")


def repointed(server: Server, unit: units.Unit, name: str, saved: Artifact) -> str:
    """The unit with its effective command line, as the person spelt it, but for the program and the key."""
    line = re.sub(key_style.in_line(server["key"]), "", unit.last("ExecStart"))
    added = f"Environment={units.RELEASE}={name}\n"
    if saved["path"]:
        line = re.sub(r"""^("[^"]*"|'[^']*'|\S+)""", saved["path"], line)
    if len(saved["files"]) > 1:
        added += f"Environment={units.assignment(SEARCH_PATH, search_path(unit, saved['path']))}\n"
    ours = [f"Environment={units.RELEASE}=.*", *map(re.escape, key_style.lines(server["key"], key_file(server)))]
    theirs = re.sub(rf"(?m)^({'|'.join(ours)})\n", "", keys.removed(server, unit))
    before, *after = re.split(r"(?m)^[ \t]*ExecStart[ \t]*=.*\n?", theirs)
    return f"{before}{added}ExecStart={line}\n{''.join(after)}"
