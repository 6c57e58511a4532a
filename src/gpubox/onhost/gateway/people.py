"""Who may come in. Only the SHA-256 of a key is stored, and that of a revoked one is remembered."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
from typing import Iterator, TypedDict, cast

from ..runtime import files
from ..runtime.errors import NEEDS_PERSON, USAGE, Failure
from . import haproxy, state
from .state import FOLDER, PEOPLE_MAP

RECORD = f"{FOLDER}/people.json"


class Key(TypedDict):
    hash: str
    made: str  # in the log's form; "" if that is lost


class People(TypedDict):
    keys: dict[str, Key]  # by name
    revoked: dict[str, str]  # the name that each hash had


def hashed(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def load() -> People:
    """If the record is lost, HAProxy's table still has the keys."""
    if record := files.load(RECORD):
        return cast(People, record)
    known = haproxy.table(PEOPLE_MAP)
    return {"keys": {name: {"hash": each, "made": ""} for each, name in known.items()}, "revoked": {}}


def name_of(people: People, key_hash: str) -> str:
    return next((name for name, key in people["keys"].items() if key["hash"] == key_hash), "")


def are_new(people: People, hashes: dict[str, str]) -> dict[str, str]:
    """Of an inventory's keys, those that can be added: the name is free, and the key is neither known nor revoked."""
    unknown = {
        each: name for name, each in hashes.items() if each not in people["revoked"] and not name_of(people, each)
    }
    return {name: each for each, name in unknown.items() if name not in people["keys"]}


@contextlib.contextmanager
def edited(login: str) -> Iterator[People]:
    """What the block leaves holds at once. The login's group may read the record, so that a probe needs no sudo."""
    import pwd

    with state.lock("people"):
        people = load()
        yield people
        files.store(RECORD, people, mode=0o600)
        os.chown(RECORD, 0, pwd.getpwnam(login).pw_gid)
        os.chmod(RECORD, 0o640)
        haproxy.set_table(PEOPLE_MAP, {key["hash"]: name for name, key in people["keys"].items()})


def retire(people: People, name: str) -> None:
    if key := people["keys"].pop(name, None):
        people["revoked"][key["hash"]] = name


def put(people: People, name: str, key_hash: str) -> None:
    """Give the name this key in place of any other, unless somebody has it already."""
    if not name_of(people, key_hash):
        retire(people, name)
        people["revoked"].pop(key_hash, None)
        people["keys"][name] = {"hash": key_hash, "made": time.strftime("%FT%TZ", time.gmtime())}


def require_gateway() -> None:
    if not state.load()["members"]:
        raise Failure(
            "this host has no gateway", "with gateway.port set, this opens it: {inv} provision", code=NEEDS_PERSON
        )


def add(name: str, key_hash: str, login: str) -> None:
    require_gateway()
    with edited(login) as people:
        if name in people["keys"] and name_of(people, key_hash) != name:
            raise Failure(
                f"{name} has a key already", f"to replace it, first: {{inv}} keys --revoke {name}", code=USAGE
            )
        put(people, name, key_hash)


def revoke(name: str, login: str) -> bool:
    """Whether the key still worked."""
    require_gateway()
    with edited(login) as people:
        if name not in (*people["keys"], *people["revoked"].values()):
            raise Failure(f"nobody here is named {name}; there are: {', '.join(people['keys']) or 'none'}", code=USAGE)
        worked = name in people["keys"]
        retire(people, name)
    return worked
