"""The process that is serving now."""

from __future__ import annotations

from typing import NamedTuple

from .. import migrate
from ..net.plain_http import LocalServer
from ..runtime import redaction
from ..system import processes, systemd, units
from . import access, engine_key, isolation, records
from .spec import ExpectedValue, Server, endpoint_of, engine_socket


class Process(NamedTuple):
    command: list[str]  # without any key
    host: str
    port: int
    model: str
    keys: list[str]  # those that the engine itself checks
    promises: list[ExpectedValue]
    network: str  # as in `isolation.Placement`
    closed: bool
    socket: str  # by which it is reached, or "" for its own address

    @property
    def http(self) -> LocalServer:
        return LocalServer(self.host, self.port, self.socket, key=self.keys[0] if self.keys else "")


def variables_of(server: Server, pid: int) -> dict[str, str]:
    """Another user's process hides its variables, so those of its unit stand for them."""
    environment = processes.environment(pid)
    return environment if any(environment) or not pid else units.environment(units.on_disk(server["unit"]).whole)


def live(server: Server, state: systemd.State) -> Process:
    """A release says where its process listens. Only a command that a person has changed is parsed."""
    style = server["key"]
    release = records.launched(server, state)
    argv = processes.argv(state.pid)
    environment = variables_of(server, state.pid)
    command = engine_key.without(style, argv)
    if release and command[1:] == [redaction.fill_references(word, environment) for word in release["command"][1:]]:
        command = [*command[:1], *release["command"][1:]]
    else:
        command = [redaction.as_references(word, environment) for word in command]
    keys = engine_key.given(style, argv, environment, f"/proc/{state.pid}/cwd")
    if release and len(list(filter(None, argv))) == 1:  # it has retitled itself, as gunicorn can
        command = release["command"]
        keys = keys or migrate.keys_in(environment)
    if release and command[1:] == release["command"][1:]:
        endpoint = release["endpoint"]
        promises = release["promises"]
    else:
        endpoint = endpoint_of(server, command)
        promises = []
    port = migrate.loopback_port_in(environment) or endpoint["port"] or next(iter(processes.ports_of(state.pid)), 0)
    network = environment.get(isolation.NETWORK, "")
    return Process(
        command=command,
        host=endpoint["host"],
        port=port,
        model=endpoint["model"],
        keys=keys,
        promises=promises,
        network=network,
        closed=environment.get(isolation.AUTH) == access.KEY,
        socket=engine_socket(server["unit"]) if network else "",
    )
