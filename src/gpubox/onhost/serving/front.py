"""An instance and the gateway in front of it: preparing, joining and leaving it, and whose key is whose."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Iterator, TypedDict

from ..gateway import certificates, changes, config, haproxy, people, probe, state, support, traffic
from ..gateway.state import Front, Member, State
from ..net.web import Network
from ..runtime.errors import NEEDS_PERSON, Failure
from ..system import units
from . import api, key_store, key_style, keys, loopback
from .running import Process, live
from .server import Server, endpoint_of


class Order(TypedDict):
    front: Front
    address: str  # the box's, as the controller knows it
    hashes: dict[str, str]  # gateway.keys
    key: str  # GPUBOX_API_KEY, as the engine would take it
    login: str
    force: bool


def member_of(server: Server) -> Member | None:
    return state.load()["members"].get(server["unit"])


def inspect(server: Server, front: Front) -> probe.Fitness:
    return probe.fitness(server["unit"], front, loopback.port_of(server))


def listed(server: Server, process: Process) -> list[dict[str, Any]]:
    """What the engine says of its models, if it answers."""
    entries = api.dig(api.request(process, "/v1/models")[1], "data") or []
    return [entry for entry in entries if isinstance(entry.get("id"), str)]


def described(server: Server, front: Front, process: Process | None) -> Member:
    """By the process that runs; or else by the unit, and by what was last heard from the engine."""
    command = process.command if process else units.on_disk(server["unit"]).argv
    slots, model = units.option(command, *server["slot_flags"]), endpoint_of(server, command)["model"]
    earlier = member["models"] if (member := member_of(server)) else []
    is_same = model in ("", *(entry["id"] for entry in earlier))
    return {
        "front": {**front, "engine_port": (process and process.loopback) or front["engine_port"]},
        "ready": server["ready"],
        "slots": int(slots) if slots.isdigit() and int(slots) else server["slots"],
        "models": (process and listed(server, process)) or (earlier if is_same else [{"id": model, "object": "model"}]),
    }


def planned(server: Server, front: Front, now: State) -> State:
    """The gateway with this instance behind it, and with the certificates that it then needs."""
    return changes.certified(changes.with_member(now, server["unit"], described(server, front, None)))


def open_to(server: Server, front: Front, now: State) -> None:
    """Let requests in to the engine as it is now. If it is down they get a 503, until its health check passes."""
    name, unit = server["unit"], units.state(server["unit"])
    process = live(server, unit) if unit.running else None
    member = described(server, front, process)
    is_up = bool(process and api.request(process, server["ready"])[0] == 200)
    key = process.token if process else key_store.read(server)
    wanted = changes.with_member(now, name, member)
    changes.apply(wanted, {name: key}, before_reload=lambda: traffic.let_in(name, member, is_up))


def mend(server: Server) -> None:
    """Start the gateway, if it is in front of this engine and has stopped."""
    if (member := member_of(server)) and not units.state(state.UNIT).running:
        with state.changing():
            open_to(server, member["front"], state.load())


def leave(server: Server) -> None:
    if member_of(server):
        changes.apply(changes.with_member(state.load(), server["unit"], None), {})


@contextlib.contextmanager
def changed_to(server: Server, front: Front | None) -> Iterator[None]:
    """Join the gateway like this, or leave it. If the block fails, that is undone."""
    with state.changing():
        member = member_of(server)
        if front:
            open_to(server, front, planned(server, front, state.load()))
        else:
            leave(server)
        try:
            yield
        except Exception:
            changes.apply(changes.with_member(state.load(), server["unit"], member), {})
            raise


def refuse_old_key(server: Server, key: str, force: bool) -> None:
    hashes = [people.hashed(token) for token in key_style.tokens(server["key"], key)]
    known = people.load()
    is_old = any(each in known["revoked"] for each in hashes) or key_store.was_replaced(server, key)
    if is_old and not force and not all(people.name_of(known, each) for each in hashes):
        raise Failure(keys.REPLACED, keys.REPLACED_FIX, code=NEEDS_PERSON)


def admit_default(server: Server, key: str, login: str) -> None:
    """Give the key the name `default`; or `default-INSTANCE`, if it came with a further instance."""
    members, own = state.load()["members"], f"{people.DEFAULT}-{server['unit']}"
    with people.edited(login) as known:
        is_taken = bool(members) and server["unit"] not in members and people.DEFAULT in known["keys"]
        name = own if is_taken or own in known["keys"] else people.DEFAULT
        for number, token in enumerate(key_style.tokens(server["key"], key), 1):
            people.put(known, name if number == 1 else f"{name}.{number}", people.hashed(token))


def engine_key(server: Server, front: Front | None, given: str | None, login: str, force: bool) -> str:
    """The key for a new release, of an instance that is or was behind the gateway, or is to be."""
    if not loopback.port_of(server):
        admit_default(server, keys.chosen(server, given, force), login)
        return os.urandom(24).hex()
    if front:
        return keys.find(server) or os.urandom(24).hex()
    refuse_old_key(server, given or "", force)
    return given or ""


def prepare(server: Server, order: Order, network: Network) -> None:
    """All that the gateway needs for this instance. An engine that must move first joins it in its cutover."""
    front = order["front"]
    if order["key"] and loopback.port_of(server):
        refuse_old_key(server, order["key"], order["force"])
    haproxy.install(network)
    with state.changing():
        support.write()
        with people.edited(order["login"]) as known:
            for person, key_hash in people.are_new(known, order["hashes"]).items():
                people.put(known, person, key_hash)
        if order["key"] and loopback.port_of(server):
            admit_default(server, order["key"], order["login"])

        now = state.load()
        now["address"] = now["address"] or order["address"]
        trusted = {source: each for source, each in now["certificates"].items() if source == certificates.AUTO}
        wanted = planned(server, front, {**now, "certificates": trusted} if order["force"] else now)
        changes.set_tables(now, {})
        haproxy.check(config.text(wanted))
        if loopback.port_of(server) in (0, front["port"]):
            changes.apply({**now, "certificates": {**now["certificates"], **wanted["certificates"]}}, {})
        else:
            open_to(server, front, wanted)


def uninstall(server: Server, purge: bool = False) -> None:
    """Leave the gateway, and remove it if nobody else is behind it."""
    if os.path.exists(state.FOLDER):
        with state.changing():
            leave(server)
            changes.dismantle(purge)
