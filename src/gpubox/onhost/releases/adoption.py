"""Saving a hand-built server as a release, before anything of it is changed."""

from __future__ import annotations

import os
import re
from pathlib import Path

from .. import migrate
from ..artifacts import artifact, program
from ..artifacts.artifact import Artifact
from ..gateway import server_keys
from ..runtime import files, redaction, worker
from ..runtime.backups import keep_copy
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.meter import meter
from ..server import access, engine_key, environment_file, hand_built, instances, records
from ..server.records import Launch, Release
from ..server.running import Process, process_of, variables_of, workdir_of
from ..server.spec import Server, endpoint_of
from ..system import processes, systemd, units
from . import limits

SEARCH_PATH = "LD_LIBRARY_PATH"


def launch_of(server: Server, unit: units.Unit) -> Launch:
    """Return what a hand-written unit runs, or would run. An edited release's unit is taken by its text."""
    launch = written_launch(server, unit)
    edited = records.named_in(server, unit)
    state = systemd.state(server["unit"])
    if unit.text and state.running and (not edited or edited["by_hand"]):
        launch = running_launch(server, unit, process_of(server, state)) or launch
    if edited and edited["endpoint"] == launch["endpoint"]:
        launch["listen"] = edited["listen"]
        launch["network"] = edited["network"]
    return launch


def written_launch(server: Server, unit: units.Unit) -> Launch:
    launch = records.launch_of(server, records.without_placement(server, unit))
    if records.named_in(server, unit) or not launch["command"]:
        return launch
    command = hand_built.plain_command(server, launch["command"], unit.variables, unit.workdir)
    variables = hand_built.own_variables(server, unit, unit.variables, engine_key.of_unit(server["key"], unit))
    return with_command(server, launch, command, variables)


def running_launch(server: Server, unit: units.Unit, process: Process) -> Launch | None:
    """Return the launch of the engine's process, or None if that has written over its own command."""
    if len(list(filter(None, process.command))) < 2 and unit.argv[1:]:
        return None
    variables = hand_built.own_variables(server, unit, variables_of(server, process.pid), process.keys)
    launch = with_command(server, written_launch(server, unit), process.command, variables)
    return {**launch, "workdir": workdir_of(server, process.pid), "user": processes.user_of(process.pid)}


def with_command(server: Server, launch: Launch, command: list[str], variables: dict[str, str]) -> Launch:
    endpoint = endpoint_of(server, command)
    return {
        **launch,
        "command": command,
        "environment": redaction.redact_variables(variables),
        "endpoint": endpoint,
        "listen": {"host": endpoint["host"], "port": endpoint["port"]},
    }


def adopt(server: Server, program_name: str, inputs: str, commit: str) -> None:
    """Save a unit that the user wrote or edited as a release, and point it at a copy of its program.

    Nothing is restarted, and the unit keeps any key until the server goes behind the gateway.
    """
    unit = records.unit_of(server)
    if not unit.text or records.installed(server, unit):
        return
    state = systemd.state(server["unit"])
    auth = server_keys.auth_of(server)
    require_key_outside_shell(server, unit)
    for path in (unit.path, *unit.overriding):
        keep_copy(server["state"], path)
    if not unit.argv:
        return
    migrate.refresh_watchdogs(worker.own_code)
    if not records.named_in(server, unit):
        unit = limits.move_to_drop_in(server, unit)
    release = as_release(server, unit, state, program_name, inputs, commit)
    new_text = adopted_text(server, unit, release)
    records.store_without_variables(server, release)
    if state.running and not records.launched(server, state):
        records.store_history(server, {**records.history(server), "adopted": {state.invocation: release["id"]}})
    files.write(units.own_path(server["unit"]), new_text)
    records.record_as_current(server, release)
    if auth == "none":
        access.store(server, records.placement_of(server, release, closed=False))
    for path in unit.overriding:  # their command line now stands in the unit itself
        files.write(path, re.sub(units.START_LINE + r"\n?", "", unit.drop_ins[path]))
    systemd.systemctl("daemon-reload")
    old_line = re.sub(engine_key.flag_pattern(server["key"]), "", unit.last("ExecStart"))
    new_line = units.settings(release["unit"], "ExecStart")[-1]
    change = f"; its unit changes, with no restart:\n    -ExecStart={old_line}\n    +ExecStart={new_line}"
    meter.note(f"the hand-built server is saved as release {release['id']}{change if new_line != old_line else ''}")


