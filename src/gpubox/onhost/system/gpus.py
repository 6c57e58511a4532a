"""The cards, their driver, and who is using them; and installing NVIDIA's driver."""

from __future__ import annotations

import glob
import os
import re
from typing import TypedDict

from ..net.web import Network
from ..runtime import commands, files
from . import apt, processes

NVIDIA, ILUVATAR = "0x10de", "0x1e3e"
SMI_SECONDS = 15
DRIVER_STAMP = f"{files.STATE}/driver.json"


class Card(TypedDict):
    device: str
    driver: str


class Gpu(TypedDict):
    index: int
    name: str
    memory: int  # MiB, 0 when the driver does not say
    used: int
    capability: str
    driver: str


class Facts(TypedDict):
    cards: list[Card]  # from the PCI bus, which needs no driver
    code: int  # how the vendor's tool exited
    text: str
    gpus: list[Gpu]
    serving: bool  # our own unit has processes
    others: list[str]  # what else computes on the cards


class NvidiaFacts(Facts):
    module: str  # the loaded module's version line
    linked: bool  # by NVLink
    installed: bool  # a driver package is there, loaded or not
    installed_this_boot: bool


class CorexFacts(Facts):
    sdk: str


def cards(vendor: str) -> list[Card]:
    found: list[Card] = []
    for slot in sorted(glob.glob("/sys/bus/pci/devices/*")):
        # Class 04 is a card's sound device, and 06 a bridge.
        if files.read(f"{slot}/vendor").strip() == vendor and files.read(f"{slot}/class")[2:4] not in (
            "04",
            "06",
            "0c",
        ):
            driver = os.path.basename(os.readlink(f"{slot}/driver")) if os.path.islink(f"{slot}/driver") else ""
            found.append({"device": files.read(f"{slot}/device").strip(), "driver": driver})
    return found


def query(smi: list[str], fields: str) -> commands.Result:
    return commands.ask(*smi, fields, "--format=csv,noheader,nounits", seconds=SMI_SECONDS)


def table(text: str) -> list[Gpu]:
    rows = [
        [cell.strip() for cell in line.split(",")] + ["", ""]
        for line in text.splitlines()
        if re.match(r"\d+,.*,.*,", line)
    ]
    return [
        {
            "index": int(row[0]),
            "name": row[1],
            "memory": int(row[2]) if row[2].isdigit() else 0,
            "used": int(row[3]) if row[3].isdigit() else 0,
            "capability": row[4],
            "driver": row[5],
        }
        for row in rows
    ]


def nvidia(unit: str) -> NvidiaFacts:
    from .machine import boot

    result = query(["nvidia-smi"], "--query-gpu=index,name,memory.total,memory.used,compute_cap,driver_version")
    gpus, ours = table(result.text), processes.of_unit(unit)
    users = query(["nvidia-smi"], "--query-compute-apps=pid,process_name,used_memory").lines if gpus else []
    topology = commands.ask("nvidia-smi", "topo", "-m", seconds=SMI_SECONDS).text if len(gpus) > 1 else ""
    rows = [line.split(", ") for line in users if re.match(r"\d+, ", line)]
    packages = (
        [] if gpus else [name for name in apt.installed() if re.match(r"nvidia-(utils|driver|headless|dkms)", name)]
    )
    return {
        "cards": cards(NVIDIA),
        "code": result.code,
        "text": result.text,
        "gpus": gpus,
        "serving": bool(ours),
        "others": sorted({f"{row[1]} (pid {row[0]}, {row[-1]} MiB)" for row in rows if int(row[0]) not in ours}),
        "module": files.read("/proc/driver/nvidia/version").partition("\n")[0],
        "linked": bool(re.search(r"(?m)^GPU\d.*\bNV\d", topology)),
        "installed": bool(packages) and files.load(DRIVER_STAMP).get("boot") != "unfinished",
        "installed_this_boot": files.load(DRIVER_STAMP).get("boot") == boot(),
    }


def install_nvidia(branch: int, network: Network, open_modules: bool) -> None:
    """Ubuntu's prebuilt, signed modules: unlike DKMS, they load under Secure Boot."""
    from .machine import boot

    kernels = [
        name[len("linux-image-") :] for name in apt.installed() if re.match(r"linux-image-[a-z]+(-hwe-[\d.]+)?$", name)
    ]
    kind = f"{branch}-server-open" if open_modules else f"{branch}-server"
    modules = [
        f"linux-modules-nvidia-{kind}-{kernel.replace('virtual', 'generic')}"
        for kernel in kernels or [os.uname().release]
    ]
    files.store(DRIVER_STAMP, {"boot": "unfinished"})
    apt.install([*modules, f"nvidia-headless-no-dkms-{kind}", f"nvidia-utils-{branch}-server"], network)
    commands.ask("modprobe", "nvidia")  # this spares the reboot, unless nouveau holds the card
    files.store(DRIVER_STAMP, {"boot": boot()})


def ixsmi(sdk: str) -> list[str]:
    return ["env", f"LD_LIBRARY_PATH={sdk}/lib64", f"{sdk}/bin/ixsmi"]


def corex(unit: str, folders: list[str]) -> CorexFacts:
    candidates = [folder for pattern in folders for folder in sorted(glob.glob(pattern), reverse=True)]
    sdk = next((folder for folder in candidates if os.path.exists(f"{folder}/lib64/libcuda.so.1")), "")
    result = query(ixsmi(sdk), "--query-gpu=index,name,memory.total,memory.used") if sdk else commands.Result(127, "")
    return {
        "cards": cards(ILUVATAR),
        "code": result.code,
        "text": result.text,
        "gpus": table(result.text),
        "serving": bool(processes.of_unit(unit)),
        "others": [],
        "sdk": sdk,
    }
