"""NVIDIA's driver as apt packages: finding them, installing them, and pinning them against NVIDIA's repository."""

from __future__ import annotations

import fnmatch
import os
import re

from .. import migrate
from ..net.web import NetworkOptions
from ..runtime import commands, files
from . import apt, apt_sources, pci
from .machine import boot

STAMP = f"{files.STATE}/driver.json"
# Not all of nvidia-*: the container toolkit and GPUDirect Storage work with any driver.
PACKAGES = """cuda-drivers* nvidia-driver* nvidia-open* nvidia-dkms* nvidia-kernel-* nvidia-headless* nvidia-utils*
nvidia-compute* nvidia-firmware* nvidia-fabric* nvidia-imex* nvidia-modprobe nvidia-persistenced nvidia-powerd
nvidia-settings nvidia-smi nvidia-xconfig nvidia-[0-9]* libnvidia-[!c]* libnvidia-c[!o]* libnvidia-co[!n]* libxnvctrl*
xserver-xorg-video-nvidia* linux-*-nvidia-[0-9]*""".split()
GUARD = "/etc/apt/preferences.d/gpubox-keep-driver"
GUARD_TEXT = f"""\
# Written by gpubox: NVIDIA's repository supplies the toolkit, and never replaces or upgrades the driver.
Package: {" ".join(PACKAGES)}
Pin: release l=NVIDIA CUDA
Pin-Priority: -1
"""


def installed() -> list[str]:
    pattern = re.compile("|".join(map(fnmatch.translate, PACKAGES)))
    return list(filter(pattern.match, apt.installed()))


def is_guarded() -> bool:
    """Whether apt is kept from replacing the driver with one from NVIDIA's repository."""
    if os.path.exists(GUARD):
        return not (files.is_remnant(GUARD, GUARD_TEXT) or migrate.is_old_driver_pin(GUARD))
    # A driver that came from NVIDIA's repository has to go on coming from there, so it needs no guard.
    makers = [maker for name, maker in apt.installed().items() if name.startswith("libnvidia-compute")]
    return any("nvidia" in maker.lower() for maker in makers) and bool(apt_sources.lists_naming("/cuda/repos/"))


def guard() -> None:
    if not is_guarded():
        files.write(GUARD, GUARD_TEXT)


def kernel_packages(kind: str) -> list[str]:
    """Return the modules for each kernel series that the host follows, with that series' metapackages.

    The modules pull in the newest kernel. Only the metapackages pull in its other drivers, such as the network card's.
    """
    present = apt.installed()
    held = commands.run("apt-mark", "showhold").lines
    packages = []
    for flavour in re.findall(r"(?m)^linux-image-([a-z]+(?:-hwe)?(?:-\d\d\.\d\d[a-z]?)?)$", "\n".join(present)):
        names = (f"linux-{part}{flavour}" for part in ("", "image-", "headers-", "image-extra-", "modules-extra-"))
        metapackages = [name for name in names if name in present]
        if not set(metapackages).intersection(held):
            packages += [f"linux-modules-nvidia-{kind}-{flavour.replace('virtual', 'generic')}", *metapackages]
    return packages or [f"linux-modules-nvidia-{kind}-{os.uname().release}"]


def packages(branch: int, open_modules: bool) -> list[str]:
    """Return the packages of Ubuntu's prebuilt, signed modules. Unlike DKMS modules, they load under Secure Boot."""
    kind = f"{branch}-server-open" if open_modules else f"{branch}-server"
    return [*kernel_packages(kind), f"nvidia-headless-no-dkms-{kind}", f"nvidia-utils-{branch}-server"]


def load() -> None:
    """Load the module if it can get a card, which spares a reboot."""
    if not pci.are_all_taken(pci.cards(pci.NVIDIA)):
        commands.run("modprobe", "nvidia")


def install(branch: int, network: NetworkOptions, open_modules: bool) -> None:
    replacing = os.path.exists("/proc/driver/nvidia/version")
    files.store(STAMP, {"boot": "unfinished"})
    apt.Apt(network).install(packages(branch, open_modules))
    load()
    files.store(STAMP, {"boot": boot(), "replacing": replacing})
