"""Making an instance a backend of the gateway, and taking it out again."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Iterator, TypedDict

from .. import migrate
from ..net.web import NetworkOptions
from ..runtime import commands, files, worker
from ..runtime.errors import NEEDS_PERSON, Failure
from ..server import access, engine_api, instances, isolation, records
from ..server.records import Release
from ..server.running import Process, process_of, tasks_of
from ..server.spec import Server, endpoint_of
from ..system import systemd, units
from . import (
    api_keys,
    certificates,
    changes,
    config,
    frontend_check,
    haproxy,
    holds,
    probe,
    server_keys,
    state,
    unit_files,
)
from .state import Backend, Frontend, State


class Order(TypedDict):
    """What the gateway step asks for."""

    frontend: Frontend
    address: str  # the box's, as the controller knows it
    hashes: dict[str, str]  # gateway.keys
    force: bool
    opens: bool  # the frontend is to change now, and not in a cutover


class Facts(probe.Fitness):
    auth: server_keys.Auth
    can_open: bool  # the wanted port need not wait for a cutover
    stranger: str  # who else holds that port


def backend_of(server: Server) -> Backend | None:
    return state.load()["backends"].get(server["unit"])


def frontend_for(frontend: Frontend, release: Release) -> Frontend:
    """Return the frontend for this release. With no port of its own, it listens where the release says."""
    if frontend["own_port"]:
        return frontend
    return {**frontend, "host": release["listen"]["host"], "port": release["listen"]["port"] or frontend["port"]}


def has_frontend(server: Server, frontend: Frontend) -> bool:
    backend = backend_of(server)
    return bool(backend and backend["frontend"] == frontend)


def can_open(server: Server, frontend: Frontend) -> bool:
    """Whether the gateway can listen without a cutover: the server is closed, and no new release moves its address."""
    release = records.installed(server, units.on_disk(server["unit"]))
    is_moving = not frontend["own_port"] and not (release and frontend_for(frontend, release) == frontend)
    return access.is_closed(server["unit"]) and not is_moving


def inspect(server: Server, frontend: Frontend) -> Facts:
    opens = can_open(server, frontend)
    fitness = probe.fitness(server["unit"], frontend, opens)
    stranger = "" if fitness["has_port"] else instances.stranger_on(server["unit"], frontend["port"])
    return {**fitness, "auth": server_keys.auth_of(server), "can_open": opens, "stranger": stranger}


def listed_models(process: Process) -> list[dict[str, Any]]:
    """Return the models that the engine lists, if it answers."""
    entries = engine_api.json_at(engine_api.request(process, "/v1/models")[1], "data") or []
    return [entry for entry in entries if isinstance(entry.get("id"), str)]


def describe_backend(server: Server, frontend: Frontend, process: Process | None) -> Backend:
    """Describe the instance by its process, or else by its unit."""
    unit = units.on_disk(server["unit"])
    command = process.command if process else unit.argv
    slots = units.flag_value(command, *server["slot_flags"])
    return {
        "frontend": frontend,
        "ready": server["ready"],
        "slots": int(slots) if slots.isdigit() and int(slots) else server["slots"],
        "routes": server["routes"],
        "tasks": process.tasks if process else tasks_of(server, command, records.named_in(server, unit)),
        "keyed": bool(migrate.loopback_port(server["unit"])),
        "models": (listed_models(process) if process else []) or last_known_models(server, command),
    }


def planned_state(server: Server, frontend: Frontend, now: State) -> State:
    """Return the state with this instance as a backend. Any new certificates are made, beside those in use."""
    wanted = changes.with_backend(now, server["unit"], describe_backend(server, frontend, None))
    return certificates.obtain(wanted, changes.frontends_of(wanted), may_replace=frontend["tls"] == state.AUTO)


def require_accepted(server: Server, frontend: Frontend) -> None:
    """Have HAProxy check its configuration for this frontend, before anything is stopped for it."""
    if not has_frontend(server, frontend):
        with state.changing():
            haproxy.check(config.text(planned_state(server, frontend, state.load())))


def names_wanted(server: Server, frontend: Frontend, address: str) -> list[str]:
    """Return the names for the box's own certificate, once this instance has this frontend."""
    now = state.load()
    others = [backend["frontend"] for name, backend in now["backends"].items() if name != server["unit"]]
    return certificates.names_for({**now, "address": now["address"] or address}, [*others, frontend])


def needs_new_authority(server: Server, frontend: Frontend, address: str) -> bool:
    return certificates.needs_new_authority(state.load(), names_wanted(server, frontend, address))


def upgrade_older_gateway() -> None:
    """Bring the gateway and the watchdogs of an earlier release up to date. No engine is restarted."""
    migrate.refresh_watchdogs(worker.own_code)
    now = state.load()
    names = list(now["backends"])
    if not names or not migrate.is_old_gateway_config(files.read(state.CONFIG), names[0]):
        return
    with state.changing():
        for instance in names:
            if port := migrate.loopback_port(instance):
                isolation.add_socket(instance, port)
        unit_files.write()
        changes.apply(now)


