"""The cards, their driver, and who is using them."""

from __future__ import annotations

import glob
import os
import re
import shutil
from typing import TypedDict

from ..runtime import commands, files
from . import apt_components, distributions, driver, pci, processes
from .machine import boot

SMI_SECONDS = 15
FIELDS = "--query-gpu=index,name,memory.total,memory.used,compute_cap,driver_version"
LOST = r"Unable to determine the device handle|GPU is lost|fallen off the bus"
FAULTY_FIELD = r"ERR!|\[(?!N/A|Not Supported|Insufficient Permissions)[^]]+\]"  # NVML's error in place of a value


class Gpu(TypedDict):
    index: int
    name: str
    memory: int  # MiB, 0 when the driver does not say
    used: int
    capability: str
    driver: str


class Facts(TypedDict):
    cards: list[pci.Card]
    code: int  # how the vendor's tool exited
    text: str
    gpus: list[Gpu]
    serving: bool  # our own unit has processes
    others: list[str]  # what else computes on the cards
    has_strangers: bool  # some of that is no instance of gpubox's


class NvidiaFacts(Facts):
    module: str  # the loaded module's version line
    linked: bool  # by NVLink
    installed: bool  # a driver package is there, loaded or not
    installed_this_boot: bool
    module_is_stale: bool  # the loaded one is of the driver that was there before
    packages: list[str]  # the driver's
    lacks_module: bool  # for the running kernel
    module_packages: list[str]  # which would supply it
    by_installer: bool  # NVIDIA's .run file put it there
    rejects_dkms: bool  # these two are looked at only while no card works
    lacking_components: list[str]  # of the system's archive, where the driver is
    held: int  # MiB that our own unit has on the cards


class CorexFacts(Facts):
    sdk: str


def query(smi: list[str], fields: str) -> commands.Result:
    return commands.run(*smi, fields, "--format=csv,noheader,nounits", seconds=SMI_SECONDS)


def table(text: str) -> list[Gpu]:
    gpus: list[Gpu] = []
    for line in re.findall(r"(?m)^\d+,.*,.*,.*", text):
        cells = [cell.strip() for cell in line.split(",")]
        index, name, memory, used, capability, version = [*cells, "", ""][:6]  # ixsmi gives only four
        gpus.append(
            Gpu(
                index=int(index),
                name=name,
                memory=int(memory) if memory.isdigit() else 0,
                used=int(used) if used.isdigit() else 0,
                capability=capability,
                driver=version,
            )
        )
    return gpus


def capability_of(gpu: Gpu) -> float:
    """Return the card's compute capability, or 0 if the driver does not say."""
    return float(gpu["capability"]) if re.fullmatch(r"\d+\.\d", gpu["capability"]) else 0


def held_by(ours: list[int], users: list[list[str]], gpus: list[Gpu]) -> int:
    """Return the MiB that our processes hold on the cards.

    In a container the driver may name no process that is known here. Then all that is nobody else's counts as ours.
    """
    held = {int(row[0]): int(row[-1]) for row in users if row[-1].isdigit()}
    theirs = sum(memory for pid, memory in held.items() if os.path.exists(f"/proc/{pid}"))
    rest = max(0, sum(gpu["used"] for gpu in gpus) - theirs)
    return sum(held.get(pid, 0) for pid in ours) or (rest if ours else 0)


def is_of_instance(pid: int) -> bool:
    unit = processes.unit_of(pid)
    return bool(unit) and os.path.isdir(f"{files.STATE}/{unit}/releases")


def query_cards(cards: list[pci.Card]) -> commands.Result:
    if pci.are_all_taken(cards) and shutil.which("nvidia-smi"):  # it would try to load the module
        return commands.Result(1, "nvidia-smi was not run, since another driver holds the cards")
    return query(["nvidia-smi"], FIELDS)


