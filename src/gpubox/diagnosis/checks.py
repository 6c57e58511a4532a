"""Is this host fit? Each rule turns facts into findings, and each finding has its fix."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gpubox.onhost.runtime import commands
from gpubox.onhost.runtime.files import size_text
from gpubox.onhost.system import gpus, machine

NAMES = """os arch systemd sudo disk ram driver gpu-count gpu-capability gpu-memory gpu-busy nvlink
port api-key exposure""".split()
VOLTA = {f"0x1d{n}" for n in "b0 b1 b2 b3 b4 b5 b6 b7 b8 ba bd be c1 f0 f2 f4 f5 f6 81 83 84".split()}
VOLTA_BRANCH = 580
OLDEST_BRANCH = 525
FIRST_BLACKWELL = 0x2900  # PCI ids rise from one generation to the next


@dataclass(frozen=True)
class Finding:
    check: str
    message: str
    fix: str
    fatal: bool = True
    evidence: Sequence[str] = ()
    keep: dict[str, Any] | None = None  # settings, shown after the fix as inventory lines


def warning(check: str, message: str, fix: str) -> Finding:
    return Finding(check, message, fix, fatal=False)


@dataclass(frozen=True)
class Cards:
    """What a recipe needs of the cards."""

    devices: Sequence[int] | None  # None for all cards like the largest
    memory: int  # MiB on each, for the weights alone. Whether a context fits is for the engine to say.
    capability: str = ""
    nvlink: bool = True  # the engine is much slower without it

    def chosen(self, found: Sequence[gpus.Gpu]) -> list[int]:
        if self.devices is not None or not found:
            return list(self.devices or ())
        largest = max(found, key=lambda gpu: gpu["memory"])
        # One model of card reports a little less with ECC on.
        return [
            gpu["index"] for gpu in found if gpu["name"] == largest["name"] and gpu["memory"] >= 0.8 * largest["memory"]
        ]


def needs_open_modules(facts: gpus.Facts) -> bool:
    return any(int(card["device"], 16) >= FIRST_BLACKWELL for card in facts["cards"])


def of_machine(facts: machine.Facts, system: str, apt: bool, memory: int) -> Iterator[Finding]:
    if system and facts["system"] != system:
        yield Finding(
            "os", f"the system is {facts['system']}, and this recipe's packages are for {system}", f"install {system}"
        )
    elif apt and not facts["apt"]:
        yield Finding("os", f"{facts['system']} has no apt", "install Ubuntu 24.04")
    if facts["architecture"] != "x86_64":
        yield Finding("arch", f"the processor is {facts['architecture']}, not x86_64", "use an x86-64 machine")
    if not facts["systemd"]:
        fix = "this prints the command that starts the server by hand: {inv} render --command"
        yield Finding(
            "systemd", "systemd is not running here (a container or a notebook?), so there can be no service", fix
        )
    have = facts["memory"] + facts["swap"]
    if have < memory:
        yield Finding(
            "ram", f"RAM and swap come to {size_text(have)}, and {size_text(memory)} is the least", "add RAM or swap"
        )
    elif facts["memory"] < 2 * memory:
        yield warning("ram", f"{size_text(facts['memory'])} of RAM is little, so this will be slow", "add RAM or swap")


def of_disks(facts: machine.Facts, needs: Sequence[tuple[str, str, int]]) -> Iterator[Finding]:
    """`needs` has a step, a path and the bytes still to be written there."""
    for mount, free in dict(facts["disks"].values()).items():
        here = [(step, count) for step, path, count in needs if facts["disks"][path][0] == mount and count]
        if (total := sum(count for _, count in here)) > free:
            parts = ", ".join(f"{step} {size_text(count)}" for step, count in here)
            message = f"{mount} has {size_text(free)} of free space, and {size_text(total)} is still needed ({parts})"
            yield Finding("disk", message, "make room, or move model.dir to another disk")


def of_cards(facts: gpus.Facts, cards: Cards, maker: str) -> Iterator[Finding]:
    listed = {gpu["index"]: gpu for gpu in facts["gpus"]}
    count = len(listed) or len(facts["cards"])
    devices = cards.chosen(facts["gpus"])
    if cards.devices is None and not count:
        yield Finding("gpu-count", f"the host has no {maker} card", "to serve from the CPU, set serve.devices=[]")
    elif devices and max(devices) >= count:
        message = f"serve.devices is {devices}, and the host has {count} {maker} card{'s' * (count != 1)}"
        yield Finding(
            "gpu-count", message, "check that the cards are seated and powered (lspci), or change serve.devices"
        )
    users = ", ".join(facts["others"])
    for gpu in (listed[index] for index in devices if index in listed):
        name = f"GPU {gpu['index']} ({gpu['name']})"
        if cards.capability and gpu["capability"] not in (cards.capability, "[N/A]"):
            message = f"{name} has compute capability {gpu['capability']}, and the build is for {cards.capability}"
            yield Finding(
                "gpu-capability", message, "choose other serve.devices, or set cuda.architecture (70, 86 or 89)"
            )
        if 0 < gpu["memory"] < cards.memory:
            message = f"{name} has {gpu['memory']} MiB, and its share of the weights is {cards.memory} MiB"
            yield Finding("gpu-memory", message, "use more cards (serve.devices) or a smaller model")
        elif gpu["memory"] and gpu["memory"] - gpu["used"] < cards.memory and not facts["serving"]:
            message = f"{name} has {gpu['used']} of {gpu['memory']} MiB in use by {users or 'another process'}"
            yield Finding("gpu-busy", message, "stop what is using it")
            return
    if users:
        yield warning("gpu-busy", f"the GPUs are also used by {users}", "stop it if the model does not fit")


def reboot_reason(facts: gpus.NvidiaFacts) -> str:
    if "version mismatch" in facts["text"]:
        return "the driver's libraries were updated under the loaded module (library version mismatch)"
    if facts["installed_this_boot"] and not facts["gpus"]:
        return "the new driver is not loaded yet"
    return ""


def of_nvidia(facts: gpus.NvidiaFacts, cards: Cards) -> Iterator[Finding]:
    found, said = facts["gpus"], facts["text"].splitlines()
    volta = any(gpu["capability"] == "7.0" for gpu in found) or any(card["device"] in VOLTA for card in facts["cards"])
    nouveau = any(card["driver"] in ("nouveau", "nova", "nova_core") for card in facts["cards"])
    version = re.search(r" (\d{3})\.\d+", facts["module"] or f" {found[0]['driver'] if found else ''}")
    branch = int(version[1]) if version else 0
    replace = "remove it (sudo apt-get purge '^(lib)?nvidia-' '^linux-modules-nvidia-'), then: {inv} provision --reboot"
    if facts["code"] == commands.TIMED_OUT:
        yield Finding(
            "driver", f"nvidia-smi hangs: {facts['text']}", "power-cycle the host, and look for Xid errors in dmesg"
        )
    elif volta and "Open Kernel Module" in facts["module"]:
        yield Finding("driver", "the driver is the open kernel module, which does not support Volta", replace)
    elif needs_open_modules(facts) and not volta and facts["module"] and "Open Kernel Module" not in facts["module"]:
        yield Finding("driver", "the driver is the proprietary module, and Blackwell needs the open one", replace)
    elif volta and branch > VOLTA_BRANCH:
        yield Finding("driver", f"the driver is branch {branch}, and {VOLTA_BRANCH} is the last for Volta", replace)
    elif 0 < branch < OLDEST_BRANCH:
        yield Finding("driver", f"the driver is branch {branch}, and CUDA 12 needs {OLDEST_BRANCH} or newer", replace)
    elif reason := reboot_reason(facts):
        yield warning("driver", f"a reboot is needed: {reason}", "--reboot does it, after all that needs no GPU")
    elif not found and facts["installed"]:
        fix = f"reboot; if it stays so (an open module, a new branch, Secure Boot: see dmesg), {replace}"
        yield Finding(
            "driver",
            f"a driver is installed, but reaches no card{' (nouveau holds them)' if nouveau else ''}",
            fix,
            evidence=said,
        )
    elif not found and volta and needs_open_modules(facts):
        message = "Volta needs the proprietary module and Blackwell the open one, and only one can be loaded"
        yield Finding("driver", message, "install the driver for the cards that you want, or take the others out")
    elif not found and facts["cards"]:
        state = "nouveau holds the cards" if nouveau else "the cards have no driver"
        yield warning("driver", state, "the driver step installs one; --reboot lets the run finish")
    yield from of_cards(facts, cards, "NVIDIA")
    if not found and cards.capability == "7.0" and facts["cards"] and not volta:
        yield Finding("gpu-capability", "by their PCI ids, the cards are not Volta", "set cuda.architecture (86 or 89)")
    if cards.nvlink and len(cards.chosen(found)) > 1 and len(found) > 1 and not facts["linked"]:
        yield warning("nvlink", "the GPUs have no NVLink", "it works, more slowly than the author's figures")


def of_corex(facts: gpus.CorexFacts, cards: Cards, folders: Sequence[str]) -> Iterator[Finding]:
    if not facts["sdk"]:
        fix = (
            "get corex-installer-linux64-4.3.8_x86_64_10.2.run from Iluvatar (it is not public) and run it with "
            "--silent --driver --toolkit; if it is elsewhere, set corex.dir"
        )
        yield Finding("driver", f"the CoreX SDK is not in {' or '.join(folders)}", fix)
    elif not facts["gpus"]:
        fix = "load the iluvatar kernel module; it must match the SDK"
        yield Finding("driver", "ixsmi reaches no card", fix, evidence=facts["text"].splitlines())
    yield from of_cards(facts, cards, "Iluvatar")
