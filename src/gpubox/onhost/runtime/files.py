"""Files: writes that survive a power cut, JSON records, hashes, and small helpers for paths and sizes."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import stat
import time
from pathlib import Path
from typing import Any, Iterator, Mapping

from .errors import NEEDS_PERSON, Failure

STATE = "/var/lib/gpubox"
GATEWAY = f"{STATE}/_gateway"
VOLATILE = "/run/gpubox"
FORMAT = 2  # the latest. A record keeps the number 1 until its shape changes


def digest(*things: object) -> str:
    """Return 12 hex digits that name these values."""
    return hashlib.sha256(json.dumps(things, sort_keys=True).encode()).hexdigest()[:12]


def read(path: str | Path) -> str:
    """Return the file's text, or "" if it is missing or unreadable."""
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def write(
    path: str | Path, data: str | bytes, mode: int = 0o644, durable: bool = True, owner: tuple[int, int] | None = None
) -> None:
    """Replace the file in one step: a reader, or the next boot, sees the old content or the new.

    Whatever `mode` says, other users cannot read a file in gpubox's state.
    """
    path = Path(path)
    if Path(STATE) in path.parents:
        mode &= ~stat.S_IRWXO
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.new")
    remove(scratch)
    with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data.encode() if isinstance(data, str) else data)
        if owner:
            os.fchown(file.fileno(), *owner)
            os.fchmod(file.fileno(), mode)  # whatever the umask is
        if durable:
            file.flush()
            os.fsync(file.fileno())
    scratch.replace(path)
    if durable:
        sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Write the folder's names to the disk. Until then a power cut can undo a rename."""
    with contextlib.suppress(OSError):  # Windows cannot open a folder, and some file systems cannot sync one
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def overwrite(path: str | Path, text: str) -> None:
    """Write over the file where it lies. If the text is no longer than the file, this works on a full disk."""
    with open(path, "r+b") as file:
        file.write(text.encode())
        file.truncate()
        file.flush()
        os.fsync(file.fileno())


def load(path: str | Path) -> dict[str, Any]:
    """Return a stored JSON record, or {} if there is none. Refuse one of a later format."""
    try:
        record = json.loads(read(path))
    except ValueError:
        return {}
    if not isinstance(record, dict):
        return {}
    version = record.pop("format", FORMAT)
    if version > FORMAT:
        raise Failure(f"{path} was written by a newer gpubox", "upgrade gpubox", code=NEEDS_PERSON)
    return record


def store(
    path: str | Path, record: Mapping[str, object], mode: int = 0o644, durable: bool = True, version: int = 1
) -> None:
    write(path, json.dumps({"format": version, **record}), mode, durable)


def sha256(path: str | Path) -> str:
    state = hashlib.sha256()
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            state.update(block)
    return state.hexdigest()


def signature(path: str | Path) -> list[int] | None:
    """Return the size, mtime and inode. While these stay the same, the file is taken to be unchanged."""
    try:
        about = os.stat(path)
    except OSError:
        return None
    return [about.st_size, about.st_mtime_ns, about.st_ino]


def size(path: str | Path) -> int:
    """Return the file's size, or 0 if it is missing."""
    return (signature(path) or [0])[0]


def mtime_ns(path: str | Path) -> int:
    """Return when the file was last written, or 0 if it is missing."""
    return (signature(path) or [0, 0])[1]


def real_location(path: str) -> str:
    """Resolve the links among the path's folders, but not a link at its end."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def under(folder: str | Path) -> Iterator[str]:
    """Yield every file in the folder, at any depth."""
    return (f"{top}/{name}" for top, _, names in os.walk(folder) for name in names)


def is_remnant(path: str | Path, whole: str | bytes) -> bool:
    """Whether the file is what a power cut may leave of this content: nothing, its start, or zeros."""
    data = Path(path).read_bytes() if os.access(path, os.R_OK) else b""
    wanted = whole.encode() if isinstance(whole, str) else whole
    return data != wanted and wanted.startswith(data.rstrip(b"\0"))


def remove(path: str | Path) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def remove_if_empty(folder: str | Path) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(folder)


def aside_name(path: Path) -> Path:
    """Return a free name beside the path, for something that is in the way and is not gpubox's to delete."""
    stem = f"{path.name}.aside-{time.strftime('%Y%m%d-%H%M%S')}"
    names = (path.with_name(stem + (f"-{n}" if n else "")) for n in range(1000))
    return next(name for name in names if not os.path.lexists(name))


def set_aside(path: Path) -> Path:
    """Rename something that is in the way, and return its new name."""
    kept = aside_name(path)
    path.rename(kept)
    return kept


def file_system(path: str | Path) -> tuple[str, int]:
    """Return the mount point that holds the path, or would hold it, and its free bytes."""
    place = Path(os.path.realpath(path))
    folders = filter(os.path.isdir, (place, *place.parents))  # on an overlay, a file can look like a mount point
    mount = next(folder for folder in folders if os.path.ismount(folder))
    return str(mount), shutil.disk_usage(mount).free


def size_text(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def day(timestamp: float) -> str:
    return time.strftime("%F", time.gmtime(timestamp))


def existing(paths: list[str]) -> list[str]:
    return [path for path in dict.fromkeys(paths) if os.path.isfile(path) or os.path.isdir(path)]
