"""Preflight's rules for the cards and their driver. Each turns facts into findings, and each finding has its fix."""

import re
import shlex
from collections.abc import Iterator, Sequence

from gpubox.diagnosis.checks import Cards, Finding, Minimum, warning
from gpubox.diagnosis.driver_install import ENROL, from_nvidia, needs_open_modules, why_too_old
from gpubox.diagnosis.nvidia_signatures import POWER_CYCLE
from gpubox.onhost.runtime import commands
from gpubox.onhost.system import gpus
from gpubox.onhost.system.distributions import Distribution
from gpubox.onhost.system.gpus import LOST, reboot_reason

VOLTA = {f"0x1d{n}" for n in "b0 b1 b2 b3 b4 b5 b6 b7 b8 ba bd be c1 f0 f2 f4 f5 f6 81 83 84".split()}
VOLTA_BRANCH = 580
OLDEST_BRANCH = 525
FIRST_TURING = 0x1E00  # PCI ids rise from one generation to the next


def of_faults(facts: gpus.Facts, cards: Cards) -> Iterator[Finding]:
    """Find a card that is lost or gives errors. That is fatal unless serve.devices leaves the card out."""
    lines = facts["text"].splitlines()
    if lost := gpus.lost(lines):
        yield Finding("gpu-fault", "a card is gone from the PCI bus", POWER_CYCLE, evidence=lost)
    for index, error, line in gpus.faults(lines):
        is_used = cards.devices is None or int(index) in cards.devices
        yield Finding("gpu-fault", f"GPU {index} answers with {error}", POWER_CYCLE, is_used, [line])


def of_count(facts: gpus.Facts, cards: Cards, maker: str) -> Iterator[Finding]:
    count = len(facts["gpus"]) or len(facts["cards"])
    devices = cards.chosen(facts["gpus"])
    seated = "check that the cards are seated and powered (lspci)"
    if cards.devices is None and not count:
        yield Finding(
            "gpu-count",
            f"the host has no {maker} card",
            f"{seated}; to serve {'a GGUF model ' if cards.minimum else ''}from the CPU, add --set 'serve.devices=[]'",
        )
    elif devices and max(devices) >= len(facts["cards"]) and max(devices) >= count:
        message = f"serve.devices is {devices}, and the host has {count} {maker} card{'' if count == 1 else 's'}"
        yield Finding("gpu-count", message, f"{seated}, or change serve.devices")
    elif devices and max(devices) >= count:
        message = f"serve.devices is {devices}, and the driver reaches {count} of the {len(facts['cards'])} cards"
        yield Finding("gpu-count", message, "the kernel's log says why: {inv} doctor")


def of_capability(gpu: gpus.Gpu, found: Sequence[gpus.Gpu], cards: Cards) -> Finding:
    message = (
        f"GPU {gpu['index']} ({gpu['name']}) has compute capability {gpu['capability']}, "
        f"and the build is for {cards.capability}"
    )
    count = len(cards.chosen(found))
    suitable = [other["index"] for other in found if other["capability"] == cards.capability][:count]
    if len(suitable) < count:
        return Finding("gpu-capability", message, "choose other serve.devices, or set cuda.architecture (70, 86 or 89)")
    fix = "to use the cards that suit, put this in the inventory:"
    return Finding("gpu-capability", message, fix, keep={"serve": {"devices": suitable}})


def of_cards(facts: gpus.Facts, cards: Cards, maker: str) -> Iterator[Finding]:
    faults = list(of_faults(facts, cards))
    yield from faults
    if any(finding.fatal for finding in faults):
        return
    yield from of_count(facts, cards, maker)
    users = ", ".join(facts["others"])
    devices = cards.chosen(facts["gpus"])
    for gpu in (gpu for gpu in facts["gpus"] if gpu["index"] in devices):
        name = f"GPU {gpu['index']} ({gpu['name']})"
        if cards.capability and gpu["capability"] not in (cards.capability, "[N/A]"):
            yield of_capability(gpu, facts["gpus"], cards)
        elif 0 < gpu["memory"] < cards.memory:
            message = f"{name} has {gpu['memory']} MiB, and its share of the weights is {cards.memory} MiB"
            yield Finding("gpu-memory", message, "use more cards (serve.devices) or a smaller model")
        elif gpu["memory"] and gpu["memory"] - gpu["used"] < cards.memory and not facts["serving"]:
            message = f"{name} has {gpu['used']} of {gpu['memory']} MiB in use by {users or 'another process'}"
            yield Finding("gpu-busy", message, "stop what is using it")
            return
    if facts["has_strangers"]:
        yield warning("gpu-busy", f"the GPUs are also used by {users}", "stop it if the model does not fit")


def has_volta(facts: gpus.Facts) -> bool:
    by_driver = any(gpu["capability"] == "7.0" for gpu in facts["gpus"])
    return by_driver or any(card["device"] in VOLTA for card in facts["cards"])


def is_present(facts: gpus.NvidiaFacts) -> bool:
    """Whether a driver is installed. A module stays loaded when its driver is removed, so that alone shows nothing."""
    was_removed = facts["code"] == commands.NOT_FOUND and not facts["packages"]
    return facts["installed"] or facts["by_installer"] or (bool(facts["module"]) and not was_removed)


def unsuitability(facts: gpus.NvidiaFacts) -> str:
    """Say why the loaded module cannot drive these cards, if it cannot."""
    version = re.search(r" (\d{3})\.\d+", facts["module"] or "".join(f" {gpu['driver']}" for gpu in facts["gpus"]))
    branch = int(version[1]) if version else 0
    volta = has_volta(facts)
    is_open = "Open Kernel Module" in facts["module"]
    if volta and is_open:
        return "the driver is the open kernel module, which does not support Volta"
    if needs_open_modules(facts) and not volta and facts["module"] and not is_open:
        return "the driver is the proprietary module, and Blackwell needs the open one"
    if volta and branch > VOLTA_BRANCH:
        return f"the driver is branch {branch}, and {VOLTA_BRANCH} is the last for Volta"
    if 0 < branch < OLDEST_BRANCH:
        return f"the driver is branch {branch}, and CUDA 12 needs {OLDEST_BRANCH} or newer"
    return ""


