"""Guests that stand for other systems than Ubuntu 24.04, and the archives that they install from."""

import functools
import shutil
import urllib.error
import urllib.request
from pathlib import Path

from . import images, packages
from .content import Bytes, OnDisk
from .servers import Reply
from .system import CACHE, HERE, cached, locked, sh, write

# Each system's Debian image, and its os-release.
SYSTEMS = {
    "ubuntu 26.04": ("trixie", 'ID=ubuntu\nVERSION_ID="26.04"\nUBUNTU_CODENAME=resolute\n'),
    "ubuntu 22.04": ("bookworm", 'ID=ubuntu\nVERSION_ID="22.04"\nUBUNTU_CODENAME=jammy\n'),
    "debian 13": ("trixie", 'ID=debian\nVERSION_ID="13"\nVERSION_CODENAME=trixie\n'),
    "debian 12": ("bookworm", 'ID=debian\nVERSION_ID="12"\nVERSION_CODENAME=bookworm\n'),
}
SERVER = "ftp.cn.debian.org"  # the name under which the lab serves Debian
DEBIAN_DRIVER = {"trixie": "550.163.01", "bookworm": "535.261.03"}


def options(system, real_archive=False):
    """What `Lab.guest` takes to boot this system. Debian's list is in the format that its installer writes."""
    suite, os_release = SYSTEMS[system]
    files = {"/usr/lib/os-release": os_release}
    if system.startswith("debian"):
        files["/etc/apt/sources.list.d/ubuntu.sources"] = ""
        files["/etc/apt/sources.list"] = f"deb http://{SERVER}/debian/ {suite} main non-free-firmware\n"
    if real_archive:
        files["/etc/apt/sources.list"] += f"deb http://{SERVER}/debian-security {suite}-security main\n"
    elif system.startswith("debian"):
        files["/etc/apt/trusted.gpg.d/lab.gpg"] = (packages.keys() / "archive.gpg").read_bytes()
    return {"suite": suite, "files": files}


def keyring(system_folder):
    """The keyring package in another system's folder of NVIDIA's repository."""
    inputs = [Path(packages.__file__), packages.keys() / "archive.gpg"]
    make = functools.partial(packages.keyring, system_folder=system_folder)
    return cached(f"keyring-{system_folder}", inputs, make) / packages.KEYRING


def debian(suite):
    """Debian's real packages of the runbook, with stand-ins for its kernel, its driver and its toolkit."""
    image = images.debian(suite)

    def make(folder):
        pools = {name: folder / suite / name for name in ("main", "contrib", "non-free", "non-free-firmware")}
        for pool in pools.values():
            pool.mkdir(parents=True)
        version = DEBIAN_DRIVER[suite]
        module = packages.MODULE.replace(packages.VERSION, version)
        smi = (HERE / "standins/nvidia-smi.sh").read_text()
        packages.deb(pools["main"], "linux-image-amd64")
        packages.deb(pools["main"], "linux-headers-amd64")
        packages.deb(pools["contrib"], "nvidia-modprobe")
        packages.deb(pools["non-free-firmware"], "firmware-nvidia-gsp")
        needs = "nvidia-modprobe, firmware-nvidia-gsp"
        non_free = pools["non-free"]
        dkms = {"/usr/lib/lab/nvidia.ko": module, "DEBIAN/postinst": "#!/bin/sh -e\necho Building initial module\n"}
        packages.deb(non_free, "nvidia-kernel-dkms", version, dkms, Depends=needs)
        packages.deb(non_free, "nvidia-smi", version, {"/usr/bin/nvidia-smi": smi, "/usr/lib/lab/nvml": version})
        packages.deb(non_free, "libcuda1", version)
        own_toolkit = {"/usr/bin/nvcc": '#!/bin/sh\nexec /usr/local/cuda-12.8/bin/nvcc "$@"\n'}
        own_toolkit |= {f"/usr/include/{name}": "" for names in packages.HEADERS.values() for name in names}
        packages.deb(non_free, "nvidia-cuda-toolkit", files=own_toolkit, tree=images.toolkit(), Depends="libcuda1")
        indexes = {name: sh("apt-ftparchive", "packages", f"{suite}/{name}", cwd=folder) for name in pools}
        indexes["main"] += (image / "Packages").read_text().replace("Filename: ", f"Filename: {suite}/")
        (folder / suite / "debs").symlink_to(image / "debs")
        write(folder, {f"dists/{suite}/{name}/binary-amd64/Packages": index for name, index in indexes.items()})
        packages.sign(folder / "dists" / suite, Codename=suite, Components=" ".join(pools), Architectures="amd64")

    inputs = [Path(__file__), packages.ubuntu(suite).name, images.toolkit().parent.name]
    return cached(f"debian-{suite}", inputs, make)


def from_real_archive(archive, path):
    """Answer from the archive that the image was made from. Packages are kept in the cache, and lists are not."""
    sources = (images.debian("trixie") / "root/etc/apt/sources.list").read_text()
    origin = next(word for word in sources.split() if word.endswith(f"/{archive}"))
    url = f"{origin}/{urllib.request.quote(path)}"
    kept = CACHE / "debian-pool" / Path(path).name
    try:
        if not path.startswith("pool/"):
            with urllib.request.urlopen(url) as reply:
                return Reply(200, Bytes(reply.read()))
        with locked("debian-pool"):
            if not kept.exists():
                kept.parent.mkdir(exist_ok=True)
                shutil.move(urllib.request.urlretrieve(url, kept.with_suffix(".part"))[0], kept)
    except urllib.error.HTTPError as error:
        return Reply(error.code)
    return Reply(200, OnDisk(kept), ranges=True)
