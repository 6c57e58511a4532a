"""An instance and the gateway in front of it: preparing, joining and leaving it."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Iterator, TypedDict

from ..gateway import certificates, changes, config, haproxy, people, probe, state, support, traffic
from ..gateway.state import Front, Member, State
from ..net.web import Network
from ..runtime.errors import NEEDS_PERSON, Failure
from ..system import systemd, units
from . import api, default_key, key_store, loopback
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
    """The gateway with this instance behind it. Any certificates that it then needs are made, beside those in use."""
    wanted = changes.with_member(now, server["unit"], described(server, front, None))
    return certificates.obtain(wanted, changes.fronts(wanted))


def open_to(server: Server, front: Front, now: State) -> None:
    """Let requests in to the engine as it is now. If it is down they get a 503, until its health check passes."""
    name, unit = server["unit"], systemd.state(server["unit"])
    process = live(server, unit) if unit.running else None
    member = described(server, front, process)
    is_up = bool(process and api.request(process, server["ready"])[0] == 200)
    key = process.token if process else key_store.read(server)
    wanted = changes.with_member(now, name, member)
    changes.apply(wanted, {name: key}, before_reload=lambda: traffic.let_in(name, member, is_up))
    if loopback.port_of(server):  # not before the commit, or it would take the old release's port at the next boot
        haproxy.enable()


def settle(server: Server) -> None:
    """Make the gateway agree with the unit in /etc: open to the engine if that is behind it, or else without it."""
    with state.changing():
        if not loopback.port_of(server):
            leave(server)
        elif member := member_of(server):
            open_to(server, member["front"], state.load())


def mend(server: Server) -> None:
    """Start the gateway, if it is in front of this engine and has stopped."""
    if member_of(server) and not systemd.state(state.UNIT).running:
        settle(server)


def leave(server: Server) -> None:
    """And remove the gateway, if nobody else is behind it."""
    members = state.load()["members"]
    if server["unit"] in members or (not members and os.path.exists(units.own_path(state.UNIT))):
        with state.changing():
            changes.apply(changes.with_member(state.load(), server["unit"], None), {})
            changes.dismantle()


def give_up(server: Server, port: int) -> None:
    """Free this port for the engine, if the gateway has it."""
    if (member := member_of(server)) and member["front"]["port"] == port:
        changes.try_out(changes.with_member(state.load(), server["unit"], None))


@contextlib.contextmanager
def joined(server: Server, front: Front) -> Iterator[None]:
    """If the block fails, the gateway is as it was, so that the old release can have its port."""
    before = state.load()
    open_to(server, front, planned(server, front, before))
    try:
        yield
    except Exception:
        changes.apply(certificates.obtain(before, changes.fronts(before)), {})
        raise


def require_own_name(server: Server, model: str) -> None:
    if member := member_of(server):
        for name, other in config.by_port(state.load())[member["front"]["port"]].items():
            if name != server["unit"] and model in (entry["id"] for entry in other["models"]):
                message = f"that release's model is named {model}, as the instance {name}'s on the same port now is"
                raise Failure(message, "give that one another name first", code=NEEDS_PERSON)


def prepare(server: Server, order: Order, network: Network) -> None:
    """All that the gateway needs for this instance. An engine that must move first joins it in its cutover."""
    front, key = order["front"], order["key"] if loopback.port_of(server) else ""
    default_key.require_current(server, key, order["force"])
    haproxy.install(network)
    with state.changing():
        support.write()
        with people.edited(order["login"]) as known:
            for person, key_hash in people.are_new(known, order["hashes"]).items():
                people.put(known, person, key_hash)
        default_key.admit(server, key, order["login"])

        now = state.load()
        now["address"] = now["address"] or order["address"]
        if order["force"] and state.is_own(front) and (made := now["certificates"].get(state.source_of(front))):
            made["made_from"] = ["unknown", "unknown"]  # so that the files are read again
        wanted = planned(server, front, now)
        changes.set_tables(now, {})
        haproxy.check(config.text(wanted))
        if loopback.port_of(server) in (0, front["port"]):
            both = {**now["certificates"], **wanted["certificates"]}
            changes.apply({**wanted, "members": now["members"], "certificates": both}, {})
        else:
            open_to(server, front, wanted)
