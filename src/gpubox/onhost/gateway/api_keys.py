"""The gateway's API keys. Only the SHA-256 of a key is stored, and that of a revoked key is remembered."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import time
from typing import Iterator, TypedDict, cast

from ..runtime import files, permissions
from ..runtime.errors import NEEDS_PERSON, USAGE, Failure
from . import haproxy, holds, state
from .state import FOLDER, PEOPLE_MAP

RECORD = f"{FOLDER}/people.json"
DEFAULT = "default"  # the name of a server's first key


class Key(TypedDict):
    hash: str
    made: str  # in the log's form; "" if that is lost


class KeyStore(TypedDict):
    keys: dict[str, Key]  # by name
    revoked: dict[str, str]  # the name that each hash had


def hashed(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def load() -> KeyStore:
    """Read the keys. The record and HAProxy's table each hold every key and every revocation, so either may be lost."""
    key_store = cast(KeyStore, {"keys": {}, "revoked": {}, **files.load(RECORD)})
    revoked = key_store["revoked"]
    revoked.update(re.findall(r"(?m)^#([0-9a-f]{64})(\S+)\n", files.read(PEOPLE_MAP)))
    key_store["keys"] = {name: key for name, key in key_store["keys"].items() if key["hash"] not in revoked}
    for key_hash, name in haproxy.table(PEOPLE_MAP).items():
        if key_hash not in revoked:
            key_store["keys"].setdefault(name, {"hash": key_hash, "made": ""})
    return key_store


def names_by_hash(key_store: KeyStore) -> dict[str, str]:
    return {key["hash"]: name for name, key in key_store["keys"].items()}


def table_text(key_store: KeyStore) -> str:
    """Return HAProxy's table. A revoked key is a comment as long as its entry was, so revoking needs no disk space."""
    revoked = "".join(f"#{key_hash}{name}\n" for key_hash, name in sorted(key_store["revoked"].items()))
    return revoked + haproxy.table_text(dict(sorted(names_by_hash(key_store).items())))


def is_stored(key_store: KeyStore) -> bool:
    is_readable = os.path.exists(PEOPLE_MAP) and bool(os.stat(PEOPLE_MAP).st_mode & stat.S_IRGRP)
    return is_readable and files.read(PEOPLE_MAP) == table_text(key_store) and files.load(RECORD) == key_store


def missing_from_table() -> list[str]:
    """Name the people whose keys HAProxy would not know at its next start, as far as this user can read its table."""
    if os.path.exists(PEOPLE_MAP) and not os.access(PEOPLE_MAP, os.R_OK):
        return []
    table = haproxy.table(PEOPLE_MAP)
    return [name for name, key in load()["keys"].items() if key["hash"] not in table]


def store(key_store: KeyStore) -> None:
    text = table_text(key_store)
    try:
        files.write(PEOPLE_MAP, text, 0o640)
    except OSError:
        if len(text) > files.size(PEOPLE_MAP):
            raise
        files.overwrite(PEOPLE_MAP, text)
    with contextlib.suppress(OSError):  # the table has all but the dates
        files.store(RECORD, key_store, mode=0o640)


def second_name(name: str, key_hash: str) -> str:
    """Return the name for a key whose own name another key has."""
    return f"{name[:73]}-{key_hash[:6]}"


def names_under(key_store: KeyStore, name: str) -> list[str]:
    """Return the names of the keys that were made under this name."""
    return [each for each, key in key_store["keys"].items() if each in (name, second_name(name, key["hash"]))]


def name_of(key_store: KeyStore, key_hash: str) -> str:
    return next((name for name, key in key_store["keys"].items() if key["hash"] == key_hash), "")


def addable(key_store: KeyStore, hashes: dict[str, str]) -> dict[str, str]:
    """Return those of an inventory's keys whose name is free, and whose hash is neither known nor revoked."""
    known = {*key_store["revoked"], *names_by_hash(key_store)}
    names_by_new_hash = {}
    for name, key_hash in hashes.items():
        if key_hash not in known:
            names_by_new_hash[key_hash] = name
    return {name: key_hash for key_hash, name in names_by_new_hash.items() if name not in key_store["keys"]}


@contextlib.contextmanager
def edited() -> Iterator[KeyStore]:
    """Yield the keys to change, then store them and tell HAProxy. A revoked key is shut out even if storing fails."""
    with state.lock("people"):
        key_store = load()
        before = names_by_hash(key_store)
        yield key_store
        after = names_by_hash(key_store)
        try:
            if not is_stored(key_store):
                store(key_store)
        except OSError:
            after = {key_hash: name for key_hash, name in after.items() if key_hash in before}
            raise
        finally:
            haproxy.update_table(PEOPLE_MAP, after)
            holds.end_requests(key_store["revoked"])


def revoke_in(key_store: KeyStore, name: str) -> None:
    if key := key_store["keys"].pop(name, None):
        key_store["revoked"][key["hash"]] = name


def put(key_store: KeyStore, hashes: dict[str, str]) -> None:
    """Give each name its key in place of any other, unless somebody has that key already."""
    known = set(names_by_hash(key_store))
    for name, key_hash in hashes.items():
        if key_hash not in known:
            known.add(key_hash)
            revoke_in(key_store, name)
            key_store["revoked"].pop(key_hash, None)
            key_store["keys"][name] = {"hash": key_hash, "made": time.strftime("%FT%TZ", time.gmtime())}


def require_gateway(login: str) -> None:
    """Fail if the host has no gateway. Also see that the login can read what is written next."""
    if not (state.load()["backends"] or os.path.exists(state.CONFIG)):
        fix = "this puts the server behind one: {inv} provision --set serve.auth=key"
        raise Failure("this host has no gateway, so it has no keys", fix, code=NEEDS_PERSON)
    permissions.make_private(login)


def add(hashes: dict[str, str], login: str) -> None:
    """Give each name its key, or else none of them."""
    require_gateway(login)
    with edited() as key_store:
        for name, key_hash in hashes.items():
            fix = f"to replace it, first: {{inv}} keys --revoke {name}"
            if key_hash in key_store["revoked"]:
                raise Failure(f"{name}'s key is revoked here, and still works on another host", fix, code=USAGE)
            if name in key_store["keys"] and key_store["keys"][name]["hash"] != key_hash:
                raise Failure(f"{name} has a key already", fix, code=USAGE)
        put(key_store, hashes)


def add_first(key_hash: str) -> None:
    """Add a new server's key. If another run has just added its own, both stay, since both have been shown."""
    with edited() as key_store:
        name = DEFAULT if DEFAULT not in key_store["keys"] else second_name(DEFAULT, key_hash)
        put(key_store, {name: key_hash})


def revoke(name: str, login: str) -> bool:
    """Revoke the person's key, and any second key of that name. Say whether one still worked."""
    require_gateway(login)
    with edited() as key_store:
        if name not in (*key_store["keys"], *key_store["revoked"].values()):
            raise Failure(
                f"nobody here is named {name}; there are: {', '.join(key_store['keys']) or 'none'}", code=USAGE
            )
        own = names_under(key_store, name)
        for each in own:
            revoke_in(key_store, each)
    return bool(own)
