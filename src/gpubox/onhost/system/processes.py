"""What /proc says about processes and ports."""

from __future__ import annotations

import contextlib
import os
import re
import time
from typing import NamedTuple

from ..runtime import commands, files, posix
from ..runtime.probe_cache import cached

ESTABLISHED = "01"
LISTENING = "0A"


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def argv(pid: int) -> list[str]:
    return files.read(f"/proc/{pid}/cmdline").split("\0")[:-1]


def environment(pid: int) -> dict[str, str]:
    assignments = (entry.partition("=") for entry in files.read(f"/proc/{pid}/environ").split("\0"))
    return {name: value for name, _, value in assignments}


def is_before_exec(pid: int) -> bool:
    """Whether systemd is still preparing the process. It has systemd's arguments and variables until then."""
    return bool(re.fullmatch(r"\(.*\)|systemd|systemd-executo|\d+", files.read(f"/proc/{pid}/comm").strip()))


def started(pid: int) -> float:
    """Return when the process began, in seconds since the epoch."""
    fields = files.read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK") if fields else 0
    return time.time() - age


def is_frozen(unit: str) -> bool:
    """Whether a signal has stopped any of the unit's processes. The others may go on saying that all is well."""
    return any(re.search(r"(?m)^State:\s+[Tt]", files.read(f"/proc/{pid}/status")) for pid in of_unit(unit))


def is_in_any_command(path: str) -> bool:
    """Whether a running process has this path among its arguments, in any spelling."""
    return any(has_argument(pid, path) for pid in all_pids())


def paths_of(pid: int) -> list[str]:
    """Return its program, its working folder, and each argument taken as a path, as far as this user may see them."""
    words = argument_values(pid)
    try:
        folder = os.readlink(f"/proc/{pid}/cwd")
        program = os.readlink(f"/proc/{pid}/exe")
    except OSError:
        return [word for word in words if word.startswith("/")]
    return [program, *(os.path.join(folder, word) for word in ("", *words))]


def unit_of(pid: int) -> str:
    """Return the name of the service that the process belongs to, if any."""
    found = re.search(r"(?m)/([^/\n]+)\.service$", files.read(f"/proc/{pid}/cgroup"))
    return found[1] if found else ""


@cached
def of_unit(unit: str) -> list[int]:
    return [pid for pid in all_pids() if unit_of(pid) == unit]


def cpu_seconds(unit: str) -> float:
    """Return the CPU time that the unit's processes have used."""
    stats = (files.read(f"/proc/{pid}/stat").rpartition(")")[2].split() for pid in of_unit(unit))
    return sum(int(ticks) for fields in stats for ticks in fields[11:13]) / os.sysconf("SC_CLK_TCK")


def sockets(pid: int) -> set[str]:
    held = set()
    with contextlib.suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                held.add(os.readlink(f"/proc/{pid}/fd/{fd}"))
    return held


def tcp_sockets(pid: int | str) -> list[list[str]]:
    """Return the rows of /proc/net/tcp for the network namespace that this process is in."""
    tables = (files.read(f"/proc/{pid}/net/{table}") for table in ("tcp", "tcp6"))
    return [line.split() for table in tables for line in table.splitlines()[1:]]


def port_in(row: list[str]) -> int:
    return int(row[1].rpartition(":")[2], 16)


def listening() -> dict[str, tuple[int, str]]:
    """Return every listening socket, with its port and its owner's uid."""
    return {f"socket:[{row[9]}]": (port_in(row), row[7]) for row in tcp_sockets("self") if row[3] == LISTENING}


def listeners(port: int) -> dict[str, str]:
    """Return the sockets that listen on the port, each with its owner's uid."""
    return {socket: uid for socket, (at, uid) in listening().items() if at == port}


def ports_of(pid: int) -> list[int]:
    held = sockets(pid)
    return sorted(port for socket, (port, _) in listening().items() if socket in held)


def has_argument(pid: int, path: str) -> bool:
    real = os.path.realpath(path)
    with contextlib.suppress(OSError):
        for word in argument_values(pid)[1:]:
            if word == path or os.path.realpath(os.path.join(f"/proc/{pid}/cwd", word)) == real:
                return True
    return False


def argument_values(pid: int) -> list[str]:
    """Return the words of its command that are short enough for a path, each without any FLAG= before it."""
    return [word.rpartition("=")[2] for word in argv(pid) if len(word) < 1000]


@cached
def port_owner(port: int, unit: str) -> str:
    """Say who listens on the port: "" for nobody, the unit's name if only its processes do, or else the other."""
    uids = listeners(port)
    if not uids:
        return ""
    others = set(uids)
    for pid in of_unit(unit):
        # Another user's descriptors cannot be read, so its sockets are told by its uid.
        others -= sockets(pid) or {socket for socket, uid in uids.items() if uid == uid_of(pid)}
    if others:
        others &= listeners(port).keys()  # one of ours may have ended meanwhile
    if not others:
        return unit
    for pid in all_pids():
        if others & sockets(pid):
            return f"{files.read(f'/proc/{pid}/comm').strip()} (pid {pid})"
    return f"a process of uid {uids[others.pop()]}"


def uid_of(pid: int) -> str:
    found = re.search(r"Uid:\s+(\d+)", files.read(f"/proc/{pid}/status"))
    return found[1] if found else ""


def user_of(pid: int) -> str:
    uid = uid_of(pid)
    try:
        return posix.user_name(int(uid))
    except (KeyError, ValueError):
        return uid


def connections_to(pid: int, port: int) -> int:
    """Count the open connections to this port, in the network namespace that this process is in."""
    return sum(port_in(row) == port and row[3] == ESTABLISHED for row in tcp_sockets(pid))


class Connection(NamedTuple):
    bytes_sent: int
    silence: float  # seconds since it last sent any


def connections(port: int, pid: int) -> dict[str, Connection]:
    """Return the connections that have sent a request to this port, by peer.

    With a pid, which needs root, look in that process's network namespace.
    """
    enter = ["nsenter", f"--net=/proc/{pid}/ns/net"] if pid else []
    listing = commands.run(*enter, "ss", "-Htni", f"sport = :{port}").text
    found = {}
    for peer, details in re.findall(r"(?m)^(?:ESTAB|CLOSE-WAIT)(?: +\S+){3} +(\S+).*\n\s(.*)", listing):
        figures = dict(re.findall(r"(\w+):(\d+)", details))
        if "bytes_received" in figures:
            found[peer] = Connection(int(figures.get("bytes_sent", 0)), int(figures.get("lastsnd", 0)) / 1000)
    return found
