"""Who may come in. Only the SHA-256 of a key is stored, and that of a revoked one is remembered."""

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
    """The record and HAProxy's table each hold every key and every revocation, so either may be lost."""
    people = cast(KeyStore, {"keys": {}, "revoked": {}, **files.load(RECORD)})
    people["revoked"].update(re.findall(r"(?m)^#([0-9a-f]{64})(\S+)\n", files.read(PEOPLE_MAP)))
    people["keys"] = {name: key for name, key in people["keys"].items() if key["hash"] not in people["revoked"]}
    for key_hash, name in haproxy.table(PEOPLE_MAP).items():
        if key_hash not in people["revoked"]:
            people["keys"].setdefault(name, {"hash": key_hash, "made": ""})
    return people


def names_by_hash(people: KeyStore) -> dict[str, str]:
    return {key["hash"]: name for name, key in people["keys"].items()}


def table_text(people: KeyStore) -> str:
    """A revoked key is a comment as long as its entry was, so that revoking needs no room on the disk."""
    revoked = "".join(f"#{key_hash}{name}\n" for key_hash, name in sorted(people["revoked"].items()))
    return revoked + haproxy.table_text(dict(sorted(names_by_hash(people).items())))


def is_stored(people: KeyStore) -> bool:
    is_readable = os.path.exists(PEOPLE_MAP) and bool(os.stat(PEOPLE_MAP).st_mode & stat.S_IRGRP)
    return is_readable and files.read(PEOPLE_MAP) == table_text(people) and files.load(RECORD) == people


def left_out() -> list[str]:
    """Name the people whose keys HAProxy would not know at its next start, as far as this user can read its table."""
    if os.path.exists(PEOPLE_MAP) and not os.access(PEOPLE_MAP, os.R_OK):
        return []
    table = haproxy.table(PEOPLE_MAP)
    return [name for name, key in load()["keys"].items() if key["hash"] not in table]


def store(people: KeyStore) -> None:
    text = table_text(people)
    try:
        files.write(PEOPLE_MAP, text, 0o640)
    except OSError:
        if len(text) > files.size(PEOPLE_MAP):
            raise
        files.overwrite(PEOPLE_MAP, text)
    with contextlib.suppress(OSError):  # the table has all but the dates
        files.store(RECORD, people, mode=0o640)


def name_of(people: KeyStore, key_hash: str) -> str:
    return next((name for name, key in people["keys"].items() if key["hash"] == key_hash), "")


def are_new(people: KeyStore, hashes: dict[str, str]) -> dict[str, str]:
    """Of an inventory's keys, those that can be added: the name is free, and the key is neither known nor revoked."""
    unknown = {
        each: name for name, each in hashes.items() if each not in people["revoked"] and not name_of(people, each)
    }
    return {name: each for each, name in unknown.items() if name not in people["keys"]}


@contextlib.contextmanager
def edited() -> Iterator[KeyStore]:
    """What the block leaves holds at once. A key that it revokes is shut out even if that cannot be stored."""
    with state.lock("people"):
        people = load()
        before = names_by_hash(people)
        yield people
        after = names_by_hash(people)
        try:
            if not is_stored(people):
                store(people)
        except OSError:
            after = {key_hash: name for key_hash, name in after.items() if key_hash in before}
            raise
        finally:
            haproxy.update_table(PEOPLE_MAP, after)
            holds.end_requests(people["revoked"])


def retire(people: KeyStore, name: str) -> None:
    if key := people["keys"].pop(name, None):
        people["revoked"][key["hash"]] = name


def put(people: KeyStore, name: str, key_hash: str) -> None:
    """Give the name this key in place of any other, unless somebody has it already."""
    if not name_of(people, key_hash):
        retire(people, name)
        people["revoked"].pop(key_hash, None)
        people["keys"][name] = {"hash": key_hash, "made": time.strftime("%FT%TZ", time.gmtime())}


def require_gateway(login: str) -> None:
    """Also see that the login can read what is written next."""
    if not (state.load()["backends"] or os.path.exists(state.CONFIG)):
        fix = "this puts the server behind one: {inv} provision --set serve.auth=key"
        raise Failure("this host has no gateway, so it has no keys", fix, code=NEEDS_PERSON)
    permissions.make_private(login)


def add(name: str, key_hash: str, login: str) -> None:
    require_gateway(login)
    with edited() as people:
        if name in people["keys"] and name_of(people, key_hash) != name:
            raise Failure(
                f"{name} has a key already", f"to replace it, first: {{inv}} keys --revoke {name}", code=USAGE
            )
        put(people, name, key_hash)


def add_first(key_hash: str) -> None:
    """Another run may have done the same meanwhile, and its key has been shown too."""
    with edited() as people:
        put(people, DEFAULT if DEFAULT not in people["keys"] else f"{DEFAULT}-{key_hash[:6]}", key_hash)


def revoke(name: str, login: str) -> bool:
    """Whether the key still worked."""
    require_gateway(login)
    with edited() as people:
        if name not in (*people["keys"], *people["revoked"].values()):
            raise Failure(f"nobody here is named {name}; there are: {', '.join(people['keys']) or 'none'}", code=USAGE)
        worked = name in people["keys"]
        retire(people, name)
    return worked
