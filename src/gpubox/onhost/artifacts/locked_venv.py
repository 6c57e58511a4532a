"""A Python environment of exactly the wheels in a lock. They are downloaded like any file, and pip only unpacks them.

The wheels stay in the environment, for its repair, for the next version and for peers.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ..net import hub, package_index
from ..net.download import Downloader
from ..net.part import Item
from ..net.web import Client, NetworkOptions
from ..runtime import commands
from ..runtime.errors import Failure
from ..runtime.meter import meter
from . import pip, venv

WHEELS = "wheels"


def path_of(folder: str, wheel: Item) -> Path:
    return Path(folder, WHEELS, wheel["path"])


def ensure(folder: str, base: str, wheels: list[Item], index: str, network: NetworkOptions) -> None:
    """Make the environment. An empty `index` means the one that pip would use."""
    python = f"{folder}/bin/python"
    with venv.making(folder):
        if not (Path(folder, WHEELS).is_dir() and os.path.exists(python)):  # or else an earlier download goes on
            venv.create(folder, base)
            commands.check_output("sync", "--file-system", folder)
            Path(folder, WHEELS).mkdir(exist_ok=True)
        download(folder, wheels, index or pip.usual_index(python), network)
        unpack(folder, wheels)


def download(folder: str, wheels: list[Item], index: str, network: NetworkOptions) -> None:
    downloader = Downloader(Client(network), package_index.FIX, "")
    downloader.bytes_in_all = hub.total_size(wheels)
    for wheel in wheels:
        path = path_of(folder, wheel)
        if not path.exists():
            copy_existing(downloader, wheel, path)
        if not (downloader.is_whole(wheel, path) or downloader.try_stores(wheel, path)):
            origins = [] if downloader.cache else package_index.sources(downloader.client, index, wheel)
            downloader.obtain(wheel, origins, path)
        downloader.bytes_before += wheel["size"] or 0


def copy_existing(downloader: Downloader, wheel: Item, path: Path) -> None:
    """Spare a download if another environment has the very wheel. A hard link would make that one look edited."""
    for other in path.parents[2].glob(f"*/{WHEELS}"):
        if downloader.is_whole(wheel, other / path.name):
            shutil.copyfile(other / path.name, path)
            return


def unpack(folder: str, wheels: list[Item]) -> None:
    meter.progress(f"unpacking {len(wheels)} wheels")
    options = ["--no-index", "--no-deps", "--no-compile", "--disable-pip-version-check"]
    if venv.versions(folder) is None:  # an earlier try may have left a package half unpacked
        options.append("--ignore-installed")
    paths = [str(path_of(folder, wheel)) for wheel in wheels]
    argv = [f"{folder}/bin/python", "-m", "pip", "install", *options, *paths]
    result = commands.stream(argv, environment={"PIP_CONFIG_FILE": os.devnull})
    if result.code:
        raise Failure("pip could not unpack the wheels", evidence=result.lines)
