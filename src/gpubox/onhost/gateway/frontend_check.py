"""Asking the gateway, at the port that clients use, whether an instance can be reached."""

from __future__ import annotations

import time

from ..net.plain_http import LocalServer
from ..runtime import files
from ..runtime.errors import Failure
from ..system import systemd
from . import api_keys, config, state
from .state import UNIT, Frontend

CHECK_SECONDS = 3  # for the gateway's own health check to see an engine that has just come up
PATIENCE = 10  # seconds


def status_of(frontend: Frontend, path: str, seconds: float) -> int:
    """Return the HTTP status, or 0 for no answer."""
    gateway = LocalServer(frontend["host"], frontend["port"], tls=bool(frontend["tls"]))
    status, _ = gateway.request(path, seconds=seconds)
    return status


def answers(frontend: Frontend, seconds: float = 5) -> bool:
    return bool(status_of(frontend, "/health", seconds))


def frontend_of(instance: str) -> Frontend | None:
    """Return where clients reach the instance, by the gateway's record or, if that is lost, by its configuration."""
    backend = state.load()["backends"].get(instance)
    return backend["frontend"] if backend else config.frontend_in(files.read(state.CONFIG), instance)


def problem(instance: str, to_engine: bool = True) -> str:
    """Say what keeps clients out, if anything does. With `to_engine`, requests must also be passed on to the engine."""
    frontend = frontend_of(instance)
    if not systemd.state(UNIT).running:
        return "the gateway is not running"
    if not frontend:
        return "the gateway has no record of this server"
    if names := api_keys.missing_from_table():
        return f"the gateway's table of keys has lost {', '.join(names)}"
    deadline = time.monotonic() + CHECK_SECONDS
    while (status := status_of(frontend, f"/health?instance={instance}", PATIENCE)) != 200:
        if not status:
            return f"the gateway runs, but does not answer on port {frontend['port']}"
        if not to_engine:
            break
        if time.monotonic() > deadline:
            return f"the gateway on port {frontend['port']} passes no request to the engine"
        time.sleep(0.1)
    return ""


def require_working(instance: str) -> None:
    """Require that the port reaches the engine, and refuses a request that has no key."""
    if found := problem(instance):
        raise Failure(found, "{inv} provision")
    frontend = frontend_of(instance)
    if frontend and (status := status_of(frontend, "/v1/models", PATIENCE)) != 401:
        raise Failure(f"port {frontend['port']} answered HTTP {status} to a request with no key", "{inv} provision")