def replacement(facts: gpus.NvidiaFacts, cards: Cards, system: Distribution) -> str:
    """Say how to replace the driver with one that suits."""
    removals = ["sudo nvidia-uninstall"] if facts["by_installer"] else []
    removals += [f"sudo apt-get purge {shlex.join(facts['packages'])}"] if facts["packages"] else []
    then = f"then {from_nvidia(system)}" if why_too_old(facts, cards, system) else "then: {inv} provision --reboot"
    return f"remove it ({'; '.join(removals) or 'as it was installed'}), {then}"


def of_missing_module(facts: gpus.NvidiaFacts) -> Finding:
    message = "the driver has no module for the running kernel"
    if facts["module_packages"]:
        return warning("driver", message, "{inv} driver installs it")
    rebuild = "run NVIDIA's installer again" if facts["by_installer"] else "run sudo dkms autoinstall, if it uses DKMS"
    return Finding("driver", message, f"{rebuild}; or boot the kernel that it was installed for")


def of_module(facts: gpus.NvidiaFacts, system: Distribution, replacing: str) -> Finding | None:
    holders = {card["driver"] for card in facts["cards"]} - {"nvidia", ""}
    held = f"{min(holders)} holds the cards" if holders else ""
    if facts["code"] == commands.TIMED_OUT:
        fix = "{inv} doctor may say why; then power the host off and on"
        return Finding("driver", f"nvidia-smi hangs: {facts['text']}", fix)
    if reason := reboot_reason(facts):
        return warning("driver", f"a reboot is needed: {reason}", "--reboot does it, after all that needs no GPU")
    if unsuitability(facts) and (is_present(facts) or facts["gpus"]):
        return Finding("driver", unsuitability(facts), replacing)
    if facts["gpus"] or not facts["cards"] or re.search(LOST, facts["text"]):
        return None  # another driver would not bring a card back
    if is_present(facts) and facts["module"] and facts["code"] == commands.NOT_FOUND:
        return Finding("driver", "the driver has no nvidia-smi", "install the nvidia-utils package of its branch")
    if is_present(facts) and facts["lacks_module"]:
        return of_missing_module(facts)
    if is_present(facts) and not facts["module"] and facts["rejects_dkms"] and not system.family.is_signed:
        return Finding("secure-boot", "Secure Boot is on, and the kernel does not trust the driver's module", ENROL)
    if is_present(facts):
        message = "a driver is installed, but reaches no card" + (f" ({held})" if held else "")
        fix = "the kernel's log may say why: {inv} doctor"
        if not facts["module"]:
            fix += f"\nif it stays so after a reboot (an open module, a new branch, Secure Boot), {replacing}"
        return Finding("driver", message, fix, evidence=facts["text"].splitlines())
    if has_volta(facts) and needs_open_modules(facts):
        message = "Volta needs the proprietary module and Blackwell the open one, and only one can be loaded"
        return Finding("driver", message, "install the driver for the cards that you want, or take the others out")
    fix = "the driver step installs one; --reboot lets the run finish"
    return warning("driver", held or "the cards have no driver", fix)


def are_before_turing(facts: gpus.Facts) -> bool:
    return bool(facts["cards"]) and all(int(card["device"], 16) < FIRST_TURING for card in facts["cards"])


def likely_architecture(facts: gpus.Facts) -> int:
    """Return an architecture that needs the same toolkits as the cards do, for while they have no driver."""
    if needs_open_modules(facts):
        return 120
    return 70 if are_before_turing(facts) else 86


def of_minimum(facts: gpus.NvidiaFacts, cards: Cards, minimum: Minimum, replacing: str) -> Iterator[Finding]:
    chosen = [gpu for gpu in facts["gpus"] if gpu["index"] in cards.chosen(facts["gpus"])]
    too_old = [gpu for gpu in chosen if 0 < gpus.capability_of(gpu) < minimum.capability]
    needed = f"this engine needs {minimum.capability} or more"
    branch = chosen[0]["driver"].partition(".")[0] if chosen else ""
    if too_old:
        gpu = too_old[0]
        message = f"GPU {gpu['index']} ({gpu['name']}) has compute capability {gpu['capability']}, and {needed}"
        yield Finding("gpu-capability", message, minimum.otherwise)
    elif not facts["gpus"] and are_before_turing(facts) and minimum.capability > 7.0:
        message = f"by their PCI ids, the cards have a compute capability of 7.0 or less, and {needed}"
        yield Finding("gpu-capability", message, minimum.otherwise)
    elif branch.isdigit() and int(branch) < minimum.branch:
        message = f"the driver is branch {branch}, and this engine needs {minimum.branch} or newer"
        yield Finding("driver", message, f"{replacing}\nor keep the driver, and {minimum.otherwise}")


def of_nvidia(facts: gpus.NvidiaFacts, cards: Cards, system: Distribution) -> Iterator[Finding]:
    found = facts["gpus"]
    replacing = replacement(facts, cards, system)
    if finding := of_module(facts, system, replacing):
        yield finding
    yield from of_cards(facts, cards, "NVIDIA")
    if cards.minimum:
        yield from of_minimum(facts, cards, cards.minimum, replacing)
    if not found and cards.capability == "7.0" and facts["cards"] and not has_volta(facts):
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
