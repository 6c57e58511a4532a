"""A host for the length of a run: its agents, its lock, and getting them back when the link drops."""

import getpass
import os
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from gpubox.onhost.runtime import lock
from gpubox.onhost.runtime.errors import NEEDS_PERSON, UNREACHABLE, Failure
from gpubox.remote import ssh_config
from gpubox.remote.agent import PYTHONS, SUDO, Account, Agent, LinkLost, NoPython, command
from gpubox.remote.calls import Call, call
from gpubox.remote.links import Connector, Link, LocalLink
from gpubox.remote.login import Login
from gpubox.settings.common import Ssh
from gpubox.settings.secrets import Secrets

R = TypeVar("R")
MOST_LOSSES = 10
PROBE_SECONDS = 300


class Session:
    """Reading is done as the SSH user. The first change starts a second agent, as root, which holds the lock."""

    def __init__(self, ssh: Ssh, secrets: Secrets, tell: Callable[[str], None]) -> None:
        self.ssh = ssh
        self.secrets = secrets
        self.tell = tell
        self.destination = None if ssh.address == "local" else ssh_config.resolve(ssh)
        self.connector = self.destination and Connector(Login(self.destination, secrets, tell))
        self.run_id = os.urandom(8).hex()
        self.root: Agent | None = None
        self.pythons = list(PYTHONS)
        self.has_lock = False
        self.connections = 0
        self.listener: tuple[Callable[[Any], None], int] | None = None
        for tries_left in (2, 1, 0):  # a wrong address should fail fast, and one lost packet should not
            try:
                self.connect()
                break
            except LinkLost:
                if not tries_left:
                    raise
                time.sleep(0.3)
        self.account: Account = self.reader.account

    def connect(self) -> None:
        self.link: Link = self.connector.connect() if self.connector else LocalLink()
        try:
            self.reader = self.start_reader()
        except BaseException:
            self.link.close()
            raise
        self.connections += 1
        if self.listener:
            self.link.listen(*self.listener)

    def start_reader(self) -> Agent:
        """Start the SSH user's agent, under the first Python that will do."""
        while True:
            try:
                return Agent(self.link.execute(command(self.pythons[0])))
            except NoPython:
                if not self.pythons[1:]:
                    raise
                del self.pythons[0]

    def listen(self, serve: Callable[[Any], None]) -> int:
        """Open a loopback port on the host whose connections `serve` answers here. It outlasts a reconnection."""
        if not self.listener:
            self.listener = serve, self.with_reconnect(lambda: self.link.listen(serve, 0))
        return self.listener[1]

    def sudo_password(self) -> str:
        password = self.secrets.ask("sudo", f"{self.account.user}@{self.ssh.address}")
        if password is None:
            raise Failure(
                "sudo wants a password", "set GPUBOX_SUDO_PASSWORD, or run in a terminal to be asked", code=NEEDS_PERSON
            )
        return password

    def superuser(self) -> Agent:
        if not self.root:
            python = command(self.pythons[0], as_root=True)
            if self.account.user == "root":
                self.root = Agent(self.link.execute(python))
            else:
                self.root = Agent(self.link.execute([*SUDO, *python]), self.sudo_password)
        return self.root

    def take_lock(self) -> None:
        holder = f"{getpass.getuser()}@{socket.gethostname()} (pid {os.getpid()})"
        self.superuser().ask(call(lock.acquire, self.run_id, holder))
        self.has_lock = True

    def lock(self) -> None:
        if not self.has_lock:
            self.with_reconnect(self.take_lock)

    def gather(self, calls: Sequence[Call[Any]]) -> list[Any]:
        return self.with_reconnect(lambda: self.reader.gather(calls, PROBE_SECONDS))

    def ask(self, request: Call[R]) -> R:
        return self.with_reconnect(lambda: self.reader.ask(request))

    def as_root(self, request: Call[R]) -> R:
        return self.with_reconnect(lambda: self.superuser().ask(request))

    def with_reconnect(self, action: Callable[[], R]) -> R:
        """Do the action, and again on a new connection if the link drops. All its tries share ssh.reconnect."""
        deadline = 0.0
        losses = 0
        while True:
            try:
                return action()
            except LinkLost as lost:
                deadline = deadline or time.monotonic() + self.ssh.reconnect
                losses = losses + 1
                if losses > MOST_LOSSES or time.monotonic() > deadline:
                    message = f"the host takes a connection, but one request lost it {losses} times: {lost.message}"
                    raise Failure(message, "see sshd's log and dmesg on the host", code=UNREACHABLE) from None
                self.tell(f"{lost.message}; reconnecting for up to {deadline - time.monotonic():.0f} s")
            time.sleep(min(losses - 1, 2))
            self.reconnect(deadline)

    def reconnect(self, deadline: float) -> None:
        if self.connector:
            self.connector.login.first = False
        while True:
            self.close()
            try:
                self.connect()
                if self.has_lock:
                    self.take_lock()
                self.tell("connected again")
                return
            except LinkLost as lost:
                if time.monotonic() > deadline:
                    message = (
                        f"the host stayed out of reach for {self.ssh.reconnect:g} s (ssh.reconnect): {lost.message}"
                    )
                    raise Failure(message, "its jobs go on; run again to attach to them", code=UNREACHABLE) from None
                time.sleep(1)

    def close(self) -> None:
        for agent in filter(None, (self.root, self.reader)):
            agent.close()
        self.root = None
        self.link.close()