def open_to(server: Server, frontend: Frontend, now: State) -> None:
    """Let requests in to the engine as it is now. If it is down they get a 503, until its health check passes."""
    name = server["unit"]
    unit = systemd.state(server["unit"])
    process = process_of(server, unit) if unit.running else None
    backend = describe_backend(server, frontend, process)
    is_up = bool(process and engine_api.request(process, server["ready"])[0] == 200)
    wanted = changes.with_backend(now, name, backend)
    changes.apply(wanted, before_reload=lambda: holds.let_in(name, backend["slots"], is_up))
    if access.has_gateway(name):  # not before the commit, or it would take the old release's port at the next boot
        systemd.enable(state.UNIT)


def sync_with_unit(server: Server) -> None:
    """Make the gateway agree with the unit in /etc, by letting requests in or by taking the backend out."""
    with state.changing():
        if not access.has_gateway(server["unit"]):
            leave(server)
        elif backend := backend_of(server):
            open_to(server, backend["frontend"], state.load())


def restart_if_silent(server: Server) -> None:
    """Start the gateway again, if it is in front of this engine and has stopped or frozen."""
    if (backend := backend_of(server)) and not frontend_check.answers(backend["frontend"]):
        haproxy.restart()


def leave(server: Server) -> None:
    """Take the instance out of the gateway, and remove the gateway if that was its last backend."""
    backends = state.load()["backends"]
    if server["unit"] in backends or (not backends and os.path.exists(units.own_path(state.UNIT))):
        with state.changing():
            if len(backends) > 1:
                upgrade_older_gateway()
            changes.apply(changes.with_backend(state.load(), server["unit"], None))
            changes.uninstall_if_unused()


def release_port(server: Server, port: int) -> None:
    """Free this port for the engine, if the gateway has it."""
    if (backend := backend_of(server)) and backend["frontend"]["port"] == port:
        changes.try_out(changes.with_backend(state.load(), server["unit"], None))


@contextlib.contextmanager
def listening(server: Server, frontend: Frontend | None) -> Iterator[None]:
    """Open this port, unless it is open. If the block fails, the gateway is as it was, and so is the old port."""
    before = state.load()
    if not frontend or has_frontend(server, frontend):
        yield
        return
    open_to(server, frontend, planned_state(server, frontend, before))
    try:
        frontend_check.require_working(server["unit"])
        yield
    except Exception:
        changes.apply(before)
        raise


def require_no_clash(server: Server, model: str, frontend: Frontend) -> None:
    """Refuse a release whose port or model name another instance now has."""
    for name, other in state.by_port(state.load()).get(frontend["port"], {}).items():
        if name != server["unit"] and not frontend["own_port"] and not other["frontend"]["own_port"]:
            message = f"that release listens on port {frontend['port']}, which the instance {name} now has"
            raise Failure(message, "give that one another serve.port first", code=NEEDS_PERSON)
        if name != server["unit"] and model in (entry["id"] for entry in other["models"]):
            message = f"that release's model is named {model}, as the instance {name}'s on the same port now is"
            raise Failure(message, "give that one another name first", code=NEEDS_PERSON)


def last_known_models(server: Server, command: list[str]) -> list[dict[str, Any]]:
    """Return what the engine last listed, unless the command names another model."""
    backend = backend_of(server)
    earlier = backend["models"] if backend else []
    model = endpoint_of(server, command)["model"]
    if not model or model in (entry["id"] for entry in earlier):
        return earlier
    return [{"id": model, "object": "model"}]


def prepare(server: Server, order: Order, network: NetworkOptions) -> None:
    """Install and configure the gateway for this instance. If the engine must restart, the cutover opens its port."""
    frontend = order["frontend"]
    haproxy.install(network)
    with state.changing():
        unit_files.write()
        if systemd.state(state.UNIT).running:
            restart_if_silent(server)
        with api_keys.edited() as key_store:
            api_keys.put(key_store, api_keys.addable(key_store, order["hashes"]))
        changes.set_routes(state.load())
        upgrade_older_gateway()

        now = state.load()
        if frontend["tls"] == state.AUTO:
            now["address"] = now["address"] or order["address"]
        certificate = now["certificates"].get(state.certificate_key(frontend))
        if certificate and order["force"] and state.has_user_certificate(frontend):
            certificate["made_from"] = ["unknown", "unknown"]  # so that the files are read again
        if order["opens"]:
            wanted = planned_state(server, frontend, now)
            haproxy.check(config.text(wanted))
            open_to(server, frontend, wanted)
        else:
            changes.apply(certificates.obtain(now, changes.frontends_of(now)))
    if now["pool"]:  # so that the other members get the inventory's keys
        commands.run("systemctl", "start", "--no-block", f"{state.POOL_SYNC}.service")
