"""A ready program and its libraries, from tarballs, side by side in one folder."""

from __future__ import annotations

import mmap
import os
import re
import shutil
import tarfile
import zlib
from pathlib import Path
from typing import TypedDict

from ..net.download import Downloader
from ..net.part import Item
from ..net.web import Client, NetworkOptions
from ..runtime import commands, files, redaction, stamps
from ..runtime.errors import Failure
from ..runtime.meter import meter
from . import archive
from .program import missing_libraries

HASH_SETTING = "build.archives"
# What in a program shows the oldest driver branch that can run it, the newest first.
DRIVER_SIGNS = {
    580: rb"libcudart\.so\.13",
    550: rb"(?s)\x50\xed\x55\xba\x01\x00.{,200}\x28\xb5\x2f\xfd",  # the header of GPU code, then that of zstd
}


class Tarball(TypedDict):
    urls: list[str]  # the last is the one that the settings name
    sha256: str
    path: str


class Facts(TypedDict):
    is_there: bool
    least_driver: int


def inspect(stamp: str, folder: str) -> Facts:
    record = stamps.merged(stamp).get(folder, {})
    sizes = record.get("sizes", {})
    is_there = bool(sizes) and all(files.size(Path(folder, name)) == size for name, size in sizes.items())
    return {"is_there": is_there, "least_driver": record.get("least_driver", 0)}


def least_driver(path: Path) -> int:
    """Return the oldest driver branch that can run the file's GPU code, or 0 if it shows no limit."""
    if path.name.startswith("libcu") or not files.size(path):  # CUDA's own libraries suit any driver of their series
        return 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return next((branch for branch, sign in DRIVER_SIGNS.items() if re.search(sign, content)), 0)


def origin(stamp: str, program: str) -> list[dict[str, str]]:
    """Return the archives that this program came from, if it came from any."""
    return list(stamps.merged(stamp).get(os.path.dirname(program), {}).get("archives", []))


def flatten(tarball: Tarball, folder: Path) -> None:
    """Unpack all files straight into the folder. Only the last part of a name is used, so nothing lands outside."""
    try:
        with tarfile.open(tarball["path"]) as members:
            for member in members:
                name = os.path.basename(member.name)
                link_target = os.path.basename(member.linkname)
                if member.isdir() or name in ("", ".", "..", link_target):
                    continue
                path = folder / name
                files.remove(path)
                if link_target:
                    path.symlink_to(link_target)
                elif content := members.extractfile(member):
                    with path.open("wb") as file:
                        shutil.copyfileobj(content, file)
                    path.chmod(0o755 if member.mode & 0o111 else 0o644)
    except (tarfile.TarError, EOFError, zlib.error):
        message = f"{public_url_of(tarball)} has the wanted hash, but is cut short or is not a tarball"
        raise Failure(message, f"give {HASH_SETTING} a whole .tar, .tar.gz, .tar.xz or .tar.bz2") from None


def require_runnable(program: Path) -> None:
    """Fail if the program lacks a library. An optional library, such as a GPU's, that lacks one gets only a note."""
    if not program.is_file():
        names = " ".join(sorted(os.listdir(program.parent))[:20]) or "nothing"
        raise Failure(f"{HASH_SETTING} has no file named {program.name}; it has: {names}")
    program.chmod(0o755)
    if lacking := missing_libraries(program):
        message = f"{program.name} needs {', '.join(lacking)}, which neither this host nor {HASH_SETTING} has"
        raise Failure(message, "add an archive or install a package that has it, or take a build for this system")
    for library in program.parent.glob("*.so"):
        if lacking := missing_libraries(library):
            meter.note(f"{library.name} cannot be loaded without {', '.join(lacking)}")


def ensure(stamp: str, tarballs: list[Tarball], program: str, network: NetworkOptions) -> None:
    downloader = Downloader(Client(network), archive.FIX, HASH_SETTING)
    for tarball in tarballs:
        item: Item = {"path": public_url_of(tarball).rpartition("/")[2], "size": None, "hash": tarball["sha256"]}
        downloader.obtain(item, tarball["urls"], Path(tarball["path"]))
    meter.progress("unpacking")
    folder = Path(program).parent
    unpack(tarballs, folder, Path(program).name)
    record = {
        "sizes": {path.name: files.size(path) for path in folder.iterdir()},
        "least_driver": max(least_driver(path) for path in folder.iterdir()),
        "archives": [{"url": public_url_of(tarball), "sha256": tarball["sha256"]} for tarball in tarballs],
    }
    stamps.note(stamp, str(folder), record)


def unpack(tarballs: list[Tarball], folder: Path, program_name: str) -> None:
    """Unpack them beside the folder, and replace the folder only if it differs."""
    scratch = folder.with_name(f".{folder.name}.unpacking")
    files.remove(scratch)
    scratch.mkdir()
    try:
        for tarball in tarballs:
            flatten(tarball, scratch)
        require_runnable(scratch / program_name)
        if commands.run("diff", "--recursive", "--brief", "--no-dereference", str(scratch), str(folder)).code:
            archive.put_in_place(scratch, folder)
    finally:
        files.remove(scratch)


def public_url_of(tarball: Tarball) -> str:
    return redaction.public_url(tarball["urls"][-1])
