"""What /proc says about processes and ports."""

from __future__ import annotations

import contextlib
import os
import re
import time
from typing import NamedTuple

from ..runtime import commands, files
from ..runtime.probe_cache import shared

ESTABLISHED = "01"
LISTENING = "0A"


def everyone() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def argv(pid: int) -> list[str]:
    return files.read(f"/proc/{pid}/cmdline").split("\0")[:-1]


def environment(pid: int) -> dict[str, str]:
    return {
        name: value for name, _, value in (x.partition("=") for x in files.read(f"/proc/{pid}/environ").split("\0"))
    }


def started(pid: int) -> float:
    """When the process began, in seconds since the epoch."""
    fields = files.read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK") if fields else 0
    return time.time() - age


def is_frozen(pid: int) -> bool:
    return bool(re.search(r"(?m)^State:\s+[Tt]", files.read(f"/proc/{pid}/status")))


def naming(path: str) -> list[float]:
    """When each process began that has this path among its arguments, in any spelling."""
    real = os.path.realpath(path)

    def names(pid: int) -> bool:
        words = (word.rpartition("=")[2] for word in argv(pid)[1:] if len(word) < 1000)
        with contextlib.suppress(OSError):
            return any(
                word == path or os.path.realpath(os.path.join(f"/proc/{pid}/cwd", word)) == real for word in words
            )
        return False

    return [started(pid) for pid in everyone() if names(pid)]


def paths_of(pid: int) -> list[str]:
    """Its program, its working folder, and each of its arguments taken for a path, as far as this user may see them."""
    words = [word.rpartition("=")[2] for word in argv(pid) if len(word) < 1000]
    try:
        folder = os.readlink(f"/proc/{pid}/cwd")
        program = os.readlink(f"/proc/{pid}/exe")
    except OSError:
        return [word for word in words if word.startswith("/")]
    return [program, *(os.path.join(folder, word) for word in ("", *words))]


def unit_of(pid: int) -> str:
    """The name of the service that it belongs to, if any."""
    found = re.search(r"(?m)/([^/\n]+)\.service$", files.read(f"/proc/{pid}/cgroup"))
    return found[1] if found else ""


@shared
def of_unit(unit: str) -> list[int]:
    return [pid for pid in everyone() if unit_of(pid) == unit]


def cpu_seconds(unit: str) -> float:
    """What the unit's processes have used."""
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
    """The kernel's rows for the network that this process is in."""
    tables = (files.read(f"/proc/{pid}/net/{table}") for table in ("tcp", "tcp6"))
    return [line.split() for table in tables for line in table.splitlines()[1:]]


def port_in(row: list[str]) -> int:
    return int(row[1].rpartition(":")[2], 16)


def listening() -> dict[str, tuple[int, str]]:
    """Every listening socket, with its port and its owner's uid."""
    return {f"socket:[{row[9]}]": (port_in(row), row[7]) for row in tcp_sockets("self") if row[3] == LISTENING}


def listeners(port: int) -> dict[str, str]:
    """The sockets that listen on the port, each with its owner's uid."""
    return {socket: uid for socket, (at, uid) in listening().items() if at == port}


def ports_of(pid: int) -> list[int]:
    held = sockets(pid)
    return sorted(port for socket, (port, _) in listening().items() if socket in held)


@shared
def port_owner(port: int, unit: str) -> str:
    """Who listens on the port: "" for nobody, the unit's name when only its processes do, or else the stranger."""
    uids = listeners(port)
    if not uids:
        return ""
    ours = of_unit(unit)
    strange = set(uids).difference(*map(sockets, ours))
    # Another user's descriptors are closed to us, so such a unit is known by its uid.
    unseen = {re.findall(r"Uid:\s+(\d+)|$", files.read(f"/proc/{pid}/status"))[0] for pid in ours if not sockets(pid)}
    strange = {socket for socket in strange if uids[socket] not in unseen}
    if strange:
        strange.intersection_update(listeners(port))  # one of ours may have ended meanwhile
    if not strange:
        return unit
    for pid in everyone():
        if strange & sockets(pid):
            return f"{files.read(f'/proc/{pid}/comm').strip()} (pid {pid})"
    return f"a process of uid {uids[strange.pop()]}"


def connections_to(pid: int, port: int) -> int:
    """How many are open to this port, in the network that this process is in."""
    return sum(port_in(row) == port and row[3] == ESTABLISHED for row in tcp_sockets(pid))


class Connection(NamedTuple):
    bytes_sent: int
    silence: float  # seconds since it last sent any


def connections(port: int, pid: int) -> dict[str, Connection]:
    """Those that have sent something to this port, by peer. With a pid, root looks in that process's network."""
    enter = ["nsenter", f"--net=/proc/{pid}/ns/net"] if pid else []
    listing = commands.run(*enter, "ss", "-Htni", f"sport = :{port}").text
    found = {}
    for peer, details in re.findall(r"(?m)^(?:ESTAB|CLOSE-WAIT)(?: +\S+){3} +(\S+).*\n\s(.*)", listing):
        figures = dict(re.findall(r"(\w+):(\d+)", details))
        if "bytes_received" in figures:
            found[peer] = Connection(int(figures.get("bytes_sent", 0)), int(figures.get("lastsnd", 0)) / 1000)
    return found
