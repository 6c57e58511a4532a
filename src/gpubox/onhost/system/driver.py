"""NVIDIA's driver as apt packages: finding them and installing them."""

from __future__ import annotations

import fnmatch
import os
import re
from typing import Iterable

from ..net.web import NetworkOptions
from ..runtime import commands, files
from . import apt, apt_components, distributions, pci
from .machine import boot

STAMP = f"{files.STATE}/driver.json"
# Not all of nvidia-*: the container toolkit and GPUDirect Storage work with any driver.
PACKAGES = """cuda-drivers* nvidia-driver* nvidia-open* nvidia-dkms* nvidia-kernel-* nvidia-headless* nvidia-utils*
nvidia-compute* nvidia-firmware* nvidia-fabric* nvidia-imex* nvidia-modprobe nvidia-persistenced nvidia-powerd
nvidia-settings nvidia-smi nvidia-xconfig nvidia-[0-9]* libnvidia-[!c]* libnvidia-c[!o]* libnvidia-co[!n]* libxnvctrl*
xserver-xorg-video-nvidia* linux-*-nvidia-[0-9]* firmware-nvidia-gsp* libcuda1 libcudadebugger1 libnvcuvid1 libnvoptix1
libegl*-nvidia* libgl*-nvidia* nvidia-alternative nvidia-cuda-mps nvidia-egl* nvidia-installer-cleanup
nvidia-legacy-check nvidia-libopencl1 nvidia-support nvidia-suspend-common nvidia-vdpau* nvidia-vulkan*""".split()
# Those that make a driver. The others may be left over, or may only prepare for one, as nvidia-driver-pinning-580 does.
MAIN_PACKAGES = """nvidia-driver nvidia-driver-[0-9]* nvidia-driver-cuda nvidia-driver-open nvidia-dkms*
nvidia-*kernel*-dkms nvidia-headless* nvidia-utils*""".split()
FLAVOUR = r"(?m)^linux-image-([a-z]+(?:-hwe)?(?:-\d\d\.\d\d[a-z]?)?|(?:[a-z]+-)?amd64)$"
DKMS_KEY = "/var/lib/dkms/mok"


def matching(globs: list[str], names: Iterable[str]) -> list[str]:
    pattern = re.compile("|".join(map(fnmatch.translate, globs)))
    return sorted(filter(pattern.match, names))


def installed() -> list[str]:
    return matching(PACKAGES, apt.installed())


def is_among(names: Iterable[str]) -> bool:
    """Whether these packages include a driver."""
    return bool(matching(MAIN_PACKAGES, names))


def lacks_module() -> bool:
    """Whether the running kernel's list of modules has none of NVIDIA's. Debian names it nvidia-current."""
    modules = files.read(f"/lib/modules/{os.uname().release}/modules.dep")
    return bool(modules) and not re.search(r"/nvidia(-current|-tesla[-\d]*)?(-open)?\.ko", modules)


def module_packages(present: list[str]) -> list[str]:
    """Return the missing package that would give the running kernel a module of the driver that is present."""
    kernel = os.uname().release
    if matching(["*-dkms", "nvidia-dkms*"], present):
        return apt.missing([f"linux-headers-{kernel}"])  # DKMS builds the module when they arrive
    kinds = re.findall(r"(?m)^linux-modules-nvidia-(\d+(?:-server)?(?:-open)?)-", "\n".join(present))
    return apt.missing([f"linux-modules-nvidia-{max(kinds)}-{kernel}"] if kinds else [])


def would_reject_dkms() -> bool:
    """Whether the kernel loads only signed modules, as under Secure Boot, and does not trust the key of DKMS."""
    if not re.search(r"\[(integrity|confidentiality)\]", files.read("/sys/kernel/security/lockdown")):
        return False
    return "already enrolled" not in commands.run("mokutil", "--test-key", f"{DKMS_KEY}.pub").text


def kernel_series() -> dict[str, list[str]]:
    """Return each series of kernels that the host follows, such as generic or amd64, with its metapackages."""
    present = apt.installed()
    held = commands.run("apt-mark", "showhold").lines
    series = {}
    for flavour in re.findall(FLAVOUR, "\n".join(sorted(present))):
        names = (f"linux-{part}{flavour}" for part in ("", "image-", "headers-", "image-extra-", "modules-extra-"))
        metapackages = [name for name in names if name in present]
        if not set(metapackages).intersection(held):
            series[flavour.replace("virtual", "generic")] = metapackages
    return series


def packages(branch: int, open_modules: bool) -> list[str]:
    """Return the system's packages of the driver, for each series of kernels or else for the running kernel.

    They pull in the newest kernel of a series. Only its metapackages pull in its other drivers, such as the network
    card's, so those are upgraded too.
    """
    family = distributions.current().family
    kind = f"{branch}-server-open" if open_modules else f"{branch}-server"
    names = []
    for kernel, metapackages in (kernel_series() or {os.uname().release: []}).items():
        names += [family.for_kernel.format(kind=kind, kernel=kernel), *metapackages]
    names += [name.format(kind=kind, branch=branch) for name in family.driver]
    return list(dict.fromkeys(names))


def load() -> None:
    """Load the module if it can get a card, which spares a reboot."""
    if not pci.are_all_taken(pci.cards(pci.NVIDIA)):
        commands.run("modprobe", "nvidia")


def install(branch: int, network: NetworkOptions, open_modules: bool) -> None:
    replacing = os.path.exists("/proc/driver/nvidia/version")
    files.store(STAMP, {"boot": "unfinished"})
    apt_components.enable(distributions.current().family.components)
    apt.Apt(network).install(packages(branch, open_modules))
    load()
    files.store(STAMP, {"boot": boot(), "replacing": replacing})


def add_module(packages: list[str], network: NetworkOptions) -> None:
    apt.Apt(network).install(packages)
    load()
    files.store(STAMP, {"boot": boot()})