def require_key_outside_shell(server: Server, unit: units.Unit) -> None:
    has_key_flag = re.search(engine_key.flag_pattern(server["key"]), unit.last("ExecStart"))
    if has_key_flag and engine_key.without(server["key"], unit.argv) == unit.argv:
        message = "the unit starts the server through a shell, with its API key inside the shell's command"
        raise Failure(message, "make ExecStart run the program itself, then run again", code=NEEDS_PERSON)


def adopted_text(server: Server, unit: units.Unit, release: Release) -> str:
    """Return the unit as it is written back: with the release's program and variables, and still with any key."""
    text = pointed_at_copy(unit, release["id"], release["artifacts"]["program"])
    variables = environment_file.user_variables(release["unit"])
    if not (variables or re.search(environment_file.FILE_LINE, text)):
        return text
    return environment_file.reading_from(text, variables, environment_file.path_of(server["state"], release["id"]))


def as_release(
    server: Server, unit: units.Unit, state: systemd.State, program_name: str, inputs: str, commit: str
) -> Release:
    """Describe the unit as a release.

    A running program is copied from its process, since its file may have been rebuilt.
    """
    origin = f"/proc/{state.pid}/exe" if processes.argv(state.pid)[:1] == unit.argv[:1] else unit.argv[0]
    name = "hand-" + files.digest(unit, files.signature(origin))[:7]
    saved = artifact.unknown("")
    if os.path.basename(unit.argv[0]) == program_name and os.path.exists(origin):
        saved = saved_program(unit, origin, records.folder(server, name) / program_name)
    launch = launch_of(server, unit)
    launch["listen"] = {**launch["listen"], "port": launch["listen"]["port"] or process_of(server, state).port}
    whole = unit._replace(text=pointed_at_copy(unit, name, saved), drop_ins={})
    return {
        **launch,
        "id": name,
        "recipe": server["recipe"],
        "unit": records.without_placement(server, whole).text,
        "program": inputs,
        "binary": saved["path"],
        "commit": commit,
        "by_hand": True,
        "artifacts": {"program": saved},
        "task": "chat",
        "promises": [],
        "uses": instances.absolute_paths([*unit.argv, *launch["command"]], unit.workdir, unit.log),
    }


def search_path(unit: units.Unit, program_path: str) -> str:
    return ":".join(filter(None, [os.path.dirname(program_path), units.environment(unit.whole).get(SEARCH_PATH)]))


def saved_program(unit: units.Unit, origin: str, path: Path) -> Artifact:
    """Copy the program and the libraries beside it. One that runs only where it is installed is left there."""
    saved = program.copy(origin, str(path), program.libraries_beside(os.path.realpath(unit.argv[0])))
    if program.finds_libraries(str(path), search_path(unit, str(path)), unit.last("User") or "root"):
        return saved
    files.remove(path.parent)
    return artifact.unknown("")


def pointed_at_copy(unit: units.Unit, name: str, saved: Artifact) -> str:
    """Return the unit with its effective command line, as the user spelt it, but for the program's path."""
    line = unit.last("ExecStart")
    added = f"Environment={units.RELEASE}={name}\n"
    if saved["path"]:
        line = re.sub(r"""^("[^"]*"|'[^']*'|\S+)""", saved["path"], line)
    if len(saved["files"]) > 1:
        added += f"Environment={units.assignment(SEARCH_PATH, search_path(unit, saved['path']))}\n"
    theirs = units.without(unit.text, [units.RELEASE])
    before, *after = re.split(r"(?m)^[ \t]*ExecStart[ \t]*=.*\n?", theirs)
    return f"{before}{added}ExecStart={line}\n{''.join(after)}"
