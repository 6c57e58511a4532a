"""A ready program and its libraries, from tarballs, side by side in one folder."""

from __future__ import annotations

import os
import shutil
import tarfile
import zlib
from pathlib import Path
from typing import TypedDict

from ..net.download import Downloader, sources_of
from ..net.web import Client, NetworkOptions
from ..runtime import commands, files, redaction, stamps
from ..runtime.errors import Failure
from ..runtime.meter import meter
from . import archive
from .program import lacked_by

PIN = "build.archives"


class Tarball(TypedDict):
    urls: list[str]  # the last is the one that the settings name
    sha256: str
    path: str


def is_there(stamp: str, folder: str) -> bool:
    sizes = stamps.merged(stamp).get(folder, {}).get("sizes", {})
    return bool(sizes) and all(files.size(Path(folder, name)) == size for name, size in sizes.items())


def origin(stamp: str, program: str) -> list[dict[str, str]]:
    """The archives that this program came from, if it came from any."""
    return list(stamps.merged(stamp).get(os.path.dirname(program), {}).get("archives", []))


def flatten(tarball: Tarball, folder: Path) -> None:
    """Only the last part of each name is used, so nothing lands outside the folder."""

    try:
        with tarfile.open(tarball["path"]) as members:
            for member in members:
                name = os.path.basename(member.name)
                other = os.path.basename(member.linkname)
                if member.isdir() or name in ("", ".", "..", other):
                    continue
                files.remove(path := folder / name)
                if other:
                    path.symlink_to(other)
                elif content := members.extractfile(member):
                    with path.open("wb") as file:
                        shutil.copyfileobj(content, file)
                    path.chmod(0o755 if member.mode & 0o111 else 0o644)
    except (tarfile.TarError, EOFError, zlib.error):
        message = (
            f"{redaction.public_url(tarball['urls'][-1])} has the wanted hash, but is cut short or is not a tarball"
        )
        raise Failure(message, f"give {PIN} a whole .tar, .tar.gz, .tar.xz or .tar.bz2") from None


def require_runnable(program: Path) -> None:
    """A library that the program loads only if it can, such as one for a GPU, may lack things and stop nothing."""
    if not program.is_file():
        names = " ".join(sorted(os.listdir(program.parent))[:20]) or "nothing"
        raise Failure(f"{PIN} has no file named {program.name}; it has: {names}")
    program.chmod(0o755)
    if lacking := lacked_by(program):
        message = f"{program.name} needs {', '.join(lacking)}, which neither this host nor {PIN} has"
        raise Failure(message, "add an archive or install a package that has it, or take a build for this system")
    for library in program.parent.glob("*.so"):
        if lacking := lacked_by(library):
            meter.note(f"{library.name} cannot be loaded without {', '.join(lacking)}")


def ensure(stamp: str, tarballs: list[Tarball], program: str, network: NetworkOptions, delivery: str = "") -> None:

    final = Path(program).parent
    downloader = Downloader(Client(network), archive.FIX, PIN)
    for each in tarballs:
        name = redaction.public_url(each["urls"][-1]).rpartition("/")[2]
        sources = sources_of(each["urls"], each["sha256"], delivery)
        downloader.obtain({"path": name, "size": None, "hash": each["sha256"]}, sources, Path(each["path"]))
    meter.progress("unpacking")
    files.remove(scratch := final.with_name(f".{final.name}.unpacking"))
    scratch.mkdir()
    try:
        for each in tarballs:
            flatten(each, scratch)
        require_runnable(scratch / Path(program).name)
        if commands.run("diff", "--recursive", "--brief", "--no-dereference", str(scratch), str(final)).code:
            archive.put_in_place(scratch, final)
    finally:
        files.remove(scratch)
    record = {
        "sizes": {path.name: files.size(path) for path in final.iterdir()},
        "archives": [{"url": redaction.public_url(each["urls"][-1]), "sha256": each["sha256"]} for each in tarballs],
    }
    stamps.note(stamp, str(final), record)
