"""Host keys, which Fabric does not check: a new one is recorded and shown, and a changed one refused."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from gpubox.onhost.runtime.errors import UNREACHABLE, Failure
from gpubox.remote.ssh_config import Destination, openssh


class HostKeys(paramiko.MissingHostKeyPolicy):
    def __init__(self, destination: Destination, tell: Callable[[str], None]) -> None:
        self.destination, self.tell = destination, tell
        self.known: list[tuple[str, paramiko.PKey]] = []
        self.revoked: list[str] = []
        for path in filter(os.path.isfile, destination.known_hosts):
            for line in openssh("ssh-keygen", "-F", destination.key_name, "-f", path).stdout.splitlines():
                self.read(path, line)

    def read(self, path: str, line: str) -> None:
        if line.startswith("@revoked"):
            self.revoked += line.split()[3:4]
        elif not line.startswith(("#", "@")):
            try:
                entry = HostKeyEntry.from_line(line)
            except InvalidHostKey:
                return
            if entry and entry.key:
                self.known.append((path, entry.key))

    def guard(self, client: paramiko.SSHClient) -> None:
        address, port = self.destination.address, self.destination.port
        client.set_missing_host_key_policy(self)
        for _, key in self.known:
            if key.get_base64() not in self.revoked:
                client.get_host_keys().add(address if port == 22 else f"[{address}]:{port}", key.get_name(), key)

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        name, path = self.destination.key_name, Path(self.destination.known_hosts[0])
        if self.known or key.get_base64() in self.revoked:
            raise self.changed(key)
        if self.destination.strict:
            message = f"the host key of {name} ({key.fingerprint}) is new, and StrictHostKeyChecking is on"
            raise Failure(message, f"check it, and add it to {path}", code=UNREACHABLE)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        unended = path.is_file() and path.read_bytes()[-1:] not in (b"", b"\n")
        with path.open("ab") as file:
            file.write(b"\n" * unended + f"{name} {key.get_name()} {key.get_base64()}\n".encode())
        self.tell(f"new host key for {name}, recorded in {path}: {key.get_name()} {key.fingerprint}")

    def changed(self, key: paramiko.PKey) -> Failure:
        name, path = self.destination.key_name, self.known[0][0] if self.known else self.destination.known_hosts[0]
        return Failure(
            f"the host key of {name} has changed or is revoked: it is now {key.fingerprint}",
            f"if the box was rebuilt, forget the old key: {shlex.join(['ssh-keygen', '-R', name, '-f', path])}",
            code=UNREACHABLE,
        )
