"""The gateway as it is, as far as any user can see it."""

from __future__ import annotations

import os
from typing import TypedDict

from ..runtime import files
from ..system import apt, processes, systemd, units
from . import certificates, config, haproxy, people, state, support
from .people import People
from .state import CONFIG, PEOPLE_MAP, ROUTES_MAP, SPELLINGS_MAP, UNIT, Front, State


class Facts(TypedDict):
    state: State
    present: bool  # its unit
    running: bool
    people: People | None  # None if this user may not read them


class Fitness(TypedDict):
    gateway: Facts
    installed: bool
    loopback: int  # the engine's port, if it has moved there
    damaged: list[str]
    certified: bool  # the wanted certificate is there
    stranger: str  # who else holds the wanted port


def inspect() -> Facts:
    is_closed = os.path.exists(people.RECORD) and not os.access(people.RECORD, os.R_OK)
    return {
        "state": state.load(),
        "present": os.path.exists(units.own_path(UNIT)),
        "running": systemd.state(UNIT).running,
        "people": None if is_closed else people.load(),
    }


def damaged(now: State, is_open: bool) -> list[str]:
    sound = {path: state.is_as_written(path) for path in (PEOPLE_MAP, ROUTES_MAP, SPELLINGS_MAP)}
    sound[people.RECORD] = bool(files.load(people.RECORD))
    if now["members"]:
        sound[CONFIG] = files.read(CONFIG) == config.text(now)
    if is_open:
        sound[f"{UNIT}.service"] = systemd.state(UNIT).enabled
    return [*support.damaged(), *(path for path, holds in sound.items() if not holds)]


def fitness(instance: str, front: Front, loopback: int) -> Fitness:
    facts = inspect()
    now = facts["state"]
    others = [member["front"] for name, member in now["members"].items() if name != instance]
    configured = files.read(CONFIG) + config.text(now)  # either may have been lost
    is_ours = facts["running"] and f"frontend {config.frontend_of(front['port'])}\n" in configured
    owner = "" if is_ours else processes.port_owner(front["port"], instance)
    return {
        "gateway": facts,
        "installed": not apt.missing(haproxy.PACKAGES),
        "loopback": loopback,
        "damaged": damaged(now, is_open=loopback not in (0, front["port"])),
        "certified": certificates.is_current(now, front, [*others, front]),
        "stranger": "" if owner == instance else owner,
    }
