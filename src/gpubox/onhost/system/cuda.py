"""NVIDIA's apt repository and the CUDA toolkit, without letting either near the driver."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TypedDict

from .. import migrate
from ..net.download import Downloader
from ..net.web import Client, NetworkOptions, Source
from ..runtime import files, redaction
from . import apt, apt_sources, distributions, driver_pin, nvcc

CACHE = "/var/cache/gpubox"
FIX = "from China set cuda.repository to NVIDIA's .cn host (see inventories/china.yml), or set network.proxy"


class Repository(TypedDict):
    url: str
    keyring: str  # the package that has its signing key
    keyring_sha256: str


class Toolkit(TypedDict):
    repository: Repository | None  # None for the system's own archive
    packages: list[str]
    nvcc: str
    architecture: int


class Facts(TypedDict):
    missing: list[str]
    is_unpackaged: bool  # nvcc is there, and no package brought it, as after NVIDIA's .run installer
    guarded: bool
    proofs: list[nvcc.Proof]
    older_compiler: str


def inspect(stamp: str, repository: str, version: str, packages: list[str], program: str) -> Facts:
    missing = apt.missing(["cuda-keyring", *packages])
    proofs = nvcc.proofs(stamp, program)
    compiler_package = f"cuda-nvcc-{version.replace('.', '-')}"
    return {
        "missing": missing,
        "is_unpackaged": bool(missing) and os.path.exists(program) and not apt.is_known(compiler_package),
        "guarded": driver_pin.is_guarded() and not is_list_cut(distributions.current().repository(repository)),
        "proofs": proofs,
        "older_compiler": nvcc.older_compiler(program),
    }


def own_list(url: str) -> Path:
    system, machine = url.split("/")[-2:]
    return Path(f"/etc/apt/sources.list.d/cuda-{system}-{machine}.list")


def other_lists(url: str) -> list[Path]:
    """Return the lists, other than the keyring package's, that name the same repository on any server."""
    system, machine = url.split("/")[-2:]
    lists = apt_sources.lists_naming(re.escape(f"/cuda/repos/{system}/{machine}"))
    return [path for path in lists if path != own_list(url)]


def list_text(url: str) -> str:
    return f"deb [signed-by=/usr/share/keyrings/cuda-archive-keyring.gpg] {redaction.split_login(url).url}/ /\n"


def is_list_cut(url: str) -> bool:
    """Whether a power cut has left half a line in the list, which stops apt for the whole box."""
    return own_list(url).exists() and files.is_remnant(own_list(url), list_text(url))


def write_list(url: str) -> None:
    """Write gpubox's list.

    A repository that is listed twice with different keys makes apt unusable, so any other list wins.
    """
    own = own_list(url)
    others = other_lists(url)
    migrate.hide_apt_logins(apt_sources.store_login)
    apt_sources.store_login(url)
    if others:
        text = f"# This repository is already listed in {others[0]}.\n"
    else:
        text = list_text(url)
    if files.read(own) != text:
        if own.exists():
            own.rename(f"{files.aside_name(own)}.bak")
        files.write(own, text)


def add_keyring(repository: Repository, installer: apt.Apt) -> None:
    """Trust the repository, but not with the driver."""
    url = repository["url"]
    if is_list_cut(url):
        write_list(url)
    driver_pin.guard(installer)
    if apt.missing(["cuda-keyring"]):
        deb = Path(CACHE, repository["keyring"])
        downloader = Downloader(Client(installer.network), FIX, "cuda.keyring_sha256")
        source = Source(f"{url}/{deb.name}")
        downloader.obtain({"path": deb.name, "size": None, "hash": repository["keyring_sha256"]}, [source], deb)
        if other_lists(url):
            write_list(url)  # first, so that dpkg keeps this list in place of the package's
        installer.install([str(deb)], refresh=False)


def ensure(stamp: str, toolkit: Toolkit, network: NetworkOptions) -> None:
    installer = apt.Apt(network)
    repository = toolkit["repository"]
    if repository:
        add_keyring(repository, installer)
    if absent := apt.missing(toolkit["packages"]):
        if repository:
            write_list(repository["url"])
        installer.install(absent)
    if compiler := nvcc.older_compiler(toolkit["nvcc"]):
        apt.install([compiler], network)
    fix = f"if its files are damaged: sudo apt-get install --reinstall {' '.join(toolkit['packages'])}"
    nvcc.prove(stamp, toolkit["nvcc"], toolkit["architecture"], fix)
