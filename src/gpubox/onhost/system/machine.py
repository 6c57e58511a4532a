"""Facts about the machine itself."""

from __future__ import annotations

import os
import re
from typing import TypedDict

from ..runtime import commands, files
from . import distributions


class Facts(TypedDict):
    system: str  # as "ubuntu 24.04"
    base: str  # the known system that it is, or is derived from, if any
    architecture: str
    cpu_flags: list[str]
    systemd: bool
    apt: bool
    memory: int
    swap: int
    boot: str
    disks: dict[str, tuple[str, int]]  # for each path asked about, its mount point and free bytes


def memory() -> dict[str, int]:
    return {name: int(kib) << 10 for name, kib in re.findall(r"(\w+): +(\d+) kB", files.read("/proc/meminfo"))}


def cpu_flags() -> list[str]:
    """Return the features of the processor, as the kernel names them."""
    with open("/proc/cpuinfo") as file:
        return next((line.split()[2:] for line in file if line.startswith(("flags", "Features"))), [])


def inspect(paths: list[str]) -> Facts:
    release = distributions.os_release()
    sizes = memory()
    return {
        "system": distributions.name_of(release),
        "base": distributions.base_of(release),
        "architecture": os.uname().machine,
        "cpu_flags": cpu_flags(),
        "systemd": os.path.isdir("/run/systemd/system"),
        "apt": os.path.exists("/usr/bin/apt-get"),
        "memory": sizes.get("MemTotal", 0),
        "swap": sizes.get("SwapTotal", 0),
        "boot": boot(),
        "disks": {path: files.file_system(path) for path in paths},
    }


def cores() -> int:
    return len(os.sched_getaffinity(0))


def toolchain(*compilers: str) -> dict[str, list[int]]:
    """Return the size and mtime of those compilers that exist. Reinstalling one changes neither."""
    return {path: [files.size(path), files.mtime_ns(path)] for path in compilers if os.path.exists(path)}


def boot() -> str:
    return files.read("/proc/sys/kernel/random/boot_id").strip()


def reboot(ending: str) -> None:
    """Reboot in a second, so that this call can return. Do nothing if the boot id is no longer `ending`."""
    if boot() == ending:
        commands.check_output(
            "systemd-run", "--on-active=1", "--timer-property=AccuracySec=100ms", "systemctl", "reboot"
        )


def wait_for_boot() -> None:
    """Wait until modules are loaded and services are started."""
    commands.run("systemctl", "is-system-running", "--wait", seconds=180)
