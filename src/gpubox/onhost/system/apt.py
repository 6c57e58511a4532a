"""Installing packages, whoever else is using apt and whatever state it was left in."""

from __future__ import annotations

import glob
import os
import re
import time
from typing import Sequence

from ..net import relay
from ..net.web import AttemptFailed, Client, NetworkOptions, Retry, Source, stall_seconds
from ..runtime import commands, files, posix, redaction
from ..runtime.errors import Failure
from ..runtime.meter import meter
from ..runtime.probe_cache import cached
from . import apt_relay, apt_sources

LOCKS = ["/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock", "/var/lib/apt/lists/lock", "/var/cache/apt/archives/lock"]
ENVIRONMENT = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1", "NEEDRESTART_MODE": "l"}
TRANSIENT_ERRORS = r"Failed to fetch|Unable to fetch|Could not get lock|Unable to acquire|dpkg was interrupted"
UNKNOWN_PACKAGE = r"Unable to locate package|has no installation candidate|is not installable"
FIX = "on a bad network set network.apt_mirror, cuda.repository (NVIDIA's .cn host) or network.proxy"
APT = Source("apt")
UNPROXIED = Source("apt without its own proxy")


@cached
def installed() -> set[str]:
    """Return the packages that are fully installed."""
    result = commands.run("dpkg-query", "-W", "-f", "${Package} ${Status}\n")
    return set(re.findall(r"(?m)^(\S+) \w+ ok installed$", result.text))


def indexes_of(repository: str) -> list[str]:
    """Return the downloaded indexes whose URL has this text, apt's own and those that came through the relay."""
    name = f"*{repository.replace('/', '_')}*Packages*"
    return [*glob.glob(f"/var/lib/apt/lists/{name}"), *glob.glob(f"{apt_relay.FOLDER}/lists/{name}")]


def is_in_index(package: str, index: str) -> bool:
    """Whether the index has the very version of the package that is installed."""
    version = commands.run("dpkg-query", "-W", "-f", "${Version}\n", package).lines[0]
    text = commands.run("/usr/lib/apt/apt-helper", "cat-file", index).text
    stanzas = re.findall(rf"(?m)^Package: {re.escape(package)}\n(?:.+\n)*", text)
    return any(f"\nVersion: {version}\n" in stanza for stanza in stanzas)


def is_known(package: str) -> bool:
    """Whether dpkg has this package, even half installed."""
    status = commands.run("dpkg-query", "-W", "-f", "${db:Status-Status}", package)
    return not status.code and status.text not in ("not-installed", "config-files")


def missing(packages: Sequence[str]) -> list[str]:
    present = installed()
    return [package for package in dict.fromkeys(packages) if package not in present]


def inspect(packages: list[str], modules: list[str]) -> tuple[list[str], dict[str, str]]:
    """Return the missing packages, and the versions of these pkg-config modules if pkg-config is there."""
    return missing(packages), module_versions(modules) if modules else {}


def module_versions(modules: list[str]) -> dict[str, str]:
    result = commands.run("pkg-config", "--modversion", *modules)
    if result.code == commands.NOT_FOUND:
        return {}
    if result.code:  # one that is absent spoils the answer for all
        return {module: module_version(module) for module in modules}
    return dict(zip(modules, result.lines))


def module_version(module: str) -> str:
    result = commands.run("pkg-config", "--modversion", module)
    return "absent" if result.code else result.text


def lock_holder() -> str:
    """Describe the process that holds one of apt's locks, if any does."""
    for path in files.existing(LOCKS):
        pid = posix.lock_holder(path)
        if pid is not None:
            program = files.read(f"/proc/{pid}/comm").strip()
            return f"{program} (pid {pid}), which holds {path}"
    return ""


