"""The gateway as it is, as far as the SSH user can see it."""

from __future__ import annotations

import os
from typing import TypedDict

from ..runtime import files
from ..system import apt, systemd, units
from . import api_keys, certificates, config, frontend_check, haproxy, state, unit_files
from .api_keys import KeyStore
from .state import CONFIG, ROUTES_MAP, UNIT, Frontend, State


class Facts(TypedDict):
    state: State
    present: bool  # its unit
    running: bool
    key_store: KeyStore


class Fitness(TypedDict):
    """How the gateway differs from what one instance wants of it."""

    gateway: Facts
    installed: bool
    damaged: list[str]
    certified: bool  # the wanted certificate is there
    has_port: bool  # HAProxy runs, and is told to listen on the wanted port
    answers: bool  # on the port that it has now


def inspect() -> Facts:
    return {
        "state": state.load(),
        "present": os.path.exists(units.own_path(UNIT)),
        "running": systemd.state(UNIT).running,
        "key_store": api_keys.load(),
    }


def damaged(facts: Facts, is_open: bool) -> list[str]:
    checks = {ROUTES_MAP: state.is_as_written(ROUTES_MAP), api_keys.RECORD: api_keys.is_stored(facts["key_store"])}
    if facts["state"]["backends"]:
        checks[CONFIG] = files.read(CONFIG) == config.text(facts["state"])
    if is_open:
        checks[f"{UNIT}.service"] = systemd.state(UNIT).enabled
    return [*unit_files.damaged(), *(path for path, passes in checks.items() if not passes)]


def fitness(instance: str, frontend: Frontend, is_open: bool) -> Fitness:
    facts = inspect()
    now = facts["state"]
    others = [backend["frontend"] for name, backend in now["backends"].items() if name != instance]
    configured = files.read(CONFIG) + config.text(now)  # either may have been lost
    has_port = facts["running"] and f"frontend {config.frontend_name(frontend['port'])}\n" in configured
    backend = now["backends"].get(instance)
    return {
        "gateway": facts,
        "installed": not apt.missing(haproxy.PACKAGES),
        "damaged": damaged(facts, is_open),
        "certified": certificates.is_current(now, frontend, [*others, frontend]),
        "has_port": has_port,
        "answers": bool(backend and facts["running"] and frontend_check.answers(backend["frontend"])),
    }
