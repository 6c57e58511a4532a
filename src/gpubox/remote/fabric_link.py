"""An SSH connection made by Fabric, for the plain case."""

import contextlib
import itertools
import logging
import shlex
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

import fabric
import paramiko

from gpubox.onhost.runtime.agent import SILENCE
from gpubox.remote import tcp
from gpubox.remote.agent import LinkLost, Stream
from gpubox.remote.host_keys import HostKeys
from gpubox.remote.login import Login, NoSshServer, asks_for_password, no_forwarding

logging.getLogger("paramiko").addHandler(logging.NullHandler())
CONNECTION_ERRORS = (OSError, EOFError, paramiko.SSHException)
ALGORITHMS = {"kex": "kexalgorithms", "ciphers": "ciphers", "digests": "macs"}


class SilentTransport(paramiko.Transport):
    def auth_interactive_dumb(self, *args: Any, **kwargs: Any) -> list[str]:
        """Refuse, since paramiko would ask on standard output and echo the password."""
        raise paramiko.AuthenticationException

    def auth_interactive(self, username: str, handler: Callable[..., list[str]], submethods: str = "") -> list[str]:
        """Answer only questions for a password. paramiko would give it to any, such as one for a one-time code."""

        def answer(title: str, instructions: str, questions: list[tuple[str, bool]]) -> list[str]:
            if not all(asks_for_password(question) for question, _ in questions):
                raise paramiko.AuthenticationException
            return handler(title, instructions, questions)

        return super().auth_interactive(username, answer, submethods)


class FabricLink:
    def __init__(self, login: Login, known: list[tuple[str, str]], first_socket: socket.socket, may_ask: bool) -> None:
        self.login = login
        self.destination = login.destination
        self.keys = HostKeys(login, known)
        self.connections: list[fabric.Connection] = []
        self.first_socket: socket.socket | None = first_socket
        self.transport = self.connect(may_ask)

    def connect(self, may_ask: bool) -> paramiko.Transport:
        """Try keys and the passwords that are known. Then, with `may_ask`, try those that the user types."""
        known = list(self.login.passwords(self.destination.name, may_ask=False))
        typed = (each for each in self.login.passwords(self.destination.name, may_ask) if each not in known)
        for password in itertools.chain(known or [None], typed):
            try:
                return self.log_in(password)
            except paramiko.BadHostKeyException as error:
                raise self.keys.changed(error.key) from None
            except paramiko.AuthenticationException as refusal:
                if getattr(refusal, "allowed_types", None) == ["publickey"] and not self.destination.identity_files:
                    break
            except CONNECTION_ERRORS as error:
                raise LinkLost(f"cannot connect to {self.destination.name}: {str(error) or 'it closed'}") from None
        raise self.login.refused()

    def new_transport(self, *args: Any, **kwargs: Any) -> paramiko.Transport:
        """Make a transport that uses no algorithm that OpenSSH's configuration rules out."""
        transport = SilentTransport(*args, **kwargs)
        offered = transport.get_security_options()
        for kind, option in ALGORITHMS.items():
            allowed = self.destination.get(option).split(",")
            setattr(offered, kind, [name for name in getattr(offered, kind) if name in allowed])
        return transport

    def log_in(self, password: str | None) -> paramiko.Transport:
        destination = self.destination
        began = time.monotonic()
        options = {
            "sock": self.first_socket or tcp.dial(destination),
            "key_filename": destination.identity_files,
            "look_for_keys": False,
            "password": password,  # paramiko also tries it as a key's passphrase
            "banner_timeout": destination.timeout,
            "transport_factory": self.new_transport,
        }
        self.first_socket = None
        config = fabric.Config(lazy=True, ssh_config=paramiko.SSHConfig())
        connection = fabric.Connection(
            destination.address,
            destination.get("user"),
            destination.port,
            config,
            None,
            False,
            destination.timeout,
            options,
        )
        self.keys.guard(connection.client)
        try:
            connection.open()
            if not connection.transport.is_authenticated():  # the host wants a further factor
                raise paramiko.AuthenticationException
        except BaseException as error:
            transport = connection.client.get_transport()
            negotiated = transport and transport.is_active() and transport.initial_kex_done
            connection.client.close()
            if transport and not transport.remote_version and time.monotonic() - began >= destination.timeout:
                raise NoSshServer(destination) from None
            # With no usable key, paramiko raises whatever the last key's loader did.
            if negotiated and isinstance(error, (paramiko.SSHException, ValueError, TypeError, IndexError)):
                if not isinstance(error, (paramiko.BadHostKeyException, paramiko.AuthenticationException)):
                    raise paramiko.AuthenticationException from error
            raise
        self.connections.append(connection)
        opened: paramiko.Transport = connection.transport
        return opened

    def execute(self, argv: list[str]) -> Stream:
        try:
            try:
                return run_on(self.transport, argv)
            except paramiko.ChannelException:  # sshd's MaxSessions counts the commands of one connection
                return run_on(self.connect(may_ask=False), argv)
        except CONNECTION_ERRORS as error:
            raise LinkLost(f"{self.destination.name} would not run a command: {error}") from None

    def listen(self, serve: Callable[[Any], None], port: int) -> int:
        def accept(channel: paramiko.Channel, *_: object) -> None:
            threading.Thread(target=serve, args=[channel], daemon=True).start()

        try:
            return self.transport.request_port_forward("127.0.0.1", port, accept)
        except CONNECTION_ERRORS:
            raise no_forwarding(may_pass=bool(port) or not self.transport.is_active()) from None

    def close(self) -> None:
        for connection in self.connections:
            with contextlib.suppress(*CONNECTION_ERRORS):
                connection.transport.close()


def run_on(transport: paramiko.Transport, argv: list[str]) -> Stream:
    watchdog = threading.Timer(SILENCE, transport.close)  # paramiko waits for ever on a dead link
    watchdog.daemon = True
    watchdog.start()
    try:
        channel = transport.open_session(timeout=SILENCE)
        channel.set_combine_stderr(True)
        channel.exec_command(shlex.join(argv))
    finally:
        watchdog.cancel()
    return channel
