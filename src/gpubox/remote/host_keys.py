"""Host keys, which Fabric does not check: a new one is recorded and shown, and a changed one refused."""

import contextlib
from pathlib import Path

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from gpubox.remote.login import Login, changed_key, unknown_key


class HostKeys(paramiko.MissingHostKeyPolicy):
    def __init__(self, login: Login, lines: list[tuple[str, str]]) -> None:
        self.destination = login.destination
        self.tell = login.tell
        self.known = [(path, line) for path, line in lines if not line.startswith("@")]
        self.revoked = [key for _, line in lines if line.startswith("@revoked") for key in line.split()[3:4]]

    def guard(self, client: paramiko.SSHClient) -> None:
        address = self.destination.address
        port = self.destination.port
        name = address if port == 22 else f"[{address}]:{port}"
        client.set_missing_host_key_policy(self)
        for _, line in self.known:
            with contextlib.suppress(InvalidHostKey):
                entry = HostKeyEntry.from_line(line)
                if entry and entry.key and entry.key.get_base64() not in self.revoked:
                    client.get_host_keys().add(name, entry.key.get_name(), entry.key)

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        name = self.destination.key_name
        path = Path(self.destination.known_hosts[0])
        if self.known or key.get_base64() in self.revoked:
            raise self.changed(key)
        if self.destination.strict:
            raise unknown_key(name, key.fingerprint, str(path))
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        line = f"{name} {key.get_name()} {key.get_base64()}"
        lacks_last_newline = path.is_file() and path.read_bytes()[-1:] not in (b"", b"\n")
        with path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(f"\n{line}\n" if lacks_last_newline else f"{line}\n")
        self.known.append((str(path), line))
        self.tell(f"new host key for {name}, recorded in {path}: {key.get_name()} {key.fingerprint}")

    def changed(self, key: paramiko.PKey) -> Exception:
        path = self.known[0][0] if self.known else self.destination.known_hosts[0]
        return changed_key(self.destination.key_name, key.fingerprint, path)
