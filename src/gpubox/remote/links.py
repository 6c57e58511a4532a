"""Choosing the connection to a host: Fabric in the plain case, the OpenSSH client in any other, or none for `local`."""

import re
import socket
import subprocess
from collections.abc import Callable
from typing import Any, Protocol

from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.remote import tcp
from gpubox.remote.agent import Stream
from gpubox.remote.fabric_link import FabricLink
from gpubox.remote.login import Login, NoSshServer
from gpubox.remote.openssh_link import OpenSshLink
from gpubox.remote.tcp import Listener

# Without these Fabric would reach another machine, or trust another key.
ESSENTIAL = r"proxy|^bind|knownhosts|revoked"


class Link(Protocol):
    def execute(self, argv: list[str]) -> Stream: ...

    def listen(self, serve: Callable[[Any], None], port: int) -> int:
        """Have connections to a loopback port of the host handed to `serve`, and return that port. 0 takes any."""

    def close(self) -> None: ...


class Connector:
    """Makes one host's links. With ssh.client: auto, the first link settles which client is used."""

    def __init__(self, login: Login) -> None:
        self.login = login
        self.client = login.destination.ssh.client

    def connect(self) -> Link:
        if self.client != "openssh" and (link := self.by_fabric()):
            self.client = "fabric"
            return link

        self.client = "openssh"
        return OpenSshLink(self.login)

    def by_fabric(self) -> Link | None:
        """Connect with Fabric, or return None to leave the host to OpenSSH."""
        destination = self.login.destination
        is_required = self.client == "fabric"
        options = destination.beyond_fabric()
        known = destination.known_lines()
        if not is_required and (options or any(line.startswith("@") for _, line in known)):
            return None
        essential = [name for name in options if re.search(ESSENTIAL, name)]
        if essential:
            names = " and ".join(essential)
            message = f"ssh.client is fabric, which cannot follow the {names} of {destination.ssh.address}"
            raise Failure(message, "set ssh.client to auto", code=USAGE)
        dialled = tcp.dial(destination)

        try:
            return FabricLink(self.login, known, dialled, may_ask=is_required)
        except Failure as failure:
            if is_required or isinstance(failure, NoSshServer):
                raise
        return None


class LocalLink:
    def execute(self, argv: list[str]) -> Stream:
        ours, theirs = socket.socketpair()
        with theirs:
            end = theirs.fileno()
            subprocess.Popen(["env", *argv], stdin=end, stdout=end, stderr=end, start_new_session=True)
        return ours

    def listen(self, serve: Callable[[Any], None], port: int) -> int:
        return Listener(serve).port

    def close(self) -> None:
        """Do nothing. Each command ends when its stream closes, and the listener ends with the program."""
