"""What a server that somebody else set up really runs: its engine's process, with that one's command and variables."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..runtime import commands, files
from ..system import processes, units
from . import engine_key
from .spec import Server

# systemd, a shell or gpubox gives a process these variables unasked.
AUTOMATIC = r"""(?x) PATH | HOME | USER | LOGNAME | SHELL | TERM | MAIL | PWD | OLDPWD | SHLVL | _ | LANG(UAGE)?
    | INVOCATION_ID | JOURNAL_STREAM | NOTIFY_SOCKET | PIDFILE | (LC|SYSTEMD|MEMORY_PRESSURE|LISTEN|XDG|SUDO|DBUS)_\w+
    | (RUNTIME|STATE|CACHE|LOGS|CONFIGURATION|CREDENTIALS)_DIRECTORY | GPUBOX_\w+"""
USE = r"\$\{?(\w+)"  # of a variable, in a unit's command


def is_program(server: Server, argv: list[str]) -> bool:
    """Whether the command runs the engine itself, and not a script or a container that may."""
    names = [os.path.basename(word) for word in argv[:4]]
    is_python = bool(names) and names[0].startswith("python")
    return server["program"] in (names if is_python else names[:1])


def engine_pid(server: Server, main: int) -> int:
    """Return the unit's process that is the engine, or else one that listens on a port, or else its main one."""
    if not main or is_program(server, processes.argv(main)):
        return main
    pids = sorted(processes.of_unit(server["unit"]))
    named = [pid for pid in pids if is_program(server, processes.argv(pid))]
    return next(iter(named or filter(processes.ports_of, [main, *pids])), main)


def plain_command(server: Server, argv: list[str], environment: dict[str, str], workdir: str) -> list[str]:
    """Return a command that means the same with no variables, and in any folder."""
    from_variables = []
    for name, spellings in server["flag_variables"].items():
        if name in environment and not set(spellings).intersection(argv):
            from_variables += [spellings[0], environment[name]]
    words = [*argv[:1], *from_variables, *argv[1:]]
    command = []
    for previous, word in zip(["", *words], words):
        path = os.path.normpath(os.path.join(workdir or "/", word))
        is_path = re.search(r"[./]", word) and not os.path.isabs(word) and os.path.exists(path)
        command.append(path if is_path and previous not in server["model_flags"] else word)
    return command


def own_variables(server: Server, unit: units.Unit, environment: dict[str, str], keys: list[str]) -> dict[str, str]:
    """Return the variables that the server's owner has set, and that neither a flag nor a drop-in accounts for."""
    managers = dict(line.split("=", 1) for line in commands.run("systemctl", "show-environment").lines if "=" in line)
    in_own_file = unit._replace(drop_ins={}).variables
    in_drop_ins = unit._replace(text="").variables
    hooks = " ".join(units.settings(unit.whole, "Exec(?:StartPre|StartPost|StopPost|Condition)"))
    in_command = set(re.findall(USE, unit.last("ExecStart"))) - set(re.findall(USE, hooks))
    accounted_for = {*server["flag_variables"], *engine_key.variables(server["key"]), *in_command, *in_drop_ins}
    found = {}
    for name, value in environment.items():
        is_automatic = name not in in_own_file and (re.fullmatch(AUTOMATIC, name) or managers.get(name) == value)
        if name and not (is_automatic or name in (*accounted_for, units.RELEASE) or value in keys):
            found[name] = value
    return found


def unmanaged(server: Server) -> list[str]:
    """Name this engine's processes that belong to no instance, each by its unit or else by its pid."""
    instances = {path.parent.name for path in Path(files.STATE).glob("*/releases")} | {server["unit"], server["recipe"]}
    found = []
    for pid in processes.all_pids():
        unit = processes.unit_of(pid)
        if is_program(server, processes.argv(pid)) and unit not in instances and not unit.startswith("gpubox-"):
            found.append(f"{unit}.service" if unit else f"pid {pid}")
    return list(dict.fromkeys(found))
