"""The process that is serving now."""

from __future__ import annotations

import os
from typing import NamedTuple

from .. import migrate
from ..artifacts.model_traits import Task
from ..net.plain_http import LocalServer
from ..runtime import redaction
from ..system import processes, systemd, units
from . import access, engine_key, hand_built, isolation, records
from .records import Release
from .spec import ExpectedValue, Server, endpoint_of, engine_socket, flagged_tasks


class Process(NamedTuple):
    pid: int  # the engine's, which a script may have started
    command: list[str]  # without any key
    host: str
    port: int
    model: str
    keys: list[str]  # those that the engine itself checks
    tasks: list[Task]  # that it may have, the likeliest first
    promises: list[ExpectedValue]
    network: str  # as in `isolation.Placement`
    closed: bool
    socket: str  # by which it is reached, or "" for its own address

    @property
    def http(self) -> LocalServer:
        return LocalServer(self.host, self.port, self.socket, key=self.keys[0] if self.keys else "")


def variables_of(server: Server, pid: int) -> dict[str, str]:
    """Return the process's variables. Another user's process hides them, so then return its unit's."""
    environment = processes.environment(pid)
    return environment if any(environment) or not pid else units.on_disk(server["unit"]).variables


def workdir_of(server: Server, pid: int) -> str:
    """Return the process's folder, or that of its unit if the process is another user's."""
    try:
        return os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        return units.on_disk(server["unit"]).workdir


def process_of(server: Server, state: systemd.State) -> Process:
    """Describe the unit's process. Its release says where it listens, unless the user has changed its command."""
    release = records.launched(server, state)
    is_hand_built = not release or release["by_hand"]
    pid = hand_built.engine_pid(server, state.pid) if is_hand_built else state.pid
    argv = processes.argv(pid)
    environment = variables_of(server, pid)
    keys = engine_key.given(server["key"], argv, environment, f"/proc/{pid}/cwd")
    command = with_references(engine_key.without(server["key"], argv), environment, release)
    if is_hand_built and command:
        command = hand_built.plain_command(server, command, environment, workdir_of(server, pid))
    has_renamed_itself = len(list(filter(None, argv))) == 1  # as gunicorn can
    if release and has_renamed_itself:
        command = release["command"]
        keys = keys or migrate.keys_in(environment)
    if release and command[1:] == release["command"][1:]:
        endpoint = release["endpoint"]
        promises = release["promises"]
    else:
        endpoint = endpoint_of(server, command)
        promises = []
    port = migrate.loopback_port_in(environment) or endpoint["port"] or min(processes.ports_of(pid), default=0)
    network = environment.get(isolation.NETWORK, "")
    return Process(
        pid=pid,
        command=command,
        host=endpoint["host"],
        port=port,
        model=endpoint["model"],
        keys=keys,
        tasks=tasks_of(server, command, release),
        promises=promises,
        network=network,
        closed=environment.get(isolation.AUTH) == access.KEY,
        socket=engine_socket(server["unit"]) if network else "",
    )


def tasks_of(server: Server, command: list[str], release: Release | None) -> list[Task]:
    """Return what the engine's model may be for. Only a release of gpubox's own making says that for certain."""
    flagged = flagged_tasks(server, command)
    tasks: list[Task] = [release["task"], *flagged] if release and not release["by_hand"] else [*flagged, "chat"]
    return list(dict.fromkeys(tasks))


def with_references(command: list[str], environment: dict[str, str], release: Release | None) -> list[str]:
    """Return the command with each secret as the reference that the settings have for it."""
    if release and command[1:] == [redaction.fill_references(word, environment) for word in release["command"][1:]]:
        return [*command[:1], *release["command"][1:]]
    return [redaction.as_references(word, environment) for word in command]
