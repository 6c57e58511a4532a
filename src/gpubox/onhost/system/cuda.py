"""NVIDIA's apt repository and the CUDA toolkit, without letting either near the driver."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import TypedDict

from .. import migrate
from ..net.download import Downloader
from ..net.web import Client, NetworkOptions, Source
from ..runtime import commands, files, redaction, stamps
from ..runtime.errors import Failure
from ..runtime.meter import meter
from . import apt, apt_sources, driver
from .machine import toolchain

PROGRAM = "#include <cmath>\n__global__ void twice(float *x) { x[0] *= 2; }\nint main() { twice<<<1, 1>>>(0); }\n"
CACHE = "/var/cache/gpubox"
FIX = "from China set cuda.repository to NVIDIA's .cn host (see inventories/china.yml), or set network.proxy"


class Toolkit(TypedDict):
    repository: str
    keyring: str
    keyring_sha256: str
    packages: list[str]
    nvcc: str
    architecture: int


class Facts(TypedDict):
    missing: list[str]
    guarded: bool
    compiles: bool


def own_list(toolkit: Toolkit) -> Path:
    system, machine = toolkit["repository"].split("/")[-2:]
    return Path(f"/etc/apt/sources.list.d/cuda-{system}-{machine}.list")


def other_lists(toolkit: Toolkit) -> list[Path]:
    """Return the lists, other than the keyring package's, that name the same repository on any server."""
    system, machine = toolkit["repository"].split("/")[-2:]
    lists = apt_sources.lists_naming(re.escape(f"/cuda/repos/{system}/{machine}"))
    return [path for path in lists if path != own_list(toolkit)]


def checked(stamp: str, nvcc: str) -> list[int]:
    """Return the architectures that this very nvcc, with this C++ compiler, has been seen to compile for."""
    compilers = toolchain(nvcc, "/usr/bin/c++")
    if nvcc not in compilers:
        return []
    return [record["architecture"] for record in stamps.of_step(stamp) if compilers.items() <= record.items()]


def inspect(stamp: str, toolkit: Toolkit) -> Facts:
    return {
        "missing": apt.missing(["cuda-keyring", *toolkit["packages"]]),
        "guarded": driver.is_guarded() and not is_list_cut(toolkit),
        "compiles": toolkit["architecture"] in checked(stamp, toolkit["nvcc"]),
    }


def list_text(toolkit: Toolkit) -> str:
    url = redaction.split_login(toolkit["repository"]).url
    return f"deb [signed-by=/usr/share/keyrings/cuda-archive-keyring.gpg] {url}/ /\n"


def is_list_cut(toolkit: Toolkit) -> bool:
    """Whether a power cut has left half a line in the list, which stops apt for the whole box."""
    return own_list(toolkit).exists() and files.is_remnant(own_list(toolkit), list_text(toolkit))


def write_list(toolkit: Toolkit) -> None:
    """Write gpubox's list.

    A repository that is listed twice with different keys makes apt unusable, so any other list wins.
    """
    own = own_list(toolkit)
    others = other_lists(toolkit)
    migrate.hide_apt_logins(apt_sources.store_login)
    apt_sources.store_login(toolkit["repository"])
    if others:
        text = f"# This repository is already listed in {others[0]}.\n"
    else:
        text = list_text(toolkit)
    if files.read(own) != text:
        if own.exists():
            own.rename(f"{files.aside_name(own)}.bak")
        files.write(own, text)


def ensure(stamp: str, toolkit: Toolkit, network: NetworkOptions) -> None:
    if is_list_cut(toolkit):
        write_list(toolkit)
    installer = apt.Apt(network)
    driver.guard(installer)
    if apt.missing(["cuda-keyring"]):
        deb = Path(CACHE, toolkit["keyring"])
        downloader = Downloader(Client(network), FIX, "cuda.keyring_sha256")
        source = Source(f"{toolkit['repository']}/{deb.name}")
        downloader.obtain({"path": deb.name, "size": None, "hash": toolkit["keyring_sha256"]}, [source], deb)
        if other_lists(toolkit):
            write_list(toolkit)  # first, so that dpkg keeps this list in place of the package's
        installer.install([str(deb)], refresh=False)
    if absent := apt.missing(toolkit["packages"]):
        write_list(toolkit)
        installer.install(absent)
    check(stamp, toolkit, f"if its files are damaged: sudo apt-get install --reinstall {' '.join(toolkit['packages'])}")


def check(stamp: str, toolkit: Toolkit, fix: str) -> None:
    """Compile a small program for the cards, and stamp the compilers that did."""
    nvcc = toolkit["nvcc"]
    target = f"sm_{toolkit['architecture']}"
    meter.progress(f"compiling a small {target} program")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "check.cu").write_text(PROGRAM)
        result = commands.run(nvcc, f"-arch={target}", f"{folder}/check.cu", "-o", f"{folder}/check", seconds=300)
    if result.code:
        raise Failure(f"{nvcc} cannot compile a small {target} program", fix, result.lines)
    files.store(stamp, {"architecture": toolkit["architecture"], **toolchain(nvcc, "/usr/bin/c++")})
