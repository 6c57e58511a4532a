"""The HAProxy process: its package, its commands, and giving it a new configuration.

A pool's balancer is a second HAProxy, which `unit` then names.
"""

from __future__ import annotations

import csv
import os
import re
import socket
import time

from ..net.web import NetworkOptions
from ..runtime import commands, files
from ..runtime.backups import keep_copy
from ..runtime.errors import Failure
from ..system import apt, systemd
from . import state
from .state import CONFIG, UNIT

PROGRAM = "/usr/sbin/haproxy"
PACKAGES = ["haproxy", "logrotate", "openssl"]


def install_without_service(package: str, network: NetworkOptions) -> None:
    """Install a package, and keep it from starting and enabling the service of its name."""
    if apt.missing([package]):
        was_enabled = systemd.state(package).enabled
        os.environ["SYSTEMD_OFFLINE"] = "1"
        try:
            apt.install([package], network)
        finally:
            if not was_enabled:
                commands.run("systemctl", "disable", f"{package}.service")
            del os.environ["SYSTEMD_OFFLINE"]


def install(network: NetworkOptions) -> None:
    install_without_service("haproxy", network)
    apt.install(PACKAGES, network)


def ask_master(line: str, unit: str = UNIT) -> str:
    """Send a command to the master process, and return its answer, or "" if it is not running."""
    try:
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(10)
            link.connect(state.master_socket(unit))
            link.sendall(f"{line}\n".encode())
            link.shutdown(socket.SHUT_WR)
            return link.makefile(errors="replace").read()
    except socket.timeout:
        raise Failure("HAProxy runs, but takes no commands", "{inv} restart") from None
    except OSError:
        return ""


def tell(*lines: str) -> str:
    """Send commands to the worker that takes new requests. One from before a reload only finishes its own."""
    return "".join(ask_master(f"@1 {line}") for line in lines)


def statistics(text: str) -> list[dict[str, str]]:
    """Read the answer to `show stat`: a row for each frontend, backend and server."""
    return list(csv.DictReader(text.lstrip("# ").splitlines(), restval=""))


def workers() -> list[str]:
    """Return the workers' pids. After a reload the old one goes on until its requests have ended."""
    return re.findall(r"(?m)^(\d+) +worker", ask_master("show proc"))


def table_text(entries: dict[str, str]) -> str:
    return "".join(f"{key} {value}\n" for key, value in entries.items())


def table(path: str) -> dict[str, str]:
    """Read a table from the disk, without its comments and any line that was cut short."""
    return dict(re.findall(r"(?m)^([^#\s]+) (\S+)\n", files.read(path)))


def update_table(path: str, entries: dict[str, str]) -> None:
    """Give the running worker these entries in place of those that it has read from this file."""
    shown = tell(f"show map {path}")
    if not shown or shown.startswith("Unknown map"):
        return
    had = dict(re.findall(r"(?m)^0x\w+ (\S+) (\S+)$", shown))
    changes = [f"del map {path} {key}" for key in had if key not in entries]
    for key, value in entries.items():
        if had.get(key) != value:
            changes.append(f"{'set' if key in had else 'add'} map {path} {key} {value}")
    if error := tell(*changes).strip():
        raise Failure(f"HAProxy did not take {path}", f"sudo systemctl restart {UNIT}", [error[:200]])


def check(text: str, path: str = CONFIG) -> None:
    candidate = f"{path}.candidate"
    files.write(candidate, text)
    result = commands.run(PROGRAM, "-c", "-f", candidate)
    files.remove(candidate)
    if result.code:
        raise Failure("HAProxy rejects the new configuration, so the gateway was left as it is", evidence=result.lines)


def reload_status(unit: str = UNIT) -> tuple[str, bool]:
    """Return how often it has been reloaded, and whether the last reload worked."""
    found = re.search(r"master +(\d+) \[failed: (\d+)\]", ask_master("show proc", unit))
    return (found[1], found[2] == "0") if found else ("", False)


def start_or_reload(unit: str = UNIT) -> bool:
    """Say whether it then runs on the configuration."""
    before = reload_status(unit)[0]
    deadline = time.monotonic() + 30
    if not before:
        systemd.restart(unit)
        return systemd.state(unit).running
    commands.run("systemctl", "reload", f"{unit}.service")
    while (now := reload_status(unit))[0] in ("", before) and time.monotonic() < deadline:
        time.sleep(0.05)
    return now[0] != before and now[1]


def keep_if_edited() -> None:
    if files.read(CONFIG) and not state.is_as_written(CONFIG):
        keep_copy(state.FOLDER, CONFIG)


def configure(text: str, reload: bool) -> None:
    """Replace the configuration by one that has been checked. If HAProxy cannot run on it, the old one is back."""
    old = files.read(CONFIG)
    began = int(time.time())
    if old != text:
        keep_if_edited()
    state.write(CONFIG, text, 0o640)
    with state.lock("people"):  # or a key that is revoked meanwhile would live on in the new worker
        if (reload_status()[0] and not reload) or start_or_reload():
            return
        commands.run("journalctl", "--sync")
        journal = commands.run("journalctl", "-q", "-ocat", f"--unit={UNIT}", f"--since=@{began}").lines
        state.write(CONFIG, old, 0o640)
        if old:
            start_or_reload()
        else:
            stop()
    alerts = list(dict.fromkeys(line for line in journal if "ALERT" in line))
    raise Failure("HAProxy could not start on the new configuration, so the gateway is as it was", evidence=alerts)


def restart(unit: str = UNIT) -> None:
    """Kill it first, since a frozen process would ignore a request to stop."""
    commands.run("systemctl", "kill", "--signal=KILL", f"{unit}.service")
    systemd.restart(unit)


def stop() -> None:
    commands.run("systemctl", "disable", "--now", f"{UNIT}.service")
    commands.run("systemctl", "reset-failed", f"{UNIT}.service")
    keep_if_edited()
    files.remove(CONFIG)
