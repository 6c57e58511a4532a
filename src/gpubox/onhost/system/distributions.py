"""The systems on which gpubox installs a driver and a toolkit, and all that differs between them."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..runtime import files


class Family(NamedTuple):
    """What all releases of a distribution share. In package names, {kind} is like 580-server or 580-server-open."""

    name: str  # also its folder on mirrors
    archive: str  # a pattern for the URLs of its own servers
    components: list[str]  # of that archive, where the driver is
    driver: list[str]
    for_kernel: str  # the package that gives the driver a module for a {kernel}
    is_signed: bool  # the modules come prebuilt and signed. Otherwise DKMS builds them


class Distribution(NamedTuple):
    name: str
    codename: str
    family: Family
    only_branch: int | None  # of the driver, if the archive has no other
    own_cuda: str | None  # the version of its nvidia-cuda-toolkit, if gpubox is to prefer that to NVIDIA's
    libraries: dict[str, str]  # the versions of pkg-config modules that are too old on some system
    nvidia_folder: str  # in NVIDIA's repository
    oldest_cuda: str  # in that folder
    keyring_sha256: str  # of cuda-keyring_1.1-1_all.deb in that folder

    def repository(self, template: str) -> str:
        return template.replace("{system}", self.nvidia_folder).rstrip("/")


UBUNTU = Family(
    name="ubuntu",
    archive=r"https?://(?:[\w-]+\.)*(?:archive|security)\.ubuntu\.com/ubuntu",
    components=["restricted"],
    driver=["nvidia-headless-no-dkms-{kind}", "nvidia-utils-{branch}-server"],
    for_kernel="linux-modules-nvidia-{kind}-{kernel}",
    is_signed=True,
)
DEBIAN = Family(
    name="debian",
    archive=r"https?://(?:deb|security|ftp|ftp\.\w\w)\.debian\.org/debian(?=-security|[/\s])",
    components=["contrib", "non-free", "non-free-firmware"],
    driver=["nvidia-kernel-dkms", "nvidia-smi", "libcuda1", "openssl"],  # without openssl, DKMS signs nothing
    for_kernel="linux-headers-{kernel}",
    is_signed=False,
)
# fmt: off
ALL = [
    Distribution("ubuntu 26.04", "resolute", UBUNTU, None, None, {"libavformat": "62"}, "ubuntu2604", "13.3",
                 "f7f474b5f6a4adf987aa587920df00e713285958ef6a913dda1945a544a3099e"),
    Distribution("ubuntu 24.04", "noble", UBUNTU, None, None, {"libavformat": "60"}, "ubuntu2404", "12.5",
                 "d2a6b11c096396d868758b86dab1823b25e14d70333f1dfa74da5ddaf6a06dba"),
    Distribution("ubuntu 22.04", "jammy", UBUNTU, None, None, {"libavformat": "58"}, "ubuntu2204", "11.7",
                 "d93190d50b98ad4699ff40f4f7af50f16a76dac3bb8da1eaaf366d47898ff8df"),
    Distribution("debian 13", "trixie", DEBIAN, 550, "12.4", {"libavformat": "61"}, "debian13", "13.1",
                 "d0d4ef986a44400f9db33c600ef33a985175e7cc63d805a10e1839c7a1e78f5f"),
    Distribution("debian 12", "bookworm", DEBIAN, 535, None, {"libavformat": "59"}, "debian12", "12.3",
                 "e7f219eab6fe4819cdb5c15b98233dc3420302d9c00883219cd3d896857cf48d"),
]
# fmt: on
BY_NAME = {each.name: each for each in ALL}
RUNBOOKS = BY_NAME["ubuntu 24.04"]


def os_release() -> dict[str, str]:
    return dict(re.findall(r"""(?m)^(\w+)=["']?([^"'\n]*)""", files.read("/etc/os-release")))


def name_of(release: dict[str, str]) -> str:
    return f"{release.get('ID', 'linux')} {release.get('VERSION_ID', '')}".strip()


def base_of(release: dict[str, str]) -> str:
    """Name the known system that this one is, or is derived from. Return "" if there is none."""
    codename = release.get("UBUNTU_CODENAME") or release.get("DEBIAN_CODENAME") or release.get("VERSION_CODENAME")
    return next((each.name for each in ALL if each.name == name_of(release) or each.codename == codename), "")


def named(base: str) -> Distribution:
    """Return that system. An unknown one is treated as the runbook's, for those who skip the check."""
    return BY_NAME.get(base, RUNBOOKS)


def current() -> Distribution:
    return named(base_of(os_release()))


def of_repository(url: str) -> Distribution | None:
    """Return the system whose folder of NVIDIA's repository this is, if the URL shows it."""
    return next((each for each in ALL if each.nvidia_folder in url.split("/")), None)
