"""How a box gets a pool's secrets: the controller carries them over SSH from a box that has them."""

from __future__ import annotations

from typing import TypedDict

from ..gateway import state
from ..gateway.state import POOL_IDENTITY, POOL_MAP
from ..runtime import files, permissions
from ..runtime.errors import NEEDS_PERSON, Failure
from . import authority, link, record, sync
from .record import Member


class Invitation(TypedDict):
    name: str
    identity: str  # the certificate that members show one another, with its key
    knowledge: sync.Knowledge


def members_known(name: str) -> int:
    """Return how many members of this pool the box knows, or 0 if it lacks the pool's secrets."""
    known = record.load()
    has_secrets = known["name"] == name and all(map(state.is_as_written, (POOL_IDENTITY, authority.PATH)))
    return len(known["members"]) if has_secrets else 0


def begin(name: str, identity: str, login: str) -> None:
    permissions.make_private(login)
    if record.load()["identity"] not in ("", files.digest(identity)) and not state.load()["pool"]:
        files.remove(record.PATH)
    state.write(POOL_IDENTITY, identity)
    record.store({**record.load(), "name": name, "identity": files.digest(identity)})
    if not files.read(POOL_MAP):
        files.write(POOL_MAP, "", mode=0o600)


def identity_for(name: str, own_address: str) -> str:
    """Return the identity that the box has for this pool, or a new one if no other member would be cut off by that."""
    known = record.load()
    if known["name"] != name:
        return link.new_identity()
    if files.digest(files.read(POOL_IDENTITY)) == known["identity"]:
        return files.read(POOL_IDENTITY)
    if others := [member["name"] for address, member in record.joined(known).items() if address != own_address]:
        message = f"the box has lost the secrets of its pool, which these members have: {', '.join(others)}"
        raise Failure(message, "provision it together with one of them: --host MEMBER,BOX", code=NEEDS_PERSON)
    return link.new_identity()


def found(name: str, newcomer: dict[str, Member], certificate_names: list[str], login: str) -> None:
    """Make a new pool's secrets. If this box has only lost some of them, its clients keep their authority."""
    with record.lock():
        begin(name, identity_for(name, *newcomer), login)
        if authority.text():
            state.write(authority.PATH, authority.text())
        else:
            authority.propose([*certificate_names, *authority.names_of(state.load())])
            authority.publish()
        add(newcomer)


def add(newcomer: dict[str, Member]) -> None:
    known = record.load()
    record.store({**known, "members": record.merged(known["members"], newcomer)})


def issue(newcomer: dict[str, Member]) -> Invitation:
    with record.lock():
        add(newcomer)
        return {"name": record.load()["name"], "identity": files.read(POOL_IDENTITY), "knowledge": sync.knowledge()}


def accept(invitation: Invitation, login: str) -> None:
    """Store the secrets and the members. The keys follow when the box joins."""
    with record.lock():
        knowledge = invitation["knowledge"]
        begin(invitation["name"], invitation["identity"], login)
        known = record.load()
        record.store({**known, "members": record.merged(known["members"], knowledge["members"])})
        authority.keep_later(knowledge["authority"], knowledge["authority_ends"])
        state.write(authority.PATH, authority.text())
