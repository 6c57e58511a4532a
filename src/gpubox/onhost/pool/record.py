"""What a box knows of its pool. Each member writes only its own entry, and the higher version of an entry wins."""

from __future__ import annotations

import os
from typing import Any, ContextManager, TypedDict, cast

from ..artifacts.model_traits import Task
from ..gateway import certificates, changes, state
from ..gateway.state import Frontend, State
from ..runtime import files
from ..server.spec import Routes

PATH = f"{state.FOLDER}/pool.json"


class Copy(TypedDict):
    """A model on one member."""

    models: list[dict[str, Any]]
    tasks: list[Task]
    slots: int
    routes: Routes


class Member(TypedDict):
    version: int  # 0 for one that is invited, and has not joined yet
    name: str  # what the user calls the box
    reached_as: str  # its address for the controller
    port: int
    certificate_names: list[str]
    floating_urls: list[str]  # where it serves while it has the floating address
    copies: dict[str, Copy]  # by `state.pool_model`
    alerting: str  # its first instance that has an alerts.command, or ""
    has_left: bool


class Record(TypedDict):
    name: str  # "" on a box that knows no pool
    identity: str  # the digest of the certificate that its members show one another
    members: dict[str, Member]  # by their peer addresses
    authority: str  # the digest of the one that clients trust
    authority_ends: float


def load() -> Record:
    blank = {"name": "", "identity": "", "members": {}, "authority": "", "authority_ends": 0}
    return cast(Record, {**blank, **files.load(PATH)})


def store(record: Record) -> None:
    if record != load():
        files.store(PATH, record)


def lock() -> ContextManager[None]:
    return state.lock("pool")


def invited(name: str, reached_as: str, port: int) -> Member:
    return Member(
        version=0,
        name=name,
        reached_as=reached_as,
        port=port,
        certificate_names=[],
        floating_urls=[],
        copies={},
        alerting="",
        has_left=False,
    )


def merged(ours: dict[str, Member], theirs: dict[str, Member]) -> dict[str, Member]:
    """Return the later entry of each member. The result is the same in whichever order they are merged."""
    members = dict(ours)
    for address, member in theirs.items():
        known = members.get(address, member)
        members[address] = max(known, member, key=lambda each: (each["version"], files.digest(each)))
    return dict(sorted(members.items()))


def present(record: Record) -> dict[str, Member]:
    """Return the members that have not left, and those that are invited."""
    return {address: member for address, member in record["members"].items() if not member["has_left"]}


def joined(record: Record) -> dict[str, Member]:
    return {address: member for address, member in present(record).items() if member["version"]}


def departed(member: Member) -> Member:
    return {**member, "version": member["version"] + 1, "copies": {}, "has_left": True}


def floating_urls(address: str, frontends: list[Frontend]) -> list[str]:
    urls = {f"{'https' if each['tls'] else 'http'}://{address}:{each['port']}" for each in frontends}
    return sorted(urls) if address else []


def set_otherwise(record: Record, own_address: str) -> dict[str, Member]:
    """Return the members that would not serve where this box does, if the floating address went to them."""
    members = joined(record)
    own = members[own_address]["floating_urls"] if own_address in members else []
    return {address: member for address, member in members.items() if member["floating_urls"] != own}


def described(earlier: Member, now: State) -> Member:
    """Return this box's entry as it should be, with a higher version if that differs from the earlier one."""
    assert now["pool"]
    backends = dict(sorted(state.pooled(now).items()))
    copies = {}
    for backend in backends.values():
        for model in backend["models"][:1]:
            copy = Copy(
                models=backend["models"], tasks=backend["tasks"], slots=backend["slots"], routes=backend["routes"]
            )
            copies[state.pool_model(model["id"])] = copy
    alerting = (name for name in backends if os.path.exists(f"{files.STATE}/{name}/alerts.json"))
    member: Member = {
        **earlier,
        "port": now["pool"]["peer_port"],
        "certificate_names": list(filter(None, certificates.names_for(now, changes.frontends_of(now)))),
        "floating_urls": floating_urls(now["pool"]["address"], [each["frontend"] for each in backends.values()]),
        "copies": copies,
        "alerting": next(alerting, ""),
        "has_left": False,
    }
    is_current = member == earlier and earlier["version"]
    return earlier if is_current else {**member, "version": earlier["version"] + 1}


def with_own_entry(record: Record, now: State) -> Record:
    assert now["pool"]
    address = now["pool"]["peer_address"]
    earlier = record["members"].get(address) or invited(address, address, 0)
    return {**record, "members": merged(record["members"], {address: described(earlier, now)})}


def copies_by_model(record: Record) -> dict[str, dict[str, Copy]]:
    """Return each model's copies, by their members' addresses."""
    models: dict[str, dict[str, Copy]] = {}
    for address, member in joined(record).items():
        for model, copy in member["copies"].items():
            models.setdefault(model, {})[address] = copy
    return dict(sorted(models.items()))
