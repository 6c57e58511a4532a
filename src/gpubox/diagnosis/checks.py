"""Findings, and preflight's rules for the machine and its disks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpubox.onhost.runtime.files import size_text
from gpubox.onhost.system import distributions, gpus, machine

NAMES = """os arch systemd sudo disk ram driver secure-boot gpu-fault gpu-count gpu-capability gpu-memory gpu-busy
nvlink port api-key exposure answer model-name task user other-server vocabulary""".split()


@dataclass(frozen=True)
class Finding:
    check: str
    message: str
    fix: str
    fatal: bool = True
    evidence: Sequence[str] = ()
    keep: dict[str, Any] | None = None  # settings, shown after the fix as inventory lines


def numbers(version: str) -> list[int]:
    """Return a version in a form that can be compared."""
    return [int(part) for part in re.findall(r"\d+", version)]


def warning(check: str, message: str, fix: str) -> Finding:
    return Finding(check, message, fix, fatal=False)


class Minimum(NamedTuple):
    """The oldest cards and driver that an engine can use."""

    capability: float
    branch: int
    otherwise: str  # what to do on older ones


@dataclass(frozen=True)
class Cards:
    """What a recipe needs of the cards."""

    devices: Sequence[int] | None  # None for all cards like the largest
    memory: int  # MiB on each, for the weights alone. Whether a context fits is for the engine to say.
    capability: str = ""
    nvlink: bool = True  # the engine is much slower without it
    minimum: Minimum | None = None

    def chosen(self, found: Sequence[gpus.Gpu]) -> list[int]:
        """Return the indexes of the cards to serve from."""
        if self.devices is not None or not found:
            return list(self.devices or ())
        largest = max(found, key=lambda gpu: gpu["memory"])
        least_memory = 0.8 * largest["memory"]  # one model of card reports a little less with ECC on
        return [gpu["index"] for gpu in found if gpu["name"] == largest["name"] and gpu["memory"] >= least_memory]


def of_machine(facts: machine.Facts, known_system: bool, apt: bool, memory: int) -> Iterator[Finding]:
    other_system = f"install one of these: {', '.join(distributions.BY_NAME)}"
    if known_system and not facts["base"]:
        message = f"the system is {facts['system']}, for which gpubox has no driver and no CUDA toolkit"
        yield Finding("os", message, other_system)
    elif apt and not facts["apt"]:
        yield Finding("os", f"{facts['system']} has no apt", other_system)
    if facts["architecture"] != "x86_64":
        yield Finding("arch", f"the processor is {facts['architecture']}, not x86_64", "use an x86-64 machine")
    if not facts["systemd"]:
        message = "systemd is not running here (a container or a notebook?), so there can be no service"
        fix = "this prints the command that starts the server by hand: {inv} render --command"
        yield Finding("systemd", message, fix)
    ram_and_swap = facts["memory"] + facts["swap"]
    if ram_and_swap < memory:
        message = f"RAM and swap total {size_text(ram_and_swap)}, and at least {size_text(memory)} is needed"
        yield Finding("ram", message, "add RAM or swap")
    elif facts["memory"] < 2 * memory:
        yield warning("ram", f"{size_text(facts['memory'])} of RAM is little, so this will be slow", "add RAM or swap")


def of_disks(facts: machine.Facts, needs: Sequence[tuple[str, str, int]]) -> Iterator[Finding]:
    """Find a disk that is too small. `needs` has a step, a path and the bytes still to be written there."""
    for mount, free in dict(facts["disks"].values()).items():
        by_step = {step: size for step, path, size in needs if facts["disks"][path][0] == mount and size}
        total = sum(by_step.values())
        if total > free:
            parts = ", ".join(f"{step} {size_text(size)}" for step, size in by_step.items())
            message = f"{mount} has {size_text(free)} of free space, and {size_text(total)} is still needed ({parts})"
            yield Finding("disk", message, "make room, or move model.dir to another disk")
