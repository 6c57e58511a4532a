"""Joining a pool, staying in it, and leaving it."""

from __future__ import annotations

import contextlib
import os
import shutil
from typing import TypedDict

from ..gateway import certificates, changes, registration, state
from ..gateway.state import AUTO, POOL_IDENTITY, POOL_MAP, Frontend, PoolSettings, State
from ..net.web import NetworkOptions
from ..runtime import files
from ..runtime.errors import Failure
from ..runtime.meter import meter
from ..server.spec import Server
from ..system import firewall, processes
from . import authority, balancer, floating, invitation, link, overview, record, sync, unit_files
from .record import Record


class Facts(TypedDict):
    state: State
    record: Record
    wanted: PoolSettings | None  # with the peer address filled in
    has_secrets: bool
    has_openssl: bool
    damaged: list[str]
    is_described: bool  # its entry says what it serves
    uses_authority: bool
    balances: bool
    silent: list[str]  # the addresses of members that are down
    port_owner: str  # who else holds the peer port
    floats: bool  # keepalived is as the settings want it
    interface: str  # for the floating address
    has_address: bool  # the floating one, although no keepalived of gpubox's has been given it
    firewall: firewall.Facts


class Box(TypedDict):
    name: str
    reached_as: str


def peer_address(given: str, joined: PoolSettings | None) -> str:
    """Return the given address, or the one that the box has used so far, or the one at which SSH has reached it."""
    if given:
        return given
    if joined and floating.is_local(joined["peer_address"]):
        return joined["peer_address"]
    return os.environ.get("SSH_CONNECTION", "- - 127.0.0.1 -").split()[2]


def inspect(settings: PoolSettings | None) -> Facts:
    now = state.load()
    known = record.load()
    joined = now["pool"]
    wanted = settings.copy() if settings else None
    address = ""
    port_owner = ""
    if wanted:
        wanted["peer_address"] = peer_address(wanted["peer_address"], joined)
        address = wanted["address"]
        if not joined or joined["peer_port"] != wanted["peer_port"]:
            port_owner = processes.port_owner(wanted["peer_port"], state.UNIT)
    rows = balancer.statistics()
    return {
        "state": now,
        "record": known,
        "wanted": wanted,
        "has_secrets": bool(wanted and invitation.members_known(wanted["name"])),
        "has_openssl": bool(shutil.which("openssl")),
        "damaged": unit_files.damaged(),
        "is_described": bool(joined) and record.with_own_entry(known, now) == known,
        "uses_authority": authority.is_in_use(now),
        "balances": bool(rows),
        "silent": overview.silent(balancer.copies_in(rows)),
        "port_owner": port_owner,
        "floats": floating.is_set_up(address),
        "interface": address and floating.interface_for(address),
        "has_address": bool(address) and floating.is_local(address) and address not in files.read(floating.CONFIG),
        "firewall": firewall.inspect(),
    }


def names_wanted(server: Server, frontend: Frontend, address: str) -> list[str]:
    assert frontend["pool"]
    old = state.load()["pool"]
    names = {*registration.names_wanted(server, frontend, address)} - {old["address"] if old else ""}
    return sorted({*names, frontend["pool"]["address"]} - {""})


def needs_new_authority(server: Server, frontend: Frontend, address: str) -> bool:
    names = names_wanted(server, frontend, address) if frontend["tls"] == AUTO else []
    return not (authority.can_sign(names) or authority.can_sign(names, authority.PROPOSED))


def allow_new_authority(server: Server, frontend: Frontend, address: str) -> None:
    authority.propose(names_wanted(server, frontend, address))


def enter(wanted: PoolSettings, box: Box) -> None:
    """Open the gateway to the other members, under the pool's authority."""
    with state.changing(), record.lock():
        now = state.load()
        names = authority.names_of({**now, "pool": wanted})
        if not authority.can_sign(names) and authority.can_sign(names, authority.PROPOSED):
            authority.publish()
        known = record.load()
        members = dict(known["members"])
        old = now["pool"]["peer_address"] if now["pool"] else ""
        if old in members and old != wanted["peer_address"]:
            members[old] = record.departed(members[old])
        own = members.get(wanted["peer_address"]) or record.invited("", "", 0)
        members[wanted["peer_address"]] = {**own, **box, "version": own["version"] + 1}
        entered = authority.adopted({**now, "pool": wanted})
        known = record.with_own_entry({**known, "members": members}, entered)
        record.store(known)
        if not now["pool"]:
            sync.set_table(sync.model_entries(known))
        changes.apply(entered)


def join(wanted: PoolSettings, box: Box, network: NetworkOptions) -> None:
    address = wanted["address"]
    ports = {wanted["peer_port"], *(member["port"] for member in record.present(record.load()).values())}
    must_start_floating = address and not floating.is_set_up(address)
    if must_start_floating:
        floating.require_unused(address, ports)
        floating.install(network)
    unit_files.write()
    enter(wanted, box)
    for warning in sync.warnings_for(sync.run()):
        meter.note(warning)
    unit_files.start_timer()
    if must_start_floating:
        floating.start(address, ports)
    elif not address:
        floating.remove()


def forget(addresses: list[str]) -> None:
    """Have the pool drop these members. One that comes back joins again by itself."""
    with record.lock():
        known = record.load()
        gone = {address: record.departed(known["members"][address]) for address in addresses}
        record.store({**known, "members": {**known["members"], **gone}})
    sync.run()


def is_unwanted(now: State) -> bool:
    """Whether the box has joined a pool that none of its instances asks for any more."""
    return bool(now["pool"]) and not state.pooled(now)


def say_goodbye(own_address: str) -> None:
    knowledge = sync.knowledge()
    if own := knowledge["members"].get(own_address):
        knowledge["members"][own_address] = record.departed(own)
    members = sync.others(record.load())
    _, errors = link.ask_each(members, lambda address, port: link.call(address, port, sync.EXCHANGE, knowledge))
    if errors and errors.keys() == members.keys():
        meter.note("no member could be told that this box has left, so provision one of them when it is up")


def leave() -> None:
    """Tell the other members, and delete the pool's secrets. The box keeps the keys, and gets its own authority."""
    with state.changing():
        now = state.load()
        if state.pooled(now):
            return
        floating.remove()
        if now["pool"]:
            say_goodbye(now["pool"]["peer_address"])
            alone = authority.with_authority({**now, "pool": None}, "")
            changes.apply(alone)
            certificates.drop_unused(alone, alone)
            files.remove(certificates.NEXT_AUTHORITY)
        with record.lock():
            unit_files.remove()
            for path in (POOL_IDENTITY, authority.PATH, authority.PROPOSED, POOL_MAP, balancer.CONFIG, record.PATH):
                files.remove(path)


def leave_if_unwanted() -> None:
    if is_unwanted(state.load()):
        leave()


def keep_up() -> None:
    """Catch up with the other members. The timer runs this."""
    if is_unwanted(state.load()):
        with contextlib.suppress(Failure), state.changing(seconds=0):
            leave()
    else:
        sync.run(with_all=sync.has_unpublished_change())
        sync.take_authority()
