"""Which link carries a host: Fabric in the plain case, and the OpenSSH client in any other."""

import re
import socket
import subprocess
from collections.abc import Callable
from typing import Any, Protocol

from gpubox.onhost.runtime.errors import USAGE, Failure
from gpubox.remote import tcp
from gpubox.remote.agent import Stream
from gpubox.remote.fabric_link import FabricLink
from gpubox.remote.login import Login, Silent
from gpubox.remote.openssh_link import OpenSshLink
from gpubox.remote.tcp import Listener

# Without these Fabric would reach another machine, or trust another key.
ESSENTIAL = r"proxy|^bind|knownhosts|revoked"


class Link(Protocol):
    def execute(self, argv: list[str]) -> Stream: ...

    def listen(self, serve: Callable[[Any], None], port: int) -> int:
        """Have connections to a loopback port of the host handed to `serve`, and return that port. 0 takes any."""

    def close(self) -> None: ...


class Dialler:
    """Makes one host's links. Under ssh.client: auto the first settles which kind they are."""

    def __init__(self, login: Login) -> None:
        self.login = login
        self.client = login.where.ssh.client

    def dial(self) -> Link:
        if self.client != "openssh" and (link := self.by_fabric()):
            self.client = "fabric"
            return link

        self.client = "openssh"
        return OpenSshLink(self.login)

    def by_fabric(self) -> Link | None:
        """None leaves the host to OpenSSH."""
        where = self.login.where
        insist = self.client == "fabric"
        asked = where.beyond_fabric()
        known = where.known_lines()
        if not insist and (asked or any(line.startswith("@") for _, line in known)):
            return None
        if essential := [name for name in asked if re.search(ESSENTIAL, name)]:
            message = f"ssh.client is fabric, which cannot follow the {' and '.join(essential)} of {where.ssh.address}"
            raise Failure(message, "set ssh.client to auto", code=USAGE)
        dialled = tcp.dial(where)  # first, so that sshd is starting while Fabric is imported

        try:
            return FabricLink(self.login, known, dialled, may_ask=insist)
        except Failure as failure:
            if insist or isinstance(failure, Silent):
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
        """Each command ends when its stream closes, and the listener with the program."""
