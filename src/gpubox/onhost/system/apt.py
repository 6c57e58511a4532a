"""Installing packages, whoever else is using apt and whatever state it was left in."""

from __future__ import annotations

import os
import re
import time
from typing import Sequence

from ..net import relay
from ..net.web import AttemptFailed, Client, NetworkOptions, Retry, Source, stall_seconds
from ..runtime import commands, files, posix, redaction
from ..runtime.errors import Failure
from ..runtime.meter import meter
from ..runtime.probe_cache import shared
from . import apt_relay, apt_sources

LOCKS = ["/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock", "/var/lib/apt/lists/lock", "/var/cache/apt/archives/lock"]
ENVIRONMENT = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1", "NEEDRESTART_MODE": "l"}
PASSING = r"Failed to fetch|Unable to fetch|Could not get lock|Unable to acquire|dpkg was interrupted"
UNLISTED = r"Unable to locate package|has no installation candidate|is not installable"
FIX = "on a bad network set network.apt_mirror, cuda.repository (NVIDIA's .cn host) or network.proxy"
APT = Source("apt")
UNPROXIED = Source("apt without its own proxy")


@shared
def installed() -> dict[str, str]:
    """Each wholly installed package, with its maintainer."""
    rows = commands.run("dpkg-query", "-W", "-f", "${Package}\t${Status}\t${Maintainer}\n").lines
    return {
        row[0]: row[2]
        for row in (line.split("\t") for line in rows)
        if len(row) == 3 and row[1].endswith("ok installed")
    }


def missing(packages: Sequence[str]) -> list[str]:
    present = installed()
    return [package for package in dict.fromkeys(packages) if package not in present]


def inspect(packages: list[str], modules: list[str]) -> tuple[list[str], dict[str, str]]:
    """The missing packages, and the versions of those pkg-config modules that can be asked for."""
    result = commands.run("pkg-config", "--modversion", *modules) if modules else commands.Result(0, "")
    if result.code == commands.NOT_FOUND:
        return missing(packages), {}
    if result.code:
        result = commands.Result(0, "\n".join(module_version(module) for module in modules))
    return missing(packages), dict(zip(modules, result.lines))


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
        self.mirror = "" if self.relay else network["apt_mirror"]  # that the host's own lists are to name
        has_proxy = re.search(r'(?im)^Acquire::https?::Proxy "http', commands.run("apt-config", "dump").text)
        ways = [APT, UNPROXIED] if has_proxy and not self.relay else [APT]
        self.retry = Retry(Client(self.network), ways, "the packages", FIX)

    def get(self, *args: str) -> commands.Result:
        self.wait_for_locks()
        options = [
            "APT::Status-Fd=1",
            "Acquire::Retries=1",
            f"Acquire::http::Timeout={stall_seconds(self.network):.0f}",
            "Dpkg::Use-Pty=0",
            "Dpkg::Options::=--force-confold",
        ]
        if self.retry.current == UNPROXIED:  # it then takes network.proxy, or none
            options += ["Acquire::http::Proxy=", "Acquire::https::Proxy="]
        argv = ["apt-get", "-y", *(f"-o{option}" for option in options)]
        if self.relay:
            argv += apt_relay.options(apt_relay.FOLDER, self.relay, self.network["apt_mirror"])
        result = commands.stream([*argv, *args], self.on_line)
        if self.relay:
            files.remove(f"{apt_relay.FOLDER}/private")  # it may hold a mirror's login
        return result._replace(text="\n".join(x for x in result.lines if not x.startswith(("dlstatus:", "pmstatus:"))))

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
        """End here if asked to. That is safe anywhere but inside dpkg."""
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

    def mend(self) -> None:
        self.wait_for_locks()
        if os.listdir("/var/lib/dpkg/updates") or commands.run("dpkg", "--audit").text:
            meter.note("finishing an interrupted dpkg run")
            commands.stream(["dpkg", "--force-confold", "--configure", "-a"])
            rows = commands.run("dpkg-query", "-W", "-f", "${Package} ${Status}\n").lines
            torn = [row.split()[0] for row in rows if "reinstreq" in row or "half-installed" in row]
            self.get("install", "--fix-broken", "--no-remove", "--no-install-recommends", "--reinstall", *torn)

    def update(self) -> list[str]:
        """Refresh the lists and return the complaints. They matter only if the install then fails."""
        result = self.get("update")
        # One repository that is gone for good makes apt leave the others' failures out of its summary.
        failures = re.findall(r"(?m)^Err:\d+ (.*)\n +(?!404)(\S.*)", result.text)
        complaints = [f"W: Failed to fetch {what}: {why}" for what, why in failures]
        complaints += [line for line in result.lines if line.startswith(("W:", "E:"))]
        return self.update() if self.abandon_mirror(complaints) else complaints

    def abandon_mirror(self, complaints: list[str]) -> bool:
        failed = [
            line
            for line in complaints
            if redaction.public_url(self.mirror) in line and re.search("Failed|signed|Release", line)
        ]
        if not (self.mirror and failed and apt_sources.restore()):
            return False
        meter.note(f"the apt mirror failed, so the original sources are back: {failed[0]}")
        return True

    def install(self, packages: Sequence[str], refresh: bool = True) -> None:
        def attempt(_: Source) -> None:
            relay.require_open()
            self.mend()
            complaints = self.update() if refresh else []
            fetched = downloaded()
            result = self.get("install", "--no-remove", "--no-install-recommends", *packages)
            if not result.code:
                return
            if downloaded() > fetched:
                self.retry.progressed()
            self.abandon_mirror(result.lines)
            trouble = [line for line in result.lines if re.search(PASSING, line)]
            if not re.search(UNLISTED, result.text):
                complaints = []  # they are about other repositories
            trouble = trouble or [line for line in complaints if re.search(PASSING, line)]
            if trouble:
                raise AttemptFailed(trouble[0][3:], answered=True)
            raise Failure(f"apt could not install {' '.join(packages)}", evidence=complaints + result.lines)

        if self.mirror:
            self.wait_for_locks()
            apt_sources.use_mirror(self.mirror)
        self.retry.progressed()
        self.retry.run(attempt)


def downloaded() -> int:
    folders = ("/var/cache/apt/archives", "/var/cache/apt/archives/partial")
    return sum(entry.stat().st_size for folder in folders if os.path.isdir(folder) for entry in os.scandir(folder))


def install(packages: list[str], network: NetworkOptions, also: Sequence[str] = ()) -> None:
    if absent := missing([*packages, *also]):
        Apt(network).install(absent)
