"""What OpenSSH itself makes of a destination, and whether that is more than Fabric can follow."""

import functools
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from gpubox.onhost.runtime.errors import UNREACHABLE, USAGE, Failure
from gpubox.settings.common import Ssh

# If an option in neither list differs from OpenSSH's default, the OpenSSH client is used instead of Fabric.
FABRIC_SUPPORTS = """host hostname port user identityfile hostkeyalias stricthostkeychecking connecttimeout
kexalgorithms ciphers macs userknownhostsfile globalknownhostsfile""".split()
IRRELEVANT = """addkeystoagent batchmode checkhostip compression connectionattempts dynamicforward escapechar
exitonforwardfailure forwardx11 forwardx11trusted gssapiauthentication gssapidelegatecredentials hashknownhosts ipqos
localforward loglevel remotecommand remoteforward requesttty sendenv serveralivecountmax serveraliveinterval
tcpkeepalive updatehostkeys usekeychain visualhostkey xauthlocation""".split()
STORES = ("userknownhostsfile", "globalknownhostsfile")
LISTED_PATH = r"\S.*?(?= [/~]| [A-Za-z]:|$)"  # `ssh -G` quotes none, so a path ends where an absolute one begins

Options = dict[str, list[str]]


class Destination(Struct, frozen=True):
    """A host's SSH settings, with the options that `ssh -G` gives for it."""

    ssh: Ssh
    options: Options

    def get(self, name: str) -> str:
        value = self.options.get(name, [""])[0]
        return "" if value == "none" else value

    @property
    def address(self) -> str:
        return self.get("hostname")

    @property
    def port(self) -> int:
        return int(self.get("port"))

    @property
    def name(self) -> str:
        return f"{self.get('user')}@{self.address}:{self.port}"

    @property
    def proxy(self) -> str:
        return self.get("proxyjump") or self.get("proxycommand")

    @property
    def route(self) -> tuple[object, ...]:
        """A value that is the same for two ways of naming one box."""
        return self.address.lower(), self.port, self.proxy, self.ssh.address if "%n" in self.proxy else ""

    @property
    def timeout(self) -> int:
        return int(self.get("connecttimeout") or 0) or 15

    @property
    def strict(self) -> bool:
        return self.get("stricthostkeychecking") in ("true", "yes")

    @property
    def identity_files(self) -> list[str]:
        if self.ssh.identity_file:
            return [self.ssh.identity_file]
        return list(filter(os.path.isfile, map(os.path.expanduser, self.options.get("identityfile", ()))))

    @property
    def known_hosts(self) -> list[str]:
        """The files of host keys. A new key goes into the first."""
        if self.ssh.known_hosts:
            return [self.ssh.known_hosts]
        own, shared = (re.findall(LISTED_PATH, self.get(name)) for name in STORES)
        return [os.path.expanduser(path) for path in (*(own or [os.devnull]), *shared)]

    @property
    def key_name(self) -> str:
        return self.get("hostkeyalias") or (self.address if self.port == 22 else f"[{self.address}]:{self.port}")

    def known_lines(self) -> list[tuple[str, str]]:
        """Return the lines of known_hosts that are about this host, each with its file's path."""
        return [
            (path, line)
            for path in filter(os.path.isfile, self.known_hosts)
            for line in openssh("ssh-keygen", "-F", self.key_name, "-f", path).stdout.splitlines()
            if not line.startswith("#")
        ]

    def beyond_fabric(self) -> list[str]:
        """Name the options that ask for more than an address, a user, key files and a list of host keys."""
        usual = defaults()
        changed = [name for name in {**self.options, **usual} if self.options.get(name) != usual.get(name)]
        asked = [name for name in changed if name not in (*FABRIC_SUPPORTS, *IRRELEVANT)]
        if any(re.search(r"[%$]", path) for path in self.options.get("identityfile", ())):
            asked.append("identityfile")
        # `ssh -G` prints a path with a space as it prints two paths. By default each option has two.
        spaces = {name: self.get(name).count(" ") for name in STORES if not self.ssh.known_hosts}
        return asked + [name for name, count in spaces.items() if count > (0 if name in changed else 1)]


def openssh(*argv: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(argv, capture_output=True, encoding="utf-8", errors="replace", stdin=subprocess.DEVNULL)
    except FileNotFoundError:
        raise Failure(f"{argv[0]} is not installed here", "install the OpenSSH client", code=UNREACHABLE) from None


def flags_of(ssh: Ssh) -> list[str]:
    given = {"-F": ssh.config_file, "-l": ssh.user, "-p": ssh.port}
    return [str(word) for pair in given.items() if pair[1] for word in pair]


def options_of(ssh: Ssh) -> Options:
    shown = openssh("ssh", "-G", *flags_of(ssh), "--", ssh.address)
    if shown.returncode:
        raise Failure(f"ssh cannot make sense of {ssh.address}: {shown.stderr.strip()}", code=USAGE)
    options: Options = {}
    for line in shown.stdout.splitlines():
        name, _, value = line.partition(" ")
        options.setdefault(name.lower(), []).append(value)
    return options


@functools.cache
def defaults() -> Options:
    return options_of(Ssh(address="any", config_file=os.devnull))


def resolve_ahead(ssh: Ssh) -> None:
    """Have OpenSSH work in the background. A failure is raised when `resolve` is called."""
    pool = ThreadPoolExecutor()
    pool.submit(resolve, ssh)
    pool.submit(defaults)
    pool.shutdown(wait=False)


@functools.cache
def resolve(ssh: Ssh) -> Destination:
    return Destination(ssh, options_of(ssh))
