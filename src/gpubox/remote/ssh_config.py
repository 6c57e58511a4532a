"""What OpenSSH itself makes of a destination: aliases, Include, Match and the rest."""

import functools
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from gpubox.onhost.runtime.errors import UNREACHABLE, USAGE, Failure
from gpubox.settings.common import Ssh, split_destination


@dataclass(frozen=True)
class Destination:
    address: str
    port: int
    user: str
    identity_files: list[str]
    known_hosts: list[str]  # a new key goes into the first
    key_name: str
    strict: bool
    timeout: float
    proxy_command: str
    jump: "Destination | None"

    @property
    def name(self) -> str:
        return f"{self.user}@{self.address}:{self.port}"

    @property
    def route(self) -> tuple[object, ...]:
        """The same for two ways of naming one box."""
        return self.address.lower(), self.port, self.proxy_command, self.jump and self.jump.route


def openssh(*argv: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(argv, capture_output=True, encoding="utf-8", errors="replace", stdin=subprocess.DEVNULL)
    except FileNotFoundError:
        raise Failure(f"{argv[0]} is not installed here", "install the OpenSSH client", code=UNREACHABLE) from None


@functools.cache
def resolve(ssh: Ssh, through: str = "", depth: int = 0) -> Destination:
    """`through` is the rest of a ProxyJump chain, which stands in for the destination's own."""
    given = {"-F": ssh.config_file, "-l": ssh.user, "-p": ssh.port, "-J": through}
    shown = openssh("ssh", "-G", *(str(word) for pair in given.items() if pair[1] for word in pair), "--", ssh.address)
    if shown.returncode or depth > 8:
        raise Failure(
            f"ssh cannot make sense of {ssh.address}: {shown.stderr.strip() or 'ProxyJump goes in a circle'}",
            code=USAGE,
        )
    pairs = [line.partition(" ")[::2] for line in shown.stdout.splitlines()]
    config = {name: value for name, value in pairs if value != "none"}
    address, port, user = config["hostname"], int(config["port"]), config["user"]

    def expand(text: str) -> str:
        for token, value in {
            "%h": address,
            "%p": port,
            "%r": user,
            "%n": ssh.address,
            "%d": Path.home(),
            "%%": "%",
        }.items():
            text = text.replace(token, str(value))
        return os.path.expanduser(text)

    jump = None
    if chain := config.get("proxyjump"):
        rest, _, last = chain.rpartition(",")
        hop = Ssh(
            **split_destination(last.removeprefix("ssh://")), config_file=ssh.config_file, known_hosts=ssh.known_hosts
        )
        jump = resolve(hop, rest, depth + 1)
    identities = [expand(value) for name, value in pairs if name == "identityfile"]
    stores = f"{config.get('userknownhostsfile', os.devnull)} {config.get('globalknownhostsfile', '')}".split()
    return Destination(
        address,
        port,
        user,
        [ssh.identity_file] if ssh.identity_file else list(filter(os.path.isfile, identities)),
        [ssh.known_hosts] if ssh.known_hosts else [expand(path) for path in stores],
        config.get("hostkeyalias") or (address if port == 22 else f"[{address}]:{port}"),
        config.get("stricthostkeychecking") in ("true", "yes"),
        float(config.get("connecttimeout", 15)) or 15,
        expand(config.get("proxycommand", "")),
        jump,
    )