def nvidia(unit: str) -> NvidiaFacts:
    cards = pci.cards(pci.NVIDIA)
    result = query_cards(cards)
    gpus = table(result.text)
    ours = processes.of_unit(unit)
    users = query(["nvidia-smi"], "--query-compute-apps=pid,process_name,used_memory").lines if gpus else []
    topology = commands.run("nvidia-smi", "topo", "-m", seconds=SMI_SECONDS).text if len(gpus) > 1 else ""
    rows = [line.split(", ") for line in users if re.match(r"\d+, ", line)]
    packages = driver.installed()
    stamp = files.load(driver.STAMP)
    has_driver = driver.is_among(packages)
    is_unusable = bool(cards) and not gpus
    lacks_module = is_unusable and driver.lacks_module()
    components = distributions.current().family.components if is_unusable else []
    return {
        "cards": cards,
        "code": result.code,
        "text": result.text,
        "gpus": gpus,
        "serving": bool(ours),
        "others": sorted({f"{row[1]} (pid {row[0]}, {row[-1]} MiB)" for row in rows if int(row[0]) not in ours}),
        "has_strangers": any(not is_of_instance(int(row[0])) for row in rows if int(row[0]) not in ours),
        "held": held_by(ours, rows, gpus),
        "module": files.read("/proc/driver/nvidia/version").partition("\n")[0],
        "linked": bool(re.search(r"(?m)^GPU\d.*\bNV\d", topology)),
        "packages": packages,
        "lacks_module": lacks_module,
        "module_packages": driver.module_packages(packages) if lacks_module else [],
        "by_installer": os.path.exists("/usr/bin/nvidia-uninstall"),
        "rejects_dkms": is_unusable and driver.would_reject_dkms(),
        "lacking_components": apt_components.lacking(components) if components else [],
        "installed": has_driver and stamp.get("boot") != "unfinished",
        "installed_this_boot": has_driver and stamp.get("boot") == boot(),
        "module_is_stale": stamp.get("boot") == boot() and stamp.get("replacing", False),
    }


def lost(lines: list[str]) -> list[str]:
    """Return the lines in which the vendor's tool reports a card that is gone from the bus."""
    return [line for line in lines if re.search(LOST, line) and not line[:1].isdigit()]


def faults(lines: list[str]) -> list[tuple[str, str, str]]:
    """Find the rows that have an error in place of a value. Return the card's index, the error and the row of each."""
    found = []
    for line in lines:
        index = re.match(r"(\d+),", line)
        error = re.search(FAULTY_FIELD, line)
        if index and error:
            found.append((index[1], error[0], line))
    return found


def reboot_reason(facts: NvidiaFacts) -> str:
    if facts["installed_this_boot"] and facts["module_is_stale"]:
        return "the old driver's module is still loaded"
    if "version mismatch" in facts["text"]:
        return "the driver's libraries were updated under the loaded module (library version mismatch)"
    is_loaded = facts["module"] and not pci.are_all_taken(facts["cards"])  # it also shows during a failing try
    if facts["installed_this_boot"] and not (facts["gpus"] or is_loaded):
        return "the new driver is not loaded yet"
    return ""


def ixsmi(sdk: str) -> list[str]:
    return ["env", f"LD_LIBRARY_PATH={sdk}/lib64", f"{sdk}/bin/ixsmi"]


def corex(unit: str, folders: list[str]) -> CorexFacts:
    candidates = [folder for pattern in folders for folder in sorted(glob.glob(pattern), reverse=True)]
    sdk = next((folder for folder in candidates if os.path.exists(f"{folder}/lib64/libcuda.so.1")), "")
    result = query(ixsmi(sdk), "--query-gpu=index,name,memory.total,memory.used") if sdk else commands.Result(127, "")
    return {
        "cards": pci.cards(pci.ILUVATAR),
        "code": result.code,
        "text": result.text,
        "gpus": table(result.text),
        "serving": bool(processes.of_unit(unit)),
        "others": [],
        "has_strangers": False,
        "sdk": sdk,
    }
