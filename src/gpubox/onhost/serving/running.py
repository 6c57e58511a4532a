"""The process that is serving now."""

from __future__ import annotations

from typing import NamedTuple

from ..system import processes, systemd
from . import key_style, loopback, releases
from .server import Promise, Server, endpoint_of


class Process(NamedTuple):
    command: list[str]  # without the key
    host: str
    port: int
    model: str
    key: str
    token: str  # what a request carries: the key, or the first of several
    promises: list[Promise]
    loopback: int  # its port, if it is behind the gateway. The command is then as its release has it

    @property
    def address(self) -> str:
        return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)


def live(server: Server, state: systemd.State) -> Process:
    """A release says where its process listens. Only a command that a person has changed is parsed."""
    style, release = server["key"], releases.launched(server, state)
    argv, environment = processes.argv(state.pid), processes.environment(state.pid)
    command, key = key_style.without(style, argv), key_style.given(style, argv, environment, f"/proc/{state.pid}/cwd")
    moved_to = loopback.port_in(environment)
    if release and len(list(filter(None, argv))) == 1:  # it has retitled itself, as gunicorn can
        command, key = release["command"], environment.get(key_style.variable(style), "")
    elif release and moved_to:
        command = loopback.at(server, command, release["endpoint"]["host"], release["endpoint"]["port"])
    if release and command[1:] == release["command"][1:]:
        endpoint, promises = release["endpoint"], release["promises"]
    else:
        endpoint, promises = endpoint_of(server, command), []
    host = loopback.ADDRESS if moved_to else endpoint["host"]
    port = moved_to or endpoint["port"] or next(iter(processes.ports_of(state.pid)), 0)
    token = "".join(key_style.tokens(style, key)[:1])
    return Process(command, host, port, endpoint["model"], key, token, promises, moved_to)
