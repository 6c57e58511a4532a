"""The gateway as it is, as far as the SSH user can see it."""

from __future__ import annotations

import os
from typing import TypedDict

from ..runtime import files
from ..system import apt, systemd, units
from . import api_keys, certificates, config, frontend_check, haproxy, state, unit_files
from .api_keys import People
from .state import CONFIG, ROUTES_MAP, UNIT, Frontend, State


class Facts(TypedDict):
    state: State
    present: bool  # its unit
    running: bool
    people: People


class Fitness(TypedDict):
    gateway: Facts
    installed: bool
    damaged: list[str]
    certified: bool  # the wanted certificate is there
    has_port: bool  # HAProxy runs, and is told to listen on the wanted port
    answers: bool  # there


def inspect() -> Facts:
    return {
        "state": state.load(),
        "present": os.path.exists(units.own_path(UNIT)),
        "running": systemd.state(UNIT).running,
        "people": api_keys.load(),
    }


def damaged(facts: Facts, is_open: bool) -> list[str]:
    sound = {ROUTES_MAP: state.is_as_written(ROUTES_MAP), api_keys.RECORD: api_keys.is_stored(facts["people"])}
    if facts["state"]["members"]:
        sound[CONFIG] = files.read(CONFIG) == config.text(facts["state"])
    if is_open:
        sound[f"{UNIT}.service"] = systemd.state(UNIT).enabled
    return [*unit_files.damaged(), *(path for path, holds in sound.items() if not holds)]


def fitness(instance: str, front: Frontend, is_open: bool) -> Fitness:
    facts = inspect()
    now = facts["state"]
    others = [member["front"] for name, member in now["members"].items() if name != instance]
    configured = files.read(CONFIG) + config.text(now)  # either may have been lost
    has_port = facts["running"] and f"frontend {config.frontend_of(front['port'])}\n" in configured
    member = now["members"].get(instance)
    return {
        "gateway": facts,
        "installed": not apt.missing(haproxy.PACKAGES),
        "damaged": damaged(facts, is_open),
        "certified": certificates.is_current(now, front, [*others, front]),
        "has_port": has_port,
        "answers": bool(member and facts["running"] and frontend_check.answers(member["front"])),
    }
