"""A verified tarball, unpacked. A half-unpacked tree never has the final name."""

from __future__ import annotations

import os
import zlib
from pathlib import Path
from typing import TypedDict

from ..net.download import Downloader
from ..net.part import Item
from ..net.web import Client, NetworkOptions
from ..runtime import commands, files, ownership, stamps
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.meter import meter
from .artifact import Offer
from .in_use import InUse

FIX = "on a bad network set network.github_proxy or network.proxy, or use --via controller"


class Facts(TypedDict):
    present: bool
    verified: bool


def files_in(tree: str | Path) -> list[str]:
    return [f"{top}/{name}" for top, _, names in os.walk(tree) if not top.endswith("__pycache__") for name in names]


def count(tree: str | Path) -> int:
    return len(files_in(tree))


def newest(tree: str) -> int:
    return max((os.lstat(path).st_mtime_ns for path in files_in(tree)), default=0)


def is_altered(stamp: str, tree: str) -> bool:
    """Whether this is an unpacked tarball in which somebody has since added or edited a file."""
    record = stamps.merged(stamp).get(tree, {})
    if not (os.path.isdir(tree) and "sha256" in record and "files" in record):
        return False
    return bool(count(tree) > record["files"] or 0 < record.get("newest", 0) < newest(tree))


def inspect(stamp: str, sha256: str, tree: str) -> Facts:
    record = stamps.merged(stamp).get(tree, {})
    return {
        "present": os.path.isdir(tree),
        "verified": record.get("sha256") == sha256 and count(tree) >= record["files"],
    }


def offer(tarballs: dict[str, str]) -> Offer:
    """Offer these tarballs, given as paths by hash, if they are all there."""
    are_there = all(map(os.path.isfile, tarballs.values()))
    return {"kind": files.digest(sorted(tarballs)), "files": tarballs if are_there else {}, "manifest": None}


def is_unpacked_in(tree: Path, tarball: str, pin: str) -> bool:
    """Whether somebody has unpacked the whole tarball here.

    Only the last file can be cut short; others may be edited.
    """
    import tarfile  # heavy, and no probe needs it

    try:
        with tarfile.open(tarball) as archive:
            members = [(tree / member.name.partition("/")[2], member.size) for member in archive if member.isfile()]
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        message = f"{tarball} has the wanted hash, but is cut short or is not a tarball: {str(error).splitlines()[0]}"
        raise Failure(message, f"the hash was taken from a bad copy; set {pin} to that of a whole one") from None
    last, size = members[-1] if members else (tree, -1)
    return all(path.exists() for path, _ in members) and files.size(last) == size


def put_in_place(scratch: Path, final: Path) -> None:
    commands.check_output("sync", "--file-system", str(scratch))
    if os.path.lexists(final):
        kept = files.set_aside(final)
        meter.note(f"{final} differed from the tarball; it is kept as {kept}")
    ownership.note(final, may_change=True, now_at=scratch)
    scratch.rename(final)


def require_unused(stamp: str, tree: Path) -> None:
    """Refuse to unpack another tarball in place of one that a server runs from."""
    if tree.exists() and InUse(Path(stamp).parents[1].name).runs_from(tree):
        message = f"a server or a kept release runs from {tree}, so another tarball cannot be unpacked there"
        raise Failure(message, "give each version a folder of its own", code=NEEDS_PERSON)


def ensure(
    stamp: str, urls: list[str], sha256: str, pin: str, tarball: str, tree: str, network: NetworkOptions
) -> None:
    """Download the tarball, and unpack it unless the tree holds it already. `pin` is the setting of its hash."""
    item: Item = {"path": Path(tarball).name, "size": None, "hash": sha256}
    Downloader(Client(network), FIX, pin).obtain(item, urls, Path(tarball))
    meter.progress("unpacking")
    earlier = stamps.merged(stamp).get(tree, {}).get("sha256")
    if not is_unpacked_in(Path(tree), tarball, pin) or earlier not in (None, sha256):
        if earlier != sha256:
            require_unused(stamp, Path(tree))
        unpack(tarball, Path(tree))
    stamps.note(stamp, tree, {"sha256": sha256, "files": count(tree), "newest": newest(tree)})


def unpack(tarball: str, tree: Path) -> None:
    scratch = tree.with_name(f".{tree.name}.unpacking")
    files.remove(scratch)
    scratch.mkdir(parents=True)
    commands.check_output("tar", "-xf", tarball, "-C", str(scratch), "--strip-components=1", "--no-same-owner")
    if not count(scratch):
        raise Failure(f"{tarball} has no top folder with files in it")
    put_in_place(scratch, tree)
