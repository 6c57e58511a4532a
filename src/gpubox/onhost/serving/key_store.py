"""The host's record of its API key: that it has one, the key itself, and the hashes of those that it replaced."""

from __future__ import annotations

import hashlib
import os

from ..runtime import files
from ..system import units
from . import key_style
from .server import Server, key_file


def marker(server: Server) -> str:
    """Anybody may read this one. It outlasts the key's own file, and holds that file's size and time."""
    return f"{server['state']}/keyed.json"


def hashes_file(server: Server) -> str:
    return f"{server['state']}/key-hashes.json"


def has_key(server: Server) -> bool:
    return os.path.exists(marker(server)) or os.path.exists(key_file(server))


def is_as_written(server: Server) -> bool:
    signature = files.signature(key_file(server))
    return bool(signature and files.load(marker(server)).get("file") == signature[:2])


def is_empty(server: Server) -> bool:
    return not files.size(key_file(server))


def read(server: Server) -> str:
    """The stored key, or "" if its file is gone or was cut short."""
    is_whole = files.read(key_file(server)).endswith("\n")
    return units.variables_in(key_file(server)).get(key_style.variable(server["key"]), "") if is_whole else ""


def hashed(server: Server, key: str) -> str:
    return hashlib.sha256(f"{server['unit']}\0{key}".encode()).hexdigest()


def could_be_current(server: Server, key: str) -> bool:
    return files.load(hashes_file(server)).get("current") in (None, "", hashed(server, key))


def was_replaced(server: Server, key: str) -> bool:
    """By a run, or by a person who has put another into the key's file."""
    record, stored = files.load(hashes_file(server)), read(server)
    return key != stored and hashed(server, key) in [*record.get("replaced", []), stored and record.get("current")]


def write(server: Server, key: str, replaces: bool = True) -> None:
    """An engine's own key does not replace the one that people have, which the gateway goes on taking."""
    record, before, now = files.load(hashes_file(server)), read(server), hashed(server, key)
    earlier = [record.get("current", ""), before and hashed(server, before)] if replaces else []
    replaced = {*record.get("replaced", []), *earlier} - {"", now}
    files.store(hashes_file(server), {"current": now, "replaced": sorted(replaced)}, mode=0o600)
    files.write(key_file(server), key_style.file_text(server["key"], key), mode=0o600)
    files.store(marker(server), {"file": (files.signature(key_file(server)) or [])[:2]})


def remove(server: Server) -> None:
    """A person has asked for an open server."""
    files.remove(key_file(server))
    files.remove(marker(server))


def forget(server: Server) -> None:
    """Remove the key, but not that there was one."""
    files.store(marker(server), {})
    files.remove(key_file(server))