class Apt:
    def __init__(self, network: NetworkOptions) -> None:
        os.environ.update(ENVIRONMENT)
        self.network = network
        self.relay = relay.address()
        self.mirror = "" if self.relay else apt_sources.for_this_system(network["apt_mirror"])  # for apt's lists
        has_proxy = re.search(r'(?im)^Acquire::https?::Proxy "http', commands.run("apt-config", "dump").text)
        sources = [APT, UNPROXIED] if has_proxy and not self.relay else [APT]
        self.retry = Retry(Client(self.network), sources, "the packages", FIX)

    def get(self, *args: str) -> commands.Result:
        self.wait_for_locks()
        options = [
            "APT::Status-Fd=3",  # apt closes it for the packages' scripts, so it must not be their output
            "Acquire::Retries=1",
            f"Acquire::http::Timeout={stall_seconds(self.network, self.retry.waited):.0f}",
            "Dpkg::Use-Pty=0",
            "Dpkg::Options::=--force-confold",
        ]
        if self.retry.current == UNPROXIED:  # it then takes network.proxy, or none
            options += ["Acquire::http::Proxy=", "Acquire::https::Proxy="]
        argv = ["sh", "-c", 'exec "$@" 3>&1', "sh", "apt-get", "-y", *(f"-o{option}" for option in options)]
        if self.relay:
            argv += apt_relay.options(apt_relay.FOLDER, self.relay, self.network["apt_mirror"])
        result = commands.stream([*argv, *args], self.on_line)
        if self.relay:
            files.remove(f"{apt_relay.FOLDER}/private")  # it may hold a mirror's login
        messages = [line for line in result.lines if not line.startswith(("dlstatus:", "pmstatus:", "pmerror:"))]
        return result._replace(text="\n".join(messages))

    def on_line(self, line: str) -> None:
        status = re.match(r"(dl|pm)status:.*?:([\d.]+):", line)
        if not status:
            print(line)
            return
        in_dpkg = status[1] == "pm"
        percent = float(status[2])
        meter.progress("installing" if in_dpkg else "downloading", round(percent), 100, "%")
        if not in_dpkg and percent < 100:
            self.stop_if_cancelled()

    def stop_if_cancelled(self) -> None:
        """End the job if it has been cancelled. That is safe anywhere but inside dpkg."""
        if meter.cancelled:
            raise SystemExit  # systemd then ends apt-get, which keeps what it has downloaded

    def wait_for_locks(self) -> None:
        deadline = time.monotonic() + max(3600, self.network["patience"])
        self.stop_if_cancelled()
        while holder := lock_holder():
            meter.note(f"waiting for {holder}")
            if time.monotonic() > deadline:
                raise Failure(f"apt is still locked by {holder}", "let it finish or end it, then run again")
            time.sleep(0.3)
            self.stop_if_cancelled()
            self.retry.progressed()

    def repair(self) -> None:
        self.wait_for_locks()
        if os.listdir("/var/lib/dpkg/updates") or commands.run("dpkg", "--audit").text:
            meter.note("finishing an interrupted dpkg run")
            commands.stream(["dpkg", "--force-confold", "--configure", "-a"])
            rows = commands.run("dpkg-query", "-W", "-f", "${Package} ${Status}\n").lines
            broken = [row.split()[0] for row in rows if "reinstreq" in row or "half-installed" in row]
            self.get("install", "--fix-broken", "--no-remove", "--no-install-recommends", "--reinstall", *broken)

    def update(self) -> list[str]:
        """Refresh the lists, and return apt's warnings. They matter only if the install then fails."""
        result = self.get("update")
        # One repository that is gone for good makes apt leave the others' failures out of its summary.
        failures = re.findall(r"(?m)^Err:\d+ (.*)\n +(?!404)(\S.*)", result.text)
        warnings = [f"W: Failed to fetch {what}: {why}" for what, why in failures]
        warnings += [line for line in result.lines if line.startswith(("W:", "E:"))]
        return self.update() if self.abandon_mirror(warnings) else warnings

    def abandon_mirror(self, lines: list[str]) -> bool:
        """Go back to the original lists if these lines show that the mirror has failed. Say whether they did."""
        mirror = redaction.public_url(self.mirror)
        failed = [line for line in lines if mirror in line and re.search("Failed|signed|Release", line)]
        if not (mirror and failed and apt_sources.restore()):
            return False
        meter.note(f"the apt mirror failed, so the original sources are back: {failed[0]}")
        return True

    def install(self, packages: Sequence[str], refresh: bool = True) -> None:
        if self.mirror:
            self.wait_for_locks()
            apt_sources.use_mirror(self.mirror)
        self.retry.progressed()
        self.retry.run(lambda _: self.try_install(packages, refresh))

    def try_install(self, packages: Sequence[str], refresh: bool) -> None:
        relay.require_open()
        self.repair()
        warnings = self.update() if refresh else []
        bytes_before = downloaded()
        result = self.get("install", "--no-remove", "--no-install-recommends", *packages)
        if not result.code:
            return
        if downloaded() > bytes_before:
            self.retry.progressed()
        self.abandon_mirror(result.lines)
        if not re.search(UNKNOWN_PACKAGE, result.text):
            warnings = []  # they are about other repositories
        for line in (*result.lines, *warnings):
            if re.search(TRANSIENT_ERRORS, line):
                raise AttemptFailed(line[len("E: ") :], answered=True)
        raise Failure(f"apt could not install {' '.join(packages)}", evidence=warnings + result.lines)


def downloaded() -> int:
    folders = ("/var/cache/apt/archives", "/var/cache/apt/archives/partial")
    return sum(entry.stat().st_size for folder in folders if os.path.isdir(folder) for entry in os.scandir(folder))


def install(packages: list[str], network: NetworkOptions, also: Sequence[str] = ()) -> None:
    if absent := missing([*packages, *also]):
        Apt(network).install(absent)
