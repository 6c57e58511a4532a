"""A release's own copy of a program: one file, or a folder of it and its libraries."""

from __future__ import annotations

import os
import re
import shutil
import struct
from pathlib import Path
from typing import Sequence

from ..runtime import commands, files
from ..runtime.meter import meter
from .artifact import Artifact, File


def is_whole(path: str | Path) -> bool:
    """Whether a program or an object file is all there. An ELF file ends with a table whose place its header gives."""
    try:
        with open(path, "rb") as file:
            head = file.read(64)
            size = os.path.getsize(path)
    except OSError:
        return False
    if not head.startswith(b"\x7fELF\x02\x01"):
        return len(head.strip(b"\0")) > 6
    start, each, count = struct.unpack("<40xQ10xHH2x", head.ljust(64, b"\xff"))
    return bool(start + each * count <= size)


def is_intact(program: Artifact) -> bool:
    """Whether every file is as it was copied."""
    return all(is_as_copied(path, file) for path, file in program["files"].items())


def libraries_beside(program: str) -> list[str]:
    return sorted(str(path) for path in Path(program).parent.glob("*.so*") if path.is_file())


def is_as_copied(path: str, file: File) -> bool:
    if not os.access(path, os.X_OK):
        return False
    if "mtime" not in file:
        return is_whole(path)
    return files.size(path) == file["size"] and files.mtime_ns(path) == file["mtime"]


def copy(origin: str, path: str, libraries: Sequence[str] = (), link: bool = False) -> Artifact:
    """Copy the program to this path, and the libraries beside it. `link` is for files that nobody rewrites."""
    meter.progress("copying the program")
    folder = Path(path).parent
    folder.mkdir(parents=True, exist_ok=True)
    targets = {origin: Path(path), **{library: folder / Path(library).name for library in libraries}}
    copies: dict[str, Path] = {}  # by real path, since a library has several names
    listed: dict[str, File] = {}
    for source, target in targets.items():
        real = os.path.realpath(source)
        copy_file(copies.get(real, source), target, link or real in copies)
        copies[real] = target
        listed[str(target)] = File(size=files.size(target), mtime=files.mtime_ns(target), hash=files.sha256(target))
    content = files.digest(sorted((os.path.basename(name), file["hash"]) for name, file in listed.items()))
    return {"content": content, "path": path, "files": listed, "since": 0}


def copy_file(source: str | Path, target: Path, link: bool) -> None:
    scratch = Path(f"{target}.new")
    files.remove(scratch)
    if link:
        os.link(source, scratch)
    else:
        shutil.copyfile(source, scratch)
        commands.check_output("sync", str(scratch))
    scratch.chmod(0o755)
    scratch.replace(target)
    files.remove(scratch)  # a rename leaves it if both names are of one file


def missing_libraries(path: Path) -> list[str]:
    """Name the libraries, or versions of them, that it needs and that are neither on this host nor beside it."""
    output = commands.run("env", f"LD_LIBRARY_PATH={path.parent}", "ldd", str(path)).text
    return sorted({"".join(found) for found in re.findall(r"(\S+) => not found|version .(\S+)' not found", output)})


def finds_libraries(program: str, search_path: str, user: str) -> bool:
    """Whether the loader finds all that it links to, for the user who runs it."""
    ldd = ["runuser", "-u", user, "--", "env", f"LD_LIBRARY_PATH={search_path}", "ldd", program]
    return "not found" not in commands.run(*ldd).text
