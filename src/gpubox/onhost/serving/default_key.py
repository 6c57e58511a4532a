"""What becomes of GPUBOX_API_KEY behind the gateway: it is one person's key, and the engine gets one of its own."""

from __future__ import annotations

import os
import re

from ..gateway import people, state
from ..runtime.errors import NEEDS_PERSON, Failure
from ..runtime.meter import meter
from . import key_store, key_style, keys, loopback
from .server import Server

DEFAULT = "default"


def hashes_of(server: Server, key: str) -> list[str]:
    return [people.hashed(token) for token in key_style.tokens(server["key"], key)]


def is_old(server: Server, key: str) -> bool:
    """Revoked or replaced, at the gateway or before there was one."""
    known, hashes = people.load(), hashes_of(server, key)
    if all(people.name_of(known, each) for each in hashes):
        return False
    return any(each in known["revoked"] for each in hashes) or key_store.was_replaced(server, key)


def require_current(server: Server, given: str, force: bool) -> None:
    if is_old(server, given) and not force:
        raise Failure(keys.REPLACED, keys.REPLACED_FIX, code=NEEDS_PERSON)


def admit(server: Server, key: str, login: str) -> None:
    """Name it `default`, or `default-INSTANCE` if it came with a further instance. A list's others get .2 and so on."""
    others, own = state.load()["members"].keys() - {server["unit"]}, f"{DEFAULT}-{server['unit']}"
    with people.edited(login) as known:
        if not (new := [each for each in hashes_of(server, key) if not people.name_of(known, each)]):
            return
        is_taken = bool(others) and not loopback.port_of(server) and DEFAULT in known["keys"]
        name = own if is_taken or own in known["keys"] else DEFAULT
        for earlier in [each for each in known["keys"] if re.fullmatch(rf"{name}(\.\d+)?", each)]:
            people.retire(known, earlier)
        for number, key_hash in enumerate(new, 1):
            people.put(known, name if number == 1 else f"{name}.{number}", key_hash)


def on_joining(server: Server, given: str | None, login: str, force: bool) -> None:
    key = keys.present(server) if given is None else given
    if given is None and is_old(server, key):
        meter.note("this server's API key was revoked or replaced at the gateway, and stays so")
    else:
        require_current(server, key, force)
        admit(server, key, login)


def for_engine(server: Server, stays_behind: bool, given: str | None, login: str, force: bool) -> str:
    """The key for a new release of an instance that joins the gateway, stays behind it, or leaves it."""
    if not stays_behind:
        require_current(server, given or "", force)
        return given or ""
    if not loopback.port_of(server):
        on_joining(server, given, login, force)
    elif own := keys.find(server):
        return own
    return os.urandom(24).hex()
