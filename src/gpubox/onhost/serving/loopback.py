"""Keeping an engine on loopback, behind the gateway. As with the key, that is the host's matter and no release's."""

from __future__ import annotations

import os
import re

from ..runtime import files
from ..system import units
from .server import Server

VARIABLE = "GPUBOX_LOOPBACK"  # in a unit and in its process, the port that it was moved to
MARKER = "loopback.json"
ADDRESS = "127.0.0.1"
WORD = r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\S)+"""


def marker(server: Server) -> str:
    """It outlasts the unit."""
    return f"{server['state']}/{MARKER}"


def port_in(environment: dict[str, str]) -> int:
    written = environment.get(VARIABLE, "")
    return int(written) if written.isdigit() else 0


def port_of(server: Server) -> int:
    """The engine's port if it is behind the gateway, and otherwise 0."""
    in_unit = port_in(units.environment(files.read(units.own_path(server["unit"]))))
    return in_unit or int(files.load(marker(server)).get("port", 0))


def remember(server: Server, port: int) -> None:
    if port:
        files.store(marker(server), {"port": port})
    else:
        files.remove(marker(server))


def with_option(words: list[str], names: list[str], value: str) -> list[str]:
    """With this value for the flag, where it stands or else at the end."""

    def changed(before: str, word: str) -> str:
        name, equals, _ = word.partition("=")
        if equals and name in names:
            return f"{name}={value}"
        return value if before in names else word

    if not units.options(words, *names):
        return [*words, names[0], value]
    return list(map(changed, ["", *words], words))


def at(server: Server, words: list[str], host: str, port: int) -> list[str]:
    """The command, listening there. A port of 0 is left as it is."""
    words = with_option(words, server["host_flags"], host)
    return with_option(words, server["port_flags"], str(port)) if port else words


def unit_at(server: Server, unit: str, host: str, port: int) -> str:
    def readdressed(start: re.Match[str]) -> str:
        words = re.findall(WORD, start[1])
        return f"ExecStart={' '.join(words and at(server, words, host, port))}"

    return re.sub(units.START_LINE, readdressed, units.without(unit, [VARIABLE]))


def moved(server: Server, unit: str, port: int) -> str:
    """The unit on this port of loopback, or as it is for 0."""
    if not port:
        return unit
    line = f"Environment={VARIABLE}={port}"
    return re.sub(units.START_LINE, lambda start: f"{line}\n{start[0]}", unit_at(server, unit, ADDRESS, port), count=1)


def can_move(server: Server, command: list[str]) -> bool:
    """A person's script may not pass its arguments on."""
    return server["program"] in ("", *map(os.path.basename, command))
